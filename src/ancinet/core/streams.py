"""Random streams keyed by seed, purpose and sample index, never by chunk, thread or rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ancinet.core.errors import whole_number
from ancinet.core.threads import spans, thread_map

# Seeding costs as much as drawing a channel, so this many consecutive samples share a generator.
BLOCK = 16
BLOCKS_TOGETHER = 8  # that a thread takes at a time


class Purpose(IntEnum):
    """What numbers are drawn for. Streams of different purposes never meet, even under one seed."""

    GENERATE = 0
    TRAIN = 1
    VALIDATE = 2
    TEST = 3
    NOISE = 4
    SHUFFLE = 5
    AUGMENT = 6
    FIT = 7
    LOSS = 8


@dataclass(frozen=True)
class Stream:
    """An endless sequence of random samples, any part of which can be drawn alone."""

    seed: int
    key: tuple[int, ...]
    block: int = BLOCK

    @classmethod
    def of(cls, seed: int | None, *key: int) -> "Stream":
        """The stream of `seed` for a purpose. Without a seed it is a new one each time."""
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        return cls(whole_number(seed, "a seed", 0), tuple(map(int, key)))

    def child(self, *key: int) -> "Stream":
        """A stream that is independent of this one."""
        return replace(self, key=(*self.key, *map(int, key)))

    def _bit_generator(self, index: int) -> np.random.PCG64:
        return np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=(*self.key, index)))

    def generator(self, index: int = 0) -> np.random.Generator:
        """The generator at one position of the stream."""
        return np.random.Generator(self._bit_generator(index))

    def _generators(self, indices: range) -> Iterator[np.random.Generator]:
        """Those at `indices` in turn, as one object: Numba takes long to meet a new one, and holds the GIL for it."""
        generator = self.generator(indices[0])
        yield generator
        for index in indices[1:]:
            generator.bit_generator.state = self._bit_generator(index).state
            yield generator

    def draw(self, draw_block: Callable[[np.random.Generator, int], np.ndarray], start: int, stop: int) -> np.ndarray:
        """Samples `start` to `stop` as [sample, ...], where `draw_block(generator, count)` makes `count` of them."""

        def draw_blocks(generators: Iterator[np.random.Generator], count: int) -> np.ndarray:
            return np.concatenate([draw_block(generator, count) for generator in generators])

        return self.draw_together(draw_blocks, start, stop)

    def draw_together(
        self, draw_blocks: Callable[[Iterator[np.random.Generator], int], np.ndarray], start: int, stop: int
    ) -> np.ndarray:
        """`draw`, where `draw_blocks(generators, count)` makes `count` samples from each of several generators."""
        first_block = start // self.block
        # The first block gives the result its shape, even for an empty range.
        head = draw_blocks(self._generators(range(first_block, first_block + 1)), self.block)
        head = head[start - first_block * self.block : stop - first_block * self.block]
        others = range(first_block + 1, -(-stop // self.block))
        if not others:
            return head
        result = np.empty((stop - start, *head.shape[1:]), head.dtype)
        result[: len(head)] = head

        def fill(span: slice) -> None:
            # Each thread is the first to touch its own part of the result, so page faults are shared out too.
            blocks = others[span]
            part = result[blocks.start * self.block - start : blocks.stop * self.block - start]
            part[:] = draw_blocks(self._generators(blocks), self.block)[: len(part)]

        thread_map(fill, spans(len(others), BLOCKS_TOGETHER))
        return result
