"""An endless, repeatable supply of training pairs, and a fixed set of validation pairs."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ancinet.codecs.base import Examples
from ancinet.core.arrays import Channels, chunk_rows, describe_shape, energies
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.cnr import Cnrs
from ancinet.csi.noise import corrupt
from ancinet.sources.base import ArraySource, GeneratedSource, Source
from ancinet.sources.files.reader import Reading
from ancinet.sources.scenarios import open_source
from ancinet.training.job import Job
from ancinet.training.recipes import Recipe
from ancinet.training.self_labelling import Labeller, recorrupt

SCENARIO_EPOCH = 100_000  # the paper's training set
SLOW_SCENARIO_SAMPLES = 16_000  # drawn once and kept
MAX_LOADED_ENTRIES = 2**26  # 512 MB; a larger file is streamed
STREAMED_RUN = 8  # neighbours that are read together from a streamed file
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Pairs:
    """Inputs and targets. A target with no clean version holds noise of energy `target_noise`."""

    noisy: Channels
    target: Channels
    target_noise: np.ndarray


class TrainingData:
    def __init__(self, job: Job, recipe: Recipe, reading: Reading, columns: int | None) -> None:
        self.job, self.recipe = job, recipe
        self.cnrs = Cnrs.parse(recipe.cnr if job.cnr is None else job.cnr)
        self.stream = Stream.of(job.seed, Purpose.TRAIN)
        samples = job.samples or recipe.samples
        source = open_source(job.data, reading, self.stream, samples or SCENARIO_EPOCH, columns)
        if not samples and getattr(getattr(source, "scenario", None), "is_slow", False):
            samples = source.count = SLOW_SCENARIO_SAMPLES
        self.shape, self.window_start = source.shape, source.window_start
        generated = isinstance(source, GeneratedSource)
        self.scenario: Any = getattr(source, "scenario", None)
        if generated and (job.noisy_only or job.noisy is not None):
            raise AncinetError(
                f"--noisy and --noisy-only take files, and {source.name} is a scenario of clean channels"
            )
        self.is_endless = generated and not samples and not job.fixed_noise
        self.fixed_noise = job.fixed_noise or not recipe.tuned
        self.source = source if self.is_endless else _loaded(source, always=generated)
        self._reading = replace(reading, window_start=source.window_start, model_rows=self.shape[0])
        self.measured = None if job.noisy is None else _loaded(self._companion(job.noisy, len(source)), always=False)
        self.count, self.validation_source, self.validation_start = len(source), self.source, 0
        if job.val is not None or generated:
            if self.measured is not None:
                raise AncinetError("--val holds no measured estimates: with --noisy, leave it out to hold out a part")
            validation = self.scenario if job.val is None else job.val
            self.validation_source = self._companion(validation, None)
        elif self.count < 2:
            raise AncinetError(f"{source.name} has one sample: training needs more, or --val")
        else:
            self.count -= min(max(int(self.count * HELD_OUT_SHARE), 1), recipe.validation_samples)
            self.validation_start = self.count
        self.count = min(self.count, job.samples or self.count)
        self._epoch_order = lru_cache(2)(self._shuffle)

    def _companion(self, data: object, count: int | None) -> Source:
        stream = Stream.of(self.job.seed, Purpose.VALIDATE)
        source = open_source(data, self._reading, stream, self.recipe.validation_samples, self.shape[1])
        if source.shape != self.shape or count not in (None, len(source)):
            theirs, ours = f"{len(source)} of {describe_shape(source.shape)}", describe_shape(self.shape)
            raise AncinetError(
                f"{source.name} has samples {theirs}, but the training data has {len(self.source)} of {ours}"
            )
        return source

    def _shuffle(self, epoch: int) -> np.ndarray:
        run = 1 if isinstance(self.source, ArraySource) else STREAMED_RUN
        starts = self.stream.child(Purpose.SHUFFLE).generator(epoch).permutation(-(-self.count // run)) * run
        rows = (starts[:, None] + np.arange(run)).ravel()
        return rows[rows < self.count]

    def _rows(self, start: int, stop: int) -> np.ndarray:
        epochs = range(start // self.count, (stop - 1) // self.count + 1)
        return np.concatenate(
            [self._epoch_order(e)[max(start - e * self.count, 0) : stop - e * self.count] for e in epochs]
        )

    def pairs(self, start: int, stop: int) -> Pairs:
        """Positions `start` to `stop` of the supply. Epochs follow one another, each in a new order."""
        noise = self.stream.child(Purpose.NOISE)
        if self.is_endless:
            return self._pair(self.source.read(start, stop), None, noise, start)
        rows, rng = self._rows(start, stop), self.stream.child(Purpose.AUGMENT).generator(start)
        channels, measured = self.source.take(rows), self.measured.take(rows) if self.measured else None
        if self.fixed_noise and measured is None and not self.job.noisy_only:
            by_row = replace(noise, block=1)
            measured = np.concatenate(
                [self._corrupt(channels[at : at + 1], by_row, row) for at, row in enumerate(rows)]
            )
        order = rng.permutation(len(rows))  # parts the neighbours of a streamed file
        turns = np.exp(2j * np.pi * rng.random((len(rows), 1, 1)) * (not self.fixed_noise)).astype(np.complex64)
        return self._pair(channels[order] * turns, None if measured is None else measured[order] * turns, noise, start)

    def validation(self, limit: int) -> Pairs:
        """Up to `limit` pairs that training never sees, without all-zero samples."""
        start = self.validation_start
        stop = min(start + limit, len(self.validation_source))
        measured = self.measured.read(start, stop) if self.measured else None
        noise = Stream.of(self.job.seed, Purpose.VALIDATE, Purpose.NOISE)
        channels = self.validation_source.read(start, stop)
        pairs = Pairs(*recorrupt(channels, noise)) if self.job.noisy_only else self._pair(channels, measured, noise, 0)
        live = energies(pairs.target) > 0
        if not live.any():
            raise AncinetError("every validation sample is all zeros")
        return Pairs(pairs.noisy[live], pairs.target[live], pairs.target_noise[live])

    def examples(self, limit: int) -> Examples:
        """Up to `limit` different samples, for the codecs that are fitted in one go."""
        count = limit if self.is_endless else min(limit, self.count)
        if self.job.noisy_only:
            noisy, clean = self.source.take(self._rows(0, count)), None
        else:
            pairs = self.pairs(0, count)
            noisy, clean = pairs.noisy, pairs.target
        live = (energies(noisy) > 0) & (clean is None or energies(clean) > 0)
        if not live.any():
            raise AncinetError("every training sample is all zeros")
        return Examples(noisy[live], None if clean is None else clean[live])

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(self.examples(chunk_rows(self.shape) * 2), self.stream.child(Purpose.FIT).generator())

    def _corrupt(self, clean: Channels, noise: Stream, start: int) -> Channels:
        return corrupt(clean, self.cnrs.of_samples(noise, start, len(clean)), self.job.noise, noise, start)

    def _pair(self, channels: Channels, measured: Channels | None, noise: Stream, start: int) -> Pairs:
        if self.job.noisy_only:
            return Pairs(*self._labeller.pairs(channels, noise, start), np.zeros(len(channels)))
        noisy = self._corrupt(channels, noise, start) if measured is None else measured
        return Pairs(noisy, channels, np.zeros(len(channels)))


def _loaded(source: Source, always: bool) -> Source:
    if not always and len(source) * source.shape[0] * source.shape[1] > MAX_LOADED_ENTRIES:
        return source
    return ArraySource(source.read_all(), source.name)
