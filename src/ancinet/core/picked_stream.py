"""Scattered samples of a random stream, drawn in one go."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ancinet.core.streams import Stream

# Draws from one position to the next: 2¹²⁸ over the golden ratio, as in NumPy's `PCG64.jumped`.
JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


@dataclass(frozen=True)
class PickedStream(Stream):
    """Sample k depends on its position `picks[k]` alone, whichever others are picked.

    Positions are jumps along one generator, because seeding one for each would cost more than its sample.
    """

    picks: tuple[int, ...] = ()

    @classmethod
    def at(cls, stream: Stream, picks: np.ndarray) -> "PickedStream":
        """Under the seed and key of `stream`. Its children keep those picks."""
        return cls(stream.seed, stream.key, block=1, picks=tuple(picks.tolist()))

    def generator(self, index: int = 0) -> np.random.Generator:
        return next(self._generators(range(index, index + 1)))

    def _generators(self, indices: range) -> Iterator[np.random.Generator]:
        bit_generator = self._bit_generator(0)
        origin = bit_generator.state
        generator = np.random.Generator(bit_generator)
        for index in indices:
            bit_generator.state = origin
            bit_generator.advance(self.picks[index] * JUMP % 2**128)
            yield generator

    def draw_together(
        self, draw_blocks: Callable[[Iterator[np.random.Generator], int], np.ndarray], start: int, stop: int
    ) -> np.ndarray:
        # Draws this small mostly hold the GIL, so threads would gain little.
        return draw_blocks(self._generators(range(start, stop)), 1)
