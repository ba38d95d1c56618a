"""The Dirichlet kernel: what one path leaves along the delay axis, or along an axis of angles.

A path at `position` bins, in a transform of `period` points, puts in bin i

    Σₖ exp(j2πk(i − position) / period) / period = exp(−jπ position (period − 1) / period) · exp(−jπi / period) · Dᵢ.

One phase belongs to the path and one to the bin, and the rest is real:

    Dᵢ = sin(π position) / (period · sin(π(position − i) / period)).
"""

import math

import numpy as np

from ancinet.core.jit import inner, kernel

COSINE, SINE = range(2)


def half_turns(bins: int, period: int) -> np.ndarray:
    """The cosine and the sine of π · bin / period, [2, bin]. They spare `dirichlet` a sine for each bin."""
    angles = np.pi * np.arange(bins) / period
    return np.stack([np.cos(angles), np.sin(angles)])


def bin_phases(bins: int, period: int) -> np.ndarray:
    """The phase that belongs to each bin, complex [bin]."""
    return np.exp(-1j * np.pi * np.arange(bins) / period)


@inner
def dirichlet(
    position: float, clearance: float, period: int, turns: np.ndarray, bins: int, values: np.ndarray, slopes: np.ndarray
) -> None:
    """Fill the first `bins` of `values` with D, and of `slopes` with its derivative by `position`.

    `turns` are from `half_turns`. On a bin the formula is 0/0, so the path is kept `clearance` bins away.
    """
    if abs(position - np.rint(position)) < clearance:
        position = np.rint(position) + clearance
    numerator = math.sin(math.pi * position)
    numerator_slope = math.cos(math.pi * position)
    sine = math.sin(math.pi * position / period)
    cosine = math.cos(math.pi * position / period)
    for i in range(bins):
        sine_from_bin = sine * turns[COSINE, i] - cosine * turns[SINE, i]
        cosine_from_bin = cosine * turns[COSINE, i] + sine * turns[SINE, i]
        inverse = 1 / (period * sine_from_bin)
        values[i] = numerator * inverse
        slopes[i] = math.pi * inverse * (numerator_slope - numerator * inverse * cosine_from_bin)


def dirichlet_rows(positions: np.ndarray, bins: int, period: int) -> np.ndarray:
    """D for each of `positions`, which are in bins: float32 [position, bin]."""
    values = np.empty((len(positions), bins), np.float32)
    _fill_rows(positions, period, half_turns(bins, period), values, np.empty(bins, np.float32))
    return values


@kernel
def _fill_rows(positions: np.ndarray, period: int, turns: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    for row in range(len(positions)):
        dirichlet(positions[row], 1e-6, period, turns, len(slopes), values[row], slopes)
