"""How paths are written, in integers alone.

A path is its ring (the size of its coefficient, in steps), then its position on a grid that is finer the larger the
ring, then its phases. Its kind says whether its delay and its azimuth are offsets from those of an earlier path.
The order of paths within a class would carry nothing, so they go by rising phase, and the tables expect that.
"""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import allocating, inner
from ancinet.multipath import atoms
from ancinet.multipath.space import AZIMUTH, DELAY, ELEVATION, Space

FINE = 4096  # units of position in a bin
TABLE_UNIT = 128  # of those, in one entry of a table of positions
CLASSES, ROOMS, KINDS, RANKS, STRENGTHS = 26, 16, 4, 12, 4
SECTORS, PHASE_CLASSES = 16, 5  # of a turn of phase; and the classes that have their own table of it
SECTORS_AT_ONCE = 2  # in the context of a class
LEAST_ROOM = 6  # bits; with fewer left, the payload ends without saying so

# The columns of a path's record. The contexts are kept for learning the tables.
RING, KIND, PARENT, SPLIT, PHASE, _, POSITION, _, _, CLASS, PREVIOUS, ROOM, RANK, STRENGTH = range(14)
PHASES, SECTOR, SECTOR_BEFORE, FIELDS = range(14, 18)


class Tables(NamedTuple):
    """Cumulative counts, and the rings that each class covers."""

    classes: np.ndarray  # [previous class, its phase, room left, class]; class 0 ends the payload
    phases: np.ndarray  # [class, room left / 2, previous sector if of the same class, sector]
    kinds: np.ndarray  # [rank, strength, kind]
    parents: np.ndarray  # [kind, earlier path]
    positions: np.ndarray  # [axis, kind, strength, offset]
    first_rings: np.ndarray  # [class + 1]
    cells: np.ndarray  # [axis, class], how many the grid has
    relative: bool  # for precoders: the first path's delay and phase are 0, and it anchors the rest


@inner
def class_of(tables: Tables, ring: int) -> int:
    found = 0
    while tables.first_rings[found + 1] <= ring:
        found += 1
    return found


@inner
def strength_of(paths: np.ndarray, index: int, own_class: int) -> int:
    """0 for the first path; for the rest, 1 to 3 as they fall below it."""
    return min(1 + max(paths[0, CLASS] - own_class, 0) // 2, STRENGTHS - 1) if index else 0


@inner
def anchor(tables: Tables, paths: np.ndarray, index: int, kind: int, parent: int, axis: int) -> int:
    """The position from which a path's grid along `axis` is laid out."""
    if kind >> min(axis, AZIMUTH) & 1:
        return paths[parent, POSITION + axis]
    return paths[0, POSITION + axis] if index and (tables.relative or axis == ELEVATION) else 0


@inner
def edge(table: np.ndarray, length: int, cells: int, cell: int) -> int:
    """The cumulative count at the lower edge of `cell`. Cell 0 is centred on offset 0, so it wraps around."""
    at, turn = (2 * cell - 1) * length // (2 * cells), 0
    if at < 0:
        at, turn = at + length, table[length // TABLE_UNIT] * TABLE_UNIT
    below = table[at // TABLE_UNIT]
    return below * TABLE_UNIT + (table[at // TABLE_UNIT + 1] - below) * (at % TABLE_UNIT) - turn


@inner
def _position(coder: Coder, table: np.ndarray, length: int, cells: int, offset: int) -> int:
    cell, first = (2 * offset * cells + length) // (2 * length) % cells, edge(table, length, cells, np.int64(0))
    total = table[length // TABLE_UNIT] * TABLE_UNIT
    if rc.is_reading(coder):
        part, cell, above = rc.peek(coder, total), 0, cells
        while above - cell > 1:
            middle = (cell + above) // 2
            cell, above = (middle, above) if edge(table, length, cells, middle) - first <= part else (cell, middle)
    low = edge(table, length, cells, cell)
    rc.interval(coder, low - first, edge(table, length, cells, cell + 1) - low, total)
    return cell * length // cells


@inner
def splits(ring: int, planes: int) -> int:
    """In how many ways a ring's amplitude can be shared between two polarisations."""
    return (22 * (2 * ring + 1) + 14) // 28 if planes > 2 else 1


@inner
def phases(ring: int, planes: int, split: int, polarisation: int) -> int:
    """How many phases a polarisation has: one a step around its circle. Bhaskara's rule stands in for the sine."""
    if planes == 2:
        return (22 * (2 * ring + 1) + 3) // 7
    half_turn = 4 * splits(ring, planes)
    angle = 2 * split + 1 if polarisation else half_turn // 2 - 2 * split - 1
    product = angle * (half_turn - angle)
    return max(1, (44 * (2 * ring + 1) * 16 * product // (5 * half_turn**2 - 4 * product) + 7) // 14)


@inner
def _phase_edge(table: np.ndarray, count: int, phase: int) -> int:
    """The cumulative count below `phase`, of `count` phases."""
    sector = min(phase * SECTORS // count, SECTORS - 1)
    return table[sector] * count + (table[sector + 1] - table[sector]) * (phase * SECTORS - sector * count)


@inner
def _first_phase(coder: Coder, table: np.ndarray, count: int, phase: int) -> int:
    if rc.is_reading(coder):
        part, phase, above = rc.peek(coder, table[-1] * count), 0, count
        while above - phase > 1:
            middle = (phase + above) // 2
            phase, above = (middle, above) if _phase_edge(table, count, middle) <= part else (phase, middle)
    low = _phase_edge(table, count, phase)
    rc.interval(coder, low, _phase_edge(table, count, phase + 1) - low, table[-1] * count)
    return phase


@inner
def code_path(coder: Coder, space: Space, tables: Tables, paths: np.ndarray, index: int, bits: int) -> bool:
    """Code record `index`, or the end if its ring is 0. Return whether it was a path."""
    path, left, room = paths[index], bits - rc.whole_bits_used(coder), 0
    if left < LEAST_ROOM or index == tables.parents.shape[1] - 1:
        return False
    while room < ROOMS - 1 and left * left >= 81 << room:  # a step every half octave from 9 bits
        room += 1
    path[PREVIOUS], path[ROOM], path[RANK] = paths[index - 1, CLASS] if index else 0, room, min(index, RANKS - 1)
    path[SECTOR_BEFORE] = paths[index - 1, SECTOR] if index else 0
    table = tables.classes[path[PREVIOUS], path[SECTOR_BEFORE] // SECTORS_AT_ONCE, room]
    found = rc.symbol(coder, class_of(tables, path[RING]), table)
    path[CLASS], path[STRENGTH], first = found, strength_of(paths, index, found), np.int64(tables.first_rings[found])
    if not found:
        return False
    path[RING] = first + rc.uniform(coder, path[RING] - first, tables.first_rings[found + 1] - first)
    path[KIND] = rc.symbol(coder, path[KIND], tables.kinds[path[RANK], path[STRENGTH]]) if index else 0
    path[PARENT] = rc.symbol(coder, path[PARENT], tables.parents[path[KIND]][: index + 1]) if path[KIND] else 0
    is_reference = tables.relative and not index
    for axis in range(space.axes):
        length, start = FINE * space.spans[axis], anchor(tables, paths, index, path[KIND], path[PARENT], axis)
        cells = 1 if is_reference and axis == DELAY else np.int64(tables.cells[axis, found])
        table = tables.positions[axis, path[KIND], path[STRENGTH]]
        path[POSITION + axis] = (
            start + _position(coder, table, length, cells, (path[POSITION + axis] - start) % length)
        ) % length
    if space.planes > 2:
        # A split is as likely as the area of its torus, which grows as sin 2ψ: nearly a parabola.
        count, split, below = splits(path[RING], space.planes), 0, 0
        total = count * (count + 1) * (count + 2) // 6
        part = rc.peek(coder, total)
        while below + (split + 1) * (count - split) <= part if rc.is_reading(coder) else split < path[SPLIT]:
            below, split = below + (split + 1) * (count - split), split + 1
        rc.interval(coder, below, (split + 1) * (count - split), total)
        path[SPLIT] = split
    for side in range(space.planes // 2):
        count = 1 if is_reference and not side else phases(path[RING], space.planes, path[SPLIT], side)
        if side:
            path[PHASE + side] = rc.uniform(coder, path[PHASE + side], count)
        else:
            before = path[SECTOR_BEFORE] if found == path[PREVIOUS] else SECTORS
            table = tables.phases[min(found, PHASE_CLASSES) - 1, room // 2, before]
            path[PHASE], path[PHASES] = _first_phase(coder, table, count, path[PHASE] % count), count
            path[SECTOR] = 0 if is_reference else (2 * path[PHASE] + 1) * SECTORS // (2 * count)
    return True


@inner
def code_paths(coder: Coder, space: Space, tables: Tables, paths: np.ndarray, bits: int) -> int:
    """Code records up to the first with ring 0, and return how many there were."""
    count = np.int64(0)
    while code_path(coder, space, tables, paths, count, bits):
        count += 1
    return int(count)


@inner
def write_paths(coder: Coder, space: Space, tables: Tables, paths: np.ndarray, bits: int) -> None:
    """Write the records and end the payload, on as few bits as will do."""
    for index in range(len(paths)):
        paths[index, ROOM] = -1  # stays so where no symbol is written
    code_paths(coder, space, tables, paths, bits)
    rc.finish(coder, min(bits, rc.whole_bits_used(coder)))


@inner
def place(space: Space, path: np.ndarray, position: np.ndarray) -> None:
    """A record's position in bins."""
    for axis in range(3):
        position[axis] = space.origins[axis] + path[POSITION + axis] / FINE if axis < space.axes else 0.0


@inner
def coefficient(space: Space, path: np.ndarray, values: np.ndarray) -> None:
    """A record's coefficient for each plane, in steps."""
    share = math.pi / 2 * (path[SPLIT] + 0.5) / splits(path[RING], space.planes) if space.planes > 2 else 0.0
    for side in range(space.planes // 2):
        radius = (path[RING] + 0.5) * (math.sin(share) if side else math.cos(share))
        phase = 2 * math.pi * path[PHASE + side] / phases(path[RING], space.planes, path[SPLIT], side)
        values[2 * side], values[2 * side + 1] = radius * math.cos(phase), radius * math.sin(phase)


@allocating
def render(space: Space, paths: np.ndarray, count: int, step: float, image: np.ndarray) -> None:
    """Add the records to `image`. Coefficients are in the Gram-Schmidt basis, where close paths stay bounded."""
    rows, columns = atoms.new_factors(space, count + 1)
    positions, gains, factor = np.empty((count, 3)), np.empty((count, space.planes)), np.empty((count, count))
    for index in range(count):
        place(space, paths[index], positions[index])
        coefficient(space, paths[index], gains[index])
        atoms.extend_basis(space, positions[index], rows, columns, factor, index)
    atoms.backward(factor, gains, count)
    atoms.add_atoms(space, positions, gains, count, step, image)
