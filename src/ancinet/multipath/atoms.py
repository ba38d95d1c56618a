"""Atoms: the image of a path of unit gain. Each is the outer product of a factor by row and a factor by column."""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import ONE, ZERO, allocating, inner, kernel
from ancinet.csi.dirichlet import dirichlet
from ancinet.multipath import algebra
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space

RIDGE = 2e-5  # bounds the opposite gains of two paths that nearly coincide
CLEARANCE = 1e-5  # bins; nearer to a bin than this, rounding errors would swamp a kernel's slope


class Factors(NamedTuple):
    """The factors of some atoms, with room for their derivatives."""

    rows: np.ndarray  # float32 [atom, delay × elevation]
    columns: np.ndarray  # float32 [atom, azimuth]


@allocating
def new_factors(space: Space, count: int) -> Factors:
    rows = np.empty((space.axes * count, space.sizes[DELAY] * space.sizes[ELEVATION]), np.float32)
    columns = np.empty((2 * count, space.sizes[AZIMUTH]), np.float32)
    return Factors(rows, columns)


@inner
def _along(space: Space, axis: int, position: np.ndarray, out: np.ndarray, at: int, stride: int) -> None:
    """Write the kernel along `axis` to `out[at]`, and its slope `stride` rows on."""
    turns = space.half_turns[axis]
    dirichlet(position[axis], CLEARANCE, space.periods[axis], turns, space.sizes[axis], out[at], out[at + stride])


@allocating
def set_factors(space: Space, position: np.ndarray, factors: Factors, at: int, stride: int) -> None:
    """Write the atom at `position` [axis] as number `at` of `factors`, and its derivatives `stride` apart."""
    rows = factors.rows
    # The axes are cast so that they are not literals, each of which would compile its own copy.
    _along(space, np.int64(DELAY), position, rows, at, stride)
    _along(space, np.int64(AZIMUTH), position, factors.columns, at, stride)
    elevations = space.sizes[ELEVATION]
    if elevations > 1:
        by_elevation = np.empty((2, elevations), np.float32)  # values, then slopes
        _along(space, np.int64(ELEVATION), position, by_elevation, ZERO, ONE)
        for row in range(space.sizes[DELAY] * elevations - 1, -1, -1):  # backwards, so in place
            elevation = row % elevations
            value = rows[at, row // elevations]
            slope = rows[at + stride, row // elevations]
            rows[at, row] = value * by_elevation[0, elevation]
            rows[at + stride, row] = slope * by_elevation[0, elevation]
            rows[at + 2 * stride, row] = value * by_elevation[1, elevation]


@inner
def overlap(first: Factors, i: int, second: Factors, j: int) -> float:
    """The inner product of atom i of `first` with atom j of `second`."""
    return algebra.dot(first.rows, i, second.rows, j, ZERO) * algebra.dot(first.columns, i, second.columns, j, ZERO)


@inner
def fill_line(factors: Factors, atom: int, gains: np.ndarray, scale: float, line: np.ndarray) -> None:
    """Fill `line` [plane × azimuth] with an atom's factor by column, times each of its `gains` and `scale`."""
    azimuths = factors.columns.shape[1]
    for plane in range(len(gains)):
        for column in range(azimuths):
            line[plane * azimuths + column] = scale * gains[plane] * factors.columns[atom, column]


@allocating
def add_atoms(
    space: Space, positions: np.ndarray, gains: np.ndarray, count: int, scale: float, image: np.ndarray
) -> None:
    """Add `scale` times the first `count` paths to `image`. `positions` are [path, axis], `gains` [path, plane]."""
    atom = new_factors(space, ONE)
    line = np.empty(image.shape[1], np.float32)
    for path in range(count):
        set_factors(space, positions[path], atom, ZERO, ONE)
        fill_line(atom, ZERO, gains[path], scale, line)
        for row in range(image.shape[0]):
            weight = atom.rows[0, row]
            for column in range(image.shape[1]):
                image[row, column] += weight * line[column]


@kernel
def render(space: Space, positions: np.ndarray, gains: np.ndarray, counts: np.ndarray, images: np.ndarray) -> None:
    """Add each sample's paths to its image. `positions` are [sample, path, axis], `gains` [sample, path, plane]."""
    for sample in range(len(images)):
        add_atoms(space, positions[sample], gains[sample], counts[sample], 1.0, images[sample])


@inner
def extend_basis(space: Space, position: np.ndarray, factors: Factors, cholesky: np.ndarray, at: int) -> None:
    """Make the atom at `position` number `at` of a Gram-Schmidt basis. `factors` need two spare rows."""
    set_factors(space, position, factors, at, ONE)
    for other in range(at + 1):
        cholesky[at, other] = overlap(factors, at, factors, other)
    cholesky[at, at] += RIDGE
    algebra.extend_cholesky(cholesky, at)


@inner
def offset(space: Space, axis: int, difference: float) -> float:
    """A difference of positions, in bins, the short way round."""
    return difference - space.spans[axis] * np.rint(difference / space.spans[axis])
