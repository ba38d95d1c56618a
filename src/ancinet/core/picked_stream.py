"""Scattered samples of a random stream, drawn in one go."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ancinet.core.streams import Stream


@dataclass(frozen=True)
class PickedStream(Stream):
    """Sample k is drawn by the generator at `picks[k]` alone, so it is the same whichever others are picked."""

    picks: tuple[int, ...] = ()

    @classmethod
    def at(cls, stream: Stream, picks: np.ndarray) -> "PickedStream":
        """The positions `picks` of `stream`, as samples 0, 1, 2 and so on. Its children keep those picks."""
        return cls(stream.seed, stream.key, block=1, picks=tuple(picks.tolist()))

    def _bit_generator(self, index: int) -> np.random.PCG64:
        return super()._bit_generator(self.picks[index])

    def draw_together(
        self, draw_blocks: Callable[[Iterator[np.random.Generator], int], np.ndarray], start: int, stop: int
    ) -> np.ndarray:
        # Seeding holds the GIL, and is most of the work here, so threads would gain nothing.
        return draw_blocks(self._generators(range(start, stop)), 1)
