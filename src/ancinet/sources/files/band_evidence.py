"""What the data says about its subcarriers. Samples are complex [sample, frequency, port], each of unit power."""

from typing import NamedTuple

import numpy as np

FEWEST_SUBCARRIERS = 16

# Power ratios to the level that a tenth of the subcarriers exceed. Fading stays well below both.
CERTAIN_JUNK = 20
LIKELY_JUNK = 5

QUIET = 0.03  # of the band's level: a guard or a null
WIDEST_DC_STEP = 4  # from the subcarrier below DC to the one above, across up to three nulls
SMOOTH_ERROR = 0.6  # of the power
BREAK = 2  # times the largest error anywhere else
SMALLEST_BREAK = 0.02


def _powers(samples: np.ndarray) -> np.ndarray:
    """[sample, frequency]"""
    return np.square(np.abs(samples)).mean(axis=2)


def junk_subcarriers(samples: np.ndarray) -> np.ndarray:
    """The few subcarriers, if any, that are far stronger than a channel's fading explains."""
    levels = np.median(_powers(samples), axis=0)
    if np.count_nonzero(levels) < FEWEST_SUBCARRIERS:
        return np.zeros(0, int)
    strong_level = np.quantile(levels[levels > 0], 0.9, method="lower")
    junk = np.flatnonzero(levels > LIKELY_JUNK * strong_level)
    # Evenly spaced ones are pilots, or a narrow allocation, with noise around them.
    are_evenly_spaced = len(junk) > 4 and len(set(np.diff(junk))) == 1
    if levels.max() < CERTAIN_JUNK * strong_level or are_evenly_spaced:
        return np.zeros(0, int)
    return junk


class Seam(NamedTuple):
    """How well one subcarrier predicts another, as errors relative to the power."""

    error: float
    usual_error: float  # elsewhere in the band, over the same distance
    largest_error: float


def _seam(samples: np.ndarray, is_live: np.ndarray, below: int, above: int) -> Seam:
    subcarriers = samples.shape[1]
    middle = (subcarriers + 1) // 2
    step = (above - below) % subcarriers
    starts = np.arange(subcarriers - step)
    crosses_middle = (starts < middle) & (starts + step >= middle)
    starts = starts[is_live[starts] & is_live[starts + step] & ~crosses_middle]
    if len(starts) < FEWEST_SUBCARRIERS // 2:
        return Seam(np.inf, np.inf, np.inf)
    before = samples[:, np.append(starts, below)]
    after = samples[:, np.append(starts + step, above)]
    # Each sample turns at its own rate, which its mean delay sets.
    correlations = np.sum(after[:, :-1] * before[:, :-1].conj(), axis=(1, 2), keepdims=True)
    energies = np.sum(np.square(np.abs(before[:, :-1])), axis=(1, 2), keepdims=True)
    predicted = before * correlations / np.where(energies > 0, energies, 1)
    errors = _powers(after - predicted).mean(axis=0) / _powers(before).mean()
    return Seam(errors[-1], np.median(errors[:-1]), errors[:-1].max())


def is_in_fft_order(samples: np.ndarray) -> bool:
    """Whether the channel runs on smoothly from the last subcarrier to the first, and breaks off in the middle."""
    subcarriers = samples.shape[1]
    middle = (subcarriers + 1) // 2
    levels = _powers(samples).mean(axis=0)
    is_live = levels > QUIET * np.quantile(levels, 0.75)
    first_half = np.flatnonzero(is_live[:middle])
    second_half = middle + np.flatnonzero(is_live[middle:])
    if min(len(first_half), len(second_half)) < FEWEST_SUBCARRIERS // 2:
        return False
    if first_half[0] + subcarriers - second_half[-1] > WIDEST_DC_STEP:
        return False  # guards at the ends, where they belong
    ends = _seam(samples, is_live, second_half[-1], first_half[0])
    if ends.usual_error > SMOOTH_ERROR or ends.error > 1.5 * ends.largest_error:
        return False
    if second_half[0] - first_half[-1] > WIDEST_DC_STEP + 1:
        # Guards in the middle, if they are as even as guards are and their edges as sharp. A fade has soft edges.
        gap = levels[first_half[-1] + 1 : second_half[0]]
        edges = levels[[first_half[-1], second_half[0]]]
        is_centred = abs(len(first_half) - len(second_half)) <= WIDEST_DC_STEP
        return bool(is_centred and gap.max() < 0.1 * edges.min() and ends.error < SMOOTH_ERROR)
    centre = _seam(samples, is_live, first_half[-1], second_half[0])
    return bool(centre.error > max(BREAK * centre.largest_error, BREAK * ends.error, SMALLEST_BREAK))
