"""Choose an update's integers: the least of error + multiplier × bits."""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import inner, kernel

SWEEPS = 3
BISECTIONS = 9
USUAL_MULTIPLIER = 0.15  # the worth of a bit, in squared steps
WIDEST_RATIO = 16.0  # by which it may be more or less


class Rounded(NamedTuple):
    levels: np.ndarray  # int [track, plane]
    bits: float
    error: float


@inner
def _best_level(wanted: float, weight: float, bits: np.ndarray, multiplier: float) -> int:
    """For an error of `weight` times the squared distance from `wanted`. `bits` are by magnitude."""
    size = abs(wanted)
    below = int(min(size, len(bits) - 2))
    best = 0
    least = weight * size * size + multiplier * bits[0]
    for level in range(max(below, 1), below + 2):
        cost = weight * (size - level) ** 2 + multiplier * bits[level]
        if cost < least:
            least = cost
            best = level
    return best if wanted > 0 else -best


@kernel
def best_moves(
    curvature: np.ndarray,
    pulls: np.ndarray,
    limits: np.ndarray,
    tables: np.ndarray,
    bits: np.ndarray,
    multiplier: float,
) -> np.ndarray:
    """Int [move], by coordinate descent, for a `Slope` in units of moves. `tables` [move] are rows of `bits`."""
    moves = np.zeros(len(pulls), np.int64)
    pulls = pulls.copy()
    for _ in range(SWEEPS):
        for move in range(len(moves)):
            weight = curvature[move, move]
            wanted = min(max(moves[move] + pulls[move] / weight, -limits[move]), limits[move])
            change = _best_level(wanted, weight, bits[tables[move]], multiplier) - moves[move]
            if change:
                moves[move] += change
                for other in range(len(pulls)):
                    pulls[other] -= change * curvature[move, other]
    return moves


@inner
def _round(
    coefficients: np.ndarray, tables: np.ndarray, bits: np.ndarray, multiplier: float, levels: np.ndarray
) -> tuple[float, float]:
    """Fill `levels`, and return their bits and their error."""
    total_bits = 0.0
    error = 0.0
    for track in range(len(levels)):
        for plane in range(levels.shape[1]):
            level = _best_level(coefficients[track, plane], 1.0, bits[tables[track]], multiplier)
            levels[track, plane] = level
            total_bits += bits[tables[track], abs(level)]
            error += (coefficients[track, plane] - level) ** 2
    return total_bits, error


@kernel
def best_levels(coefficients: np.ndarray, tables: np.ndarray, bits: np.ndarray, budget: float) -> Rounded:
    """For `coefficients` [track, plane] in steps. If the step is too fine, the result has more than `budget` bits."""
    levels = np.empty(coefficients.shape, np.int64)
    fitting = USUAL_MULTIPLIER * WIDEST_RATIO
    too_cheap = USUAL_MULTIPLIER / WIDEST_RATIO
    for _ in range(BISECTIONS):
        multiplier = np.sqrt(fitting * too_cheap)
        total_bits, _ = _round(coefficients, tables, bits, multiplier, levels)
        if total_bits > budget:
            too_cheap = multiplier
        else:
            fitting = multiplier
    total_bits, error = _round(coefficients, tables, bits, fitting, levels)
    return Rounded(levels, total_bits, error)
