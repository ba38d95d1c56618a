"""The ranges that activations are rounded in.

An integer operator has one grid for a whole tensor. So each channel is put in a unit of its own, in which it fills it.
"""

from typing import NamedTuple

import numpy as np

TOP = 255  # activations are uint8
LEAST_UNIT = 0.01  # of the largest, for channels that calibration leaves nearly silent
NARROWING = 6  # of the range of a split layer's background
MEDIAN_POSITIONS = 8191  # about as many are enough for a median
RUN = 32  # neighbouring positions, of which only the largest is counted as clipped
CLIP_WEIGHT = 3  # of that one's error, for its neighbours, and since peaks matter more than the background


class Grid(NamedTuple):
    """The values `step` × (0 to 255, less `zero`)."""

    step: float
    zero: int


class Range(NamedTuple):
    """For each channel. It always takes in zero, which pads images."""

    lowest: np.ndarray
    highest: np.ndarray

    def grid(self, units: np.ndarray | float = 1.0, headroom: float = 1.0) -> Grid:
        """The finest that covers every channel, once it is in `units`."""
        ends = np.concatenate([self.lowest / units, self.highest / units])
        lowest = float(ends.min())
        span = float(ends.max()) - lowest
        return Grid(headroom * span / TOP, round(-lowest / span * TOP))

    def units(self, may_flip: bool) -> np.ndarray:
        """Those in which the channels lose the least by sharing a grid. Negative ones turn a channel's long side up."""
        is_flipped = may_flip & (-self.lowest > self.highest)
        above = np.where(is_flipped, -self.lowest, self.highest)
        below = np.where(is_flipped, self.highest, -self.lowest)
        below_zero = np.linspace(0.002, 0.998, 51)[:, None]  # as a share of the grid
        candidates = np.maximum(above / (1 - below_zero), below / below_zero)
        waste = np.square(candidates / (above + below)).sum(axis=1)
        units = candidates[waste.argmin()]
        return np.where(is_flipped, -1, 1) * np.maximum(units / units.max(), LEAST_UNIT)

    def cautious_units(self) -> np.ndarray:
        """Half way, in dB, to each channel's own range. A dense layer's outputs have few values to go by."""
        reach = np.maximum(self.highest, -self.lowest)
        return np.sqrt(np.maximum(reach / reach.max(), LEAST_UNIT))


def whole_range(values: np.ndarray) -> Range:
    """Of [position, channel]."""
    return _with_zero(values.min(axis=0), values.max(axis=0))


def clipped_range(values: np.ndarray) -> Range:
    """The range of [position, channel] with the least error, from rounding and clipping together."""
    whole = whole_range(values)
    runs = values[: len(values) // RUN * RUN].reshape(-1, RUN, values.shape[1])

    def best_end(extremes: np.ndarray, end: np.ndarray, other_end: np.ndarray) -> np.ndarray:
        candidates = np.linspace(1, 0.4, 13)[:, None] * end
        clipping = [np.square(np.maximum(extremes - candidate, 0)).sum(axis=0) for candidate in candidates]
        rounding = len(values) * np.square((candidates + other_end) / TOP) / 12
        return candidates[(CLIP_WEIGHT * np.array(clipping) + rounding).argmin(axis=0), np.arange(len(end))]

    lowest = -best_end(-runs.min(axis=1), -whole.lowest, whole.highest)
    return Range(lowest, best_end(runs.max(axis=1), whole.highest, -whole.lowest))


def medians(values: np.ndarray) -> np.ndarray:
    """Of each channel of [position, channel]: the level of its background."""
    stride = 1 + 2 * (len(values) // (2 * MEDIAN_POSITIONS))  # odd, so that it visits every column
    return np.median(values[::stride], axis=0)


def background_range(values: np.ndarray) -> Range:
    """The narrow range, about each median of [position, channel], that holds all but the peaks."""
    middle = medians(values)
    whole = whole_range(values)
    reach = (whole.highest - whole.lowest) / (2 * NARROWING)
    return _with_zero(np.maximum(middle - reach, whole.lowest), np.minimum(middle + reach, whole.highest))


def _with_zero(lowest: np.ndarray, highest: np.ndarray) -> Range:
    return Range(lowest.astype(np.float64).clip(max=0), highest.astype(np.float64).clip(min=1e-12))
