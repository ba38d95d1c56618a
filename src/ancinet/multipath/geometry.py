"""The space that paths live in, and the change of basis that makes their atoms real.

An atom is a product of Dirichlet kernels along delay, azimuth and, for planar arrays, elevation. With the linear
phase taken out of the data, those kernels are real, so real and imaginary parts and polarisations are just "planes"
that share one atom. An image is float32 [delay × elevation, plane × azimuth].
"""

from typing import NamedTuple

import numpy as np

from ancinet.csi.dirichlet import bin_phases, dirichlet_rows, half_turns

DELAY, AZIMUTH, ELEVATION = range(3)
MAX_AXES = 3
MARGIN = 2  # rows beyond each end of a cut delay axis where a path may still lie
OVERSAMPLING = 2

ByAxis = tuple[int, int, int]  # delay, azimuth, elevation


class Space(NamedTuple):
    """Positions are in bins, from `origins` over `spans`."""

    sizes: ByAxis  # the bins that an image has
    periods: ByAxis  # the points of the transform that gave them
    spans: ByAxis
    origins: ByAxis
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
    sizes = (rows, azimuths, elevations)
    periods = (period, azimuths, elevations)
    delay_span = min(rows + 2 * MARGIN, period)
    first_delay = -MARGIN if delay_span < period else 0
    return Space(
        sizes=sizes,
        periods=periods,
        spans=(delay_span, azimuths, elevations),
        origins=(first_delay, 0, 0),
        axes=3 if elevations > 1 else 2,
        planes=2 * polarisations,
        half_turns=np.stack([half_turns(max(sizes), each) for each in periods]),
    )


def seen_through(space: Space, rows: int, period: int, lead: int) -> Space:
    """The delays of `space`, in images of `rows` rows that start `lead` rows earlier, from `period` subcarriers."""
    resized = make_space(rows, period, space.sizes[AZIMUTH], space.sizes[ELEVATION], space.planes // 2)
    return resized._replace(spans=space.spans, origins=(space.origins[DELAY] + lead, 0, 0))


def grid_positions(space: Space, axis: int) -> np.ndarray:
    """Where the matched filter looks along `axis`, in bins."""
    if space.sizes[axis] == 1:
        return np.zeros(1)
    return space.origins[axis] + np.arange(OVERSAMPLING * space.spans[axis]) / OVERSAMPLING


def make_grid(space: Space) -> Grid:
    delays, azimuths, elevations = (
        dirichlet_rows(grid_positions(space, axis), space.sizes[axis], space.periods[axis]) for axis in range(MAX_AXES)
    )
    return Grid(np.kron(delays, elevations), np.ascontiguousarray(azimuths.T), len(elevations))


def straightening(space: Space, axis: int) -> np.ndarray:
    """The phases, complex [bin], that make the kernels along `axis` real."""
    phases = bin_phases(space.sizes[axis], space.periods[axis])
    # Delays come from an inverse transform, and angles from a forward one.
    return phases.conj() if axis == DELAY else phases


def new_images(space: Space, count: int) -> np.ndarray:
    """Images of zeros, [sample, delay × elevation, plane × azimuth]."""
    delays, azimuths, elevations = space.sizes
    return np.zeros((count, delays * elevations, space.planes * azimuths), np.float32)


def to_images(values: np.ndarray) -> np.ndarray:
    """Complex [sample, row, polarisation, azimuth] as images."""
    count, rows, polarisations, azimuths = values.shape
    planes = np.stack([values.real, values.imag], axis=3, dtype=np.float32)
    return planes.reshape(count, rows, 2 * polarisations * azimuths)


def from_images(images: np.ndarray, space: Space) -> np.ndarray:
    """Undo `to_images`."""
    parts = images.reshape(*images.shape[:2], space.planes // 2, 2, space.sizes[AZIMUTH])
    return parts[:, :, :, 0] + np.complex64(1j) * parts[:, :, :, 1]
