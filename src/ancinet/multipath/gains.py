"""The best gains for paths at given positions, and the steps in position that improve on them.

`positions` are [path, axis] in bins, and `gains` are [path, plane]. The "functions" of n paths are their n atoms,
then the n derivatives by each axis in turn.
"""

import numpy as np

from ancinet.core.jit import ZERO, allocating, inner
from ancinet.multipath import algebra, atoms
from ancinet.multipath.atoms import Factors
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, MAX_AXES, Space

FIRST_DAMPING = 0.02
FOLLOWING_DAMPING = 0.2
LONGEST_STEP = 0.4  # bins


@inner
def _fill_gram(vectors: np.ndarray, count: int, gram: np.ndarray) -> None:
    for i in range(min(len(vectors), count)):
        for j in range(i + 1):
            gram[i, j] = gram[j, i] = algebra.dot(vectors, i, vectors, j, ZERO)


@inner
def _factors_of(function: int, count: int) -> tuple[int, int]:
    """Which factors by row and by column make one of the functions of `count` paths."""
    axis = function // count - 1
    row = column = function % count
    if axis == DELAY:
        row += count
    elif axis == AZIMUTH:
        column += count
    elif axis == ELEVATION:
        row += 2 * count
    return row, column


@allocating
def _overlaps(space: Space, positions: np.ndarray, gram: np.ndarray) -> Factors:
    """Fill the lower triangle of the functions' inner products with each other, and return their factors."""
    count = len(positions)
    functions = len(gram)
    factors = atoms.new_factors(space, count)
    for path in range(count):
        atoms.set_factors(space, positions[path], factors, path, count)
    row_gram = np.empty((len(factors.rows), len(factors.rows)))
    column_gram = np.empty((len(factors.columns), len(factors.columns)))
    _fill_gram(factors.rows, functions, row_gram)
    _fill_gram(factors.columns, functions, column_gram)
    row_of = np.empty(functions, np.int64)
    column_of = np.empty(functions, np.int64)
    for f in range(functions):
        row_of[f], column_of[f] = _factors_of(f, count)
        for g in range(f + 1):
            gram[f, g] = row_gram[row_of[f], row_of[g]] * column_gram[column_of[f], column_of[g]]
    return factors


@inner
def _least_squares(gram: np.ndarray, projections: np.ndarray, gains: np.ndarray, count: int) -> float:
    """Fill `gains` and return the energy explained. The atoms' rows of `gram` become their Cholesky factor."""
    explained = 0.0
    for path in range(count):
        gram[path, path] += atoms.RIDGE
        algebra.extend_cholesky(gram, path)
        algebra.forward(gram, projections, path)
        explained += algebra.row_energy(projections, path)
    algebra.copy_rows(projections, gains, count)
    algebra.backward(gram, gains, count)
    return explained


@inner
def _gauss_newton(
    gram: np.ndarray,
    projections: np.ndarray,
    gains: np.ndarray,
    damping: float,
    curvature: np.ndarray,
    steps: np.ndarray,
) -> None:
    """After `_least_squares`, fill `curvature` and `steps` [axis × path, 1], with the gains eliminated."""
    count = len(gram) - len(curvature)
    for row in range(len(curvature)):
        f = count + row
        # The derivative's part along each orthogonalised atom, which a change of the gains would absorb.
        for path in range(count):
            total = gram[f, path]
            for earlier in range(path):
                total -= gram[f, earlier] * gram[path, earlier]
            gram[f, path] = total / gram[path, path]
        steps[row, 0] = 0.0
        for plane in range(gains.shape[1]):
            total = projections[f, plane]
            for path in range(count):
                total -= gram[f, path] * projections[path, plane]
            steps[row, 0] += gains[row % count, plane] * total
        for column in range(row + 1):
            total = gram[f, count + column]
            for path in range(count):
                total -= gram[f, path] * gram[count + column, path]
            weight = 0.0
            for plane in range(gains.shape[1]):
                weight += gains[row % count, plane] * gains[column % count, plane]
            curvature[row, column] = weight * total
            if column == row:
                curvature[row, row] += damping * weight * abs(total) + 1e-5 * weight + 1e-12
        algebra.extend_cholesky(curvature, row)
        algebra.forward(curvature, steps, row)
    algebra.backward(curvature, steps, len(curvature))


@allocating
def _solve(
    space: Space, image: np.ndarray, positions: np.ndarray, gains: np.ndarray, steps: np.ndarray, damping: float
) -> float:
    """Fill the best `gains` and, if `damping` is positive, the `steps` of Gauss-Newton. Return the energy explained."""
    count = len(positions)
    derivatives = count * space.axes if damping > 0 else 0
    gram = np.empty((count + derivatives, count + derivatives))
    rows, columns = _overlaps(space, positions, gram)
    lines = np.empty((max(count, derivatives), image.shape[1]), np.float32)
    algebra.multiply(rows[: len(lines)], image, lines)
    projections = np.empty((len(gram), space.planes))
    for function in range(len(gram)):
        row, column = _factors_of(function, count)
        for plane in range(space.planes):
            projections[function, plane] = algebra.dot(columns, column, lines, row, plane * space.sizes[AZIMUTH])
    explained = _least_squares(gram, projections, gains, count)
    _gauss_newton(gram, projections, gains, damping, np.empty((derivatives, derivatives)), steps)
    return explained


@allocating
def covariance(space: Space, positions: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """The inverse of the error's curvature, [axis × path] square: how the rest best follow when one is moved.

    `matches` [path, plane] are the atoms' inner products with the image.
    """
    count = len(positions)
    size = space.axes * count
    gram = np.empty((count + size, count + size))
    _overlaps(space, positions, gram)
    projections = np.empty((count + size, space.planes))
    for function in range(count + size):
        for plane in range(space.planes):
            projections[function, plane] = matches[function, plane] if function < count else 0.0
    gains = np.empty((count, space.planes))
    factor = np.empty((size, size))
    _least_squares(gram, projections, gains, count)
    _gauss_newton(gram, projections, gains, FOLLOWING_DAMPING, factor, np.empty((size, 1)))
    inverse = np.empty((size, size))
    for row in range(size):
        for column in range(size):
            inverse[row, column] = 1.0 if row == column else 0.0
        algebra.forward(factor, inverse, row)
    algebra.backward(factor, inverse, size)
    return inverse


@inner
def _move(space: Space, positions: np.ndarray, steps: np.ndarray, length: float, moved: np.ndarray) -> None:
    count = len(positions)
    algebra.copy_rows(positions, moved, count)
    for axis in range(space.axes):
        for path in range(count):
            step = min(max(steps[axis * count + path, 0], -LONGEST_STEP), LONGEST_STEP)
            position = positions[path, axis] + length * step
            # A payload names a position modulo the span, which is harmless only where that is the period.
            if space.spans[axis] != space.periods[axis]:
                position = min(max(position, space.origins[axis]), space.origins[axis] + space.spans[axis] - 0.5)
            moved[path, axis] = position


@allocating
def refine(
    space: Space, target: np.ndarray, positions: np.ndarray, gains: np.ndarray, tries: int, enough: float
) -> None:
    """Move `positions` to explain more of `target`, by Levenberg-Marquardt, until a step gains less than `enough`."""
    count = len(positions)
    steps = np.empty((MAX_AXES * count, 1))
    next_steps = np.empty((MAX_AXES * count, 1))
    moved = np.empty((count, MAX_AXES))
    moved_gains = np.empty((count, space.planes))
    damping = FIRST_DAMPING
    length = 1.0
    best = _solve(space, target, positions, gains, steps, damping)
    for attempt in range(tries):
        _move(space, positions, steps, length, moved)
        if attempt == tries - 1:
            damping = 0.0  # no step follows, so none is worked out
        explained = _solve(space, target, moved, moved_gains, next_steps, damping)
        if explained > best:
            algebra.copy_rows(moved, positions, count)
            algebra.copy_rows(moved_gains, gains, count)
            if explained - best < enough:
                break
            algebra.copy_rows(next_steps, steps, len(steps))
            best = explained
            length = 1.0
        else:
            damping *= 4
            length *= 0.3
