"""The fitted paths that wait to be rounded, and how each rounding changes the rest.

A plan has a row for each: its position, the size of its coefficient, and its atom's match with the image.
"""

import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import allocating, inner
from ancinet.multipath import atoms
from ancinet.multipath.placing import Basis
from ancinet.multipath.space import Space

SIZE, MATCH = 3, 4
FARTHEST = 0.2  # bins that a path may move to make up for another


class Waiting(NamedTuple):
    """A plan, less what the records so far explain."""

    plan: np.ndarray
    norms: np.ndarray  # each atom's squared norm outside the records' span; 0 once it has had its turn
    inside: np.ndarray  # [path, record]
    covariance: np.ndarray  # of the positions, [axis × path]
    rows: np.ndarray  # the planned atoms' factors
    columns: np.ndarray


@allocating
def plan_paths(space: Space, positions: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """A plan in the order of pivoted Gram-Schmidt, strongest first."""
    (rows, columns), zero = atoms.new_factors(space, count + 1), np.int64(0)
    gram, left, matches = np.empty((count, count)), np.empty((count, space.planes)), np.empty((count, space.planes))
    plan = np.empty((count, MATCH + space.planes))
    for path in range(count):
        atoms.factors(space, positions[path], rows, columns, path, zero + 1)
        for other in range(path + 1):
            gram[path, other] = gram[other, path] = atoms.dot(rows, path, rows, other, zero) * atoms.dot(
                columns, path, columns, other, zero
            )
        gram[path, path] += atoms.RIDGE
    for path in range(count):
        for plane in range(space.planes):
            left[path, plane] = 0.0
            for other in range(count):
                left[path, plane] += gram[path, other] * gains[other, plane]
    atoms.copy_rows(left, matches, count)
    for rank in range(count):
        best, chosen = -1.0, 0
        for path in range(count):
            power = 0.0
            for plane in range(space.planes):
                power += left[path, plane] ** 2
            if gram[path, path] > 0 and power / gram[path, path] > best:
                best, chosen = power / gram[path, path], path
        pivot = max(gram[chosen, chosen], 1e-12)
        for axis in range(3):
            plan[rank, axis] = positions[chosen, axis]
        for plane in range(space.planes):
            plan[rank, MATCH + plane] = matches[chosen, plane]
        plan[rank, SIZE] = math.sqrt(max(best, 0.0))
        for path in range(count):
            weight = gram[path, chosen] / pivot
            if path != chosen and gram[path, path] > 0:
                for plane in range(space.planes):
                    left[path, plane] -= weight * left[chosen, plane]
                for other in range(count):
                    gram[path, other] -= weight * gram[chosen, other]
        gram[chosen, chosen] = -1.0
    return plan


@allocating
def new_waiting(space: Space, plan: np.ndarray) -> Waiting:
    count, size = len(plan), space.axes * len(plan)
    rows, columns = atoms.new_factors(space, count + 1)
    for path in range(count):
        atoms.factors(space, plan[path], rows, columns, path, np.int64(1))
    return Waiting(
        np.empty(plan.shape), np.empty(count), np.empty((count, count)), np.empty((size, size)), rows, columns
    )


@inner
def restart(waiting: Waiting, plan: np.ndarray, covariance: np.ndarray) -> None:
    atoms.copy_rows(plan, waiting.plan, len(plan))
    atoms.copy_rows(covariance, waiting.covariance, len(covariance))
    for path in range(len(plan)):
        waiting.norms[path] = 1 + atoms.RIDGE


@inner
def follow(space: Space, waiting: Waiting, taken: int, basis: Basis, record: int) -> None:
    """Path `taken` has become `record`: project that out of the rest, and move them to make up for its rounding."""
    (plan, norms, inside, free, planned_rows, planned_columns), (rows, columns, factor, values, at) = waiting, basis[:5]
    size, zero = len(norms), np.int64(0)
    for path in range(size):
        if norms[path] > 0:
            overlap = np.float64(atoms.dot(planned_rows, path, rows, record, zero))
            overlap *= atoms.dot(planned_columns, path, columns, record, zero)
            for earlier in range(record):
                overlap -= inside[path, earlier] * factor[record, earlier]
            inside[path, record] = overlap = overlap / factor[record, record]
            norms[path] = max(norms[path] - overlap**2, atoms.RIDGE)
            for plane in range(space.planes):
                plan[path, MATCH + plane] -= overlap * values[record, plane]
    for axis in range(space.axes):
        row, error = axis * size + taken, atoms.offset(space, axis, at[axis] - plan[taken, axis])
        for moved in range(space.axes):
            for path in range(size):
                if norms[path] > 0 or (path == taken and moved > axis):
                    share = free[row, moved * size + path] / free[row, row]
                    plan[path, moved] += min(max(share * error, -FARTHEST), FARTHEST)
                    for column in range(len(free)):
                        free[moved * size + path, column] -= share * free[row, column]
