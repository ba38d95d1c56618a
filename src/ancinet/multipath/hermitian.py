"""Complex matrices of up to four rows, one for each layer of a precoder."""

import math

import numpy as np

from ancinet.core.jit import inner

SWEEPS = 4


@inner
def multiply(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(len(out)):
            total = 0j
            for index in range(len(out)):
                total += first[row, index] * second[index, column]
            out[row, column] = total


@inner
def diagonalise(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """By Jacobi's rotations, leave the eigenvalues on a Hermitian `matrix`'s diagonal, and fill their `vectors`."""
    size = len(matrix)
    for row in range(size):
        for column in range(size):
            vectors[row, column] = 1.0 if row == column else 0.0
    for _ in range(SWEEPS):
        for p in range(size):
            for q in range(p):
                coupling = matrix[p, q].real ** 2 + matrix[p, q].imag ** 2
                if coupling <= 1e-5 * abs(matrix[p, p].real * matrix[q, q].real) + 1e-60:
                    continue
                half_gap = (matrix[p, p].real - matrix[q, q].real) / 2
                denominator = half_gap + math.copysign(math.sqrt(half_gap**2 + coupling), half_gap)
                cosine = 1 / math.sqrt(1 + coupling / denominator**2)
                sine = matrix[p, q] * (cosine / denominator)
                _rotate_columns(matrix, p, q, cosine, sine)
                _rotate_columns(vectors, p, q, cosine, sine)
                for column in range(size):
                    upper, lower = matrix[p, column], matrix[q, column]
                    matrix[p, column] = cosine * upper + sine * lower
                    matrix[q, column] = cosine * lower - sine.conjugate() * upper


@inner
def _rotate_columns(matrix: np.ndarray, p: int, q: int, cosine: float, sine: complex) -> None:
    for row in range(len(matrix)):
        left, right = matrix[row, p], matrix[row, q]
        matrix[row, p] = cosine * left + sine.conjugate() * right
        matrix[row, q] = cosine * right - sine * left
