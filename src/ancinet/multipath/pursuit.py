"""Newtonised orthogonal matching pursuit (Mamandipoor, Ramasamy and Madhow, 2016), with a prior on positions.

A point of the matched filter has a penalty, in noise powers: the less likely a path is there, the more it must gain.
"""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import allocating, inlined, inner, kernel
from ancinet.multipath import algebra, atoms
from ancinet.multipath.gains import refine
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, MAX_AXES, OVERSAMPLING, Grid, Space

MAX_PATHS = 96
NEIGHBOURS = 6  # refined along with a new path; every few paths, all are
REFINEMENTS = np.int64(3)
NEAR_PENALTY = 2.5  # noise powers that a path must gain beside one already found, where clusters put them
SPARSE_PATHS = 7
RELIEF = 0.15  # each path beyond SPARSE_PATHS shows a denser channel, and lowers that penalty by this
THRESHOLD = 3.0  # noise powers that any path must gain beyond its penalty
QUIETEST = 3e-5  # noise below this share of the energy is lost in single precision and the ridge


class Fit(NamedTuple):
    """Row n of each array describes the best fit with n + 1 paths. A batch has a leading axis of samples."""

    positions: np.ndarray  # [n, path, axis], in bins
    gains: np.ndarray  # [n, path, plane]
    residuals: np.ndarray  # [n], the energy left


class Peak(NamedTuple):
    """A point of the matched filter."""

    row: int
    column: int


def new_fits(space: Space, samples: int, limit: int) -> Fit:
    """Room for a batch of fits of up to `limit` paths."""
    return Fit(
        positions=np.empty((samples, limit, limit, MAX_AXES)),
        gains=np.empty((samples, limit, limit, space.planes)),
        residuals=np.empty((samples, limit)),
    )


@inlined
def fit_of(fits: Fit, sample: int) -> Fit:
    return Fit(fits.positions[sample], fits.gains[sample], fits.residuals[sample])


@allocating
def _strongest(space: Space, grid: Grid, residual: np.ndarray, penalties: np.ndarray, noise: float) -> Peak:
    """The point of the grid whose match with `residual` most exceeds its penalty."""
    height, width = penalties.shape
    lines = np.empty((height, residual.shape[1]), np.float32)
    matches = np.empty((height * space.planes, width), np.float32)
    algebra.multiply(grid.rows, residual, lines)
    algebra.multiply(lines.reshape(height * space.planes, space.sizes[AZIMUTH]), grid.columns, matches)
    scores = np.empty((1, width), np.float32)
    weight = np.float32(-noise)
    best = np.float32(-np.inf)
    best_row = best_column = 0
    for row in range(height):
        for column in range(width):
            scores[0, column] = weight * penalties[row, column]
        for plane in range(row * space.planes, (row + 1) * space.planes):
            for column in range(width):
                scores[0, column] += matches[plane, column] * matches[plane, column]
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
def _take_peak(space: Space, grid: Grid, peak: Peak, penalties: np.ndarray, count: int, position: np.ndarray) -> None:
    """Fill the `position` of path `count`, and lower the penalties within a bin of it."""
    first_delay = space.origins[DELAY] if space.sizes[DELAY] > 1 else 0
    position[DELAY] = first_delay + peak.row // grid.elevations / OVERSAMPLING
    position[AZIMUTH] = peak.column / OVERSAMPLING
    position[ELEVATION] = peak.row % grid.elevations / OVERSAMPLING
    near = max(NEAR_PENALTY - RELIEF * max(count - SPARSE_PATHS, 0), 0.5)
    height, width = penalties.shape
    reach = OVERSAMPLING * grid.elevations
    for row in range(peak.row - reach, peak.row + reach + 1):
        for column in range(peak.column - OVERSAMPLING, peak.column + OVERSAMPLING + 1):
            penalties[row % height, column % width] = min(penalties[row % height, column % width], near)


@allocating
def _neighbours(space: Space, positions: np.ndarray, newest: int, chosen: np.ndarray) -> None:
    """Fill `chosen` with the paths nearest to path `newest`, itself first."""
    distances = np.empty((newest + 1, 1))
    for path in range(newest + 1):
        distances[path, 0] = 1.0  # grows as the overlap of two kernels' envelopes falls
        for axis in range(space.axes):
            distances[path, 0] *= 0.5 + abs(atoms.offset(space, axis, positions[path, axis] - positions[newest, axis]))
    for slot in range(len(chosen)):
        nearest = newest
        for path in range(newest):
            if distances[path, 0] < distances[nearest, 0]:
                nearest = path
        chosen[slot] = nearest
        distances[nearest, 0] = np.inf


@inlined
def _refit(space: Space, image: np.ndarray, residual: np.ndarray, fit: Fit, newest: int, enough: float) -> None:
    """Refine path `newest` along with its neighbours, or now and then with all paths, and update `residual`."""
    positions = fit.positions[newest]
    gains = fit.gains[newest]
    takes_all = newest < NEIGHBOURS or newest % (3 + newest // 12) == 0
    size = newest + 1 if takes_all else NEIGHBOURS
    chosen = np.empty(size, np.int64)
    if takes_all:
        for slot in range(size):
            chosen[slot] = slot
    else:
        _neighbours(space, positions, newest, chosen)
    some_positions = np.empty((size, MAX_AXES))
    some_gains = np.empty((size, space.planes))
    for slot in range(size):
        algebra.copy_row(positions, chosen[slot], some_positions, slot)
        algebra.copy_row(gains, chosen[slot], some_gains, slot)
    # Give the chosen paths back to the residual, fit them to it, and take them out again.
    if takes_all:
        algebra.copy_rows(image, residual, len(image))
    else:
        atoms.add_atoms(space, some_positions, some_gains, size, 1.0, residual)
    refine(space, residual, some_positions, some_gains, REFINEMENTS, enough)
    atoms.add_atoms(space, some_positions, some_gains, size, -1.0, residual)
    for slot in range(size):
        algebra.copy_row(some_positions, slot, positions, chosen[slot])
        algebra.copy_row(some_gains, slot, gains, chosen[slot])


@allocating
def add_path(
    space: Space,
    grid: Grid,
    image: np.ndarray,
    residual: np.ndarray,
    penalties: np.ndarray,
    noise: float,
    fit: Fit,
    count: int,
) -> bool:
    """Fill row `count` of `fit`, and update `residual`. Return whether the new path is more than noise."""
    before = algebra.energy(residual)
    algebra.copy_rows(fit.positions[count - 1], fit.positions[count], count)
    algebra.copy_rows(fit.gains[count - 1], fit.gains[count], count)
    peak = _strongest(space, grid, residual, penalties, noise)
    penalty = penalties[peak.row, peak.column]
    _take_peak(space, grid, peak, penalties, count, fit.positions[count, count])
    for plane in range(space.planes):
        fit.gains[count, count, plane] = 0.0
    _refit(space, image, residual, fit, count, 0.3 * noise + 0.003 * before)
    fit.residuals[count] = algebra.energy(residual)
    return before - fit.residuals[count] > (THRESHOLD + penalty) * noise


@kernel
def pursue(
    space: Space, grid: Grid, prior: np.ndarray, images: np.ndarray, noises: np.ndarray, fits: Fit, counts: np.ndarray
) -> None:
    """For each image of unit energy, add paths until one is only noise or its fit is full, and fill `counts`.

    `noises` [sample] are first estimates of the power in an entry, which may be too high, and are improved.
    `prior` holds the penalties, [grid row, grid column].
    """
    residual = np.empty(images.shape[1:], np.float32)
    penalties = np.empty(prior.shape, np.float32)
    for sample in range(len(images)):
        image = images[sample]
        fit = fit_of(fits, sample)
        algebra.copy_rows(image, residual, len(image))
        algebra.copy_rows(prior, penalties, len(prior))
        entries = image.size // 2
        most_noise = 1.15 * noises[sample]
        for count in range(len(fit.residuals)):
            is_signal = add_path(space, grid, image, residual, penalties, noises[sample], fit, count)
            # The strongest path always stands: an estimate of nothing helps nobody.
            if count > 0 and not is_signal:
                break
            counts[sample] = count + 1
            freedom = max(entries - 2 * counts[sample], 1)
            noises[sample] = max(min(most_noise, fit.residuals[count] / freedom), QUIETEST / entries)
