"""Atoms, and the small linear algebra on them. Plain loops: array expressions take Numba seconds to compile."""

import math

import numpy as np

from ancinet.core.jit import allocating, inner
from ancinet.multipath.space import AZIMUTH, DELAY, ELEVATION, Space

RIDGE = 2e-5  # bounds the opposite gains of two paths that nearly coincide


@inner
def dirichlet(space: Space, axis: int, position: float, values: np.ndarray, slopes: np.ndarray) -> None:
    """The kernel centred on `position`, and its derivative by the position."""
    if abs(position - np.rint(position)) < 1e-5:
        position = np.rint(position) + 1e-5  # on a bin the formula is 0/0
    period, table = space.periods[axis], space.half_turns
    top, top_slope = math.sin(math.pi * position), math.cos(math.pi * position)
    sine, cosine = math.sin(math.pi * position / period), math.cos(math.pi * position / period)
    for i in range(space.sizes[axis]):
        inverse = 1 / (period * (sine * table[axis, 0, i] - cosine * table[axis, 1, i]))
        values[i] = top * inverse
        slopes[i] = (
            math.pi * inverse * (top_slope - top * inverse * (cosine * table[axis, 0, i] + sine * table[axis, 1, i]))
        )


@allocating
def factors(space: Space, position: np.ndarray, rows: np.ndarray, columns: np.ndarray, at: int, stride: int) -> None:
    """Write an atom's two factors to `rows[at]` and `columns[at]`, and their derivatives `stride` apart."""
    axis, heights = np.int64(DELAY), space.sizes[ELEVATION]
    dirichlet(space, axis, position[DELAY], rows[at], rows[at + stride])
    dirichlet(space, axis + AZIMUTH, position[AZIMUTH], columns[at], columns[at + stride])
    if heights > 1:
        height = np.empty((2, heights), np.float32)
        dirichlet(space, axis + ELEVATION, position[ELEVATION], height[0], height[1])
        for row in range(space.sizes[DELAY] * heights - 1, -1, -1):  # backwards, so in place
            value, slope, level = rows[at, row // heights], rows[at + stride, row // heights], row % heights
            rows[at, row], rows[at + stride, row] = value * height[0, level], slope * height[0, level]
            rows[at + 2 * stride, row] = value * height[1, level]


@allocating
def new_factors(space: Space, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.empty((space.axes * count, space.sizes[DELAY] * space.sizes[ELEVATION]), np.float32)
    return rows, np.empty((2 * count, space.sizes[AZIMUTH]), np.float32)


@inner
def dot(first: np.ndarray, i: int, second: np.ndarray, j: int, offset: int) -> np.float32:
    """Row i of `first` with as much of row j of `second`, from `offset`."""
    total = np.float32(0)
    for index in range(np.uint64(first.shape[1])):
        total += first[i, index] * second[j, np.uint64(offset) + index]
    return total


@allocating
def multiply(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    np.dot(first, second, out)


@allocating
def add_atoms(
    space: Space, positions: np.ndarray, gains: np.ndarray, count: int, sign: float, image: np.ndarray
) -> None:
    """Add `sign` times the first `count` paths to `image`."""
    one, width = np.int64(1), space.sizes[AZIMUTH]
    (rows, columns), line = new_factors(space, one), np.empty((1, image.shape[1]), np.float32)
    for path in range(count):
        factors(space, positions[path], rows, columns, one - 1, one)
        for plane in range(space.planes):
            for column in range(width):
                line[0, plane * width + column] = sign * gains[path, plane] * columns[0, column]
        for row in range(image.shape[0]):
            weight = rows[0, row]
            for column in range(image.shape[1]):
                image[row, column] += weight * line[0, column]


@inner
def extend_cholesky(factor: np.ndarray, row: int) -> None:
    """Turn row `row` of a symmetric matrix into that of its Cholesky factor, whose earlier rows are done."""
    for column in range(row + 1):
        total = factor[row, column]
        for inner_index in range(column):
            total -= factor[row, inner_index] * factor[column, inner_index]
        factor[row, column] = total / factor[column, column] if column < row else math.sqrt(max(total, 1e-12))


@inner
def forward(factor: np.ndarray, values: np.ndarray, row: int) -> None:
    """One row of forward substitution, in place, on every column of `values`."""
    for earlier in range(row):
        weight = factor[row, earlier]
        for column in range(values.shape[1]):
            values[row, column] -= weight * values[earlier, column]
    scale = 1 / factor[row, row]
    for column in range(values.shape[1]):
        values[row, column] *= scale


@inner
def backward(factor: np.ndarray, values: np.ndarray, count: int) -> None:
    """Back substitution with the transposed factor, in place."""
    for row in range(count - 1, -1, -1):
        for column in range(values.shape[1]):
            total = values[row, column]
            for later in range(row + 1, count):
                total -= factor[later, row] * values[later, column]
            values[row, column] = total / factor[row, row]


@inner
def extend_basis(
    space: Space, position: np.ndarray, rows: np.ndarray, columns: np.ndarray, factor: np.ndarray, at: int
) -> None:
    """Make the atom at `position` number `at` of a Gram-Schmidt basis. `rows` and `columns` have two spare rows."""
    zero = np.int64(0)
    factors(space, position, rows, columns, at, zero + 1)
    for other in range(at + 1):
        factor[at, other] = dot(rows, at, rows, other, zero) * dot(columns, at, columns, other, zero)
    factor[at, at] += RIDGE
    extend_cholesky(factor, at)


@inner
def energy(image: np.ndarray) -> float:
    total = 0.0
    for row in range(len(image)):
        total += dot(image, row, image, row, np.int64(0))
    return total


@inner
def copy_rows(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for row in range(count):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@inner
def offset(space: Space, axis: int, difference: float) -> float:
    """A difference of positions, the short way round."""
    return difference - space.spans[axis] * np.rint(difference / space.spans[axis])
