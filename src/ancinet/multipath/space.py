"""The space that paths live in, and the change of basis that makes their atoms real.

An atom is a product of Dirichlet kernels along delay, azimuth and, for planar arrays, elevation. With the linear
phase taken out of the data, those kernels are real, so real and imaginary parts and polarisations are just "planes"
that share one atom. An image is float32 [delay × elevation, plane × azimuth].
"""

from typing import NamedTuple

import numpy as np

DELAY, AZIMUTH, ELEVATION = range(3)
MARGIN = 2  # rows beyond each end of a cut delay axis where a path may still lie
OVERSAMPLING = 2


class Space(NamedTuple):
    """Positions are in bins, from `origins` over `spans`. Tuples go by axis: delay, azimuth, elevation."""

    sizes: tuple[int, int, int]
    periods: tuple[int, int, int]
    spans: tuple[int, int, int]
    origins: tuple[int, int, int]
    axes: int  # 3 for a planar array, or else 2
    planes: int
    half_turns: np.ndarray  # [axis, cosine or sine, bin] of π · bin / period


class Grid(NamedTuple):
    """The oversampled atoms of the matched filter."""

    rows: np.ndarray  # [grid row, image row]
    columns: np.ndarray  # [azimuth, grid column]
    elevations: int  # grid rows for each delay


def make_space(rows: int, period: int, azimuths: int, elevations: int = 1, polarisations: int = 1) -> Space:
    """`period` is the number of subcarriers whose transform gave the `rows` delay rows."""
    sizes, periods = (rows, azimuths, elevations), (period, azimuths, elevations)
    span = min(rows + 2 * MARGIN, period)
    angles = np.pi * np.arange(max(sizes)) / np.array(periods)[:, None]
    half_turns = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    origin = -MARGIN if span < period else 0
    return Space(
        sizes,
        periods,
        (span, azimuths, elevations),
        (origin, 0, 0),
        2 + (elevations > 1),
        2 * polarisations,
        half_turns,
    )


def grid_positions(space: Space, axis: int) -> np.ndarray:
    count = OVERSAMPLING * space.spans[axis] if space.sizes[axis] > 1 else 1
    return space.origins[axis] * (count > 1) + np.arange(count) / OVERSAMPLING


def make_grid(space: Space) -> Grid:
    def kernels(axis: int) -> np.ndarray:
        positions, period = grid_positions(space, axis)[:, None] + 1e-6, space.periods[axis]
        return np.sin(np.pi * positions) / (
            period * np.sin(np.pi * (positions - np.arange(space.sizes[axis])) / period)
        )

    rows, columns = np.kron(kernels(DELAY), kernels(ELEVATION)), kernels(AZIMUTH).T
    return Grid(
        rows.astype(np.float32), np.ascontiguousarray(columns, np.float32), len(grid_positions(space, ELEVATION))
    )


def straightening(space: Space, axis: int) -> np.ndarray:
    """The phases that make the kernels along `axis` real."""
    phases = space.half_turns[axis, 0, : space.sizes[axis]] + 1j * space.half_turns[axis, 1, : space.sizes[axis]]
    return phases if axis == DELAY else phases.conj()


def to_images(values: np.ndarray) -> np.ndarray:
    """Complex [sample, row, polarisation, azimuth] as images."""
    count, rows, polarisations, azimuths = values.shape
    return np.stack([values.real, values.imag], axis=3, dtype=np.float32).reshape(
        count, rows, 2 * polarisations * azimuths
    )


def from_images(images: np.ndarray, space: Space) -> np.ndarray:
    """Undo `to_images`."""
    parts = images.reshape(*images.shape[:2], space.planes // 2, 2, space.sizes[AZIMUTH])
    return parts[:, :, :, 0] + np.complex64(1j) * parts[:, :, :, 1]
