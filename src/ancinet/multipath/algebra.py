"""Small linear algebra on matrices, in place. Plain loops: array expressions take Numba seconds to compile."""

import math

import numpy as np

from ancinet.core.jit import ZERO, allocating, inner


@inner
def dot(first: np.ndarray, i: int, second: np.ndarray, j: int, offset: int) -> np.float32:
    """Row i of `first` with as much of row j of `second`, from column `offset`."""
    total = np.float32(0)
    for index in range(np.uint64(first.shape[1])):  # unsigned, so that the loop is vectorised
        total += first[i, index] * second[j, np.uint64(offset) + index]
    return total


@allocating
def multiply(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    np.dot(first, second, out)


@inner
def energy(image: np.ndarray) -> float:
    total = 0.0
    for row in range(len(image)):
        total += dot(image, row, image, row, ZERO)
    return total


@inner
def row_energy(values: np.ndarray, row: int) -> float:
    total = 0.0
    for column in range(values.shape[1]):
        total += values[row, column] ** 2
    return total


@inner
def copy_rows(source: np.ndarray, target: np.ndarray, count: int) -> None:
    """Copy the first `count` rows."""
    for row in range(count):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@inner
def copy_row(source: np.ndarray, i: int, target: np.ndarray, j: int) -> None:
    """Copy row i of `source` to row j of `target`."""
    for column in range(source.shape[1]):
        target[j, column] = source[i, column]


@inner
def extend_cholesky(factor: np.ndarray, row: int) -> None:
    """Turn row `row` of a symmetric matrix into that of its Cholesky factor, whose earlier rows are done."""
    for column in range(row + 1):
        total = factor[row, column]
        for earlier in range(column):
            total -= factor[row, earlier] * factor[column, earlier]
        if column < row:
            factor[row, column] = total / factor[column, column]
        else:
            factor[row, column] = math.sqrt(max(total, 1e-12))


@inner
def forward(factor: np.ndarray, values: np.ndarray, row: int) -> None:
    """One row of forward substitution, on every column of `values`."""
    for earlier in range(row):
        weight = factor[row, earlier]
        for column in range(values.shape[1]):
            values[row, column] -= weight * values[earlier, column]
    scale = 1 / factor[row, row]
    for column in range(values.shape[1]):
        values[row, column] *= scale


@inner
def backward(factor: np.ndarray, values: np.ndarray, count: int) -> None:
    """Back substitution with the transposed factor, on the first `count` rows of `values`."""
    for row in range(count - 1, -1, -1):
        for later in range(row + 1, count):
            weight = factor[later, row]
            for column in range(values.shape[1]):
                values[row, column] -= weight * values[later, column]
        scale = 1 / factor[row, row]
        for column in range(values.shape[1]):
            values[row, column] *= scale
