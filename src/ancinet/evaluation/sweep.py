"""Score several models over CNRs and budgets, all on the same noisy reports."""

import copy
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import configured, load
from ancinet.codecs.options import Settings
from ancinet.codecs.registry import is_network
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, gather, given, takes
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.csi import metrics
from ancinet.csi.cnr import Cnrs
from ancinet.csi.data import Csi
from ancinet.csi.noise import corrupt
from ancinet.csi.tasks import ChannelTask, Measures, PrecoderTask, Scorer, Task
from ancinet.evaluation.scores import NOISY_INPUT, PERFECT, Score, summarise
from ancinet.sources.base import Source
from ancinet.sources.files import csinet
from ancinet.sources.fingerprints import fingerprints
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import check_count, check_options_apply, open_companion, open_source, scenario

TEST_USERS = 2000
DEFAULT_CNR_DB = 10

log = logging.getLogger("ancinet")


@takes(Settings, ReadOptions)
def evaluate(
    models: Any = (),
    data: Any = None,
    *,
    cnr: Any = None,
    bits: int | Sequence[int | None] | None = None,
    noise: str = "gaussian",
    samples: int | None = None,
    seed: int = 0,
    denoisers: bool = False,
    rate: bool = False,
    precoders: bool = False,
    noisy: Any = None,
    recovered: Any = None,
    full_band: Any = None,
    network: Any = None,
    device: Any = None,
    on_progress: Callable[[float], None] | None = None,
    **keywords: Any,
) -> list[Score]:
    """Score `models` (one, a list, or a dictionary by label) against all of the clean `data`.

    There is a `Score` for each model, CNR and budget, and one for the noisy input at each CNR.

    data: A scenario, a file, a `Csi` or an array. By default, the scenario that the first model was trained on.
    cnr: In dB: one value, several, "low:high:step" or inf. By default 10, or inf for precoders.
    bits: One budget for a report, or several. None is a codec's own default: for networks, float codewords.
    noise: gaussian, laplacian, impulsive or multiplicative.
    samples: How many users to score. By default a whole file, or 2,000.
    seed: Of the test channels and the noise.
    denoisers: Also score each model's denoiser alone.
    rate: Also score the downlink rate.
    precoders: Score the SGCS of the recovered precoders.
    noisy: Measured estimates to use in place of added noise.
    recovered: Another tool's output, to score against `data`.
    full_band: A file with the CsiNet papers' HF_all, to score ρ as they do.
    network: Your own network's class, for a model that was trained on it.
    device: Where the networks run: cpu, cuda, cuda:N or mps. By default a CUDA GPU, if there is one.
    on_progress: Is told the share that is done.
    """
    options = gather(ReadOptions, keywords)
    settings = given(gather(Settings, keywords))
    wanted = PrecoderTask(settings.pop("subbands", None), settings.pop("rank", None))
    precoders = precoders or wanted != PrecoderTask()
    codecs = _on_device(_load_all(models, network, settings), device)
    if not codecs and recovered is None:
        raise AncinetError("name at least one model, or pass --recovered")
    if noisy is not None and (cnr is not None or noise != "gaussian"):
        raise AncinetError("pass --noisy, or --cnr and --noise, not both")
    if not codecs and (cnr, bits, noisy, denoisers) != (None, None, None, False):
        raise AncinetError("--cnr, --bits, --noisy and --denoisers are for models, and none is named")
    check_options_apply(options, data, noisy, recovered)
    source = _open_clean(data, options, codecs, samples, seed, precoders)
    task = _task(source, codecs, wanted, precoders, rate)
    if isinstance(task, PrecoderTask):
        shared = {"rank": wanted.rank, "subbands": task.subbands}
        codecs |= {label: configured(codec, shared) for label, codec in codecs.items() if "rank" in codec.settings}
    if isinstance(task, PrecoderTask) and (full_band is not None or denoisers):
        raise AncinetError("--full-band and --denoisers score channels, not precoders")
    default_cnr = np.inf if source.link.holds_precoders else DEFAULT_CNR_DB
    cnrs = Cnrs.parse(default_cnr if cnr is None else cnr).sweep()
    sweep = _Sweep(task, codecs, _budgets(bits, codecs, source), denoisers)
    measured = _companion(noisy, source, options)
    outside = _companion(recovered, source, options)
    band = None if full_band is None else csinet.FullBand(full_band, len(source), source.link.panel.ports)
    total = len(source) if samples is None else min(len(source), check_count(samples))
    noise_stream = Stream.of(seed, Purpose.TEST, Purpose.NOISE)
    blocked = 0

    # Whole groups, so that the users who share a beam do not depend on the chunks.
    for span in spans(total, max(1, source.chunk_users // metrics.USERS) * metrics.USERS):
        whole = source.read(span.start, span.stop)
        is_live = whole.energies().any(axis=1)
        blocked += int((~is_live).sum())
        if not is_live.any():
            continue
        live = slice(None) if is_live.all() else is_live
        clean = whole[live]
        sweep.warn_of_training_data(clean)
        score = task.scorer(clean)
        if band:
            score = _with_full_band(score, band.read(span.start, span.stop)[live])
        if measured:
            sweep.score(score, None, measured.read(span.start, span.stop)[live])
        elif codecs:
            for cnr_db in cnrs:
                sweep.score(score, cnr_db, corrupt(whole, cnr_db, noise, noise_stream, span.start)[live])
        if outside:
            sweep.add(Row(outside.name), score(outside.read(span.start, span.stop)[live]))
        if rate or isinstance(task, PrecoderTask):
            sweep.add(Row(PERFECT), {name: values for name, values in score(clean).items() if "rate" in name})
        if on_progress:
            on_progress(span.stop / total)
    if blocked == total:
        raise AncinetError("there is nothing to score: every clean sample is all zeros")
    if blocked:
        log.warning(f"{blocked} all-zero samples are left out of the scores")
    return list(sweep.scores(source, noise, total - blocked, blocked))


class Row(NamedTuple):
    label: str
    cnr_db: float | None = None
    bits: int | None = None  # written, where that is the same for every report


@dataclass
class _Sweep:
    task: Task
    codecs: dict[str, Codec]
    budgets: list[int | None]
    denoisers: bool
    measures: dict[Row, list[Measures]] = field(default_factory=lambda: defaultdict(list))
    warned: set[str] = field(default_factory=set)

    def add(self, row: Row, measures: Measures) -> None:
        self.measures[row].append({name: values.astype(np.float32) for name, values in measures.items()})

    def score(self, score: Scorer, cnr_db: float | None, noisy: Csi) -> None:
        target = self.task.target(noisy)
        if cnr_db != np.inf:
            self.add(Row(NOISY_INPUT, cnr_db), score(target))
        for label, codec in self.codecs.items():
            if self.denoisers and codec.can_denoise:
                self.add(Row(f"{label} (denoiser)", cnr_db), score(codec.denoise(noisy)))
            # Two budgets may give a codebook the same payload, which is then one row.
            by_row = {}
            for bits in self.budgets:
                reports = codec.encode(target if codec.task == "precoder" else noisy, bits)
                measures = score(codec.decode(reports))
                if reports.trimmed:
                    measures["bits"] = reports.bits_written
                by_row[Row(label, cnr_db, None if reports.trimmed else reports.bits)] = measures
            for row, measures in by_row.items():
                self.add(row, measures)

    def warn_of_training_data(self, clean: Csi) -> None:
        known = {label: codec.record.get("fingerprints", []) for label, codec in self.codecs.items()}
        known = {label: prints for label, prints in known.items() if prints and label not in self.warned}
        here = fingerprints(clean) if known else ()
        for label, prints in known.items():
            if np.isin(here, prints).any():
                log.warning(f"{label} was trained on some of this data, which flatters its scores")
                self.warned.add(label)

    def scores(self, source: Source, noise: str, users: int, blocked: int) -> Iterator[Score]:
        costs = {label: codec.costs() for label, codec in self.codecs.items()}
        labels = list(dict.fromkeys(row.label for row in self.measures))
        for row, chunks in sorted(self.measures.items(), key=lambda item: labels.index(item[0].label)):
            fields = summarise({name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]})
            bits = round(fields.pop("bits")) if "bits" in fields else row.bits
            if row.label in costs:
                size = self.codecs[row.label].codeword_size
                fields["codeword_size"] = None if bits or not size else size * source.link.receivers
                for half, cost in zip(("handset", "base_station"), costs[row.label], strict=True):
                    fields |= {f"{half}_parameters": cost.parameters, f"{half}_multiply_adds": cost.multiply_adds}
            kind = None if row.cnr_db in (None, np.inf) else noise
            yield Score(row.label, row.cnr_db, kind, users, blocked, bits, **fields)


def _load_all(models: Any, network: Any, settings: dict[str, Any]) -> dict[str, Codec]:
    """Each model gets the settings that it has a use for."""
    codecs = {label: load(model, network) for label, model in _labelled(models).items()}
    for name in settings:
        if not any(name in codec.settings for codec in codecs.values()):
            raise AncinetError(f"{flag(name)} is not a setting of any of these models")
    return {
        label: configured(codec, {name: value for name, value in settings.items() if name in codec.settings})
        for label, codec in codecs.items()
    }


def _on_device(codecs: dict[str, Codec], device: Any) -> dict[str, Codec]:
    if device is None:
        return codecs
    # Copies, so that a caller's own codec stays where it was.
    networks = {label: copy.copy(codec).to(device) for label, codec in codecs.items() if is_network(codec.name)}
    if not networks and str(device) != "cpu":
        raise AncinetError(f"only networks run on {device}, and none is named: leave out --device")
    return codecs | networks


def _labelled(models: Any) -> Mapping[str, Any]:
    if isinstance(models, Mapping):
        return models
    is_several = isinstance(models, Iterable) and not isinstance(models, str)
    models = list(models) if is_several else [models]
    if not all(isinstance(model, str | os.PathLike | Codec) for model in models):
        raise AncinetError("a model is a name, a path or a codec")
    names = [
        model.name if isinstance(model, Codec) else Path(model).name.removesuffix(".safetensors") for model in models
    ]
    counts = Counter(names)
    labelled = {}
    for index, (name, model) in enumerate(zip(names, models, strict=True)):
        longer = f"{name} {index + 1}" if isinstance(model, Codec) else str(model)
        labelled[name if counts[name] == 1 else longer] = model
    return labelled


def _open_clean(
    data: Any, options: ReadOptions, codecs: Mapping[str, Codec], samples: int | None, seed: int, precoders: bool
) -> Source:
    precoder_codecs = [codec for codec in codecs.values() if codec.task == "precoder"]
    first = next(iter(precoder_codecs or codecs.values()), None)
    if data is None and first and first.record.get("scenario"):
        data = scenario(**first.record["scenario"])
    if data is None:
        raise AncinetError("name the clean channels to score on, with --data")
    source = open_source(
        data,
        options,
        Stream.of(seed, Purpose.TEST),
        TEST_USERS if samples is None else samples,
        shape=first.shape if first else None,
        precoders=precoders or bool(precoder_codecs),
    )
    if source.scenario is None and options.axes != "csinet":
        if options.delay_rows is not None and not codecs:
            raise AncinetError("scores cover all the delay rows of a file: leave out --delay-rows")
        for codec in codecs.values():
            codec.check_rows(options.delay_rows)
    return source


def _task(source: Source, codecs: Mapping[str, Codec], wanted: PrecoderTask, precoders: bool, rate: bool) -> Task:
    tasks = [codec.task_on(source.link) for codec in codecs.values()]
    own = [task for task in tasks if isinstance(task, PrecoderTask)]
    subbands = {wanted.subbands or task.link(source.link).band.subcarriers for task in own}
    if len(subbands) > 1:
        raise AncinetError(f"these models differ in their subbands ({sorted(subbands)}), so they cannot share a table")
    if not (subbands or precoders or source.link.holds_precoders):
        return ChannelTask(rate)
    link = PrecoderTask(wanted.subbands or next(iter(subbands), None), wanted.rank).link(source.link)
    return PrecoderTask(link.band.subcarriers, link.receivers)


def _budgets(bits: Any, codecs: Mapping[str, Codec], source: Source) -> list[int | None]:
    budgets = list(bits) if isinstance(bits, Sequence | np.ndarray) and not isinstance(bits, str) else [bits]
    for codec in codecs.values():
        for budget in budgets:
            codec.payload_bits(budget, codec.coded_link(source.link, source.name))
    if not budgets:
        raise AncinetError("bits is an empty list: give at least one budget")
    return list(dict.fromkeys(budgets))


def _companion(data: Any, source: Source, options: ReadOptions) -> Source | None:
    """Reports that go with the clean ones."""
    if data is None:
        return None
    other = open_companion(data, source, options, Stream.of(0), len(source))
    if other.describe() != source.describe():
        raise AncinetError(f"{other.name} has {other.describe()}, but the clean data has {source.describe()}")
    return other


def _with_full_band(score: Scorer, truth: np.ndarray) -> Scorer:
    """`score`, with ρ against `truth`, the same users of the CsiNet `HF_all`."""

    def with_rho(recovered: Csi) -> Measures:
        return score(recovered) | {"rho": metrics.cosines(csinet.full_band(recovered.plain), truth).mean(axis=1)}

    return with_rho
