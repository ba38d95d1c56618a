"""Choose an update's integers at one step: the least error that fits the bits, by coordinate descent."""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import allocating, inner, kernel

SWEEPS = 3
BISECTIONS = 9
USUAL_MULTIPLIER = 0.15  # the worth of a bit, in squared steps
WIDEST_RATIO = 16.0  # by which it may be more or less


class Problem(NamedTuple):
    """Errors are in squared steps. Moves are in bins, and the tracks that may be born come last."""

    coefficients: np.ndarray  # [track × plane], the best changes of gains if nothing moves
    couplings: np.ndarray  # [move, track × plane], how much of each a move brings about
    curvature: np.ndarray  # [move, move]
    pulls: np.ndarray  # [move]
    units: np.ndarray  # [move]
    move_tables: np.ndarray  # [move]
    gain_tables: np.ndarray  # [track]
    other_bits: np.ndarray  # [births + 1], all but the moves and the levels, for each number of births
    bits: np.ndarray  # [table, magnitude]
    birth_share: float  # of a birth's bits, that one report must repay


class Rounded(NamedTuple):
    moves: np.ndarray  # int [move]
    levels: np.ndarray  # int [track × plane]
    births: int
    bits: float
    error: float  # beside that of sending nothing


@inner
def _best_level(wanted: float, weight: float, bits: np.ndarray, multiplier: float) -> int:
    """For an error of `weight` times the squared distance from `wanted`."""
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


@inner
def _sweep_moves(
    problem: Problem, multiplier: float, moves: np.ndarray, pulls: np.ndarray, coefficients: np.ndarray
) -> float:
    """Improve each move in turn, keep `pulls` and `coefficients` up to date, and return the change of the error."""
    error = 0.0
    for move in range(len(moves)):
        unit = problem.units[move]
        weight = problem.curvature[move, move] * unit * unit + 1e-12
        pull = pulls[move] * unit
        bits = problem.bits[problem.move_tables[move]]
        change = _best_level(moves[move] + pull / weight, weight, bits, multiplier) - moves[move]
        if change:
            error += change * (change * weight - 2 * pull)
            moves[move] += change
            for other in range(len(pulls)):
                pulls[other] -= change * unit * problem.curvature[move, other]
            for index in range(len(coefficients)):
                coefficients[index] -= change * unit * problem.couplings[move, index]
    return error


@inner
def _round_gains(problem: Problem, multiplier: float, coefficients: np.ndarray, levels: np.ndarray) -> int:
    """Fill `levels`, and return how many births pay for themselves."""
    tracks = len(problem.gain_tables)
    planes = len(levels) // tracks
    survivors = tracks - (len(problem.other_bits) - 1)
    births = 0
    cost = 0.0
    birth_multiplier = multiplier * problem.birth_share
    least = birth_multiplier * problem.other_bits[0]
    for track in range(tracks):
        bits = problem.bits[problem.gain_tables[track]]
        for index in range(track * planes, (track + 1) * planes):
            level = _best_level(coefficients[index], 1.0, bits, multiplier)
            levels[index] = level
            if track >= survivors:
                cost += level * (level - 2 * coefficients[index]) + multiplier * bits[abs(level)]
        born = track + 1 - survivors
        if born > 0 and cost + birth_multiplier * problem.other_bits[born] < least:
            least = cost + birth_multiplier * problem.other_bits[born]
            births = born
    for index in range((survivors + births) * planes, len(levels)):
        levels[index] = 0
    return births


@inner
def _bits_of(problem: Problem, moves: np.ndarray, levels: np.ndarray, births: int) -> float:
    planes = len(levels) // len(problem.gain_tables)
    unborn = len(problem.other_bits) - 1 - births
    total = problem.other_bits[births]
    for move in range(len(moves)):
        total += problem.bits[problem.move_tables[move], abs(moves[move])]
    for index in range(len(levels) - unborn * planes):
        total += problem.bits[problem.gain_tables[index // planes], abs(levels[index])]
    return total


@allocating
def _descend(problem: Problem, multiplier: float) -> Rounded:
    """Towards the least of error + `multiplier` × bits."""
    moves = np.zeros(len(problem.pulls), np.int64)
    levels = np.zeros(len(problem.coefficients), np.int64)
    proposed = np.zeros(len(levels), np.int64)
    pulls = problem.pulls.copy()
    coefficients = problem.coefficients.copy()
    error = 0.0
    births = 0
    for _ in range(SWEEPS):
        error += _sweep_moves(problem, multiplier, moves, pulls, coefficients)
        births = _round_gains(problem, multiplier, coefficients, proposed)
        for index in range(len(levels)):
            change = proposed[index] - levels[index]
            if change:
                error += change * (proposed[index] + levels[index] - 2 * coefficients[index])
                levels[index] = proposed[index]
                for move in range(len(pulls)):
                    pulls[move] -= change * problem.couplings[move, index]
    planes = len(levels) // len(problem.gain_tables)
    for index in range(len(levels) - (len(problem.other_bits) - 1) * planes, len(levels)):
        error += (1 / problem.birth_share - 1) * levels[index] * (levels[index] - 2 * coefficients[index])
    return Rounded(moves, levels, births, _bits_of(problem, moves, levels, births), error)


@kernel
def best_within(problem: Problem, budget: float) -> Rounded:
    """Bisect the worth of a bit. If the step is too fine, the result has more than `budget` bits."""
    multiplier = USUAL_MULTIPLIER * WIDEST_RATIO
    best = _descend(problem, multiplier)
    if best.bits > budget:
        return best
    ratio = WIDEST_RATIO
    multiplier /= ratio
    for _ in range(BISECTIONS):
        tried = _descend(problem, multiplier)
        ratio = np.sqrt(ratio)
        if tried.bits > budget:
            multiplier *= ratio
        else:
            multiplier /= ratio
            if tried.error < best.error:
                best = tried
    return best
