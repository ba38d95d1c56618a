"""The models of a reproduction and their budgets. Each is trained once, and kept in the report's folder."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.comparison.store import Job, ModelStore
from ancinet.core.errors import AncinetError, choose
from ancinet.core.options import given
from ancinet.core.streams import Stream
from ancinet.evaluation.scores import Score
from ancinet.evaluation.sweep import evaluate
from ancinet.sources.files.selection import has_variables
from ancinet.sources.fingerprints import content_digest
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import READ_OF_SCENARIOS, SCENARIOS, open_source

TRAINING_CNR_DB = 10


@dataclass(frozen=True)
class MovingSize:
    """Of the experiment on moving users. Steps, the warm-up and aheads count reports."""

    users: int = 200
    steps: int = 24
    warm_up: int = 8
    bits: tuple[int, ...] = (62, 111, 168, 279)
    speeds_kmh: tuple[int, ...] = (3, 10, 30, 120)
    aheads: tuple[int, ...] = (0, 1, 2)


@dataclass(frozen=True)
class Budget:
    """Every network gets `minutes`, or else the paper's recipe. The curves of Fig. 5 get a fixed set."""

    minutes: float | None
    curve_samples: int
    curve_epochs: int
    test_samples: int
    ratios: tuple[int, ...] = (4, 16, 32, 64)  # 4 stands for 1/4
    cnrs: tuple[int, ...] = (0, 5, 10, 15, 20)  # dB
    bits: tuple[int, ...] = (64, 128, 256, 512, 1024)
    fit_samples: int | None = None  # for the codecs that are fitted in one go
    moving: MovingSize = MovingSize()


SMOKE_MOVING = MovingSize(users=4, steps=6, warm_up=2, bits=(62, 168), speeds_kmh=(3, 30), aheads=(0, 1))
BUDGETS = {
    "smoke": Budget(0.02, 32, 3, 48, ratios=(4, 16), cnrs=(0, 10), bits=(64, 256), fit_samples=96, moving=SMOKE_MOVING),
    "default": Budget(2.0, 256, 60, 1000),
    "paper": Budget(None, 100_000, 1000, 20_000),
}


@dataclass(frozen=True)
class Settings:
    """The options of `ancinet reproduce`."""

    budget: str = "default"
    train: str = "indoor"
    val: str | None = None
    test: str | None = None
    network: str | None = None
    seed: int = 0
    reading: ReadOptions = field(default_factory=ReadOptions)
    device: str | None = None  # of the networks

    def __post_init__(self) -> None:
        choose(BUDGETS, self.budget, "budget")
        if self.test is None and self.train not in SCENARIOS:
            raise AncinetError("with a training file, name a test file too: --test")

    def reading_of(self, *inputs: str | None) -> dict[str, Any]:
        """The options that describe files, less any that is only for others than these `inputs`."""
        files = [data for data in inputs if data and data not in SCENARIOS]
        options = given(self.reading)
        if not any(map(has_variables, files)):
            options.pop("key", None)
        return options if files else {name: options[name] for name in READ_OF_SCENARIOS if name in options}

    def as_dict(self) -> dict[str, Any]:
        """By the names of the command's options. The device is left out, so that a run may resume on another."""
        own = asdict(self)
        del own["device"]
        reading = own.pop("reading")
        return own | {name: reading.pop(name) for name in ("key", "axes", "delay_rows")} | given(ReadOptions(**reading))


@dataclass(frozen=True)
class Entry:
    """One model: its label in figures, and how it differs from the common training options."""

    label: str
    codec: str
    ratio: int = 4
    variant: str = ""
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        """Of its file. Entries of one name share a model."""
        return "-".join(filter(None, (self.codec, self.variant, str(self.ratio))))

    def called(self, label: str) -> "Entry":
        """The same model under another label."""
        return replace(self, label=label)


def two_stage(ratio: int) -> Entry:
    return Entry("AnciNet, two-stage", "ancinet", ratio)


def csinet(ratio: int) -> Entry:
    return Entry("CsiNet", "csinet", ratio)


class Study:
    """The models under `root`, and their scores."""

    def __init__(self, settings: Settings, root: Path) -> None:
        self.settings = settings
        self.budget = BUDGETS[settings.budget]
        self.root = root

    @cached_property
    def _contents(self) -> dict[str, str]:
        """A digest of each data file, by its option."""
        contents = {}
        for role in "train", "val", "test":
            data = getattr(self.settings, role)
            if data and data not in SCENARIOS:
                contents[role] = content_digest(open_source(data, self.settings.reading, Stream.of(0), 1))
        return contents

    @cached_property
    def store(self) -> ModelStore:
        """Its folder belongs to these settings, in which a data file is known by its name and contents."""
        described = {name: value for name, value in self.settings.as_dict().items() if name != "network"}
        for role, content in self._contents.items():
            described[role] = [Path(described[role]).name, content]
        return ModelStore(self.root, json.dumps(described))

    def job(self, entry: Entry) -> Job:
        named = {role: getattr(self.settings, role) for role in ("train", "val")}
        contents = {role: self._contents.get(role, data) for role, data in named.items() if data}
        return Job(entry.name, self.settings.train, self.options(entry), contents)

    def options(self, entry: Entry) -> dict[str, Any]:
        """The options of `train` for a model. All networks get the same data and the same total budget."""
        settings = self.settings
        options = {
            "codec": entry.codec,
            "ratio": f"1/{entry.ratio}",
            "cnr": TRAINING_CNR_DB,
            "seed": settings.seed,
            "val": settings.val,
        }
        reading = settings.reading_of(settings.train, settings.val)
        if entry.codec == "topk":
            del options["cnr"]  # it learns nothing of the noise
        if entry.codec in ("klt", "topk", "paths"):
            return options | reading | {"samples": self.budget.fit_samples}
        if settings.device is not None:
            options["device"] = settings.device
        if entry.codec == "custom":
            options |= {"codec": None, "network": settings.network}
        return options | self._duration(entry) | reading | entry.options

    def _duration(self, entry: Entry) -> dict[str, Any]:
        """The options that set how long a network trains."""
        budget = self.budget
        has_denoiser = entry.codec in ("ancinet", "ancinet-plain-blocks")
        stages = 2 if has_denoiser and not entry.options.get("end_to_end") else 1
        epochs = 2 * budget.curve_epochs // stages
        if not budget.minutes:
            return {"recipe": "paper", "epochs": epochs}
        if entry.variant.startswith("curve"):
            return {"samples": budget.curve_samples, "fixed_noise": True, "epochs": epochs}
        return {"minutes": budget.minutes}

    def model(self, entry: Entry) -> Codec:
        """The entry's model, which must have been trained."""
        return self.store.load(self.job(entry))

    def score(self, entries: list[Entry], **options: Any) -> list[Score]:
        """Score the entries on the test data. `options` are those of `evaluate`."""
        settings = self.settings
        models = {entry.label: self.model(entry) for entry in entries}
        data = settings.test or settings.train
        return evaluate(
            models, data, samples=self.budget.test_samples, seed=settings.seed, **settings.reading_of(data), **options
        )
