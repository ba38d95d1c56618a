"""Training pairs as images of a fixed size: an endless, repeatable supply, and a fixed set to validate on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ancinet.core.arrays import Channels, collect, energies
from ancinet.core.errors import AncinetError
from ancinet.core.picked_stream import PickedStream
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.csi.data import as_csi
from ancinet.csi.noise import corrupt
from ancinet.csi.nulls import filled
from ancinet.csi.window import Window
from ancinet.sources.base import GeneratedSource, Source, consecutive_runs
from ancinet.sources.pairs import Pairs

MAX_LOADED_ENTRIES = 2**26  # 512 MB; a larger file is streamed
STREAMED_RUN = 8  # neighbours that are read together from a streamed file
MIXED_TOGETHER = 256  # positions among which those neighbours are parted again


@dataclass(frozen=True)
class ImagePairs:
    """Inputs [sample, delay, angle], and what each should come back as if that is known."""

    noisy: Channels
    clean: Channels | None
    is_scaled: bool = False  # whether a network takes them as they are

    @property
    def best(self) -> Channels:
        """The clean images, or the noisy ones where there are no others."""
        return self.noisy if self.clean is None else self.clean

    def live(self, purpose: str) -> "ImagePairs":
        """Without the all-zero samples."""
        is_live = (energies(self.noisy) > 0) & (energies(self.best) > 0)
        if not is_live.any():
            raise AncinetError(f"every {purpose} sample is all zeros")
        return ImagePairs(self.noisy[is_live], None if self.clean is None else self.clean[is_live])


class Epochs:
    """Passes over `count` samples, one after another. `shuffle` gives the order of each, from its number."""

    def __init__(self, count: int, shuffle: Callable[[int], np.ndarray]) -> None:
        self.count = count
        self._order = lru_cache(2)(shuffle)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """The samples at positions `start` to `stop`."""
        pieces = []
        for epoch in range(start // self.count, (stop - 1) // self.count + 1):
            first = epoch * self.count
            pieces.append(self._order(epoch)[max(start - first, 0) : stop - first])
        return np.concatenate(pieces)


class Images:
    """The samples of `pairs`, each antenna at each time, seen through `window`. An epoch has `count` of them."""

    def __init__(self, pairs: Pairs, window: Window) -> None:
        self.pairs = pairs
        self.window = window
        self.shape = window.rows, pairs.link.panel.ports
        self.count = pairs.users * pairs.samples_a_user
        self.is_endless = pairs.is_endless
        self.is_loaded = pairs.scenario is not None or self.count * window.rows * self.shape[1] <= MAX_LOADED_ENTRIES
        self._epochs = Epochs(self.count, self._shuffle)

    def at(self, start: int, stop: int) -> ImagePairs:
        """Positions `start` to `stop` of the supply. Epochs follow one another, each in a new order."""
        stream = self.pairs.stream
        if self.is_endless:
            return self._pair(self._samples(self.pairs.source, start, stop), stream.child(Purpose.NOISE), start)
        return self._of_fixed_set(self._epochs.rows(start, stop), stream, start)

    def picked(self, rows: np.ndarray, stream: PickedStream) -> ImagePairs:
        """The samples `rows`, each with the phase and noise of its pick. An endless supply draws the samples too."""
        if not self.is_endless:
            return self._of_fixed_set(rows, stream, 0)
        assert self.pairs.scenario is not None and self.pairs.samples_a_user == 1
        source = GeneratedSource(self.pairs.scenario, stream, len(rows))
        return self._pair(self._samples(source, 0, len(rows)), stream.child(Purpose.NOISE), 0)

    def _of_fixed_set(self, rows: np.ndarray, stream: Stream, start: int) -> ImagePairs:
        """The samples `rows`, with the phases and the noise that `stream` holds from `start` on."""
        samples = self.loaded[rows] if self.is_loaded else self._streamed(rows)
        if self.pairs.options.fixed_noise:
            return self._with_fixed_noise(samples, rows)
        turns = stream.child(Purpose.AUGMENT).draw(lambda rng, count: rng.random(count), start, start + len(rows))
        phases = np.exp(2j * np.pi * turns).astype(np.complex64)
        return self._pair(samples * phases[:, None, None, None], stream.child(Purpose.NOISE), start)

    def _with_fixed_noise(self, samples: Channels, rows: np.ndarray) -> ImagePairs:
        by_row = replace(self.pairs.stream.child(Purpose.NOISE), block=1)
        each = [self._pair(sample[None], by_row, row) for sample, row in zip(samples, rows, strict=True)]
        return ImagePairs(
            np.concatenate([pair.noisy for pair in each]), None if each[0].clean is None else samples[:, 0]
        )

    def examples(self, limit: int) -> ImagePairs:
        """Up to `limit` different samples, for the codecs that are fitted in one go."""
        return self.at(0, limit if self.is_endless else min(limit, self.count)).live("training")

    def validation(self, limit: int) -> ImagePairs:
        """Up to `limit` samples of users that training never sees, without all-zero ones."""
        source = self.pairs.validation_source
        users = self.pairs.validation_users
        start = users.start * source.samples_a_user
        stop = min(start + limit, users.stop * source.samples_a_user)
        return self._pair(self._samples(source, start, stop), self.pairs.validation_noise, 0).live("validation")

    def _samples(self, source: Source, start: int, stop: int) -> Channels:
        """[sample, version, delay, angle]: the data itself, then its measured estimate if there is one."""
        a_user = source.samples_a_user
        first = start // a_user
        users = -(-stop // a_user) - first
        chunks = (
            self._users(source, first + span.start, first + span.stop) for span in spans(users, source.chunk_users)
        )
        return collect(chunks, users * a_user)[start - first * a_user : stop - first * a_user]

    def _users(self, source: Source, start: int, stop: int) -> Channels:
        versions = [filled(each.read(start, stop)) for each in (source, self.pairs.measured) if each is not None]
        starts = self.window.place(versions[-1])
        return np.stack([self.window.cut(version, starts, self.window.rows) for version in versions], axis=1)

    @cached_property
    def loaded(self) -> Channels:
        """A fixed set that `is_loaded`, as `_samples` gives it."""
        return self._samples(self.pairs.source, 0, self.count)

    def _streamed(self, rows: np.ndarray) -> Channels:
        needed, places = np.unique(rows, return_inverse=True)
        runs = [self._samples(self.pairs.source, run.start, run.stop) for run in consecutive_runs(needed)]
        return np.concatenate(runs)[places]

    def _shuffle(self, epoch: int) -> np.ndarray:
        rng = self.pairs.stream.child(Purpose.SHUFFLE).generator(epoch)
        if self.is_loaded:
            return rng.permutation(self.count)
        starts = rng.permutation(-(-self.count // STREAMED_RUN)) * STREAMED_RUN
        rows = (starts[:, None] + np.arange(STREAMED_RUN)).ravel()
        rows = rows[rows < self.count]
        return rows[np.argsort(np.arange(self.count) // MIXED_TOGETHER + rng.random(self.count))]

    def _pair(self, samples: Channels, noise: Stream, start: int) -> ImagePairs:
        pairs = self.pairs
        given = np.ascontiguousarray(samples[:, 0])
        if pairs.options.noisy_only:
            return ImagePairs(given, None)
        if pairs.measured is not None:
            return ImagePairs(np.ascontiguousarray(samples[:, 1]), given)
        # A CNR holds over the whole band, and the window keeps only its own share of the noise.
        cnrs = pairs.cnrs.of_samples(noise, start, len(given)) + 10 * np.log10(pairs.link.shape[0] / self.shape[0])
        return ImagePairs(corrupt(as_csi(given), cnrs, pairs.options.noise, noise, start).plain, given)
