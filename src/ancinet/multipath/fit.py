"""Newtonised orthogonal matching pursuit (Mamandipoor, Ramasamy and Madhow, 2016), with a prior on positions."""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import allocating, kernel
from ancinet.multipath import atoms
from ancinet.multipath.space import AZIMUTH, DELAY, ELEVATION, OVERSAMPLING, Grid, Space

MAX_PATHS = 96
NEIGHBOURS = 6  # refined along with a new path; every few paths, all are
NEAR_PENALTY = 2.5  # noise powers that a path must gain beside one already found, where clusters put them
SPARSE_PATHS, RELIEF = 7, 0.15  # each path beyond these shows a denser channel, and lowers that penalty
THRESHOLD = 3.0  # and what any path must gain beyond its penalty
FOLLOWING_DAMPING = 0.2
QUIETEST = 3e-5  # noise below this share of the energy is lost in single precision and the ridge


class Fit(NamedTuple):
    """Row n of each array describes the best fit with n + 1 paths."""

    positions: np.ndarray  # [n, path, axis]
    gains: np.ndarray  # [n, path, plane]
    residuals: np.ndarray  # [n, 1], the energy left


def new_fits(space: Space, samples: int, limit: int) -> Fit:
    """Room for fits of up to `limit` paths, with a leading axis of samples."""
    return Fit(
        np.empty((samples, limit, limit, 3)),
        np.empty((samples, limit, limit, space.planes)),
        np.empty((samples, limit, 1)),
    )


@allocating
def _solve(
    space: Space, target: np.ndarray, positions: np.ndarray, gains: np.ndarray, steps: np.ndarray, damping: float
) -> tuple[float, np.ndarray]:
    """Fill the best `gains` and, if `damping` is positive, a Gauss-Newton step.

    Return the energy explained, and the Cholesky factor of its curvature by the positions, [axis × path].
    """
    count, planes, width, zero = len(positions), space.planes, space.sizes[AZIMUTH], np.int64(0)
    rows, columns = atoms.new_factors(space, count)
    for path in range(count):
        atoms.factors(space, positions[path], rows, columns, path, count)
    lines = np.empty((len(rows), target.shape[1]), np.float32)
    atoms.multiply(rows, target, lines)
    # Function f is atom f, then come the derivatives by each axis. One Cholesky factor eliminates the gains.
    size = count * (1 + space.axes * (damping > 0))
    gram, projections, parts = np.empty((size, size)), np.empty((size, planes)), np.empty((size, 2), np.int64)
    row_gram, column_gram = np.empty((len(rows), len(rows))), np.empty((len(columns), len(columns)))
    for vectors, products in (rows, row_gram), (columns, column_gram):
        for i in range(min(len(vectors), size)):
            for j in range(i + 1):
                products[i, j] = products[j, i] = atoms.dot(vectors, i, vectors, j, zero)
    for f in range(size):
        axis, path = f // count - 1, f % count
        parts[f, 0], parts[f, 1] = (
            path + count * ((axis == DELAY) + 2 * (axis == ELEVATION)),
            path + count * (axis == AZIMUTH),
        )
        for plane in range(planes):
            projections[f, plane] = atoms.dot(columns, parts[f, 1], lines, parts[f, 0], plane * width)
        for g in range(f + 1):
            gram[f, g] = row_gram[parts[f, 0], parts[g, 0]] * column_gram[parts[f, 1], parts[g, 1]]
    explained = 0.0
    for path in range(count):
        gram[path, path] += atoms.RIDGE
        atoms.extend_cholesky(gram, path)
        atoms.forward(gram, projections, path)
        for plane in range(planes):
            gains[path, plane] = projections[path, plane]
            explained += projections[path, plane] ** 2
    atoms.backward(gram, gains, count)
    hessian = np.empty((size - count, size - count))
    for f in range(count, size):
        for path in range(count):
            total = gram[f, path]
            for earlier in range(path):
                total -= gram[f, earlier] * gram[path, earlier]
            gram[f, path] = total / gram[path, path]
        steps[f - count, 0] = 0.0
        for plane in range(planes):
            total = projections[f, plane]
            for path in range(count):
                total -= gram[f, path] * projections[path, plane]
            steps[f - count, 0] += gains[f % count, plane] * total
        for g in range(count, f + 1):
            total, weight = gram[f, g], 0.0
            for path in range(count):
                total -= gram[f, path] * gram[g, path]
            for plane in range(planes):
                weight += gains[f % count, plane] * gains[g % count, plane]
            hessian[f - count, g - count] = weight * total + (f == g) * (
                damping * weight * abs(total) + 1e-5 * weight + 1e-12
            )
        atoms.extend_cholesky(hessian, f - count)
        atoms.forward(hessian, steps, f - count)
    atoms.backward(hessian, steps, size - count)
    return explained, hessian


@allocating
def covariance(space: Space, target: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The inverse of the error's curvature by the positions: how the rest best follow when one is moved."""
    size = space.axes * len(positions)
    gains, steps, inverse = np.empty((len(positions), space.planes)), np.empty((size, 1)), np.empty((size, size))
    factor = _solve(space, target, positions, gains, steps, FOLLOWING_DAMPING)[1]
    for row in range(size):
        for column in range(size):
            inverse[row, column] = row == column
        atoms.forward(factor, inverse, row)
    atoms.backward(factor, inverse, size)
    return inverse


@allocating
def refine(
    space: Space, target: np.ndarray, positions: np.ndarray, gains: np.ndarray, tries: int, enough: float
) -> None:
    """Move `positions` to explain more of `target`, by Levenberg-Marquardt, until a step gains less than `enough`."""
    count, damping = len(positions), 0.02
    steps, next_steps = np.empty((3 * count, 1)), np.empty((3 * count, 1))
    moved, moved_gains = np.empty((count, 3)), np.empty((count, space.planes))
    best, length = _solve(space, target, positions, gains, steps, damping)[0], 1.0
    for attempt in range(tries):
        atoms.copy_rows(positions, moved, count)
        for f in range(space.axes * count):
            axis = f // count
            position = positions[f % count, axis] + length * min(max(steps[f, 0], -0.4), 0.4)
            if space.spans[axis] < space.periods[axis]:
                position = min(max(position, space.origins[axis]), space.origins[axis] + space.spans[axis] - 0.5)
            moved[f % count, axis] = position
        explained = _solve(space, target, moved, moved_gains, next_steps, damping * (attempt < tries - 1))[0]
        if explained > best:
            atoms.copy_rows(moved, positions, count)
            atoms.copy_rows(moved_gains, gains, count)
            if explained - best < enough:
                break
            steps, next_steps, best, length = next_steps, steps, explained, 1.0
        else:
            damping, length = 4 * damping, 0.3 * length


@allocating
def _strongest(
    space: Space,
    grid: Grid,
    residual: np.ndarray,
    penalties: np.ndarray,
    noise: float,
    near: float,
    position: np.ndarray,
) -> float:
    """Put in `position` the point of the grid that most exceeds its penalty, and return that penalty.

    The penalties around it fall to `near`.
    """
    (height, width), planes = penalties.shape, space.planes
    lines, matches = np.empty((height, residual.shape[1]), np.float32), np.empty((height * planes, width), np.float32)
    atoms.multiply(grid.rows, residual, lines)
    atoms.multiply(lines.reshape(height * planes, space.sizes[AZIMUTH]), grid.columns, matches)
    scores, best, best_row, best_column = np.empty((1, width), np.float32), -np.inf, 0, 0
    for row in range(height):
        above, bar, weight = 0, np.float32(best), np.float32(-noise)
        for column in range(width):
            scores[0, column] = weight * penalties[row, column]
        for plane in range(row * planes, (row + 1) * planes):
            for column in range(width):
                scores[0, column] += matches[plane, column] * matches[plane, column]
        for column in range(width):
            above += scores[0, column] > bar
        for column in range(width if above else 0):
            if scores[0, column] > best:
                best, best_row, best_column = scores[0, column], row, column
    position[DELAY] = space.origins[DELAY] * (space.sizes[DELAY] > 1) + best_row // grid.elevations / OVERSAMPLING
    position[AZIMUTH], position[ELEVATION] = best_column / OVERSAMPLING, best_row % grid.elevations / OVERSAMPLING
    penalty = penalties[best_row, best_column]
    for row in range(best_row - 2 * grid.elevations, best_row + 2 * grid.elevations + 1):
        for column in range(best_column - 2, best_column + 3):
            penalties[row % height, column % width] = min(penalties[row % height, column % width], near)
    return penalty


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
    positions, gains, before = fit.positions[count], fit.gains[count], atoms.energy(residual)
    atoms.copy_rows(fit.positions[count - 1], positions, count)
    atoms.copy_rows(fit.gains[count - 1], gains, count)
    near = max(NEAR_PENALTY - RELIEF * max(count - SPARSE_PATHS, 0), 0.5)
    penalty = _strongest(space, grid, residual, penalties, noise, near, positions[count])
    everything = count < NEIGHBOURS or count % (3 + count // 12) == 0
    size = count + 1 if everything else NEIGHBOURS
    chosen, distances = np.empty(size, np.int64), np.empty((count + 1, 1))
    for path in range(count + 1):
        distances[path, 0] = 1.0  # grows as the overlap of two kernels' envelopes falls
        for axis in range(space.axes):
            distances[path, 0] *= 0.5 + abs(atoms.offset(space, axis, positions[path, axis] - positions[count, axis]))
    some, some_gains = np.empty((size, 3)), np.empty((size, space.planes))
    for slot in range(size):
        nearest = slot if everything else count
        for path in range(0 if everything else count):
            if distances[path, 0] < distances[nearest, 0]:
                nearest = path
        chosen[slot], distances[nearest, 0] = nearest, np.inf
        for axis in range(3):
            some[slot, axis] = positions[nearest, axis]
        for plane in range(space.planes):
            some_gains[slot, plane] = gains[nearest, plane] if nearest < count else 0.0
    if everything:
        atoms.copy_rows(image, residual, len(image))
    else:
        atoms.add_atoms(space, some, some_gains, size, 1.0, residual)
    refine(space, residual, some, some_gains, np.int64(3), 0.3 * noise + 0.003 * before)
    atoms.add_atoms(space, some, some_gains, size, -1.0, residual)
    for slot in range(size):
        for axis in range(3):
            positions[chosen[slot], axis] = some[slot, axis]
        for plane in range(space.planes):
            gains[chosen[slot], plane] = some_gains[slot, plane]
    fit.residuals[count, 0] = atoms.energy(residual)
    return before - fit.residuals[count, 0] > (THRESHOLD + penalty) * noise


@kernel
def pursue(
    space: Space, grid: Grid, prior: np.ndarray, images: np.ndarray, noises: np.ndarray, fits: Fit, counts: np.ndarray
) -> None:
    """For each image, add paths until one is only noise or its fit is full.

    Images have unit energy. `noises` are first estimates of the power in an entry, which may be too high, and are
    improved. `prior` is each grid point's penalty in noise powers: the less likely a path is, the more it must gain.
    """
    residual, penalties = np.empty(images.shape[1:], np.float32), np.empty(prior.shape, np.float32)
    for sample in range(len(images)):
        image, fit = images[sample], Fit(fits.positions[sample], fits.gains[sample], fits.residuals[sample])
        atoms.copy_rows(image, residual, len(image))
        atoms.copy_rows(prior, penalties, len(prior))
        entries, first_estimate = image.size // 2, 1.15 * noises[sample]
        for count in range(len(fit.residuals)):
            # The strongest path always stands: an estimate of nothing helps nobody.
            if not add_path(space, grid, image, residual, penalties, noises[sample], fit, count) and count:
                break
            counts[sample], left = count + 1, fit.residuals[count, 0] / max(entries - 2 * count - 2, 1)
            noises[sample] = max(min(first_estimate, left), QUIETEST / entries)
