"""Fit and code precoders, whose layers share their paths. `alignment` says what `vectors`, `model` and `image` are."""

from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.core.jit import ONE, allocating, inner, kernel
from ancinet.multipath import algebra, atoms, budget, plans, syntax, targets
from ancinet.multipath.alignment import Transforms, as_they_are, new_workspace, retarget
from ancinet.multipath.budget import Search, Steps
from ancinet.multipath.effort import Effort
from ancinet.multipath.gains import refine
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space
from ancinet.multipath.pursuit import Fit, add_path, fit_of
from ancinet.multipath.records import Coded, PathSets, add_records, keep, new_records, to_paths
from ancinet.multipath.rounding import Room
from ancinet.multipath.sieve import Grid, new_sieve
from ancinet.multipath.syntax import Tables

STEPS = Steps(octave=0.0, per_octave=12, lowest=-168, highest=0)  # no scale is sent, so the encoder is free to choose
PRIOR_WEIGHT = 0.008  # of the residual's energy, which stands in for the noise power in the pursuit

FOLLOWS = np.bool_(False)
ASCENDS = np.bool_(True)


class Attempts(NamedTuple):
    """How many roundings of a sample's paths are tried."""

    counts: int  # numbers of paths
    polishes: int  # further tries of the best number, aligned in turn to its rounded and its exact form
    ascents: int  # steps on the exact paths before each
    tries: int  # steps of the quantiser, in each
    retries: int  # of those, with other Lagrange multipliers


@inner
def subtract(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = first[row, column] - second[row, column]


@allocating
def new_image(space: Space) -> np.ndarray:
    return np.zeros((space.sizes[DELAY] * space.sizes[ELEVATION], space.planes * space.sizes[AZIMUTH]), np.float32)


@inner
def _clear(model: np.ndarray) -> None:
    for row in range(len(model)):
        for column in range(model.shape[1]):
            model[row, column] = 0


@inner
def _render(space: Space, positions: np.ndarray, gains: np.ndarray, count: int, model: np.ndarray) -> None:
    _clear(model)
    atoms.add_atoms(space, positions, gains, count, 1.0, model)


@allocating
def _render_records(space: Space, records: np.ndarray, count: int, model: np.ndarray) -> None:
    _clear(model)
    add_records(space, records, count, 1.0, model)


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
    work = new_workspace(space, transforms, vectors.shape[2] // 2)
    image = new_image(space)
    model = new_image(space)
    residual = new_image(space)
    sieve = new_sieve(space, grid, points)
    for sample in range(len(vectors)):
        fit = fit_of(fits, sample)
        as_they_are(work, vectors[sample], image)
        algebra.copy_rows(image, residual, len(image))
        for count in range(len(fit.residuals)):
            add_path(space, grid, sieve, image, residual, PRIOR_WEIGHT * algebra.energy(residual), effort, fit, count)
            subtract(image, residual, model)
            scores[sample, count] = retarget(work, vectors[sample], model, FOLLOWS, image)
            subtract(image, model, residual)
            fit.residuals[count] = algebra.energy(residual)


@kernel
def encode(
    space: Space,
    tables: Tables,
    transforms: Transforms,
    vectors: np.ndarray,
    fits: Fit,
    bits: int,
    attempts: Attempts,
    coded: Coded,
) -> None:
    """Fill `coded`, trying several numbers of paths for each sample. Its `energies` are the SGCS of what is kept."""
    work = new_workspace(space, transforms, vectors.shape[2] // 2)
    limit = fits.residuals.shape[1]
    image = new_image(space)
    target = targets.of_image(image)
    model = new_image(space)
    records = new_records(space)
    search = Search(Room(bits, bits), STEPS, 0.0, attempts.tries, attempts.retries)
    for sample in range(len(vectors)):
        header = rc.start(rc.MEASURE, coded.payloads[sample])
        centre = budget.likely_count(space, fits.residuals[sample], limit, bits - 12.0, 0.0)
        stride = 1 + centre // 12
        first = centre - (attempts.counts - 2) // 2 * stride
        best_count = 1
        step_error = 0.0
        for attempt in range(attempts.counts + attempts.polishes):
            is_polish = attempt >= attempts.counts
            count = best_count if is_polish else min(max(first + attempt * stride, 1), limit)
            positions = fits.positions[sample, count - 1][:count]
            gains = fits.gains[sample, count - 1][:count]

            # Refine the paths, and make their delays relative to the strongest one's.
            follows_records = is_polish and (attempt - attempts.counts) % 2 == 0
            for _ in range(ONE if follows_records else attempts.ascents):
                if follows_records:
                    _render_records(space, coded.records[sample], coded.counts[sample], model)
                else:
                    _render(space, positions, gains, count, model)
                retarget(work, vectors[sample], model, ASCENDS, image)
                refine(space, image, positions, gains, ONE, 0.0)
            plan = plans.plan_paths(space, target, positions, count)
            first_delay = plan.positions[0, DELAY]
            _advance(positions, first_delay)
            _advance(plan.positions, first_delay)
            if not follows_records:
                _render(space, positions, gains, count, model)
                retarget(work, vectors[sample], model, ASCENDS, image)

            choice = budget.best_rounding(header, space, tables, target, plan, search, step_error, records)
            step_error = choice.step_error
            _render_records(space, records, choice.paths, model)
            score = retarget(work, vectors[sample], model, FOLLOWS, image)
            if score > coded.energies[sample]:
                coded.energies[sample] = score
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
