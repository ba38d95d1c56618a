"""Fit and code precoders. A subband's phase is free, so the fit alternates with turning each subband towards it.

`vectors` are [subband, elevation × plane × azimuth], in the beam domain and of unit norm. `transform` holds the real
and imaginary parts of the matrix from subbands to delays, then those of its inverse.
"""

import math

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.core.jit import allocating, inner, kernel
from ancinet.multipath import atoms, budget, plans, syntax
from ancinet.multipath.fit import MAX_PATHS, Fit, add_path, refine
from ancinet.multipath.space import AZIMUTH, DELAY, Grid, Space
from ancinet.multipath.syntax import FIELDS, Tables

STEPS = (0.0, 0.0, 12, -168, 0)  # no scale is sent, so the step is the encoder's own affair
FOLLOWING = 0.5  # how far a subband's amplitude follows the model's; wholly, and weak subbands would be given up
POLISHES = 4
ASCENT = 1.1


@allocating
def _transform(real: np.ndarray, imaginary: np.ndarray, values: np.ndarray, width: int, out: np.ndarray) -> None:
    turned = np.empty(values.shape, np.float32)
    atoms.multiply(real, values, out)
    atoms.multiply(imaginary, values, turned)
    for row in range(len(out)):
        for start in range(0, out.shape[1], 2 * width):
            for column in range(start, start + width):
                out[row, column] -= turned[row, column + width]
                out[row, column + width] += turned[row, column]


@inner
def _match(vectors: np.ndarray, model: np.ndarray, subband: int, width: int) -> tuple[complex, float]:
    """In one subband, the inner product of the vector with the model, and the model's power. Neither is zero."""
    match = 1e-20 + 0j
    for start in range(0, vectors.shape[1], 2 * width):
        for at in range(start, start + width):
            ours = complex(model[subband, at], model[subband, at + width])
            match += complex(vectors[subband, at], -vectors[subband, at + width]) * ours
    return match, float(atoms.dot(model, subband, model, subband, np.int64(0))) + 1e-20


@allocating
def align(space: Space, transform: np.ndarray, vectors: np.ndarray, model: np.ndarray, image: np.ndarray) -> float:
    """Fill `image` with the version of `vectors` that is nearest to the image `model`, and return their SGCS."""
    (subbands, length), width = vectors.shape, space.sizes[AZIMUTH]
    turned, score, total = np.empty(vectors.shape, np.float32), 0.0, 0.0
    _transform(transform[2], transform[3], model.reshape(subbands, length), width, turned)
    for subband in range(subbands):
        match, power = _match(vectors, turned, subband, width)
        score, total = score + abs(match) ** 2 / power, total + power**FOLLOWING
        turn = match / abs(match) * power ** (FOLLOWING / 2)
        for start in range(0, length, 2 * width):
            for at in range(start, start + width):
                value = turn * complex(vectors[subband, at], vectors[subband, at + width])
                turned[subband, at], turned[subband, at + width] = value.real, value.imag
    for subband in range(subbands):
        for at in range(length):
            turned[subband, at] /= math.sqrt(total)
    _transform(transform[0], transform[1], turned, width, image.reshape(subbands, length))
    return score / subbands


@allocating
def ascend(space: Space, transform: np.ndarray, vectors: np.ndarray, model: np.ndarray, image: np.ndarray) -> None:
    """Fill `image` with `model` plus a step up the gradient of the SGCS, which leaves each subband's size free."""
    (subbands, length), width = vectors.shape, space.sizes[AZIMUTH]
    turned = np.empty(vectors.shape, np.float32)
    _transform(transform[2], transform[3], model.reshape(subbands, length), width, turned)
    mean_power = atoms.energy(turned) / subbands + 1e-20
    for subband in range(subbands):
        match, power = _match(vectors, turned, subband, width)
        rate = ASCENT * min(mean_power / power, 2.0)
        kept = 1 - rate * abs(match) ** 2 / power
        for start in range(0, length, 2 * width):
            for at in range(start, start + width):
                ours = complex(turned[subband, at], turned[subband, at + width])
                value = kept * ours + rate * match * complex(vectors[subband, at], vectors[subband, at + width])
                value /= math.sqrt(subbands * mean_power)
                turned[subband, at], turned[subband, at + width] = value.real, value.imag
    _transform(transform[0], transform[1], turned, width, image.reshape(subbands, length))


@inner
def _clear(image: np.ndarray) -> None:
    for row in range(len(image)):
        for column in range(image.shape[1]):
            image[row, column] = 0


@kernel
def pursue(
    space: Space,
    grid: Grid,
    prior: np.ndarray,
    transform: np.ndarray,
    vectors: np.ndarray,
    fits: Fit,
    scores: np.ndarray,
) -> None:
    """Fill each fit, starting from the phases that its vectors come with. `scores` get the SGCS of each size."""
    shape = grid.rows.shape[1], space.planes * space.sizes[AZIMUTH]
    image, residual, model = np.empty(shape, np.float32), np.empty(shape, np.float32), np.empty(shape, np.float32)
    penalties = np.empty(prior.shape, np.float32)
    for sample in range(len(vectors)):
        fit = Fit(fits.positions[sample], fits.gains[sample], fits.residuals[sample])
        _transform(transform[0], transform[1], vectors[sample], space.sizes[AZIMUTH], model.reshape(vectors.shape[1:]))
        align(space, transform, vectors[sample], model, image)
        atoms.copy_rows(image, residual, len(image))
        atoms.copy_rows(prior, penalties, len(prior))
        for count in range(len(fit.residuals)):
            add_path(space, grid, image, residual, penalties, 0.008 * atoms.energy(residual), fit, count)
            for row in range(shape[0]):
                for column in range(shape[1]):
                    model[row, column] = image[row, column] - residual[row, column]
            scores[sample, count] = align(space, transform, vectors[sample], model, image)
            for row in range(shape[0]):
                for column in range(shape[1]):
                    residual[row, column] = image[row, column] - model[row, column]
            fit.residuals[count, 0] = atoms.energy(residual)


@kernel
def encode(
    space: Space,
    tables: Tables,
    transform: np.ndarray,
    vectors: np.ndarray,
    fits: Fit,
    bits: int,
    out: tuple[np.ndarray, ...],
) -> None:
    """Write each fit's payload. `out` is payloads, records and counts."""
    (payloads, records, counts), limit = out, fits.residuals.shape[1]
    shape = space.sizes[DELAY] * space.sizes[2], space.planes * space.sizes[AZIMUTH]
    image, model = np.empty(shape, np.float32), np.empty(shape, np.float32)
    paths, lean = np.empty(records.shape[1:], np.int64), np.empty(1)
    for sample in range(len(vectors)):
        header, best, best_count = rc.start(rc.MEASURE, payloads[sample]), -1.0, 1
        centre = budget.likely_count(space, fits.residuals[sample], limit, bits - 12.0, 0.0)
        stride, sizes, lean[0] = 1 + centre // 12, (bits, 2 * (centre < 8)), 0.0
        # Four numbers of paths, then the best of them again, aligned in turn to its rounded and its exact form.
        for attempt in range(4 + POLISHES):
            count = min(max(centre + (attempt - 1) * stride, 1), limit) if attempt < 4 else best_count
            positions, gains = fits.positions[sample, count - 1][:count], fits.gains[sample, count - 1][:count]
            for stage in range(2):
                _clear(model)
                if attempt >= 4 and attempt % 2 == 0:
                    syntax.render(space, records[sample], counts[sample], 1.0, model)
                else:
                    atoms.add_atoms(space, positions, gains, count, 1.0, model)
                ascend(space, transform, vectors[sample], model, image)
                if not stage:
                    refine(space, image, positions, gains, np.int64(1), 0.0)
                    plan = plans.plan_paths(space, positions, gains, count)
                    first_delay = plan[0, DELAY]
                    for path in range(count):
                        positions[path, DELAY] -= first_delay
                        plan[path, DELAY] -= first_delay
            _, kept, _ = budget.best_rounding(header, space, tables, image, plan, STEPS, sizes, lean, paths)
            _clear(model)
            syntax.render(space, paths, kept, 1.0, model)
            score = align(space, transform, vectors[sample], model, image)
            if score > best:
                best, best_count, counts[sample] = score, count, kept
                atoms.copy_rows(paths, records[sample], kept + 1)
        syntax.write_paths(rc.start(rc.WRITE, payloads[sample]), space, tables, records[sample], bits)


@kernel
def decode(space: Space, tables: Tables, payloads: np.ndarray, bits: int, images: np.ndarray) -> None:
    paths = np.zeros((MAX_PATHS + 2, FIELDS), np.int64)
    for sample in range(len(payloads)):
        count = syntax.code_paths(rc.start(rc.READ, payloads[sample]), space, tables, paths, bits)
        syntax.render(space, paths, count, 1.0, images[sample])
