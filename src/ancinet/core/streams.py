"""Random streams keyed by seed, purpose and sample index, never by chunk, thread or rank."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ancinet.core.errors import whole_number
from ancinet.core.threads import thread_map

# Seeding costs as much as drawing a channel, so this many consecutive samples share a generator.
BLOCK = 16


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

    def generator(self, index: int = 0) -> np.random.Generator:
        """The generator at one position of the stream."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(*self.key, index)))

    def draw(self, draw_block: Callable[[np.random.Generator, int], np.ndarray], start: int, stop: int) -> np.ndarray:
        """Samples `start` to `stop` as [sample, ...], where `draw_block(generator, count)` makes `count` of them."""

        def wanted_part(index: int) -> np.ndarray:
            samples = draw_block(self.generator(index), self.block)
            first = index * self.block
            return samples[max(start - first, 0) : stop - first]

        first_block = start // self.block
        end_block = (stop + self.block - 1) // self.block
        # An empty range still draws one block, which gives the result its shape.
        blocks = range(first_block, max(end_block, first_block + 1))
        return np.concatenate(thread_map(wanted_part, blocks, grain=8))
