"""CNRs as users write them: "10", "0,10,20", "-5:30" or "inf"."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream

MAX_POINTS = 1000


@dataclass(frozen=True)
class Cnrs:
    """Values in dB, or with `is_range` the two ends of a range."""

    values: tuple[float, ...]
    is_range: bool = False

    @classmethod
    def parse(cls, given: Any) -> "Cnrs":
        """From text, a number or a sequence of numbers. "low:high:step" is a list of values."""
        is_range = isinstance(given, str) and ":" in given
        try:
            parts = given.split(":" if is_range else ",") if isinstance(given, str) else np.ravel(given).tolist()
            values = tuple(float(part) for part in parts)
        except (TypeError, ValueError):
            values = ()
        are_numbers = bool(values) and all(value > -math.inf for value in values)
        if not are_numbers or (is_range and not _is_range(values)):
            raise AncinetError(f"a CNR is dB values (0,10,20), a range (-5:30 or -5:30:5) or inf, got {given}")
        if is_range and len(values) == 3:
            return cls(_steps(*values))
        return cls(values, is_range)

    def of_samples(self, noise: Stream, start: int, count: int) -> np.ndarray:
        """The CNRs of `count` samples from position `start` of a stream of noise."""
        return noise.child(Purpose.FIT).draw(self._draw, start, start + count)

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(self.values[0], self.values[1], count) if self.is_range else rng.choice(self.values, count)

    def sweep(self) -> tuple[float, ...]:
        """The points to score at; a range is walked in steps of 5 dB. Each comes once."""
        return _steps(self.values[0], self.values[1], 5) if self.is_range else tuple(dict.fromkeys(self.values))


def _is_range(values: tuple[float, ...]) -> bool:
    low, high, *steps = values
    is_walkable = all(step > 0 and (high - low) / step < MAX_POINTS for step in steps)
    return low <= high < math.inf and len(steps) <= 1 and is_walkable


def _steps(low: float, high: float, step: float) -> tuple[float, ...]:
    count = min(int((high - low) / step + 1e-9) + 1, MAX_POINTS)
    return tuple(round(low + index * step, 9) for index in range(count))
