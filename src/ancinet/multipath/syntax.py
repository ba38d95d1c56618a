"""How paths are written, in integers alone.

A path is its ring (the size of its coefficient, in steps), then its position on a grid that is finer the larger the
ring, then its phases. Its kind says whether its delay and its azimuth are offsets from those of an earlier path.
The order of paths within a class would carry nothing, so they go by rising phase, and the tables expect that.
A path with more than two gains has only its class and its position, and then a level for each plane.

A record is those integers for one path. `records` are int64 [path, field], and the first with ring 0 ends them.
"""

from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.quantiser_kernels import bucket_of, code_level, least_magnitude, low_bits
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ZERO, inlined, inner
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, POLAR_PLANES, Space

FINE = 4096  # units of position in a bin
TABLE_UNIT = 128  # of those, in one entry of a table of positions
CLASSES = 26  # of rings; class 0 ends the payload
KINDS = 4  # bit 0: the delay is an offset from the parent's; bit 1: the angles are
LEAST_ROOM = 6  # bits; with fewer left, the payload ends without saying so

# How many values each context of the tables has.
ROOMS = 16  # the bits left, on a logarithmic scale
RANKS = 12  # a path's place in the payload
STRENGTHS = 4  # how far its class is below the first path's
SECTORS = 16  # of a turn of phase
SECTORS_AT_ONCE = 2  # in the context of a class
PHASE_CLASSES = 5  # the classes that have their own table of phases
LAYERS = 4  # of a precoder, that have their own tables of levels
REFERENCE = LAYERS  # the tables of each layer's first gain, whose phase is 0
LEVEL_CONTEXTS = 10
RINGS_A_SPREAD = 4  # with levels, a ring is this many times their root mean square

# The fields of a record: first what is sent.
RING = 0
KIND = 1
PARENT = 2
SPLIT = 3  # of the amplitude between two polarisations
PHASE = 4  # one for each polarisation
POSITION = 6  # one for each axis, in units of FINE from the origin
# Then the contexts, which are kept for learning the tables.
CLASS = 9
PREVIOUS_CLASS = 10
ROOM = 11
RANK = 12
STRENGTH = 13
PHASE_COUNT = 14
SECTOR = 15
PREVIOUS_SECTOR = 16
LEVEL = 17  # one for each plane


class Tables(NamedTuple):
    """Cumulative counts, and the rings that each class covers."""

    classes: np.ndarray  # [previous class, its phase, room left, class]
    phases: np.ndarray  # [class, room left / 2, previous sector if of the same class, sector]
    kinds: np.ndarray  # [rank, strength, kind]
    parents: np.ndarray  # [kind, earlier path]
    positions: np.ndarray  # [axis, kind, strength, offset]
    levels: np.ndarray  # [layer or REFERENCE, context, class, bucket]
    first_rings: np.ndarray  # [class + 1]
    cells: np.ndarray  # [axis, class], how many the grid has
    relative: bool  # for precoders: the first path's delay and phase are 0
    anchored: bool  # whether the other paths' delays and azimuths count from the first's, as their elevations always do


class Cells(NamedTuple):
    """A grid of offsets along one axis, and how likely each is."""

    table: np.ndarray  # cumulative counts, an entry every TABLE_UNIT
    length: int  # of the axis, in units of FINE
    number: int  # of cells


class Circle(NamedTuple):
    """The phases of a ring, and how likely each is."""

    table: np.ndarray  # cumulative counts by sector
    number: int  # of phases


@inner
def class_of(first_rings: np.ndarray, ring: int) -> int:
    found = 0
    while first_rings[found + 1] <= ring:
        found += 1
    return found


@inner
def strength_of(records: np.ndarray, index: int, ring_class: int) -> int:
    """0 for the first path; for the rest, 1 to 3 as they fall below it."""
    if index == 0:
        return 0
    return min(1 + max(records[0, CLASS] - ring_class, 0) // 2, STRENGTHS - 1)


@inner
def follows_parent(kind: int, axis: int) -> bool:
    """Whether a path of this kind is an offset from its parent along `axis`. Elevation goes with azimuth."""
    return (kind >> np.minimum(axis, AZIMUTH)) & 1 == 1


@inner
def anchor(anchored: bool, records: np.ndarray, index: int, kind: int, parent: int, axis: int) -> int:
    """The position from which a path's grid along `axis` is laid out."""
    if follows_parent(kind, axis):
        return records[parent, POSITION + axis]
    if index > 0 and (anchored or axis == ELEVATION):
        return records[0, POSITION + axis]
    return 0


@inner
def total_count(cells: Cells) -> int:
    return cells.table[cells.length // TABLE_UNIT] * TABLE_UNIT


@inner
def count_below_cell(cells: Cells, cell: int) -> int:
    """The cumulative count at the lower edge of `cell`. Cell 0 is centred on offset 0, so its edge is negative."""
    edge = (2 * cell - 1) * cells.length // (2 * cells.number)
    wrapped = 0
    if edge < 0:
        edge += cells.length
        wrapped = total_count(cells)
    below = cells.table[edge // TABLE_UNIT]
    above = cells.table[edge // TABLE_UNIT + 1]
    return below * TABLE_UNIT + (above - below) * (edge % TABLE_UNIT) - wrapped


@inner
def nearest_cell(length: int, cells: int, offset: int) -> int:
    """The cell, of `cells` over `length`, that holds `offset`."""
    return (2 * (offset % length) * cells + length) // (2 * length) % cells


@inner
def cell_position(length: int, cells: int, start: int, cell: int) -> int:
    """The centre of `cell`, on a grid that is laid out from `start`."""
    return (start + cell * length // cells) % length


@inner
def splits(ring: int, planes: int) -> int:
    """In how many ways a ring's amplitude can be shared between two polarisations: one a step on a quarter circle."""
    if planes == 2:
        return 1
    return (22 * (2 * ring + 1) + 14) // 28


@inner
def phases(ring: int, planes: int, split: int, polarisation: int) -> int:
    """How many phases a polarisation has: one a step around its circle. π is 22/7."""
    diameter = 2 * ring + 1
    if planes == 2:
        return (22 * diameter + 3) // 7
    # The split scales the diameter by a sine, for which Bhaskara's rule stands in.
    half_turn = 4 * splits(ring, planes)
    angle = 2 * split + 1 if polarisation else half_turn // 2 - 2 * split - 1
    product = angle * (half_turn - angle)
    return max(1, (44 * diameter * 16 * product // (5 * half_turn**2 - 4 * product) + 7) // 14)


@inner
def _count_below_phase(circle: Circle, phase: int) -> int:
    table, number = circle
    sector = min(phase * SECTORS // number, SECTORS - 1)
    return table[sector] * number + (table[sector + 1] - table[sector]) * (phase * SECTORS - sector * number)


_code_cell = rc.coded_by(count_below_cell)
_code_phase = rc.coded_by(_count_below_phase)


@inner
def _set_contexts(records: np.ndarray, index: int, bits_left: int) -> None:
    room = 0
    while room < ROOMS - 1 and bits_left * bits_left >= 81 << room:  # a step every half octave from 9 bits
        room += 1
    records[index, ROOM] = room
    records[index, RANK] = min(index, RANKS - 1)
    records[index, PREVIOUS_CLASS] = records[index - 1, CLASS] if index else 0
    records[index, PREVIOUS_SECTOR] = records[index - 1, SECTOR] if index else 0


@inlined
def _code_position(coder: Coder, space: Space, tables: Tables, records: np.ndarray, index: int) -> None:
    record = records[index]
    kind = parent = ZERO
    if index > 0:
        kind = rc.symbol(coder, record[KIND], tables.kinds[record[RANK], record[STRENGTH]])
    if kind > 0:
        parent = rc.symbol(coder, record[PARENT], tables.parents[kind][: index + 1])
    record[KIND] = kind
    record[PARENT] = parent
    for axis in range(space.axes):
        length = FINE * space.spans[axis]
        number = np.int64(tables.cells[axis, record[CLASS]])
        if tables.relative and index == 0 and axis == DELAY:
            number = np.int64(1)
        cells = Cells(tables.positions[axis, kind, record[STRENGTH]], length, number)  # type: ignore[arg-type]
        start = anchor(tables.anchored, records, index, kind, parent, axis)
        cell = nearest_cell(length, number, record[POSITION + axis] - start)
        cell = _code_cell(coder, cell, cells, number, total_count(cells))
        record[POSITION + axis] = cell_position(length, number, start, cell)


@inner
def _count_below_split(number: int, split: int) -> int:
    """A split is as likely as the area of its torus, which grows as sin 2ψ: nearly (split + 1)(number − split)."""
    return split * (split + 1) * (3 * number + 2 - 2 * split) // 6


_code_split = rc.coded_by(_count_below_split)


@inlined
def _code_phases(coder: Coder, planes: int, tables: Tables, record: np.ndarray, is_reference: bool) -> None:
    if planes > 2:
        number = splits(record[RING], planes)
        record[SPLIT] = _code_split(coder, record[SPLIT], number, number, _count_below_split(number, number))
    before = record[PREVIOUS_SECTOR] if record[CLASS] == record[PREVIOUS_CLASS] else SECTORS
    table = tables.phases[min(record[CLASS], PHASE_CLASSES) - 1, record[ROOM] // 2, before]
    number = 1 if is_reference else phases(record[RING], planes, record[SPLIT], ZERO)
    record[PHASE] = _code_phase(coder, record[PHASE] % number, Circle(table, number), number, table[-1] * number)
    record[PHASE_COUNT] = number
    record[SECTOR] = 0 if is_reference else (2 * record[PHASE] + 1) * SECTORS // (2 * number)
    for polarisation in range(1, planes // 2):
        number = phases(record[RING], planes, record[SPLIT], polarisation)
        record[PHASE + polarisation] = rc.uniform(coder, record[PHASE + polarisation], number)


@inner
def level_group(tables: Tables, index: int, plane: int) -> int:
    """Whose tables a plane of path `index` uses. A precoder's later layers lean less on the strongest paths."""
    if not tables.relative:
        return 0
    if index == 0 and plane % POLAR_PLANES == 0:
        return REFERENCE
    return min(plane // POLAR_PLANES, LAYERS - 1)


@inner
def level_context(record: np.ndarray, plane: int) -> int:
    """How the levels before this one, of the same antenna or layer, compare with what the ring promised."""
    earlier = plane % POLAR_PLANES
    if earlier == 0:
        return 0
    squares = 0
    for other in range(plane - earlier, plane):
        squares += record[LEVEL + other] ** 2
    promised = earlier * (2 * record[RING] + 1) ** 2
    found = squares * (2 * RINGS_A_SPREAD) ** 2
    size = 0 if 3 * found < promised else 1 if 2 * found < 3 * promised else 2
    return 1 + 3 * (earlier - 1) + size


@inner
def _code_levels(coder: Coder, planes: int, tables: Tables, record: np.ndarray, index: int) -> None:
    for plane in range(planes):
        group = level_group(tables, index, plane)
        table = tables.levels[group, level_context(record, plane), record[CLASS]]
        level = record[LEVEL + plane]
        if group == REFERENCE:
            bucket = rc.symbol(coder, bucket_of(abs(level)), table)
            bits = low_bits(bucket)
            level = least_magnitude(bucket, bits) + rc.uniform(coder, abs(level) % (1 << bits), 1 << bits)
        elif plane and level_group(tables, index, plane - 1) == REFERENCE:
            level = 0
        else:
            level = code_level(coder, level, table)
        record[LEVEL + plane] = level


@inner
def code_path(coder: Coder, space: Space, tables: Tables, records: np.ndarray, index: int, bits: int) -> bool:
    """Code record `index` of a payload of `bits`, or the end if its ring is 0. Return whether it was a path."""
    bits_left = bits - rc.whole_bits_used(coder)
    if bits_left < LEAST_ROOM or index == tables.parents.shape[1] - 1:
        return False
    _set_contexts(records, index, bits_left)
    record = records[index]
    table = tables.classes[record[PREVIOUS_CLASS], record[PREVIOUS_SECTOR] // SECTORS_AT_ONCE, record[ROOM]]
    ring_class = rc.symbol(coder, class_of(tables.first_rings, record[RING]), table)
    record[CLASS] = ring_class
    record[STRENGTH] = strength_of(records, index, ring_class)
    if ring_class == 0:
        return False
    first_ring = np.int64(tables.first_rings[ring_class])
    has_levels = space.planes > POLAR_PLANES
    rings = 1 if has_levels else tables.first_rings[ring_class + 1] - first_ring
    record[RING] = first_ring + rc.uniform(coder, (record[RING] - first_ring) % rings, rings)
    _code_position(coder, space, tables, records, index)
    if has_levels:
        _code_levels(coder, space.planes, tables, record, index)
    else:
        _code_phases(coder, space.planes, tables, record, tables.relative and index == 0)
    return True


@inner
def code_paths(coder: Coder, space: Space, tables: Tables, records: np.ndarray, bits: int) -> np.int64:
    """Code records up to the first with ring 0, and return how many there were."""
    for index in range(len(records)):
        records[index, ROOM] = -1  # stays so where no symbol is written
    count = ZERO
    while code_path(coder, space, tables, records, count, bits):
        count += 1
    return count


@inner
def finish(coder: Coder, bits: int) -> None:
    """End a payload of at most `bits`, on as few as will do."""
    rc.finish(coder, min(bits, rc.whole_bits_used(coder)))
