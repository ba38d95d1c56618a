"""Paths to angular-delay channels, in closed form: each path is the outer product of two Dirichlet kernels."""

import cmath
import math

import numpy as np

from ancinet.core.arrays import Channels, Shape
from ancinet.core.jit import allocating, inner, kernel


def synthesise(
    delays: np.ndarray, angles: np.ndarray, gains: np.ndarray, ends: np.ndarray, shape: Shape, num_subcarriers: int
) -> Channels:
    """Sum paths into channels, complex [sample, delay, angle].

    `delays` are in rows and `angles` in columns, both fractional. `gains` hold at the first subcarrier and
    antenna. Sample i owns the paths from `ends[i - 1]` to `ends[i]`.
    """
    channels = np.zeros((len(ends), *shape), np.complex64)
    _add_paths(delays, angles, gains, ends, num_subcarriers, channels.view(np.float32))
    return channels


@allocating
def _half_turns(count: int, length: int) -> np.ndarray:
    table = np.empty((2, count))
    for index in range(count):
        table[0, index], table[1, index] = math.cos(math.pi * index / length), math.sin(math.pi * index / length)
    return table


@inner
def _dirichlet(position: float, length: int, table: np.ndarray, cotangents: np.ndarray) -> complex:
    """Return c and fill `cotangents` so that Σₖ exp(j2πk(i − position)/length) = c · (1 + j·cotangents[i])."""
    if abs(position - np.rint(position)) < 1e-8:
        position = np.rint(position) + 1e-8  # on the grid the formula is 0/0
    cosine, sine = math.cos(math.pi * position / length), math.sin(math.pi * position / length)
    for i in range(len(cotangents)):
        cotangents[i] = (table[0, i] * cosine + table[1, i] * sine) / (table[1, i] * cosine - table[0, i] * sine)
    return (1 - cmath.rect(1.0, -2 * math.pi * (position - np.rint(position)))) / 2


@kernel
def _add_paths(
    delays: np.ndarray, angles: np.ndarray, gains: np.ndarray, ends: np.ndarray, num_subcarriers: int, out: np.ndarray
) -> None:
    rows, columns = out.shape[1], out.shape[2] // 2
    row_table, column_table = _half_turns(rows, num_subcarriers), _half_turns(columns, columns)
    by_row, by_column = np.empty(rows), np.empty(columns)
    constant, slope = np.empty(2 * columns, np.float32), np.empty(2 * columns, np.float32)
    sample = 0
    for path in range(len(gains)):
        while path >= ends[sample]:
            sample += 1
        gain = gains[path] * _dirichlet(delays[path], num_subcarriers, row_table, by_row)
        gain *= _dirichlet(angles[path], columns, column_table, by_column).conjugate()
        gain /= math.sqrt(num_subcarriers * columns)
        for column in range(columns):
            real, imaginary = gain.real + gain.imag * by_column[column], gain.imag - gain.real * by_column[column]
            constant[2 * column], constant[2 * column + 1] = real, imaginary
            slope[2 * column], slope[2 * column + 1] = -imaginary, real
        for row in range(rows):
            line, cotangent = out[sample, row], np.float32(by_row[row])
            for index in range(2 * columns):
                line[index] += constant[index] + cotangent * slope[index]
