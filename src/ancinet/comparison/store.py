"""A folder of models, each trained once. Beside each lies what it was made from, so that none passes for another."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import load
from ancinet.codecs.options import MODEL_ROLES
from ancinet.codecs.outside import imported
from ancinet.codecs.registry import CODECS
from ancinet.comparison.source_code import code_digest
from ancinet.core.archive import digest
from ancinet.core.atomic import write_bytes
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import flag
from ancinet.training.run import plain
from ancinet.training.train import train

CODE_OPTIONS = "network", "loss", "optimiser"  # those that may name the user's own code
DIGESTS = "contents of", "code of"  # how the keys of an origin begin whose values mean nothing to a reader
MARKER = "settings.json"


@dataclass(frozen=True)
class Job:
    """One model to train. `contents` identifies its `data`, and `val` if that is among the `options` of `train`."""

    name: str  # of its files
    data: Any
    options: dict[str, Any]
    contents: dict[str, str]

    @cached_property
    def origin(self) -> dict[str, Any]:
        """All that the model depends on, as JSON gives it back. The device is left out, so that a run may move."""
        options = {name: value for name, value in self.options.items() if value is not None}
        origin = {f"contents of {flag(name)}": content for name, content in self.contents.items()}
        for name, value in options.items():
            if name in MODEL_ROLES:
                origin[f"contents of {flag(name)}"] = digest(*load(value, options.get("network")).state())
            elif name in CODE_OPTIONS and (not isinstance(value, str) or ":" in value or "." in value):
                origin[f"code of {flag(name)}"] = code_digest(imported(value, name))
            elif name not in ("device", "val"):
                origin[flag(name)] = value
        if isinstance(registered := CODECS.get(options.get("codec", "")), type):
            origin["code of --codec"] = code_digest(registered)
        return json.loads(json.dumps(origin, default=plain))


class ModelStore:
    """The models under `root`. Its marker file holds `owner`, which says what the folder is for."""

    def __init__(self, root: Path, owner: str) -> None:
        self.root = root
        self.owner = owner
        self.folder = root / "models"

    def path(self, job: Job) -> Path:
        return self.folder / f"{job.name}.safetensors"

    def _checkpoint(self, job: Job) -> Path:
        return Path(f"{self.path(job)}.checkpoint")

    def _origin_file(self, job: Job) -> Path:
        return self.folder / f"{job.name}.json"

    @property
    def is_claimed(self) -> bool:
        """Whether the folder was made for this owner."""
        marker = self.root / MARKER
        return marker.is_file() and marker.read_bytes() == self.owner.encode()

    def waiting(self, jobs: list[Job], force: bool) -> list[Job]:
        """Those that are still to be trained. Without `force`, it refuses whatever was made otherwise."""
        if not (force or self.is_claimed) and any(self.root.iterdir()):
            raise AncinetError(
                f"{self.root} holds other files, or a run with other settings or data: "
                "pick another folder, or pass --force"
            )
        for job in jobs:
            if not force and (difference := self._difference(job)):
                raise AncinetError(
                    f"{self.path(job)} was trained with {difference}: "
                    "pick another folder, or pass --force to train again what differs"
                )
        return [job for job in jobs if self._difference(job) or not self.path(job).exists()]

    def _difference(self, job: Job) -> str | None:
        """In words, how the model or checkpoint of this name was made otherwise than `job` asks, if it was."""
        if not (self.path(job).exists() or self._checkpoint(job).exists()):
            return None
        file = self._origin_file(job)
        if not file.exists():
            return "settings that were not recorded"
        with blame(f"{file} is damaged, so delete it"):
            before = dict(json.loads(file.read_bytes()))
        for key in job.origin | before:
            then = before.get(key, "unset")
            now = job.origin.get(key, "unset")
            if then != now:
                return f"other {key}" if key.startswith(DIGESTS) else f"{key} {then}, not {now}"
        return None

    def vouch_for(self, jobs: Iterable[Job]) -> None:
        """Take any model or checkpoint of these names whose origin is not recorded to be what its job asks for."""
        for job in jobs:
            if self._difference(job) and not self._origin_file(job).exists():
                self._record(job)

    def claim(self, jobs: list[Job]) -> None:
        """Make the folder the owner's, and delete the models of these names that were made otherwise."""
        for job in filter(self._difference, jobs):
            self.path(job).unlink(missing_ok=True)
            self._checkpoint(job).unlink(missing_ok=True)
        write_bytes(self.root / MARKER, self.owner.encode(), force=True)
        self.folder.mkdir(exist_ok=True)

    def _record(self, job: Job) -> None:
        write_bytes(self._origin_file(job), json.dumps(job.origin, indent=2).encode(), force=True)

    def train_all(
        self,
        jobs: list[Job],
        on_progress: Callable[[float, str], None] | None,
        options_of: Callable[[Job], dict[str, Any]] = lambda job: job.options,
    ) -> None:
        """Train each, from its checkpoint if it has one. `on_progress` is told the share that is done, and a line."""
        for index, job in enumerate(jobs):

            def report(progress: Any, index: int = index, job: Job = job) -> None:
                if on_progress:
                    on_progress(index / len(jobs), f"{job.name}: {progress.stage} stage, {_score_text(progress)}")

            self._record(job)
            resume = self._checkpoint(job).exists()
            try:
                train(job.data, output=self.path(job), resume=resume, on_progress=report, **options_of(job))
            except KeyboardInterrupt:
                raise KeyboardInterrupt("run the same command again to go on") from None

    def load(self, job: Job) -> Codec:
        """The finished model of `job`, on its device."""
        return load(self.path(job), job.options.get("network"), device=job.options.get("device"))


def _score_text(progress: Any) -> str:
    if hasattr(progress, "validation_sgcs"):
        return f"validation SGCS {progress.validation_sgcs:.3f}"
    return f"validation {progress.validation_nmse_db:.2f} dB"
