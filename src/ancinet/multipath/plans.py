"""The fitted paths that wait to be rounded, and how each rounding changes the rest."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import ONE, allocating, inlined, inner
from ancinet.multipath import algebra, atoms, targets
from ancinet.multipath.atoms import Factors
from ancinet.multipath.geometry import MAX_AXES, Space
from ancinet.multipath.placing import Basis
from ancinet.multipath.targets import Target

FARTHEST = 0.2  # bins that a path may move to make up for another


class Plan(NamedTuple):
    """Paths in the order of pivoted Gram-Schmidt, strongest first."""

    positions: np.ndarray  # [path, axis], in bins
    matches: np.ndarray  # [path, plane], the inner product of each atom with the image
    sizes: np.ndarray  # [path], of each coefficient in the Gram-Schmidt basis


class Waiting(NamedTuple):
    """A plan, less what the records so far explain."""

    positions: np.ndarray
    matches: np.ndarray
    norms: np.ndarray  # each atom's squared norm outside the records' span; 0 once it has had its turn
    inside: np.ndarray  # [path, record], each atom's part along the records' basis
    covariance: np.ndarray  # of the positions, [axis × path] square
    factors: Factors  # of the planned atoms


@inner
def _pivot(gram: np.ndarray, unexplained: np.ndarray) -> tuple[int, float]:
    """Take the path that explains the most out of the others. Return it, and the energy that it explains."""
    chosen = 0
    most = -1.0
    for path in range(len(gram)):
        if gram[path, path] > 0:
            energy = algebra.row_energy(unexplained, path) / gram[path, path]
            if energy > most:
                chosen = path
                most = energy
    pivot = max(gram[chosen, chosen], 1e-12)
    for path in range(len(gram)):
        if path != chosen and gram[path, path] > 0:
            weight = gram[path, chosen] / pivot
            for plane in range(unexplained.shape[1]):
                unexplained[path, plane] -= weight * unexplained[chosen, plane]
            for other in range(len(gram)):
                gram[path, other] -= weight * gram[chosen, other]
    gram[chosen, chosen] = -1.0  # marks it as taken
    return chosen, max(most, 0.0)


@allocating
def plan_paths(space: Space, target: Target, positions: np.ndarray, count: int) -> Plan:
    """The plan of the first `count` of `positions` [path, axis], to explain `target`."""
    factors = atoms.new_factors(space, count + 1)
    gram = np.empty((count, count))
    matches = np.empty((count, space.planes))
    for path in range(count):
        atoms.set_factors(space, positions[path], factors, path, ONE)
        targets.match(target, factors, path, matches[path])
        for other in range(path + 1):
            gram[path, other] = gram[other, path] = atoms.overlap(factors, path, factors, other)
        gram[path, path] += atoms.RIDGE
    unexplained = np.empty((count, space.planes))
    algebra.copy_rows(matches, unexplained, count)
    plan = Plan(np.empty((count, MAX_AXES)), np.empty((count, space.planes)), np.empty(count))
    for rank in range(count):
        chosen, energy = _pivot(gram, unexplained)
        algebra.copy_row(positions, chosen, plan.positions, rank)
        algebra.copy_row(matches, chosen, plan.matches, rank)
        plan.sizes[rank] = math.sqrt(energy)
    return plan


@inlined
def new_waiting(space: Space, plan: Plan) -> Waiting:
    """Room for `restart` to fill."""
    count = len(plan.sizes)
    factors = atoms.new_factors(space, count + 1)
    for path in range(count):
        atoms.set_factors(space, plan.positions[path], factors, path, ONE)
    return Waiting(
        positions=np.empty((count, MAX_AXES)),
        matches=np.empty((count, space.planes)),
        norms=np.empty(count),
        inside=np.empty((count, count)),
        covariance=np.empty((space.axes * count, space.axes * count)),
        factors=factors,
    )


@inner
def restart(waiting: Waiting, plan: Plan, covariance: np.ndarray) -> None:
    """Make every path of `plan` wait again."""
    count = len(plan.sizes)
    algebra.copy_rows(plan.positions, waiting.positions, count)
    algebra.copy_rows(plan.matches, waiting.matches, count)
    algebra.copy_rows(covariance, waiting.covariance, len(covariance))
    for path in range(count):
        waiting.norms[path] = 1 + atoms.RIDGE


@inner
def project_out(waiting: Waiting, basis: Basis, record: int) -> None:
    """Take what the newest `record` explains out of the paths that still wait."""
    for path in range(len(waiting.norms)):
        if waiting.norms[path] > 0:
            overlap = np.float64(atoms.overlap(waiting.factors, path, basis.factors, record))
            for earlier in range(record):
                overlap -= waiting.inside[path, earlier] * basis.cholesky[record, earlier]
            overlap /= basis.cholesky[record, record]
            waiting.inside[path, record] = overlap
            waiting.norms[path] = max(waiting.norms[path] - overlap**2, atoms.RIDGE)
            for plane in range(waiting.matches.shape[1]):
                waiting.matches[path, plane] -= overlap * basis.coefficients[record, plane]


@inner
def make_up_for(space: Space, waiting: Waiting, taken: int, rounded: np.ndarray) -> None:
    """Path `taken` was moved to `rounded` [axis]: move the rest to suit, by conditioning their Gaussian on it."""
    count = len(waiting.norms)
    covariance = waiting.covariance
    for axis in range(space.axes):
        fixed = axis * count + taken
        error = atoms.offset(space, axis, rounded[axis] - waiting.positions[taken, axis])
        for other_axis in range(space.axes):
            for path in range(count):
                if waiting.norms[path] > 0 or (path == taken and other_axis > axis):
                    free = other_axis * count + path
                    share = covariance[fixed, free] / covariance[fixed, fixed]
                    waiting.positions[path, other_axis] += min(max(share * error, -FARTHEST), FARTHEST)
                    for column in range(len(covariance)):
                        covariance[free, column] -= share * covariance[fixed, column]
