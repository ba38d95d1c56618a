"""Newtonised orthogonal matching pursuit (Mamandipoor, Ramasamy and Madhow, 2016), with a prior on positions."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import ZERO, allocating, inlined, inner, kernel
from ancinet.multipath import algebra, atoms
from ancinet.multipath.effort import Effort
from ancinet.multipath.gains import refine
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, MAX_AXES, Space
from ancinet.multipath.sieve import Grid, Peak, Sieve, new_sieve, set_penalties, strongest, take_peak

MAX_PATHS = 96
THRESHOLD = 3.0  # noise powers that any path must gain beyond its penalty
QUIETEST = 3e-5  # noise below this share of the energy is lost in single precision and the ridge


class Fit(NamedTuple):
    """Row n of each array describes the best fit with n + 1 paths. A batch has a leading axis of samples."""

    positions: np.ndarray  # [n, path, axis], in bins
    gains: np.ndarray  # [n, path, plane]
    residuals: np.ndarray  # [n], the energy left


class Searched(NamedTuple):
    """The delay rows of each image that paths are looked for in. On a wide band most rows hold nothing."""

    rows: np.ndarray  # [sample, row], rising
    points: np.ndarray  # [sample, point], of the grid along the delay axis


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
def _refit(
    space: Space, image: np.ndarray, residual: np.ndarray, fit: Fit, newest: int, enough: float, effort: Effort
) -> None:
    """Refine path `newest` along with its neighbours, or now and then with all paths, and update `residual`."""
    positions = fit.positions[newest]
    gains = fit.gains[newest]
    takes_all = newest < effort.neighbours or newest % (effort.full_refits + newest // 12) == 0
    size = newest + 1 if takes_all else effort.neighbours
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
    refine(space, residual, some_positions, some_gains, effort.refinements, enough)
    atoms.add_atoms(space, some_positions, some_gains, size, -1.0, residual)
    for slot in range(size):
        algebra.copy_row(some_positions, slot, positions, chosen[slot])
        algebra.copy_row(some_gains, slot, gains, chosen[slot])


@inner
def _least_gain(planes: int, penalty: float) -> float:
    """In noise powers. What noise alone gives a path of several gains has a gamma distribution."""
    more_gains = planes // 2 - 1
    return THRESHOLD + penalty + more_gains + 0.9 * math.sqrt(2 * more_gains * max(penalty, 0.0))


@allocating
def add_path(
    space: Space,
    grid: Grid,
    sieve: Sieve,
    image: np.ndarray,
    residual: np.ndarray,
    noise: float,
    effort: Effort,
    fit: Fit,
    count: int,
) -> bool:
    """Fill row `count` of `fit`, and update `residual`. Return whether the new path is more than noise."""
    before = fit.residuals[count - 1] if count else algebra.energy(residual)
    algebra.copy_rows(fit.positions[count - 1], fit.positions[count], count)
    algebra.copy_rows(fit.gains[count - 1], fit.gains[count], count)
    if count == 0:
        set_penalties(grid, sieve, Peak(ZERO, ZERO), 0.0)
    peak = strongest(space, grid, sieve, residual, noise)
    penalty = sieve.penalties[peak.row, peak.column]
    if count == 0:
        set_penalties(grid, sieve, peak, 1.0)
    take_peak(space, grid, sieve, peak, count, fit.positions[count, count])
    for plane in range(space.planes):
        fit.gains[count, count, plane] = 0.0
    _refit(space, image, residual, fit, count, 0.3 * noise + 0.003 * before, effort)
    fit.residuals[count] = algebra.energy(residual)
    return before - fit.residuals[count] > _least_gain(space.planes, penalty) * noise


@allocating
def _narrowed(space: Space, whole: np.ndarray, rows: np.ndarray, image: np.ndarray) -> Space:
    """Fill `image` with some delay `rows` of `whole`, and return the space whose atoms have only those."""
    elevations = space.sizes[ELEVATION]
    turns = np.empty(space.half_turns.shape)
    for axis in range(MAX_AXES):
        for part in range(2):
            for index in range(len(rows) if axis == DELAY else space.sizes[axis]):
                turns[axis, part, index] = space.half_turns[axis, part, rows[index] if axis == DELAY else index]
    for row in range(len(image)):
        algebra.copy_row(whole, rows[row // elevations] * elevations + row % elevations, image, row)
    sizes = len(rows), space.sizes[AZIMUTH], elevations
    return Space(sizes, space.periods, space.spans, space.origins, space.axes, space.planes, turns)


@kernel
def pursue(
    space: Space,
    grid: Grid,
    images: np.ndarray,
    searched: Searched,
    noises: np.ndarray,
    effort: Effort,
    fits: Fit,
    counts: np.ndarray,
) -> None:
    """For each image of unit energy, add paths until one is only noise or its fit is full, and fill `counts`.

    `noises` [sample] are first estimates of the power in an entry, which may be too high, and are improved.
    """
    image = np.empty((searched.rows.shape[1] * space.sizes[ELEVATION], images.shape[2]), np.float32)
    residual = np.empty(image.shape, np.float32)
    entries = images[0].size // 2
    for sample in range(len(images)):
        narrow = _narrowed(space, images[sample], searched.rows[sample], image)
        sieve = new_sieve(narrow, grid, searched.points[sample])
        fit = fit_of(fits, sample)
        algebra.copy_rows(image, residual, len(image))
        outside = max(algebra.energy(images[sample]) - algebra.energy(image), 0.0)
        most_noise = 1.15 * noises[sample]
        for count in range(len(fit.residuals)):
            is_signal = add_path(narrow, grid, sieve, image, residual, noises[sample], effort, fit, count)
            # The strongest path always stands: an estimate of nothing helps nobody.
            if count > 0 and not is_signal:
                break
            counts[sample] = count + 1
            absorbed = (space.planes // 2 + 1) * counts[sample]
            # The rows that are searched were chosen for their strength, and the others hold the paths' sidelobes.
            in_searched = fit.residuals[count] / max(image.size // 2 - absorbed, 1)
            in_all = (fit.residuals[count] + outside) / max(entries - absorbed, 1)
            noises[sample] = max(min(most_noise, in_searched, in_all), QUIETEST / entries)
        for count in range(counts[sample]):
            fit.residuals[count] += outside
