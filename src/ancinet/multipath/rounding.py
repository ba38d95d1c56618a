"""Round a plan's paths to records, at a given step and a given Lagrange multiplier."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ZERO, inlined, inner
from ancinet.multipath import algebra, placing, plans, syntax
from ancinet.multipath.geometry import AZIMUTH, DELAY, POLAR_PLANES, Space
from ancinet.multipath.placing import Basis
from ancinet.multipath.plans import Plan, Waiting
from ancinet.multipath.records import coefficient_of
from ancinet.multipath.syntax import LEVEL, PHASE, RING, RINGS_A_SPREAD, SPLIT, Tables
from ancinet.multipath.targets import Target

CURVATURE = math.pi**2 / 3  # the share of a lone path's energy that an error of one bin squared loses
STICKING = 0.2  # steps by which a coefficient may leave its ring before it gives up its place in the order
PAYING = 0.8  # of the worth of its bits, that a path must gain
LARGEST_LEVEL = 2**14
LEAST_PATH_BITS = 10.0  # what a path that does not fit is taken to need


class TradeOff(NamedTuple):
    step: float  # between rings, as a share of the image's norm
    lagrange_multiplier: float  # the squared steps of error that one bit is worth


class Room(NamedTuple):
    """In bits, from the start of the payload."""

    payload: int
    paths: int  # where the paths must end; fewer, if a residual is to follow


class Turn(NamedTuple):
    """The waiting path to round next."""

    path: int
    energy: float


class Admission(NamedTuple):
    is_coded: bool
    missing_bits: float  # about how many more the payload would need; 0 unless that kept the path out


class Rounded(NamedTuple):
    energy: float  # that the records explain
    paths: int
    spare_bits: float  # negative by about what did not fit


@inner
def _turn_planes(values: np.ndarray, width: int, first_plane: int, turn: complex) -> None:
    """Multiply by `turn` one layer's complex numbers in `values` [row, plane × width]."""
    stop = min((first_plane + POLAR_PLANES) * width, values.shape[1])
    for row in range(len(values)):
        for start in range(first_plane * width, stop, 2 * width):
            for column in range(start, start + width):
                value = turn * complex(values[row, column], values[row, column + width])
                values[row, column] = value.real
                values[row, column + width] = value.imag


@inlined
def _turn_to_zero_phase(space: Space, target: Target, plan: Plan, waiting: Waiting, basis: Basis) -> None:
    """Turn each layer of a precoder's image, plan and first coefficient, so that its first phase need not be sent."""
    for plane in range(0, space.planes, POLAR_PLANES):
        first = complex(basis.coefficients[0, plane], basis.coefficients[0, plane + 1])
        if first != 0:
            turn = first.conjugate() / math.hypot(first.real, first.imag)
            _turn_planes(basis.coefficients[:1], np.int64(1), plane, turn)
            _turn_planes(plan.matches, np.int64(1), plane, turn)
            _turn_planes(target.lines, space.sizes[AZIMUTH], plane, turn)
    algebra.copy_rows(plan.matches, waiting.matches, len(plan.matches))


@inner
def _round_phases(planes: int, record: np.ndarray, exact: np.ndarray) -> None:
    """Give a record the split and the phases of `exact` [plane]."""
    record[SPLIT] = 0
    if planes > 2:
        share = math.atan2(math.hypot(exact[2], exact[3]), math.hypot(exact[0], exact[1])) / (math.pi / 2)
        splits = syntax.splits(record[RING], planes)
        record[SPLIT] = min(int(share * splits), splits - 1)
    for polarisation in range(planes // 2):
        phases = syntax.phases(record[RING], planes, record[SPLIT], polarisation)
        turns = math.atan2(exact[2 * polarisation + 1], exact[2 * polarisation]) / (2 * math.pi)
        record[PHASE + polarisation] = int(np.rint(turns * phases)) % phases


@inner
def _round_levels(tables: Tables, record: np.ndarray, index: int, exact: np.ndarray, trade_off: TradeOff) -> None:
    """Give a record the levels of `exact` [plane] with the least error plus weighted length."""
    ring_class = syntax.class_of(tables.first_rings, record[RING])
    record[RING] = tables.first_rings[ring_class]  # no more of it is sent
    for plane in range(len(exact)):
        table = tables.levels[syntax.level_group(tables, index, plane), syntax.level_context(record, plane), ring_class]
        magnitude = min(abs(exact[plane]) / trade_off.step, LARGEST_LEVEL)
        level = int(magnitude)
        more_bits = 0.0
        if level < 7:  # beyond, neighbouring levels cost about the same
            more_bits = math.log2((table[level + 1] - table[level]) / (table[level + 2] - table[level + 1]))
        if level == 0:
            more_bits += 1  # the sign
        if 2 * (magnitude - level) - 1 > trade_off.lagrange_multiplier * more_bits:
            level += 1
        record[LEVEL + plane] = -level if exact[plane] < 0 else level


@inner
def _round_coefficient(
    tables: Tables, record: np.ndarray, index: int, exact: np.ndarray, trade_off: TradeOff, rounded: np.ndarray
) -> float:
    """Give a record the coefficient `exact` [plane], and return the energy that it then explains."""
    planes = len(exact)
    step = trade_off.step
    if planes > POLAR_PLANES:
        _round_levels(tables, record, index, exact, trade_off)
    else:
        _round_phases(planes, record, exact)
    coefficient_of(planes, record, rounded)
    energy = 0.0
    for plane in range(planes):
        energy += step * rounded[plane] * (2 * exact[plane] - step * rounded[plane])
    return energy


@inner
def radius_of(planes: int, size: float) -> float:
    """In rings, of a coefficient of `size` steps."""
    return size if planes <= POLAR_PLANES else size * RINGS_A_SPREAD / math.sqrt(planes)


@inner
def _ring(planes: int, first_rings: np.ndarray, energy: float, trade_off: TradeOff) -> int:
    """The ring that is worth its bits, for a coefficient of this `energy`."""
    radius = radius_of(planes, math.sqrt(energy) / trade_off.step)
    ring = int(radius - min(planes + 1, 5) * trade_off.lagrange_multiplier / (radius + 0.1))
    least = 1 if radius > 0.95 else 0
    return min(max(ring, least), first_rings[-1] - 1)


@inner
def _next_turn(first_rings: np.ndarray, matches: np.ndarray, norms: np.ndarray, trade_off: TradeOff) -> Turn:
    """Of the waiting paths in the highest class, the one with the lowest phase or, with levels, the strongest."""
    chosen = 0
    chosen_energy = 0.0
    top_class = 0
    lowest_phase = np.inf
    for path in range(len(norms)):
        if norms[path] > 0:
            energy = algebra.row_energy(matches, path) / norms[path]
            ring = _ring(matches.shape[1], first_rings, energy, trade_off)
            if ring >= first_rings[top_class]:
                ring_class = syntax.class_of(first_rings, ring)
                half_step = 1 / (2 * ring + 1)  # phase 0 begins this early
                phase = (math.atan2(matches[path, 1], matches[path, 0]) + half_step) % (2 * math.pi)
                if matches.shape[1] > POLAR_PLANES:
                    phase = -energy
                if ring_class > top_class or phase < lowest_phase:
                    chosen = path
                    chosen_energy = energy
                    top_class = ring_class
                    lowest_phase = phase
    return Turn(chosen, chosen_energy)


@inlined
def _choose_ring_and_position(
    space: Space,
    tables: Tables,
    target: Target,
    waiting: Waiting,
    turn: Turn,
    trade_off: TradeOff,
    basis: Basis,
    records: np.ndarray,
    index: int,
) -> None:
    """Make a waiting path record `index` and add it to the basis, unless its ring comes out as 0."""
    record = records[index]
    rings = tables.first_rings
    bit_energy = trade_off.lagrange_multiplier * trade_off.step**2
    # An axis of one bin has no curvature, so the other stands in for it.
    delay = turn.path + (len(waiting.norms) if space.sizes[DELAY] == 1 else 0)
    azimuth = turn.path + (len(waiting.norms) if space.sizes[AZIMUTH] > 1 else 0)
    fitted_curvature = (waiting.covariance[delay, delay] * waiting.covariance[azimuth, azimuth]) ** -0.5
    energy = turn.energy
    for attempt in range(2):  # moving a path changes its coefficient, and with it perhaps its grid
        ring = _ring(space.planes, rings, energy, trade_off)
        before = record[RING]
        radius = radius_of(space.planes, math.sqrt(energy) / trade_off.step)
        is_near_before = abs(radius - before - 0.5) < 0.5 + STICKING
        if attempt > 0 and ring > 0 and is_near_before:
            break
        record[RING] = ring
        if ring == 0 or (attempt > 0 and syntax.class_of(rings, ring) == syntax.class_of(rings, before)):
            break
        # The fit's own curvature knows the neighbours, but holds only for small moves, so take the mean of the two.
        error_weight = math.sqrt(fitted_curvature * CURVATURE * energy) / bit_energy
        wanted = waiting.positions[turn.path]
        placing.choose_position(space, tables, records, index, wanted, error_weight, basis.trial_position)
        energy = placing.settle(space, tables, target, records, index, basis, turn.energy, bit_energy)


@inner
def _clear(records: np.ndarray, index: int) -> None:
    for field in range(records.shape[1]):
        records[index, field] = 0


@inlined
def _admit(
    coder: Coder, space: Space, tables: Tables, records: np.ndarray, index: int, room: Room, worth: float
) -> Admission:
    """Measure record `index`, unless it takes more bits than it is `worth` or leaves no room to end the payload."""
    start = rc.mark(coder)
    bits_before = rc.bits_used(coder)
    fits = syntax.code_path(coder, space, tables, records, index, room.payload)
    length = rc.bits_used(coder) - bits_before
    end = rc.mark(coder)
    pays = length <= worth
    if fits and pays:
        _clear(records, index + 1)
        syntax.code_path(coder, space, tables, records, index + 1, room.payload)
        fits = rc.bits_used(coder) <= room.paths - 1e-9
    rc.rewind(coder, end if fits and pays else start)
    missing_bits = max(length, LEAST_PATH_BITS) if pays and not fits else 0.0
    return Admission(fits and pays, missing_bits)


@inner
def round_paths(
    coder: Coder,
    space: Space,
    tables: Tables,
    target: Target,
    plan: Plan,
    waiting: Waiting,
    basis: Basis,
    trade_off: TradeOff,
    room: Room,
    records: np.ndarray,
) -> Rounded:
    """Round the waiting paths in turn into `records`, leaving out any that does not pay, or does not fit."""
    bit_energy = trade_off.lagrange_multiplier * trade_off.step**2
    explained = 0.0
    missing_bits = 0.0
    count = ZERO
    _clear(records, count)
    for rank in range(len(plan.sizes)):
        if tables.relative and rank == 0:
            turn = Turn(rank, plan.sizes[0] ** 2)  # the reference is the strongest path, whatever its phase
        else:
            turn = _next_turn(tables.first_rings, waiting.matches, waiting.norms, trade_off)
        waiting.norms[turn.path] = 0
        _choose_ring_and_position(space, tables, target, waiting, turn, trade_off, basis, records, count)
        if records[count, RING] == 0:
            continue
        if tables.relative and count == 0:
            _turn_to_zero_phase(space, target, plan, waiting, basis)
        exact = basis.coefficients[count]
        energy = _round_coefficient(tables, records[count], count, exact, trade_off, basis.rounded)
        # The first path is worth any number of bits, if it gains at all.
        worth = energy / (PAYING * bit_energy) if count else energy * 1e30
        admission = _admit(coder, space, tables, records, count, room, worth)
        missing_bits += admission.missing_bits
        if admission.is_coded:
            plans.project_out(waiting, basis, count)
            plans.make_up_for(space, waiting, turn.path, basis.position)
            explained += energy
            count += 1
    records[count, RING] = 0
    return Rounded(explained, int(count), room.paths - rc.bits_used(coder) - missing_bits)
