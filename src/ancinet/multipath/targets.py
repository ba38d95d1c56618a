"""An image that atoms are matched with. One that is a sum of a few paths is never multiplied out."""

from typing import NamedTuple

import numpy as np

from ancinet.core.jit import ONE, ZERO, allocating, inner
from ancinet.multipath import algebra, atoms
from ancinet.multipath.atoms import Factors
from ancinet.multipath.geometry import AZIMUTH, Space


class Target(NamedTuple):
    """The image `rows`ᵀ · `lines`. With no rows, `lines` is the image itself."""

    rows: np.ndarray  # float32 [term, delay × elevation]
    lines: np.ndarray  # float32 [term, plane × azimuth]
    sum: np.ndarray  # room for one line


@allocating
def of_image(image: np.ndarray) -> Target:
    return Target(np.empty((0, 0), np.float32), image, np.empty((1, image.shape[1]), np.float32))


@allocating
def of_paths(space: Space, positions: np.ndarray, gains: np.ndarray, count: int) -> Target:
    """The sum of the first `count` paths. `positions` are [path, axis], `gains` [path, plane]."""
    factors = atoms.new_factors(space, count + 1)
    lines = np.empty((count, space.planes * space.sizes[AZIMUTH]), np.float32)
    for path in range(count):
        atoms.set_factors(space, positions[path], factors, path, ONE)
        atoms.fill_line(factors, path, gains[path], 1.0, lines[path])
    return Target(factors.rows, lines, np.empty((1, lines.shape[1]), np.float32))


@inner
def match(target: Target, factors: Factors, atom: int, out: np.ndarray) -> None:
    """Fill `out` [plane] with the inner products of `target` and number `atom` of `factors`."""
    rows, lines, total = target
    for column in range(lines.shape[1]):
        total[0, column] = 0
    for term in range(len(lines)):
        weight = algebra.dot(rows, term, factors.rows, atom, ZERO) if len(rows) else factors.rows[atom, term]
        for column in range(lines.shape[1]):
            total[0, column] += weight * lines[term, column]
    for plane in range(len(out)):
        out[plane] = algebra.dot(factors.columns, atom, total, ZERO, plane * factors.columns.shape[1])
