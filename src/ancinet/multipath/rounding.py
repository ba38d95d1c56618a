"""Round a plan's paths to records, at a given step and a given worth of a bit."""

import math

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import inner
from ancinet.multipath import atoms, placing, plans, syntax
from ancinet.multipath.placing import Basis
from ancinet.multipath.plans import MATCH, SIZE, Waiting
from ancinet.multipath.space import AZIMUTH, Space
from ancinet.multipath.syntax import FIELDS, PHASE, RING, SPLIT, Tables

CURVATURE = math.pi**2 / 3  # the share of a lone path's energy that an error of one bin squared loses
STICKING = 0.2  # steps by which a coefficient may leave its ring before it gives up its place in the order
PAYING = 0.8  # of the worth of its bits, that a path must gain

Knobs = tuple[float, float]  # the step, and the squared steps that a bit is worth


@inner
def _turn_to_zero_phase(values: np.ndarray, image: np.ndarray, plan: np.ndarray, width: int) -> None:
    """Turn a precoder's image, its plan and its first coefficient, so that the coefficient's phase need not be sent."""
    turn = complex(values[0], -values[1]) / math.hypot(values[0], values[1])
    for plane in range(0, len(values), 2):
        value = turn * complex(values[plane], values[plane + 1])
        values[plane], values[plane + 1] = value.real, value.imag
        for row in plan:
            value = turn * complex(row[MATCH + plane], row[MATCH + plane + 1])
            row[MATCH + plane], row[MATCH + plane + 1] = value.real, value.imag
        for row in range(len(image)):
            for column in range(plane * width, (plane + 1) * width):
                value = turn * complex(image[row, column], image[row, column + width])
                image[row, column], image[row, column + width] = value.real, value.imag


@inner
def _round_phases(space: Space, path: np.ndarray, values: np.ndarray) -> None:
    path[SPLIT] = 0
    if space.planes > 2:
        share = math.atan2(math.hypot(values[2], values[3]), math.hypot(values[0], values[1])) / (math.pi / 2)
        count = syntax.splits(path[RING], space.planes)
        path[SPLIT] = min(int(share * count), count - 1)
    for side in range(space.planes // 2):
        count = syntax.phases(path[RING], space.planes, path[SPLIT], side)
        turns = math.atan2(values[2 * side + 1], values[2 * side]) / (2 * math.pi)
        path[PHASE + side] = int(np.rint(turns * count)) % count


@inner
def _ring(space: Space, tables: Tables, steps: float, bit_worth: float) -> int:
    """The ring that is worth its bits, for a coefficient of this many `steps`."""
    ring = max(int(steps - (space.planes + 1) * bit_worth / (steps + 0.1)), int(steps > 0.95))
    return min(ring, tables.first_rings[-1] - 1)


@inner
def _next_path(space: Space, tables: Tables, waiting: Waiting, knobs: Knobs) -> tuple[int, float]:
    """Of the waiting paths in the highest class, the one with the lowest phase, and its energy."""
    plan, norms, chosen, top, lowest, energy = waiting.plan, waiting.norms, 0, 0, np.inf, 0.0
    for index in range(len(norms)):
        if norms[index] > 0:
            power = 0.0
            for plane in range(space.planes):
                power += plan[index, MATCH + plane] ** 2 / norms[index]
            ring = _ring(space, tables, math.sqrt(power) / knobs[0], knobs[1])
            if ring >= tables.first_rings[top]:
                found, angle = syntax.class_of(tables, ring), math.atan2(plan[index, MATCH + 1], plan[index, MATCH])
                phase = (angle + 1 / (2 * ring + 1)) % (2 * math.pi)  # phase 0 begins half a step early
                if found > top or phase < lowest:
                    chosen, top, lowest, energy = index, found, phase, power
    return chosen, energy


@inner
def _admit(coder: Coder, space: Space, tables: Tables, paths: np.ndarray, index: int, bits: int, most: float) -> float:
    """Code record `index`, unless it takes over `most` bits or leaves no room to end.

    Return its length if it is coded, 0 if it is too dear, and about minus its length if it does not fit.
    """
    state, before = coder[0], rc.bits_used(coder)
    kept = state[0], state[1], state[2], state[3]
    for field in range(FIELDS):
        paths[index + 1, field] = 0
    fits = syntax.code_path(coder, space, tables, paths, index, bits)
    length, after = rc.bits_used(coder) - before, (state[0], state[1], state[2], state[3])
    if fits and length <= most:
        syntax.code_path(coder, space, tables, paths, index + 1, bits)
        fits = rc.bits_used(coder) <= bits - 1e-9
    state[0], state[1], state[2], state[3] = after if fits and length <= most else kept
    return 0.0 if length > most else length if fits else -max(length, 10.0)


@inner
def round_paths(
    coder: Coder,
    space: Space,
    tables: Tables,
    image: np.ndarray,
    plan: np.ndarray,
    waiting: Waiting,
    basis: Basis,
    knobs: Knobs,
    bits: int,
    paths: np.ndarray,
) -> tuple[float, int, float]:
    """Round the waiting paths in turn, leaving out any that does not pay, or does not fit in `bits`.

    Return the energy gained, the number of records, and the bits to spare: negative by about what did not fit.
    """
    (step, bit_worth), size = knobs, len(plan)
    gained, count, missing, bit, rounded = 0.0, np.int64(0), 0.0, bit_worth * step**2, basis.rounded
    for field in range(FIELDS):
        paths[0, field] = 0
    for turn in range(size):
        is_reference = tables.relative and not turn
        taken, planned = (0, plan[0, SIZE] ** 2) if is_reference else _next_path(space, tables, waiting, knobs)
        path, values, power, waiting.norms[taken] = paths[count], basis.coefficients[count], planned, 0
        # The fit's own curvature knows the neighbours, but holds only for small moves, so take the mean of the two.
        fitted = (waiting.covariance[taken, taken] * waiting.covariance[size + taken, size + taken]) ** -0.5
        for attempt in range(2):  # moving a path changes its coefficient, and with it perhaps its grid
            steps = math.sqrt(power) / step
            ring, before = _ring(space, tables, steps, bit_worth), path[RING]
            if attempt and ring and abs(steps - before - 0.5) < 0.5 + STICKING:
                break
            path[RING] = ring
            if not ring or (attempt and syntax.class_of(tables, ring) == syntax.class_of(tables, before)):
                break
            weight = math.sqrt(fitted * CURVATURE * power) / bit
            placing.choose_position(space, tables, paths, count, waiting.plan[taken], weight, basis.cells)
            power = placing.settle(space, tables, image, paths, count, basis, (planned, bit))
        if not path[RING]:
            continue
        if tables.relative and not count and (values[0] or values[1]):
            _turn_to_zero_phase(values, image, plan, space.sizes[AZIMUTH])
            atoms.copy_rows(plan, waiting.plan, size)
        _round_phases(space, path, values)
        syntax.coefficient(space, path, rounded)
        gain = 0.0
        for plane in range(space.planes):
            gain += step * rounded[plane] * (2 * values[plane] - step * rounded[plane])
        length = _admit(coder, space, tables, paths, count, bits, gain / (PAYING * bit) if count else gain * 1e30)
        if length > 0:
            plans.follow(space, waiting, taken, basis, count)
            gained, count = gained + gain, count + 1
        missing -= min(length, 0.0)
    paths[count, RING] = 0
    return gained, int(count), bits - rc.bits_used(coder) - missing
