"""Put a path on the grid of its class, trading error against bits."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import ZERO, allocating, inlined, inner
from ancinet.multipath import algebra, atoms, syntax, targets
from ancinet.multipath.atoms import Factors
from ancinet.multipath.geometry import AZIMUTH, DELAY, MAX_AXES, Space
from ancinet.multipath.records import position_of
from ancinet.multipath.syntax import FINE, KIND, KINDS, PARENT, POSITION, RANKS, RING, Cells, Tables
from ancinet.multipath.targets import Target

REACH = 2.5  # bins within which an earlier path is tried as the parent along every axis
ALIGNED = 0.4  # and within which it is tried along the delay alone, or the angles alone
CROWDED = 0.75  # a path with less of its norm outside the earlier ones' span is placed by trial


class Basis(NamedTuple):
    """The Gram-Schmidt basis of the records so far, and room to work on the next."""

    factors: Factors
    cholesky: np.ndarray
    coefficients: np.ndarray  # before rounding, [record, plane]
    position: np.ndarray  # of the last record, [axis]
    trial_position: np.ndarray  # room for a record's position, [axis]
    rounded: np.ndarray  # room for a record's coefficient, [plane]


class Placement(NamedTuple):
    cost: float  # bits, plus the error in bits' worth
    position: int  # in units of FINE


@allocating
def new_basis(space: Space, size: int) -> Basis:
    return Basis(
        factors=atoms.new_factors(space, size + 2),
        cholesky=np.empty((size, size)),
        coefficients=np.empty((size, space.planes)),
        position=np.empty(MAX_AXES),
        trial_position=np.empty(MAX_AXES, np.int64),
        rounded=np.empty(space.planes),
    )


@inner
def _symbol_bits(table: np.ndarray, symbol: int, symbols: int) -> float:
    return math.log2(table[symbols] / (table[symbol + 1] - table[symbol]))


@inner
def _cheapest_cell(cells: Cells, start: int, wanted: float, error_weight: float) -> Placement:
    """The cheapest of the two cells around `wanted` and the anchor's. `error_weight` is in bits a squared bin."""
    exact = (wanted - start) / cells.length % 1.0 * cells.number
    below = int(exact)
    at_anchor = 0 if 2 * below < cells.number else cells.number
    least = np.inf
    chosen = ZERO
    for candidate in below, below + 1, at_anchor:
        error = error_weight * ((exact - candidate) * cells.length / (cells.number * FINE)) ** 2
        if error >= least:
            continue
        cell = candidate if candidate < cells.number else ZERO
        width = syntax.count_below_cell(cells, cell + 1) - syntax.count_below_cell(cells, cell)
        cost = math.log2(syntax.total_count(cells) / width) + error
        if cost < least:
            least = cost
            chosen = cell
    return Placement(least, syntax.cell_position(cells.length, cells.number, start, chosen))


@inlined
def _is_in_reach(space: Space, records: np.ndarray, parent: int, kind: int, wanted: np.ndarray) -> bool:
    reach = REACH if kind == KINDS - 1 else ALIGNED
    for axis in range(AZIMUTH + 1):
        apart = wanted[axis] - space.origins[axis] - records[parent, POSITION + axis] / FINE
        if syntax.follows_parent(kind, axis) and abs(atoms.offset(space, axis, apart)) > reach:
            return False
    return True


@inner
def choose_position(
    space: Space,
    tables: Tables,
    records: np.ndarray,
    index: int,
    wanted: np.ndarray,
    error_weight: float,
    trial: np.ndarray,
) -> None:
    """Give record `index`, whose ring is set, the cheapest kind, parent and cells for `wanted` [axis] in bins."""
    record = records[index]
    ring_class = syntax.class_of(tables.first_rings, record[RING])
    strength = syntax.strength_of(records, index, ring_class)
    least = np.inf
    for kind in range(KINDS if index else 1):
        kind_bits = _symbol_bits(tables.kinds[min(index, RANKS - 1), strength], kind, np.int64(KINDS))
        for parent in range(index if kind else 1):
            if not _is_in_reach(space, records, parent, kind, wanted):
                continue
            cost = kind_bits
            if kind:
                cost += _symbol_bits(tables.parents[kind], parent, index)
            for axis in range(space.axes):
                if cost >= least:
                    break
                number = np.int64(tables.cells[axis, ring_class])
                cells = Cells(tables.positions[axis, kind, strength], FINE * space.spans[axis], number)  # type: ignore[arg-type]
                start = syntax.anchor(tables.anchored, records, index, kind, parent, axis)
                placement = _cheapest_cell(cells, start, (wanted[axis] - space.origins[axis]) * FINE, error_weight)
                trial[axis] = placement.position
                cost += placement.cost
            if cost < least:
                least = cost
                record[KIND] = kind
                record[PARENT] = parent
                for axis in range(space.axes):
                    record[POSITION + axis] = trial[axis]
    if tables.relative and index == 0:
        record[POSITION + DELAY] = 0


@inner
def _project(space: Space, target: Target, record: np.ndarray, index: int, basis: Basis) -> float:
    """Extend the basis by a record's atom, fill its coefficient, and return that coefficient's energy."""
    position_of(space, record, basis.position)
    atoms.extend_basis(space, basis.position, basis.factors, basis.cholesky, index)
    targets.match(target, basis.factors, index, basis.coefficients[index])
    algebra.forward(basis.cholesky, basis.coefficients, index)
    return algebra.row_energy(basis.coefficients, index)


@inlined
def settle(
    space: Space,
    tables: Tables,
    target: Target,
    records: np.ndarray,
    index: int,
    basis: Basis,
    planned_energy: float,
    bit_energy: float,
) -> float:
    """Add record `index` to the basis, and return its energy. `bit_energy` is the energy that a bit is worth."""
    record = records[index]
    energy = _project(space, target, record, index, basis)
    if index == 0 or basis.cholesky[index, index] >= CROWDED:
        return energy
    # Beside an earlier path it is the direction of the offset that counts, so try the next cells too.
    ring_class = syntax.class_of(tables.first_rings, record[RING])
    basis_is_current = True
    for move in range(2 * space.axes):
        if energy >= planned_energy:
            break
        axis = move // 2
        direction = -1 if move % 2 else 1
        length = FINE * space.spans[axis]
        cells = np.int64(tables.cells[axis, ring_class])
        start = syntax.anchor(tables.anchored, records, index, record[KIND], record[PARENT], axis)
        before = record[POSITION + axis]
        cell = (syntax.nearest_cell(length, cells, before - start) + direction) % cells
        record[POSITION + axis] = syntax.cell_position(length, cells, start, cell)
        tried = _project(space, target, record, index, basis)
        basis_is_current = tried > energy + 1.5 * bit_energy
        if basis_is_current:
            energy = tried
        else:
            record[POSITION + axis] = before
    if not basis_is_current:
        energy = _project(space, target, record, index, basis)
    return energy
