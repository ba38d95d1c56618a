"""Waves: paths whose gains turn at a steady rate. Their atoms are products of factors by row, column and time.

A wave has four coordinates, all in bins: a path's position, and its Doppler shift. Times count reports from the newest.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ancinet.core.jit import kernel
from ancinet.csi.dirichlet import dirichlet
from ancinet.multipath.atoms import CLEARANCE
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space

DOPPLER = 3
AXES = 4
DOPPLER_BINS = 8  # in a turn of phase a report; a bin then matters about as much along every axis
RADIANS = 2 * np.pi / DOPPLER_BINS
RIDGE = 0.01  # bounds the opposite gains of two waves that nearly coincide


class Waves(NamedTuple):
    coordinates: np.ndarray  # [wave, axis], in bins
    gains: np.ndarray  # complex [wave, gain], at time 0: one for each of a user's antennas and each polarisation


class Window(NamedTuple):
    """The reports over which errors are counted."""

    times: np.ndarray
    weights: np.ndarray  # they sum to 1


class Functions(NamedTuple):
    """The factors of some waves' atoms, then those of their derivatives along each moving axis in turn."""

    rows: np.ndarray  # float32 [function, delay × elevation]
    columns: np.ndarray  # float32 [function, azimuth]
    turns: np.ndarray  # complex [function, time], times the root of each time's weight

    def first(self, count: int) -> "Functions":
        return Functions(self.rows[:count], self.columns[:count], self.turns[:count])


def fading_window(times: np.ndarray, fade: float) -> Window:
    """Each report further from the newest counts `fade` times as much."""
    weights = fade ** np.abs(times)
    return Window(times, weights / weights.sum())


def moving_axes(space: Space) -> list[int]:
    """The axes along which waves can be told apart. Doppler is the last."""
    return [axis for axis in (DELAY, AZIMUTH, ELEVATION) if space.periods[axis] > 1] + [DOPPLER]


@kernel
def _fill_kernels(positions: np.ndarray, period: int, turns: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(positions)):
        dirichlet(positions[index], CLEARANCE, period, turns, out.shape[2], out[0, index], out[1, index])


def kernels(space: Space, axis: int, positions: np.ndarray) -> np.ndarray:
    """Float32 [value or slope, position, bin] along `axis`, for `positions` in bins."""
    out = np.empty((2, len(positions), space.sizes[axis]), np.float32)
    _fill_kernels(positions.copy(), space.periods[axis], space.half_turns[axis], out)
    return out


def turned(gains: np.ndarray, dopplers: np.ndarray) -> np.ndarray:
    """`gains` [wave, gain] one report later, for `dopplers` [wave] in bins."""
    return gains * np.exp(1j * RADIANS * dopplers)[:, None]


def functions_of(space: Space, coordinates: np.ndarray, window: Window, with_slopes: bool = False) -> Functions:
    """For waves at `coordinates` [wave, axis]."""
    kinds = np.array([-1, *moving_axes(space)] if with_slopes else [-1])
    delays, azimuths, elevations = (
        kernels(space, axis, coordinates[:, axis])[(kinds == axis).astype(int)] for axis in (DELAY, AZIMUTH, ELEVATION)
    )
    turns = np.empty((len(kinds), len(coordinates), len(window.times)), complex)
    turns[:] = np.exp(1j * RADIANS * coordinates[:, DOPPLER, None] * window.times) * np.sqrt(window.weights)
    if with_slopes:
        turns[-1] *= 1j * RADIANS * window.times
    rows = delays[..., None] * elevations[..., None, :]
    return Functions(
        rows.reshape(-1, space.sizes[DELAY] * space.sizes[ELEVATION]),
        azimuths.reshape(-1, space.sizes[AZIMUTH]),
        turns.reshape(-1, len(window.times)),
    )


def spatial_overlaps(functions: Functions) -> np.ndarray:
    """Their inner products within one image, [function, function]."""
    return (functions.rows @ functions.rows.T) * (functions.columns @ functions.columns.T)


def overlaps(functions: Functions) -> np.ndarray:
    """Their inner products over the window, complex [function, function]."""
    return spatial_overlaps(functions) * (functions.turns.conj() @ functions.turns.T)


def spatial_matches(functions: Functions, stack: np.ndarray) -> np.ndarray:
    """Inner products [function, time, gain] with each image of a `stack`, complex64 [row, azimuth, time, gain]."""
    rows, azimuths, times, gains = stack.shape
    lines = functions.rows @ stack.view(np.float32).reshape(rows, -1)
    by_time = functions.columns[:, None] @ lines.reshape(-1, azimuths, 2 * times * gains)
    return by_time.view(np.complex64).reshape(-1, times, gains)


def over_time(functions: Functions, by_time: np.ndarray) -> np.ndarray:
    """Inner products [function, gain] from `spatial_matches` with a stack that is weighted as the turns are."""
    return (functions.turns.conj()[:, None] @ by_time)[:, 0]


def stack_of(atoms: Functions, by_time: np.ndarray) -> np.ndarray:
    """The sum of `atoms` with gains `by_time` [wave, time, gain], complex64 [row, azimuth, time, gain]."""
    planes = np.ascontiguousarray(by_time, np.complex64).view(np.float32)
    lines = atoms.columns[:, :, None, None] * planes[:, None]
    flat = atoms.rows.T @ lines.reshape(len(lines), math.prod(lines.shape[1:]))
    return flat.view(np.complex64).reshape(len(flat), atoms.columns.shape[1], *by_time.shape[1:])


def histories(atoms: Functions, gains: np.ndarray) -> np.ndarray:
    """`gains` [wave, gain] at each time of the window, weighted as the turns are: [wave, time, gain]."""
    return atoms.turns[:, :, None] * gains[:, None]


def gram_schmidt(gram: np.ndarray) -> np.ndarray:
    """The upper triangular matrix from coefficients in the atoms' Gram-Schmidt basis to gains."""
    if not len(gram):
        return gram
    cholesky = np.linalg.cholesky(gram + RIDGE * np.eye(len(gram)))
    return lapack.ztrtri(cholesky, lower=True)[0].conj().T


def solved(gram: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """The gains [wave, ...] that best explain `matches` of the same shape."""
    return np.linalg.solve(gram + RIDGE * np.eye(len(gram)), matches.reshape(len(gram), -1)).reshape(matches.shape)
