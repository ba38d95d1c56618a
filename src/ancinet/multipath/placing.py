"""Put a path on the grid of its class, trading error against bits."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import allocating, inner
from ancinet.multipath import atoms, syntax
from ancinet.multipath.space import AZIMUTH, DELAY, ELEVATION, Space
from ancinet.multipath.syntax import FINE, KIND, KINDS, PARENT, POSITION, RANKS, RING, Tables

REACH = 2.5  # bins within which an earlier path is tried as a parent
CROWDED = 0.75  # a path with less of its norm outside the earlier ones' span is placed by trial


class Basis(NamedTuple):
    """The Gram-Schmidt basis of the records so far, and room to work on the next."""

    rows: np.ndarray  # the atoms' factors
    columns: np.ndarray
    factor: np.ndarray  # Cholesky
    coefficients: np.ndarray  # exact, [record, plane]
    position: np.ndarray  # of the last record
    line: np.ndarray
    cells: np.ndarray
    rounded: np.ndarray


@allocating
def new_basis(space: Space, size: int, width: int) -> Basis:
    rows, columns = atoms.new_factors(space, size + 2)
    room = np.empty(3), np.empty((1, width), np.float32), np.empty(3, np.int64), np.empty(4)
    return Basis(rows, columns, np.empty((size, size)), np.empty((size, space.planes)), *room)


@inner
def _length(table: np.ndarray, symbol: int, count: int) -> float:
    return math.log2(table[count] / (table[symbol + 1] - table[symbol]))


@inner
def _nearest_cell(
    table: np.ndarray, length: int, cells: int, start: int, wanted: float, weight: float
) -> tuple[float, int]:
    """The cheapest of the two cells around `wanted` and the anchor's: bits plus weighted squared error, and place."""
    exact = (wanted - start) / length % 1.0 * cells
    below, best, chosen, total = int(exact), np.inf, 0, table[length // syntax.TABLE_UNIT] * syntax.TABLE_UNIT
    for candidate in below, below + 1, 0 if 2 * below < cells else cells:
        cell, error = (
            candidate if candidate < cells else 0,
            weight * ((exact - candidate) * length / (cells * FINE)) ** 2,
        )
        if error >= best:
            continue
        width = syntax.edge(table, length, cells, cell + 1) - syntax.edge(table, length, cells, cell)
        cost = math.log2(total / width) + error
        if cost < best:
            best, chosen = cost, cell
    return best, (start + chosen * length // cells) % length


@inner
def choose_position(
    space: Space, tables: Tables, paths: np.ndarray, index: int, wanted: np.ndarray, weight: float, cells: np.ndarray
) -> None:
    """Give record `index`, whose ring is set, its cheapest kind, parent and cells."""
    path, best = paths[index], np.inf
    found = syntax.class_of(tables, path[RING])
    strength = syntax.strength_of(paths, index, found)
    for kind in range(KINDS if index else 1):
        kind_cost = _length(tables.kinds[min(index, RANKS - 1), strength], kind, np.int64(KINDS))
        for parent in range(index if kind else 1):
            cost = kind_cost + (_length(tables.parents[kind], parent, index) if kind else 0.0)
            for axis in range(ELEVATION):
                apart = wanted[axis] - space.origins[axis] - paths[parent, POSITION + axis] / FINE
                if kind >> axis & 1 and abs(atoms.offset(space, axis, apart)) > (REACH if kind == KINDS - 1 else 0.4):
                    cost = np.inf
            for axis in range(space.axes):
                if cost < best:
                    table, start = (
                        tables.positions[axis, kind, strength],
                        syntax.anchor(tables, paths, index, kind, parent, axis),
                    )
                    exact, count = (wanted[axis] - space.origins[axis]) * FINE, np.int64(tables.cells[axis, found])
                    more, cells[axis] = _nearest_cell(table, FINE * space.spans[axis], count, start, exact, weight)
                    cost += more
            if cost < best:
                best, path[KIND], path[PARENT] = cost, kind, parent
                for axis in range(space.axes):
                    path[POSITION + axis] = cells[axis]
    if tables.relative and not index:
        path[POSITION + DELAY] = 0


@inner
def _project(space: Space, image: np.ndarray, path: np.ndarray, index: int, basis: Basis) -> float:
    """Extend the basis by a record's atom, fill its coefficient, and return that coefficient's energy."""
    rows, columns, factor, coefficients, position, line, _, _ = basis
    syntax.place(space, path, position)
    atoms.extend_basis(space, position, rows, columns, factor, index)
    for column in range(image.shape[1]):
        line[0, column] = 0
    for row in range(image.shape[0]):
        weight = rows[index, row]
        for column in range(image.shape[1]):
            line[0, column] += weight * image[row, column]
    for plane in range(space.planes):
        coefficients[index, plane] = atoms.dot(columns, index, line, np.int64(0), plane * space.sizes[AZIMUTH])
    atoms.forward(factor, coefficients, index)
    power = 0.0
    for plane in range(space.planes):
        power += coefficients[index, plane] ** 2
    return power


@inner
def settle(
    space: Space,
    tables: Tables,
    image: np.ndarray,
    paths: np.ndarray,
    index: int,
    basis: Basis,
    aims: tuple[float, float],
) -> float:
    """Add record `index` to the basis, and return its energy. `aims` are the energy planned, and that worth a bit."""
    path, (planned, bit) = paths[index], aims
    power = _project(space, image, path, index, basis)
    if basis.factor[index, index] >= CROWDED or not index:
        return power
    # Beside an earlier path it is the direction of the offset that counts, so try the next cells too.
    found, last_was_best = syntax.class_of(tables, path[RING]), True
    for move in range(2 * space.axes):
        if power >= planned:
            break
        axis, before = move // 2, path[POSITION + move // 2]
        length, cells = FINE * space.spans[axis], tables.cells[axis, found]
        start = syntax.anchor(tables, paths, index, path[KIND], path[PARENT], axis)
        cell = (2 * ((before - start) % length) * cells + length) // (2 * length)
        path[POSITION + axis] = (start + (cell + 1 - 2 * (move % 2)) % cells * length // cells) % length
        tried = _project(space, image, path, index, basis)
        last_was_best = power + 1.5 * bit < tried
        power, path[POSITION + axis] = (tried, path[POSITION + axis]) if last_was_best else (power, before)
    return power if last_was_best else _project(space, image, path, index, basis)
