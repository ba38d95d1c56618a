"""Batches of records, and the paths that records stand for."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream.reports import payload_bytes
from ancinet.core.jit import allocating, inner
from ancinet.multipath import algebra, atoms, syntax
from ancinet.multipath.geometry import MAX_AXES, POLAR_PLANES, Space, new_images
from ancinet.multipath.pursuit import MAX_PATHS
from ancinet.multipath.syntax import FINE, LEVEL, PHASE, POSITION, RING, SPLIT

MAX_RECORDS = MAX_PATHS + 2


class Coded(NamedTuple):
    """Payloads, and what they hold."""

    payloads: np.ndarray  # uint8 [sample, ⌈bits / 8⌉]
    records: np.ndarray  # [sample, path, field]
    counts: np.ndarray  # [sample], of paths
    steps: np.ndarray  # [sample], the index of each one's step
    energies: np.ndarray  # [sample], that the paths explain


class PathSets(NamedTuple):
    """The paths of some samples."""

    positions: np.ndarray  # [sample, path, axis], in bins
    gains: np.ndarray  # [sample, path, plane]
    counts: np.ndarray  # [sample]


def new_coded(space: Space, samples: int, bits: int, limit: int) -> Coded:
    """Room for payloads of up to `limit` paths."""
    return Coded(
        payloads=np.zeros((samples, payload_bytes(bits)), np.uint8),
        records=np.zeros((samples, limit + 2, LEVEL + space.planes), np.int64),
        counts=np.zeros(samples, np.int64),
        steps=np.zeros(samples, np.int64),
        energies=np.zeros(samples),
    )


def new_path_sets(space: Space, samples: int, limit: int = MAX_PATHS) -> PathSets:
    return PathSets(
        positions=np.empty((samples, limit, MAX_AXES)),
        gains=np.empty((samples, limit, space.planes)),
        counts=np.zeros(samples, np.int64),
    )


def images_of(space: Space, paths: PathSets) -> np.ndarray:
    """The image of each sample's paths, [sample, delay × elevation, plane × azimuth]."""
    images = new_images(space, len(paths.counts))
    atoms.render(space, paths.positions, paths.gains, paths.counts, images)
    return images


@allocating
def new_records(space: Space) -> np.ndarray:
    return np.zeros((MAX_RECORDS, LEVEL + space.planes), np.int64)


@inner
def keep(coded: Coded, sample: int, records: np.ndarray, count: int) -> None:
    """Make `count` records, and the one that ends them, those of `sample`."""
    coded.counts[sample] = count
    algebra.copy_rows(records, coded.records[sample], count + 1)


@inner
def position_of(space: Space, record: np.ndarray, position: np.ndarray) -> None:
    """Fill `position` [axis] with a record's, in bins."""
    for axis in range(MAX_AXES):
        position[axis] = space.origins[axis] + record[POSITION + axis] / FINE if axis < space.axes else 0.0


@inner
def coefficient_of(planes: int, record: np.ndarray, values: np.ndarray) -> None:
    """Fill `values` [plane] with a record's coefficient, in steps."""
    if planes > POLAR_PLANES:
        for plane in range(planes):
            values[plane] = record[LEVEL + plane]
        return
    split_angle = 0.0
    if planes > 2:
        split_angle = math.pi / 2 * (record[SPLIT] + 0.5) / syntax.splits(record[RING], planes)
    for polarisation in range(planes // 2):
        share = math.sin(split_angle) if polarisation else math.cos(split_angle)
        radius = (record[RING] + 0.5) * share
        phases = syntax.phases(record[RING], planes, record[SPLIT], polarisation)
        phase = 2 * math.pi * record[PHASE + polarisation] / phases
        values[2 * polarisation] = radius * math.cos(phase)
        values[2 * polarisation + 1] = radius * math.sin(phase)


@allocating
def to_paths(space: Space, records: np.ndarray, count: int, positions: np.ndarray, gains: np.ndarray) -> None:
    """Fill `positions` [path, axis] in bins and `gains` [path, plane] in steps, from `count` records.

    A record's coefficient is in the Gram-Schmidt basis of the atoms, where those of close paths stay bounded.
    """
    factors = atoms.new_factors(space, count + 1)
    cholesky = np.empty((count, count))
    for index in range(count):
        position_of(space, records[index], positions[index])
        coefficient_of(space.planes, records[index], gains[index])
        atoms.extend_basis(space, positions[index], factors, cholesky, index)
    algebra.backward(cholesky, gains, count)


@allocating
def add_records(space: Space, records: np.ndarray, count: int, step: float, image: np.ndarray) -> None:
    """Add the paths of `count` records to `image`, at a `step` of this size."""
    positions = np.empty((count, MAX_AXES))
    gains = np.empty((count, space.planes))
    to_paths(space, records, count, positions, gains)
    atoms.add_atoms(space, positions, gains, count, step, image)
