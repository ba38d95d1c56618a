"""Score several models over CNRs and budgets, all on the same noisy samples."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import load
from ancinet.core.arrays import Channels, chunk_rows, describe_shape, energies
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.csi.cnr import Cnrs
from ancinet.csi.noise import corrupt
from ancinet.csi.precoders import SUBBANDS
from ancinet.evaluation.scores import NOISY_INPUT, PERFECT, Score, summarise
from ancinet.evaluation.tasks import ChannelTask, Measures, PrecoderTask
from ancinet.sources.base import Source
from ancinet.sources.files import csinet
from ancinet.sources.files.reader import ChannelFile, Reading
from ancinet.sources.scenarios import check_count, open_source

TEST_SAMPLES = 2000
DEFAULT_CNR_DB = 10

log = logging.getLogger("ancinet")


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
    combination: int | None = None,
    array: tuple[int, int, int] | None = None,
    key: str | None = None,
    axes: str | None = None,
    delay_rows: int | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> list[Score]:
    """Score `models` (one, a list, or a dictionary by label) on the clean `data`: a scenario, a file or an array.

    Without `data`, it is the scenario that the first model was trained on.
    The options are those of `ancinet evaluate`. There is a `Score` for each model, CNR and budget, and one for the
    noisy input at each CNR.
    """
    codecs = {
        label: load(model, network, array=array, combination=combination) for label, model in _labelled(models).items()
    }
    if not codecs and recovered is None:
        raise AncinetError("name at least one model, or pass --recovered")
    if noisy is not None and cnr is not None:
        raise AncinetError("pass --noisy or --cnr, not both")
    precoder_codecs = [codec for codec in codecs.values() if codec.task == "precoder"]
    first = next(iter(precoder_codecs or codecs.values()), None)
    data = first.scenario() if data is None and first else data
    if data is None:
        raise AncinetError("name the clean channels to score on, with --data")
    reading = Reading(key, axes, delay_rows, precoders=precoders or bool(precoder_codecs))
    reading = first.reading(reading) if first else reading
    count = check_count(TEST_SAMPLES if samples is None else samples)
    source = open_source(data, reading, Stream.of(seed, Purpose.TEST), count, first.shape[1] if first else None)
    group = source.receivers if reading.precoders else 1
    codecs = {label: codec.for_source(source, reading.precoders) for label, codec in codecs.items()}
    subbands = next((codec.shape[0] for codec in codecs.values() if codec.task == "precoder"), SUBBANDS)
    cnrs = Cnrs.parse((np.inf if source.holds_precoders else DEFAULT_CNR_DB) if cnr is None else cnr).sweep()
    sweep = _Sweep(codecs, _budgets(bits, codecs), denoisers)
    measured, outside = (_companion(each, source, reading) for each in (noisy, recovered))
    band = None if full_band is None else _full_band(full_band, source)
    total = len(source) if samples is None else min(len(source), samples * group)
    noise_stream, zeros = Stream.of(seed, Purpose.TEST, Purpose.NOISE), 0

    for span in spans(total, max(1, chunk_rows(source.shape) // (4 * group)) * 4 * group):
        whole = source.read(span.start, span.stop)
        live = (energies(whole).reshape(-1, group).sum(axis=1) > 0).repeat(group)
        zeros += int((~live).sum()) // group
        if not live.any():
            continue
        task: ChannelTask | PrecoderTask
        if reading.precoders:
            task = PrecoderTask(whole[live], source, subbands)
        else:
            task = ChannelTask(whole[live], rate, band.stored(span.start, span.stop)[live] if band else None)
        if measured:
            sweep.score(task, None, measured.read(span.start, span.stop)[live])
        for cnr_db in cnrs if codecs and not measured else ():
            sweep.score(task, cnr_db, corrupt(whole, cnr_db, noise, noise_stream, span.start)[live])
        if outside:
            sweep.add(outside.name, None, None, task.measure(outside.read(span.start, span.stop)[live]))
        if rate or reading.precoders:
            sweep.add(PERFECT, None, None, {k: v for k, v in task.measure(whole[live]).items() if "rate" in k})
        if on_progress:
            on_progress(span.stop / total)
    if zeros == total // group:
        raise AncinetError("there is nothing to score: every clean sample is all zeros")
    if zeros:
        log.warning(f"{zeros} all-zero samples are left out of the scores")
    return list(sweep.scores(noise, total // group - zeros, zeros))


Row = tuple[str, float | None, int | None]  # label, CNR and bits written


@dataclass
class _Sweep:
    codecs: dict[str, Codec]
    budgets: list[int | None]
    denoisers: bool
    measures: dict[Row, list[Measures]] = field(default_factory=lambda: defaultdict(list))

    def add(self, label: str, cnr_db: float | None, bits: int | None, measures: Measures) -> None:
        self.measures[label, cnr_db, bits].append(
            {name: values.astype(np.float32) for name, values in measures.items()}
        )

    def score(self, task: ChannelTask | PrecoderTask, cnr_db: float | None, noisy: Channels) -> None:
        if cnr_db != np.inf:
            self.add(NOISY_INPUT, cnr_db, None, task.measure(noisy))
        for label, codec in self.codecs.items():
            if self.denoisers and codec.can_denoise and isinstance(task, ChannelTask):
                self.add(f"{label} (denoiser)", cnr_db, None, task.measure(codec.denoise(noisy)))
            # Two budgets may give a codebook the same payload, which is then one row.
            by_bits = {written: found for found, written in (task.run(codec, noisy, bits) for bits in self.budgets)}
            for written, found in by_bits.items():
                self.add(label, cnr_db, written, found)

    def scores(self, noise: str, samples: int, zeros: int) -> Iterator[Score]:
        costs = {label: codec.costs() for label, codec in self.codecs.items()}
        labels = list(dict.fromkeys(label for label, _, _ in self.measures))
        for (label, cnr_db, bits), chunks in sorted(self.measures.items(), key=lambda item: labels.index(item[0][0])):
            fields = summarise({name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]})
            bits = round(fields.pop("bits")) if "bits" in fields else bits
            if label in costs:
                fields["codeword_size"] = None if bits else self.codecs[label].codeword_size
                for half, cost in zip(("handset", "base_station"), costs[label], strict=True):
                    fields |= {f"{half}_parameters": cost.parameters, f"{half}_multiply_adds": cost.multiply_adds}
            yield Score(label, cnr_db, None if cnr_db in (None, np.inf) else noise, samples, zeros, bits, **fields)


def _labelled(models: Any) -> Mapping[str, Any]:
    if isinstance(models, Mapping):
        return models
    models = [models] if isinstance(models, str | os.PathLike | Codec) else list(models)
    names = [
        model.name if isinstance(model, Codec) else Path(model).name.removesuffix(".safetensors") for model in models
    ]
    counts, labelled = Counter(names), {}
    for index, (name, model) in enumerate(zip(names, models, strict=True)):
        longer = f"{name} {index + 1}" if isinstance(model, Codec) else str(model)
        labelled[name if counts[name] == 1 else longer] = model
    return labelled


def _budgets(bits: Any, codecs: Mapping[str, Codec]) -> list[int | None]:
    budgets = list(bits) if isinstance(bits, Sequence | np.ndarray) else [bits]
    for codec in codecs.values():
        for budget in budgets:
            codec.payload_bits(budget)
    return budgets


def _companion(data: Any, source: Source, reading: Reading) -> Source | None:
    """Samples that go with the clean ones: in our own layout, or else in theirs."""
    if data is None:
        return None
    reading, stream = replace(reading, window_start=source.window_start, model_rows=source.shape[0]), Stream.of(0)
    if isinstance(source, ChannelFile) and isinstance(data, str | os.PathLike):
        reading = source.reading_for_companion(Path(data), reading)
    other = open_source(data, reading, stream, len(source))
    if (len(other), other.shape) != (len(source), source.shape):
        sizes = [f"{len(each)} samples of {describe_shape(each.shape)}" for each in (other, source)]
        raise AncinetError(f"{other.name} has {sizes[0]}, but the clean data has {sizes[1]}")
    return other


def _full_band(path: Any, source: Source) -> ChannelFile:
    band = ChannelFile(path, Reading(csinet.FULL_BAND_KEY, "sample,angle,subcarrier", csinet.FULL_BAND_BINS))
    if (len(band), band.layout.sample_shape) != (len(source), (csinet.FULL_BAND_BINS, source.shape[1])):
        wanted = [len(source), source.shape[1], csinet.FULL_BAND_BINS]
        raise AncinetError(f"{path} has {csinet.FULL_BAND_KEY} of shape {list(band.variable.shape)}, not {wanted}")
    return band
