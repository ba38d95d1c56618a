"""Code what a prediction misses of one user's precoders: which prediction, a step, and then paths."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ONE, ZERO, allocating, inner, kernel
from ancinet.multipath import algebra, atoms, budget, plans, syntax, targets
from ancinet.multipath.alignment import Transforms, Workspace, new_workspace, retarget
from ancinet.multipath.budget import Search, Steps
from ancinet.multipath.effort import Effort
from ancinet.multipath.gains import refine
from ancinet.multipath.geometry import Space
from ancinet.multipath.precoder_kernels import ASCENDS, FOLLOWS, PRIOR_WEIGHT, Attempts, new_image
from ancinet.multipath.pursuit import Fit, add_path, fit_of
from ancinet.multipath.records import add_records, new_records
from ancinet.multipath.rounding import Room
from ancinet.multipath.sieve import Grid, new_sieve
from ancinet.multipath.syntax import Tables


class Header(NamedTuple):
    prediction: int
    step: int


@inner
def _code_header(coder: Coder, header: Header, predictions: int, steps: Steps) -> Header:
    prediction = rc.uniform(coder, header.prediction, predictions)
    step = rc.uniform(coder, header.step - steps.lowest, steps.highest - steps.lowest + 1)
    return Header(prediction, steps.lowest + step)


@allocating
def _aim(work: Workspace, vectors: np.ndarray, model: np.ndarray, prediction: np.ndarray, image: np.ndarray) -> None:
    """Fill `image` with what should be added to `prediction`, by a step up the gradient from `model`."""
    retarget(work, vectors, model, ASCENDS, image)
    norm = np.float32(math.sqrt(algebra.energy(model)))
    for row in range(len(image)):
        for column in range(image.shape[1]):
            image[row, column] = norm * image[row, column] - prediction[row, column]


@kernel
def encode(
    space: Space,
    tables: Tables,
    grid: Grid,
    points: np.ndarray,
    effort: Effort,
    attempts: Attempts,
    transforms: Transforms,
    vectors: np.ndarray,
    predictions: np.ndarray,
    hopeless: float,
    steps: Steps,
    bits: int,
    fits: Fit,
    payload: np.ndarray,
) -> float:
    """Write the update of the best of `predictions`, and return its SGCS, or 0 if theirs is below `hopeless`."""
    work = new_workspace(space, transforms, vectors.shape[1] // 2)
    image = new_image(space)
    model = new_image(space)
    residual = new_image(space)
    best_score = -1.0
    chosen = ZERO
    for index in range(len(predictions)):
        score = retarget(work, vectors, predictions[index], FOLLOWS, image)
        if score > best_score:
            best_score = score
            chosen = index
    if best_score < hopeless:
        return 0.0
    prediction = predictions[chosen]

    fit = fit_of(fits, ZERO)
    limit = len(fit.residuals)
    sieve = new_sieve(space, grid, points)
    _aim(work, vectors, prediction, prediction, image)
    algebra.copy_rows(image, residual, len(image))
    for count in range(limit):
        add_path(space, grid, sieve, image, residual, PRIOR_WEIGHT * algebra.energy(residual), effort, fit, count)

    header = rc.start(rc.MEASURE, payload)
    best_header = _code_header(header, Header(chosen, steps.highest), len(predictions), steps)
    search = Search(Room(bits, bits), steps, 0.0, attempts.tries, attempts.retries)
    target = targets.of_image(image)
    records = new_records(space)
    best_records = new_records(space)
    step_error = 0.0
    for attempt in range(min(attempts.counts, limit)):
        count = max(limit - attempt * (1 + limit // 10), 1)
        positions = fit.positions[count - 1][:count]
        gains = fit.gains[count - 1][:count]
        algebra.copy_rows(prediction, model, len(model))
        atoms.add_atoms(space, positions, gains, count, 1.0, model)
        _aim(work, vectors, model, prediction, image)
        refine(space, image, positions, gains, ONE, 0.0)
        plan = plans.plan_paths(space, target, positions, count)
        choice = budget.best_rounding(header, space, tables, target, plan, search, step_error, records)
        step_error = choice.step_error
        algebra.copy_rows(prediction, model, len(model))
        add_records(space, records, choice.paths, 2 ** (choice.step / steps.per_octave), model)
        score = retarget(work, vectors, model, FOLLOWS, residual)
        if score > best_score:
            best_score = score
            best_header = Header(chosen, choice.step)
            algebra.copy_rows(records, best_records, choice.paths + 1)
    coder = rc.start(rc.WRITE, payload)
    _code_header(coder, best_header, len(predictions), steps)
    syntax.code_paths(coder, space, tables, best_records, bits)
    syntax.finish(coder, bits)
    return best_score


@kernel
def decode(
    space: Space,
    tables: Tables,
    predictions: np.ndarray,
    steps: Steps,
    bits: int,
    payload: np.ndarray,
    model: np.ndarray,
) -> tuple[int, np.ndarray]:
    """Fill `model`, and return the step and the paths' records."""
    coder = rc.start(rc.READ, payload)
    header = _code_header(coder, Header(ZERO, ZERO), len(predictions), steps)
    records = new_records(space)
    count = syntax.code_paths(coder, space, tables, records, bits)
    algebra.copy_rows(predictions[header.prediction], model, len(model))
    add_records(space, records, count, 2 ** (header.step / steps.per_octave), model)
    return header.step, records[:count]
