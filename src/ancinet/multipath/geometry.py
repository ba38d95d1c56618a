"""The space that paths live in, and the change of basis that makes their atoms real.

An atom is a product of Dirichlet kernels along delay, azimuth and, for planar arrays, elevation. With the linear
phase taken out of the data, those kernels are real. So real and imaginary parts, polarisations and a user's antennas
are just "planes" that share one atom.
An image is float32 [delay × elevation, plane × azimuth].
"""

from typing import NamedTuple

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.csi.dirichlet import bin_phases, half_turns

DELAY, AZIMUTH, ELEVATION = range(3)
MAX_AXES = 3
MARGIN = 2  # rows beyond each end of a cut delay axis where a path may still lie
OVERSAMPLING = 2
POLAR_PLANES = 4  # up to this many are written as a radius and phases, and more as a level each
MAX_ROWS = 8192
MAX_PORTS = 1024
MAX_GAINS = 128  # of a path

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


def make_space(rows: int, period: int, azimuths: int, elevations: int = 1, gains: int = 1) -> Space:
    """`period` is the number of subcarriers whose transform gave the `rows` delay rows. A path has `gains`."""
    if not (1 <= rows <= min(period, MAX_ROWS) and min(azimuths, elevations) >= 1):
        raise AncinetError(f"paths take from 1 to {MAX_ROWS:,} subcarriers, got {rows:,}")
    if azimuths * elevations > MAX_PORTS or not 1 <= gains <= MAX_GAINS:
        raise AncinetError(f"paths take up to {MAX_PORTS:,} ports a polarisation, and {MAX_GAINS // 2} antennas a user")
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
        planes=2 * gains,
        half_turns=np.stack([half_turns(max(sizes), each) for each in periods]),
    )


def grid_positions(space: Space, axis: int) -> np.ndarray:
    """Where the matched filter looks along `axis`, in bins."""
    if space.sizes[axis] == 1:
        return np.zeros(1)
    return space.origins[axis] + np.arange(OVERSAMPLING * space.spans[axis]) / OVERSAMPLING


def straightening(space: Space, axis: int) -> np.ndarray:
    """The phases, complex [bin], that make the kernels along `axis` real."""
    phases = bin_phases(space.sizes[axis], space.periods[axis])
    # Delays come from an inverse transform, and angles from a forward one.
    return phases.conj() if axis == DELAY else phases


def new_images(space: Space, count: int) -> np.ndarray:
    """Images of zeros, [sample, delay × elevation, plane × azimuth]."""
    delays, azimuths, elevations = space.sizes
    return np.zeros((count, delays * elevations, space.planes * azimuths), np.float32)
