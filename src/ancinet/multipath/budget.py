"""Search the number of paths, the step and the Lagrange multiplier for the best records within a budget."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import allocating, inner
from ancinet.multipath import algebra, plans
from ancinet.multipath.gains import covariance
from ancinet.multipath.geometry import POLAR_PLANES, Space
from ancinet.multipath.placing import new_basis
from ancinet.multipath.plans import Plan
from ancinet.multipath.pursuit import MAX_PATHS
from ancinet.multipath.rounding import Room, TradeOff, radius_of, round_paths
from ancinet.multipath.syntax import LEVEL, Tables
from ancinet.multipath.targets import Target

LAGRANGE_MULTIPLIER = 0.117  # the squared steps of error that one bit is worth
FINEST = 0.3  # steps below this share of the noise's amplitude would only code noise

# Two neighbouring steps bracket the budget. They and the next on each side are retried with other multipliers.
FINER, TOO_FINE, FITTING, COARSER = range(4)
RETRIES = (TOO_FINE, FITTING, TOO_FINE, FINER, FITTING, COARSER, FINER)


class Steps(NamedTuple):
    """The steps on offer. Step n is 2^(n / per_octave − octave) of the image's norm."""

    octave: float
    per_octave: int
    lowest: int
    highest: int


class Search(NamedTuple):
    """What holds for all the plans of one sample."""

    room: Room
    steps: Steps
    noise: float  # the power in an entry of the image
    tries: int
    retries: int  # of those, with other Lagrange multipliers


class Choice(NamedTuple):
    energy: float  # that the records explain
    paths: int
    step: int
    step_error: float  # of the first guess at the step, which helps the guess for the next plan


def most_paths(space: Space, bits: int, share: float = 1.0) -> int:
    """How many paths are ever fitted for a budget. It bounds the time that dense input takes."""
    by_size = math.prod(space.sizes) * space.planes // (space.planes + 4)
    bits_a_path = min(8 + 2.5 * space.planes, 14 + space.planes)  # less than paths cost on average
    by_bits = 2 + int(share * bits / bits_a_path)
    return max(1, min(MAX_PATHS - 1, by_size, by_bits))


@inner
def _bits_an_octave(space: Space) -> float:
    """What halving the step adds to a path."""
    return space.planes + space.axes - 0.7


@inner
def _predicted_octave(space: Space, log_sizes: float, count: int, bits: float) -> float:
    """Roughly log2 of the step at which `count` paths take `bits`, given the sum of log2 of their sizes."""
    at_one_step = 8.5  # the bits of a path whose size is one step, on the line that stronger ones follow
    if space.planes > POLAR_PLANES:
        at_one_step = 6 + space.planes * (2.05 - math.log2(space.planes) / 2)
    return min((log_sizes - (bits - at_one_step * count) / _bits_an_octave(space)) / count, -0.7)


@inner
def likely_count(space: Space, residuals: np.ndarray, found: int, bits: float, noise: float) -> int:
    """About how many of the `found` paths are worth their bits. `residuals` are those of their fit."""
    best = 1
    least_error = np.inf
    log_sizes = 0.0
    before = 1.0
    for count in range(1, found + 1):
        left = residuals[count - 1]
        log_sizes += math.log2(max(before - left, 1e-18)) / 2
        before = left
        squared_step = max(4 ** _predicted_octave(space, log_sizes, count, bits), FINEST**2 * noise)
        error = left + count * ((space.planes + space.axes) * squared_step / 12 + (space.planes // 2 - 1) * noise)
        if error < least_error:
            best = count
            least_error = error
    return best


@inner
def _predicted_step(space: Space, sizes: np.ndarray, steps: Steps, bits: float) -> float:
    log_sizes = 0.0
    for path in range(len(sizes)):
        log_sizes += math.log2(sizes[path] + 1e-9)
    return (_predicted_octave(space, log_sizes, len(sizes), bits) + steps.octave) * steps.per_octave


@inner
def _lowest_step(search: Search, largest_radius: float, rings: int) -> int:
    """A finer step would code noise, or leave the strongest path beyond the last ring."""
    steps = search.steps
    finest = max(FINEST * math.sqrt(search.noise), 1.1 * largest_radius / rings, 1e-9)
    lowest = math.ceil((math.log2(finest) + steps.octave) * steps.per_octave)
    return min(max(steps.lowest, lowest), steps.highest)


@inner
def _multiplier_change(spare_bits: float, count: int) -> float:
    """What to add to ln of the Lagrange multiplier, so that about one bit is left over."""
    size = min(max(abs(spare_bits - 1) / (2 * count), 0.2), 1.0)
    return math.copysign(size, 1 - spare_bits)


@allocating
def best_rounding(
    header: Coder,
    space: Space,
    tables: Tables,
    target: Target,
    plan: Plan,
    search: Search,
    step_error: float,
    best_records: np.ndarray,
) -> Choice:
    """Fill `best_records` with the rounding of `plan` that explains the most of `target` and fits after `header`.

    `header` is a measuring coder, and is left as it came. `step_error` is from the sample's previous plan, or 0.
    """
    count = len(plan.sizes)
    steps = search.steps
    records = np.empty((count + 2, LEVEL + space.planes), np.int64)
    waiting = plans.new_waiting(space, plan)
    basis = new_basis(space, count)
    position_covariance = covariance(space, plan.positions, plan.matches)
    log_multipliers = np.empty(4)  # for each retried step, over the usual multiplier
    after_header = rc.mark(header)

    # Bisect between a step that overflows the budget and one that fits it, then retry the steps around them.
    lowest = _lowest_step(search, radius_of(space.planes, plan.sizes[0]), tables.first_rings[-1])
    too_fine = lowest - 1
    fitting = steps.highest + 1
    predicted = _predicted_step(space, plan.sizes, steps, search.room.paths - rc.bits_used(header))
    step = round(predicted + step_error)
    retries = 0
    best_energy = -1.0
    best_paths = best_step = 0
    for _ in range(search.tries):
        is_bisecting = fitting - too_fine > 1
        retried = RETRIES[retries % len(RETRIES)]
        if is_bisecting:
            step = min(max(step, too_fine + 1), fitting - 1)
            multiplier = LAGRANGE_MULTIPLIER
        elif retries < search.retries and too_fine >= lowest and fitting <= steps.highest:
            step = min(max(too_fine + retried - TOO_FINE, lowest), steps.highest)
            multiplier = LAGRANGE_MULTIPLIER * math.exp(log_multipliers[retried])
            retries += 1
        else:
            break

        plans.restart(waiting, plan, position_covariance)
        trade_off = TradeOff(2 ** (step / steps.per_octave - steps.octave), multiplier)
        rounded = round_paths(header, space, tables, target, plan, waiting, basis, trade_off, search.room, records)
        rc.rewind(header, after_header)
        if rounded.energy > best_energy:
            best_energy = rounded.energy
            best_paths = rounded.paths
            best_step = step
            algebra.copy_rows(records, best_records, rounded.paths + 1)

        change = _multiplier_change(rounded.spare_bits, count)
        if not is_bisecting:
            log_multipliers[retried] += change
        elif rounded.spare_bits >= 0:
            fitting = step
            log_multipliers[FITTING] = change
            log_multipliers[COARSER] = 2 * change
        else:
            too_fine = step
            log_multipliers[TOO_FINE] = change
            log_multipliers[FINER] = 2 * change
        step -= round(rounded.spare_bits * steps.per_octave / (1.5 * _bits_an_octave(space) * count))
    return Choice(best_energy, best_paths, best_step, fitting - 0.5 - predicted)
