"""The matched filter that proposes the next path: oversampled atoms, one axis at a time.

A point has a penalty, in noise powers: the less likely a path is there, the more it must gain.
"""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import ZERO, allocating, inner
from ancinet.csi.dirichlet import dirichlet
from ancinet.multipath import algebra, atoms
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, OVERSAMPLING, Space

NEAR_PENALTY = 2.5  # noise powers that a path must gain beside one already found, where clusters put them
SPARSE_PATHS = 7
RELIEF = 0.15  # each path beyond SPARSE_PATHS shows a denser channel, and lowers that penalty by this


class Grid(NamedTuple):
    """What holds for every sample on a link. Its points lie OVERSAMPLING to a bin, from each axis's origin."""

    by_elevation: np.ndarray  # atoms, [point, elevation]
    by_azimuth: np.ndarray  # atoms, [azimuth, point]
    delay_penalties: np.ndarray  # [point]: −ln of the chance that a weak new path lies in that bin
    azimuth_penalties: np.ndarray
    elevation_penalties: np.ndarray
    most_penalty: float
    is_anchored: bool  # whether delays and azimuths count from the first path's, as elevations always do


class Sieve(NamedTuple):
    """The part of a grid that one sample is searched on."""

    points: np.ndarray  # along the delay axis
    by_delay: np.ndarray  # atoms, [point, delay row]
    penalties: np.ndarray  # [delay point × elevation point, azimuth point]


class Peak(NamedTuple):
    """An entry of a sieve's penalties."""

    row: int
    column: int


@inner
def _delay_of(space: Space, point: int) -> float:
    return space.origins[DELAY] + point / OVERSAMPLING if space.sizes[DELAY] > 1 else 0.0


@allocating
def new_sieve(space: Space, grid: Grid, points: np.ndarray) -> Sieve:
    """A sieve on some `points` of the delay axis. `set_penalties` completes it."""
    rows = space.sizes[DELAY]
    by_delay = np.empty((len(points), rows), np.float32)
    slopes = np.empty(rows, np.float32)
    turns = space.half_turns[DELAY]
    for index in range(len(points)):
        delay = _delay_of(space, points[index])
        dirichlet(delay, atoms.CLEARANCE, space.periods[DELAY], turns, rows, by_delay[index], slopes)
    penalties = np.empty((len(points) * len(grid.by_elevation), grid.by_azimuth.shape[1]), np.float32)
    return Sieve(points, by_delay, penalties)


@inner
def set_penalties(grid: Grid, sieve: Sieve, first: Peak, weight: float) -> None:
    """`weight` times the penalties for the paths that follow one at `first`."""
    elevations = len(grid.by_elevation)
    height, width = sieve.penalties.shape
    first_delay = sieve.points[first.row // elevations] if grid.is_anchored else ZERO
    first_azimuth = first.column if grid.is_anchored else ZERO
    for row in range(height):
        penalty = grid.delay_penalties[sieve.points[row // elevations] - first_delay]  # a negative index wraps
        penalty += grid.elevation_penalties[row % elevations - first.row % elevations]
        for column in range(width):
            total = penalty + grid.azimuth_penalties[column - first_azimuth]
            sieve.penalties[row, column] = weight * min(total, grid.most_penalty)


@allocating
def strongest(space: Space, grid: Grid, sieve: Sieve, residual: np.ndarray, noise: float) -> Peak:
    """The point whose match with `residual` most exceeds its penalty."""
    delays, azimuths, elevations = space.sizes
    points = len(sieve.points)
    height, width = sieve.penalties.shape
    lines = np.empty((points, residual.size // delays), np.float32)
    algebra.multiply(sieve.by_delay, residual.reshape(delays, lines.shape[1]), lines)
    matches = np.empty((points * elevations * space.planes, width), np.float32)
    algebra.multiply(lines.reshape(len(matches), azimuths), grid.by_azimuth, matches)
    by_plane = matches.reshape(points * elevations, space.planes * width)
    mixed = np.empty((1, space.planes * width), np.float32)
    scores = np.empty((1, width), np.float32)
    weight = np.float32(-noise)
    best = np.float32(-np.inf)
    best_row = best_column = ZERO
    for row in range(height):
        source, at = by_plane, row
        if elevations > 1:
            _mix_elevations(grid.by_elevation, by_plane, row, mixed)
            source, at = mixed, ZERO
        for column in range(width):
            scores[0, column] = weight * sieve.penalties[row, column]
        for plane in range(space.planes):
            start = np.uint64(plane * width)  # unsigned, so that the loop is vectorised
            for column in range(np.uint64(width)):
                scores[0, column] += source[at, start + column] * source[at, start + column]
        # Counting is vectorised and searching is not, so search only the rows that hold something better.
        better = 0
        for column in range(width):
            if scores[0, column] > best:
                better += 1
        if better:
            for column in range(width):
                if scores[0, column] > best:
                    best = scores[0, column]
                    best_row = row
                    best_column = column
    return Peak(best_row, best_column)


@inner
def _mix_elevations(by_elevation: np.ndarray, matches: np.ndarray, row: int, mixed: np.ndarray) -> None:
    """Fill `mixed` with the matches of a sieve's `row`, from `matches` [delay point × elevation, :]."""
    points, elevations = by_elevation.shape
    for column in range(mixed.shape[1]):
        mixed[0, column] = 0
    for elevation in range(elevations):
        weight = by_elevation[row % points, elevation]
        source = row // points * elevations + elevation
        for column in range(mixed.shape[1]):
            mixed[0, column] += weight * matches[source, column]


@inner
def take_peak(space: Space, grid: Grid, sieve: Sieve, peak: Peak, count: int, position: np.ndarray) -> None:
    """Fill the `position` of path `count`, and lower the penalties within a bin of it."""
    elevations = len(grid.by_elevation)
    position[DELAY] = _delay_of(space, sieve.points[peak.row // elevations])
    position[AZIMUTH] = peak.column / OVERSAMPLING
    position[ELEVATION] = peak.row % elevations / OVERSAMPLING
    near = max(NEAR_PENALTY - RELIEF * max(count - SPARSE_PATHS, 0), 0.5)
    width = sieve.penalties.shape[1]
    for point in range(len(sieve.points)):
        apart = atoms.offset(space, np.int64(DELAY), _delay_of(space, sieve.points[point]) - position[DELAY])
        if abs(apart) > 1:
            continue
        for row in range(point * elevations, (point + 1) * elevations):
            for column in range(peak.column - OVERSAMPLING, peak.column + OVERSAMPLING + 1):
                sieve.penalties[row, column % width] = min(sieve.penalties[row, column % width], near)
