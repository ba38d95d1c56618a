"""Fit and code precoders. A subband's phase is free, so the fit alternates with turning each subband towards it.

`vectors` are float32 [subband, elevation × plane × azimuth], in the beam domain and of unit norm. A `model` is the
image of some paths, and an `image` is the version of the vectors that paths are fitted to.
"""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.core.jit import ONE, ZERO, allocating, inlined, inner, kernel
from ancinet.multipath import algebra, atoms, budget, plans, syntax, targets
from ancinet.multipath.budget import Search, Steps
from ancinet.multipath.effort import Effort
from ancinet.multipath.gains import refine
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, MAX_AXES, Space
from ancinet.multipath.pursuit import Fit, add_path, fit_of
from ancinet.multipath.records import Coded, PathSets, keep, new_records, to_paths
from ancinet.multipath.rounding import Room
from ancinet.multipath.sieve import Grid, new_sieve
from ancinet.multipath.syntax import Tables

STEPS = Steps(octave=0.0, per_octave=12, lowest=-168, highest=0)  # no scale is sent, so the encoder is free to choose
FOLLOWING = 0.5  # how far a subband's amplitude follows the model's; wholly, and weak subbands would be given up
ASCENT = 1.1  # the length of a step up the gradient
PRIOR_WEIGHT = 0.008  # of the residual's energy, which stands in for the noise power in the pursuit
COUNTS = 4  # numbers of paths that are tried
POLISHES = 4  # further tries of the best number, aligned in turn to its rounded and its exact form


class Matrix(NamedTuple):
    """A complex matrix, as two of float32."""

    real: np.ndarray
    imaginary: np.ndarray


class Transforms(NamedTuple):
    to_delays: Matrix
    to_subbands: Matrix


@allocating
def _transform(matrix: Matrix, values: np.ndarray, width: int, out: np.ndarray) -> None:
    """`out = matrix @ values`, where real and imaginary parts alternate in runs of `width` columns."""
    by_imaginary = np.empty(values.shape, np.float32)
    algebra.multiply(matrix.real, values, out)
    algebra.multiply(matrix.imaginary, values, by_imaginary)
    for row in range(len(out)):
        for start in range(0, out.shape[1], 2 * width):
            for column in range(start, start + width):
                out[row, column] -= by_imaginary[row, column + width]
                out[row, column + width] += by_imaginary[row, column]


@inner
def _match(vectors: np.ndarray, modelled: np.ndarray, subband: int, width: int) -> tuple[complex, float]:
    """In one subband, the inner product of the vector with the model's, and the model's power. Neither is zero."""
    match = 1e-20 + 0j
    for start in range(0, vectors.shape[1], 2 * width):
        for at in range(start, start + width):
            ours = complex(modelled[subband, at], modelled[subband, at + width])
            match += complex(vectors[subband, at], -vectors[subband, at + width]) * ours
    power = float(algebra.dot(modelled, subband, modelled, subband, ZERO)) + 1e-20
    return match, power


@allocating
def align(width: int, transforms: Transforms, vectors: np.ndarray, model: np.ndarray, image: np.ndarray) -> float:
    """Fill `image` with the version of `vectors` that is nearest to `model`, and return their SGCS."""
    subbands, length = vectors.shape
    turned = np.empty(vectors.shape, np.float32)
    _transform(transforms.to_subbands, model.reshape(subbands, length), width, turned)
    score = 0.0
    energy = 0.0
    for subband in range(subbands):
        match, power = _match(vectors, turned, subband, width)
        score += abs(match) ** 2 / power
        energy += power**FOLLOWING
        turn = match / abs(match) * power ** (FOLLOWING / 2)
        for start in range(0, length, 2 * width):
            for at in range(start, start + width):
                value = turn * complex(vectors[subband, at], vectors[subband, at + width])
                turned[subband, at] = value.real
                turned[subband, at + width] = value.imag
    for subband in range(subbands):
        for at in range(length):
            turned[subband, at] /= math.sqrt(energy)
    _transform(transforms.to_delays, turned, width, image.reshape(subbands, length))
    return score / subbands


@allocating
def ascend(width: int, transforms: Transforms, vectors: np.ndarray, model: np.ndarray, image: np.ndarray) -> None:
    """Fill `image` with `model` plus a step up the gradient of the SGCS, which leaves each subband's size free."""
    subbands, length = vectors.shape
    stepped = np.empty(vectors.shape, np.float32)
    _transform(transforms.to_subbands, model.reshape(subbands, length), width, stepped)
    mean_power = algebra.energy(stepped) / subbands + 1e-20
    for subband in range(subbands):
        match, power = _match(vectors, stepped, subband, width)
        rate = ASCENT * min(mean_power / power, 2.0)
        kept = 1 - rate * abs(match) ** 2 / power
        for start in range(0, length, 2 * width):
            for at in range(start, start + width):
                ours = complex(stepped[subband, at], stepped[subband, at + width])
                wanted = complex(vectors[subband, at], vectors[subband, at + width])
                value = (kept * ours + rate * match * wanted) / math.sqrt(subbands * mean_power)
                stepped[subband, at] = value.real
                stepped[subband, at + width] = value.imag
    _transform(transforms.to_delays, stepped, width, image.reshape(subbands, length))


@inner
def _subtract(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = first[row, column] - second[row, column]


@inlined
def _new_image(space: Space) -> np.ndarray:
    return np.empty((space.sizes[DELAY] * space.sizes[ELEVATION], space.planes * space.sizes[AZIMUTH]), np.float32)


@inner
def _render(space: Space, positions: np.ndarray, gains: np.ndarray, count: int, model: np.ndarray) -> None:
    for row in range(len(model)):
        for column in range(model.shape[1]):
            model[row, column] = 0
    atoms.add_atoms(space, positions, gains, count, 1.0, model)


@inlined
def _render_records(space: Space, records: np.ndarray, count: int, model: np.ndarray) -> None:
    positions = np.empty((count, MAX_AXES))
    gains = np.empty((count, space.planes))
    to_paths(space, records, count, positions, gains)
    _render(space, positions, gains, count, model)


@inner
def _advance(positions: np.ndarray, delay: float) -> None:
    for path in range(len(positions)):
        positions[path, DELAY] -= delay


@kernel
def pursue(
    space: Space,
    grid: Grid,
    points: np.ndarray,
    effort: Effort,
    transforms: Transforms,
    vectors: np.ndarray,
    fits: Fit,
    scores: np.ndarray,
) -> None:
    """Fill each fit, starting from the phases that its vectors come with, and `scores` [sample, n] with its SGCS."""
    width = space.sizes[AZIMUTH]
    image = _new_image(space)
    model = _new_image(space)
    residual = _new_image(space)
    sieve = new_sieve(space, grid, points)
    for sample in range(len(vectors)):
        fit = fit_of(fits, sample)
        _transform(transforms.to_delays, vectors[sample], width, model.reshape(vectors.shape[1:]))
        align(width, transforms, vectors[sample], model, image)
        algebra.copy_rows(image, residual, len(image))
        for count in range(len(fit.residuals)):
            add_path(space, grid, sieve, image, residual, PRIOR_WEIGHT * algebra.energy(residual), effort, fit, count)
            _subtract(image, residual, model)
            scores[sample, count] = align(width, transforms, vectors[sample], model, image)
            _subtract(image, model, residual)
            fit.residuals[count] = algebra.energy(residual)


@kernel
def encode(
    space: Space, tables: Tables, transforms: Transforms, vectors: np.ndarray, fits: Fit, bits: int, coded: Coded
) -> None:
    """Fill `coded`, trying several numbers of paths for each sample and keeping what has the highest SGCS."""
    width = space.sizes[AZIMUTH]
    limit = fits.residuals.shape[1]
    image = _new_image(space)
    target = targets.of_image(image)
    model = _new_image(space)
    records = new_records(space)
    for sample in range(len(vectors)):
        header = rc.start(rc.MEASURE, coded.payloads[sample])
        centre = budget.likely_count(space, fits.residuals[sample], limit, bits - 12.0, 0.0)
        stride = 1 + centre // 12
        retries = 2 if centre < 8 else 0
        search = Search(Room(bits, bits), STEPS, 0.0, 24, retries)
        best_score = -1.0
        best_count = 1
        step_error = 0.0
        for attempt in range(COUNTS + POLISHES):
            is_polish = attempt >= COUNTS
            count = best_count if is_polish else min(max(centre + (attempt - 1) * stride, 1), limit)
            positions = fits.positions[sample, count - 1][:count]
            gains = fits.gains[sample, count - 1][:count]

            # Refine the paths, and make their delays relative to the strongest one's.
            follows_records = is_polish and attempt % 2 == 0
            if follows_records:
                _render_records(space, coded.records[sample], coded.counts[sample], model)
            else:
                _render(space, positions, gains, count, model)
            ascend(width, transforms, vectors[sample], model, image)
            refine(space, image, positions, gains, ONE, 0.0)
            plan = plans.plan_paths(space, target, positions, count)
            first_delay = plan.positions[0, DELAY]
            _advance(positions, first_delay)
            _advance(plan.positions, first_delay)
            if not follows_records:
                _render(space, positions, gains, count, model)
                ascend(width, transforms, vectors[sample], model, image)

            choice = budget.best_rounding(header, space, tables, target, plan, search, step_error, records)
            step_error = choice.step_error
            _render_records(space, records, choice.paths, model)
            score = align(width, transforms, vectors[sample], model, image)
            if score > best_score:
                best_score = score
                best_count = count
                keep(coded, sample, records, choice.paths)
        coder = rc.start(rc.WRITE, coded.payloads[sample])
        syntax.code_paths(coder, space, tables, coded.records[sample], bits)
        syntax.finish(coder, bits)


@kernel
def decode(space: Space, tables: Tables, payloads: np.ndarray, bits: int, paths: PathSets) -> None:
    """Fill `paths` from payloads, uint8 [sample, byte]."""
    records = new_records(space)
    for sample in range(len(payloads)):
        coder = rc.start(rc.READ, payloads[sample])
        paths.counts[sample] = syntax.code_paths(coder, space, tables, records, bits)
        to_paths(space, records, paths.counts[sample], paths.positions[sample], paths.gains[sample])
