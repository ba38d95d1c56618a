"""One user's latest estimates, and what all methods want to know of them: their covariance over time, and the noise."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.fft

from ancinet.core.arrays import Channels, energies

DELAY_GROUPS = 8  # of neighbouring rows, among which the floor is looked for
FEWEST_IN_GROUP = 64  # entries
LONGEST_RUN = 8  # reports, over which the floor is looked for
SAMPLES_A_REPORT = 4  # that a covariance needs for each report that it spans
TAPERED_ROWS = 16  # fewer rows are not worth a taper
TAPERED_SHARE = 0.6  # a taper makes neighbouring rows alike, so they count for less
FLOOR_WIDTH = 1.5  # levels a group, on average, that must lie on a floor. Any channel has a lowest one
CONTRAST = 2.0  # by which the channel must stand out of a floor
SPREAD_MARGIN = 1.2  # since overlapping runs of reports are not independent
WIDEST_SPREAD = 0.45  # beyond it, there are too few entries to tell a floor from a slope
FLOOR_MARGIN = 1.1  # by which levels on one floor may differ, beyond chance


class Noise(NamedTuple):
    """What is white over both time and delay."""

    power: float  # in one entry
    is_evident: bool  # if not, it may be a channel that is dense and fast


class History:
    """Estimates [time, rx, frequency, port], the newest last. `values` and all powers are in units of `scale`."""

    def __init__(self, estimates: Channels, noise_power: float | None) -> None:
        self.steps = len(estimates)
        self.newest = estimates[-1]
        self.scale = math.sqrt(energies(estimates.reshape(self.steps, 1, -1)).sum() / estimates.size)
        self._estimates = estimates
        self._noise_power = noise_power

    @cached_property
    def values(self) -> Channels:
        """The estimates at a mean power of 1."""
        return rescaled(self._estimates, 1 / self.scale)

    @cached_property
    def covariance(self) -> np.ndarray:
        """[time, time], over all entries."""
        return _covariance(self.values.reshape(self.steps, -1))

    @cached_property
    def noise(self) -> Noise:
        if self._noise_power is not None:
            return Noise(self._noise_power / self.scale**2, True)
        return _floor(self.values)

    def combined(self, weights: np.ndarray) -> Channels:
        """The sums [ahead, rx, frequency, port] of the estimates with `weights` [ahead, time], in the data's units."""
        return np.tensordot(weights.astype(np.complex64), self._estimates, 1)


def rescaled(values: Channels, factor: float) -> Channels:
    """`values` × `factor`, in two steps because single precision may not hold the factor itself."""
    root = np.float32(math.sqrt(factor))
    result = values * root
    result *= root
    return result


def over_runs(covariance: np.ndarray, length: int) -> np.ndarray:
    """From [..., time, time], the covariance of `length` consecutive reports, wherever they lie and in either order."""
    starts = range(covariance.shape[-1] - length + 1)
    mean = np.mean([covariance[..., start : start + length, start : start + length] for start in starts], axis=0)
    return (mean + mean[..., ::-1, ::-1].conj()) / 2


def _covariance(samples: np.ndarray) -> np.ndarray:
    return (samples @ samples.conj().T).astype(np.complex128) / samples.shape[1]


def _floor(values: Channels) -> Noise:
    """A channel fills only some delays, or only some Doppler shifts. Noise alone is left in the rest."""
    steps, _, rows, _ = values.shape
    entries = values[0].size
    groups = int(np.clip(entries // FEWEST_IN_GROUP, 1, min(rows, DELAY_GROUPS)))
    parts = np.array_split(_over_delay(values), groups, axis=2)
    covariances = np.array([_covariance(part.reshape(steps, -1)) for part in parts])

    in_group = entries / groups * (TAPERED_SHARE if rows >= TAPERED_ROWS else 1)
    affordable = int(in_group * (steps + 1) / (SAMPLES_A_REPORT + in_group))
    length = min(steps, LONGEST_RUN, max(2, affordable))
    levels = np.linalg.eigvalsh(over_runs(covariances, length)).clip(0)  # [group, eigenvalue]

    # The eigenvalues of white noise spread between (1 ± spread)², by Marchenko and Pastur's law.
    spread = SPREAD_MARGIN * math.sqrt(length / (in_group * (steps - length + 1)))
    if spread > WIDEST_SPREAD:
        return Noise(float(levels.min()), False)
    ceiling = FLOOR_MARGIN * levels.min() * ((1 + spread) / (1 - spread)) ** 2
    is_floor = levels <= ceiling
    has_empty_delays = is_floor.all(axis=1).any()
    has_empty_shifts = is_floor.sum() >= FLOOR_WIDTH * groups
    stands_out = levels.max() > CONTRAST * ceiling
    if stands_out and (has_empty_delays or has_empty_shifts):
        return Noise(float(np.median(levels[is_floor])), True)
    return Noise(float(levels.min()), False)


def _over_delay(values: Channels) -> Channels:
    """The delay rows, through a taper that keeps the sidelobes of paths off the floor, and noise as strong."""
    rows = values.shape[2]
    if rows >= TAPERED_ROWS:
        taper = np.sin(np.pi * (np.arange(rows, dtype=np.float32) + 0.5) / rows) ** 2
        values = values * (taper / np.sqrt(np.mean(taper**2)))[:, None]
    return scipy.fft.ifft(values, axis=2, norm="ortho")
