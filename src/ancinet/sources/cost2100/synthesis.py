"""Paths to angular-delay channels, in closed form: each path is the outer product of two Dirichlet kernels."""

import cmath
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ancinet.core.arrays import Channels, Shape
from ancinet.core.jit import kernel
from ancinet.csi.dirichlet import bin_phases, dirichlet, half_turns

CLEARANCE = 1e-8  # bins by which a path on the grid is moved off it: too little to show in single precision


class Axis(NamedTuple):
    positions: np.ndarray  # [path], in bins
    period: int
    half_turns: np.ndarray


def synthesise(
    delays: np.ndarray, angles: np.ndarray, gains: np.ndarray, ends: np.ndarray, shape: Shape, num_subcarriers: int
) -> Channels:
    """Sum paths into channels, complex [sample, delay, angle].

    `delays` are in rows and `angles` in columns, both fractional. `gains` hold at the first subcarrier and
    antenna. Sample i owns the paths from `ends[i - 1]` to `ends[i]`.
    """
    rows, columns = shape
    row_turns, column_turns, phases = _tables(rows, columns, num_subcarriers)
    by_delay = Axis(delays, num_subcarriers, row_turns)
    by_angle = Axis(angles, columns, column_turns)
    channels = np.zeros((len(ends), rows, columns), np.complex64)
    _add_paths(by_delay, by_angle, gains, ends, channels.view(np.float32))
    channels *= phases
    return channels


@lru_cache(4)
def _tables(rows: int, columns: int, num_subcarriers: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each axis's half turns, and the phases that belong to the bins, which are the same for every path."""
    # Angles come from a forward transform.
    phases = np.outer(bin_phases(rows, num_subcarriers), bin_phases(columns, columns).conj())
    scaled = (phases * math.sqrt(num_subcarriers * columns)).astype(np.complex64)
    return half_turns(rows, num_subcarriers), half_turns(columns, columns), scaled


@kernel
def _add_paths(delay: Axis, angle: Axis, gains: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Add the paths, without the bins' phases, to `out` [sample, delay, angle × (real, imaginary)]."""
    rows = out.shape[1]
    columns = out.shape[2] // 2
    by_row = np.empty(rows, np.float32)
    by_column = np.empty(columns, np.float32)
    slopes = np.empty(max(rows, columns), np.float32)  # not used
    line = np.empty(2 * columns, np.float32)
    sample = 0
    for path in range(len(gains)):
        while path >= ends[sample]:
            sample += 1
        dirichlet(delay.positions[path], CLEARANCE, delay.period, delay.half_turns, rows, by_row, slopes)
        dirichlet(angle.positions[path], CLEARANCE, angle.period, angle.half_turns, columns, by_column, slopes)
        phase = angle.positions[path] * (1 - 1 / angle.period) - delay.positions[path] * (1 - 1 / delay.period)
        gain = gains[path] * cmath.rect(1.0, math.pi * phase)
        for column in range(columns):
            line[2 * column] = gain.real * by_column[column]
            line[2 * column + 1] = gain.imag * by_column[column]
        for row in range(rows):
            weight = by_row[row]
            for index in range(2 * columns):
                out[sample, row, index] += weight * line[index]
