"""Round fitted paths to records that fit a budget, trading error against bits."""

import math

import numpy as np

from ancinet.codecs import range_coder as rc
from ancinet.codecs.paths import atoms, syntax
from ancinet.codecs.paths.space import AZIMUTH, DELAY, ELEVATION, Space
from ancinet.codecs.paths.syntax import FIELDS, FINE, KIND, KINDS, PARENT, PHASE, POSITION, RANKS, RING, SPLIT, Tables
from ancinet.codecs.range_coder import Coder
from ancinet.core.jit import inner

CURVATURE = math.pi**2 / 3  # the share of a path's energy that an error of one bin squared loses
REACH = 2.5  # bins within which an earlier path is tried as a parent
CROWDED = 0.75  # a path with less of its norm outside the earlier ones' span is placed by trial
SHRINKAGE = 3.7  # noise powers by which a fitted path's energy overstates the true one
BIT_WORTHS = (0.13, 0.3, 0.05)  # in squared steps: the usual trade, then a thrifty and a lavish one
FINEST = 0.3  # steps below this share of the noise's amplitude would only code noise
SIZE = 3  # a plan's column after the position

# Step n is 2^(n / grid − octave) of the image's norm: octave, noise power, grid, and the lowest and highest n.
Steps = tuple[float, float, int, int, int]


@inner
def plan_paths(space: Space, positions: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """Order paths by pivoted Gram-Schmidt. A row is a position and the size of its coefficient."""
    (rows, columns), zero = atoms.new_factors(space, count + 1), np.int64(0)
    gram, left, plan = np.empty((count, count)), np.empty((count, space.planes)), np.empty((count, 4))
    for path in range(count):
        atoms.factors(space, positions[path], rows, columns, path, zero + 1)
        for other in range(path + 1):
            gram[path, other] = gram[other, path] = atoms.dot(rows, path, rows, other, zero) * atoms.dot(
                columns, path, columns, other, zero
            )
        gram[path, path] += atoms.RIDGE
    for path in range(count):
        for plane in range(space.planes):
            left[path, plane] = 0.0
            for other in range(count):
                left[path, plane] += gram[path, other] * gains[other, plane]
    for rank in range(count):
        best, chosen = -1.0, 0
        for path in range(count):
            power = 0.0
            for plane in range(space.planes):
                power += left[path, plane] ** 2
            if gram[path, path] > 0 and power / gram[path, path] > best:
                best, chosen = power / gram[path, path], path
        pivot = max(gram[chosen, chosen], 1e-12)
        for axis in range(3):
            plan[rank, axis] = positions[chosen, axis]
        plan[rank, SIZE] = math.sqrt(max(best, 0.0))
        for path in range(count):
            weight = gram[path, chosen] / pivot
            if path != chosen and gram[path, path] > 0:
                for plane in range(space.planes):
                    left[path, plane] -= weight * left[chosen, plane]
                for other in range(count):
                    gram[path, other] -= weight * gram[chosen, other]
        gram[chosen, chosen] = -1.0
    return plan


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
def _choose_position(
    space: Space, tables: Tables, paths: np.ndarray, index: int, wanted: np.ndarray, weight: float
) -> None:
    """Give record `index`, whose ring is set, its cheapest kind, parent and cells."""
    path, best = paths[index], np.inf
    found = syntax.class_of(tables, path[RING])
    strength, cells = syntax.strength_of(paths, index, found), np.empty(3, np.int64)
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
def _project(
    space: Space, image: np.ndarray, path: np.ndarray, index: int, basis: tuple[np.ndarray, ...], work: np.ndarray
) -> float:
    """Extend the basis by a record's atom, fill its coefficient, and return that coefficient's energy."""
    (rows, columns), factor, coefficients, position = basis[:2], basis[2], basis[3], basis[4][0]
    syntax.place(space, path, position)
    atoms.extend_basis(space, position, rows, columns, factor, index)
    for column in range(image.shape[1]):
        work[0, column] = 0
    for row in range(image.shape[0]):
        weight = rows[index, row]
        for column in range(image.shape[1]):
            work[0, column] += weight * image[row, column]
    for plane in range(space.planes):
        coefficients[index, plane] = atoms.dot(columns, index, work, np.int64(0), plane * space.sizes[AZIMUTH])
    atoms.forward(factor, coefficients, index)
    power = 0.0
    for plane in range(space.planes):
        power += coefficients[index, plane] ** 2
    return power


@inner
def _turn_to_zero_phase(values: np.ndarray, image: np.ndarray, width: int) -> None:
    """Turn a precoder's image and its first coefficient, so that the coefficient's phase need not be sent."""
    turn = complex(values[0], -values[1]) / math.hypot(values[0], values[1])
    for plane in range(0, len(values), 2):
        value = turn * complex(values[plane], values[plane + 1])
        values[plane], values[plane + 1] = value.real, value.imag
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
def _round_paths(
    coder: Coder,
    space: Space,
    tables: Tables,
    image: np.ndarray,
    plan: np.ndarray,
    knobs: tuple[float, float, float],
    bits: int,
    paths: np.ndarray,
) -> tuple[float, int, float]:
    """Round the planned paths in turn, leaving out any that does not fit in `bits`.

    `knobs` are the step, the squared steps that a bit is worth, and the noise power. Return the energy gained, the
    number of paths, and the bits to spare: negative by about what was left out.
    """
    (step, bit_worth, noise), size = knobs, len(plan)
    rows, columns = atoms.new_factors(space, size + 2)
    basis = rows, columns, np.empty((size, size)), np.empty((size, space.planes)), np.empty((1, 3))
    work, rounded, saved = np.empty((1, image.shape[1]), np.float32), np.empty(4), np.empty((2, 4), np.int64)
    gained, count, missing, largest = 0.0, np.int64(0), 0.0, tables.first_rings[-1] - 1
    for field in range(FIELDS):
        paths[0, field] = 0
    for planned in range(size):
        path, values, power = paths[count], basis[3][count], plan[planned, SIZE] ** 2
        for attempt in range(2):  # moving a path changes its coefficient, and with it perhaps its grid
            shrink = max(1 - SHRINKAGE * noise / (power + 1e-30), 0.0)
            steps = shrink * math.sqrt(power) / step
            ring = min(max(int(steps - (space.planes + 1) * bit_worth / (steps + 0.1)), int(steps > 0.95)), largest)
            if not ring or (attempt and syntax.class_of(tables, ring) == syntax.class_of(tables, path[RING])):
                path[RING] = ring
                break
            path[RING] = ring
            # Within the noise, a cheaper position is also the likelier one.
            weight = CURVATURE * steps**2 / (bit_worth + 1.2 * noise / step**2)
            _choose_position(space, tables, paths, count, plan[planned], weight)
            power = _project(space, image, path, count, basis, work)
            if basis[2][count, count] < CROWDED and count:
                # Beside an earlier path it is the direction of the offset that counts, so try the next cells too.
                found, last_was_best = syntax.class_of(tables, ring), True
                for move in range(2 * space.axes):
                    axis, before = move // 2, path[POSITION + move // 2]
                    length, cells = FINE * space.spans[axis], tables.cells[axis, found]
                    start = syntax.anchor(tables, paths, count, path[KIND], path[PARENT], axis)
                    cell = (2 * ((before - start) % length) * cells + length) // (2 * length)
                    path[POSITION + axis] = (start + (cell + 1 - 2 * (move % 2)) % cells * length // cells) % length
                    tried = _project(space, image, path, count, basis, work)
                    last_was_best = power + 1.5 * bit_worth * step**2 < tried and power < plan[planned, SIZE] ** 2
                    power, path[POSITION + axis] = (tried, path[POSITION + axis]) if last_was_best else (power, before)
                if not last_was_best:
                    power = _project(space, image, path, count, basis, work)
        if not path[RING]:
            continue
        if tables.relative and not count and (values[0] or values[1]):
            _turn_to_zero_phase(values, image, space.sizes[AZIMUTH])
        _round_phases(space, path, values)
        syntax.coefficient(space, path, rounded)
        gain, shrink = 0.0, max(1 - SHRINKAGE * noise / (power + 1e-30), 0.0)
        for plane in range(space.planes):
            gain += step * rounded[plane] * (2 * shrink * values[plane] - step * rounded[plane])
        for field in range(FIELDS):
            paths[count + 1, field] = 0
        for at in range(4):
            saved[0, at] = coder[0][at]
        fits, before_bits = gain > 0, rc.bits_used(coder)
        fits = fits and syntax.code_path(coder, space, tables, paths, count, bits)
        for at in range(4):
            saved[1, at] = coder[0][at]
        if fits:
            syntax.code_path(coder, space, tables, paths, count + 1, bits)  # the end must fit too
            fits = rc.bits_used(coder) <= bits - 1e-9
        if not fits and gain > 0:
            missing += max(rc.bits_used(coder) - before_bits, 10.0)
        for at in range(4):
            coder[0][at] = saved[int(fits), at]
        gained, count = gained + gain * fits, count + fits
    paths[count, RING] = 0
    return gained, int(count), bits - rc.bits_used(coder) - missing


@inner
def _bits_an_octave(space: Space) -> float:
    """What halving the step adds to a path."""
    return space.planes + space.axes - 0.7


@inner
def _predicted_octave(space: Space, total: float, count: int, bits: float) -> float:
    """Roughly log2 of the step at which `count` paths take `bits`, given the sum of log2 of their sizes."""
    return min((total - (bits - 8.5 * count) / _bits_an_octave(space)) / count, -0.7)


@inner
def likely_count(space: Space, residuals: np.ndarray, found: int, bits: float, noise: float) -> int:
    """About how many of the fitted paths are worth their bits."""
    best, least, total = 1, np.inf, 0.0
    for count in range(1, found + 1):
        total += math.log2(max((residuals[count - 2, 0] if count > 1 else 1.0) - residuals[count - 1, 0], 1e-18)) / 2
        squared_step = max(4 ** _predicted_octave(space, total, count, bits), FINEST**2 * noise)
        error = residuals[count - 1, 0] + count * (space.planes + space.axes) * squared_step / 12
        if error < least:
            best, least = count, error
    return best


@inner
def best_rounding(
    header: Coder,
    space: Space,
    tables: Tables,
    image: np.ndarray,
    plan: np.ndarray,
    steps: Steps,
    bits: int,
    best: np.ndarray,
) -> tuple[float, int, int]:
    """Search the step, after a `header` of known length. Return the energy gained, the records and the step."""
    (octave, noise, grid, lowest, highest), count, total = steps, len(plan), 0.0
    paths, coder = np.empty((count + 2, FIELDS), np.int64), rc.start(rc.MEASURE, header[1])
    for row in range(count):
        total += math.log2(plan[row, SIZE] + 1e-9)
    lowest = min(max(lowest, math.ceil((math.log2(FINEST * math.sqrt(noise) + 1e-9) + octave) * grid)), highest)
    step = round((_predicted_octave(space, total, count, bits - rc.bits_used(header)) + octave) * grid)
    too_fine, fitting, worth, chosen = lowest - 1, highest + 1, 0, (-1.0, 0, 0)
    for _ in range(7):
        step = min(max(step, too_fine + 1), fitting - 1) if not worth else step
        for at in range(4):
            coder[0][at] = header[0][at]
        knobs = 2 ** (step / grid - octave), BIT_WORTHS[worth], noise
        gained, kept, spare = _round_paths(coder, space, tables, image, plan, knobs, bits, paths)
        if gained > chosen[0]:
            chosen = gained, kept, step
            atoms.copy_rows(paths, best, kept + 1)
        if not worth:
            too_fine, fitting = (too_fine, step) if spare >= 0 else (step, fitting)
        if fitting - too_fine > 1:
            step -= round(spare * grid / (_bits_an_octave(space) * count))
        elif worth == len(BIT_WORTHS) - 1 or too_fine < lowest or fitting > highest or count > 8:
            break
        else:  # between two steps: squeeze the finer one, then fill up the coarser
            worth += 1
            step = too_fine if worth == 1 else fitting
    return chosen
