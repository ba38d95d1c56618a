"""Encode and decode batches of channel images.

A payload is a flag against the linear codec, a step, whether it has paths, those, and whether a residual follows.
"""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ONE, ZERO, inner, kernel
from ancinet.multipath import algebra, atoms, budget, plans, syntax, targets
from ancinet.multipath.budget import Search, Steps
from ancinet.multipath.effort import Effort
from ancinet.multipath.geometry import Space
from ancinet.multipath.pursuit import Fit, fit_of
from ancinet.multipath.records import Coded, PathSets, keep, new_records, to_paths
from ancinet.multipath.rounding import Room
from ancinet.multipath.syntax import RING, Tables

# Steps from 2⁻⁴⁸ to 2¹⁶ all cost the same, so that a user's units do not change the score. Others cost 7 bits more.
USUAL_LOWEST = -48
USUAL_OCTAVES = 64
LOWEST = -150
OCTAVES = 290
USUAL_ODDS = np.int64(31)  # to 1
DEEPEST = 14  # octaves from a sample's norm down to its finest step

RATE_DISCOUNT = 0.92  # the model of the rate favours too many paths
SHRINKAGE = 2.5  # noise powers by which a fitted path's energy overstates the true one, beside one for each gain
HARD = 0.02  # the NMSE from which a sample gets the widest search
SEARCHED_PATHS = 36
NO_FLAG = -1
PATHLESS_ODDS = np.int64(16)  # one payload in so many, of those long enough, is expected to hold only a residual
LEAST_RESIDUAL_BITS = 64  # with fewer left, the payload ends without saying so


class Format(NamedTuple):
    bits: int  # of a payload
    flag_bits: int  # the ones that begin a payload of the linear codec, or NO_FLAG if there is none
    has_residuals: bool


class Denoised(NamedTuple):
    """What `encode` needs to know of a batch. Its images had unit norm before they were denoised."""

    paths: PathSets
    octaves: np.ndarray  # log2 of each sample's norm
    noises: np.ndarray  # the power in an entry of the image


class Start(NamedTuple):
    """What comes before a residual."""

    octave: float  # log2 of the step
    paths: int
    has_residual: bool


@inner
def steps_per_octave(bits: int) -> int:
    return min(max(bits // 40, 2), 16)


@inner
def _code_header(coder: Coder, form: Format, is_usual: bool, step: int) -> int:
    """Rule out the linear codec's payloads, then code the index of the step and return it."""
    if form.flag_bits > 0:
        patterns = 1 << form.flag_bits
        rc.interval(coder, ZERO, patterns - 1, patterns)
    elif form.flag_bits == 0:
        # With no flag they begin with their scale, which never fills a byte with ones.
        rc.interval(coder, np.int64(255), ONE, np.int64(256))
    per_octave = steps_per_octave(form.bits)
    if rc.choice(coder, is_usual, USUAL_ODDS, USUAL_ODDS + 1):
        lowest = per_octave * USUAL_LOWEST
        count = per_octave * USUAL_OCTAVES
    else:
        lowest = per_octave * LOWEST
        count = per_octave * OCTAVES
    return lowest + rc.uniform(coder, min(max(step - lowest, 0), count - 1), count)


@inner
def _is_usual(octave: float) -> bool:
    return USUAL_LOWEST + DEEPEST // 2 <= octave < USUAL_LOWEST + USUAL_OCTAVES - 1


@inner
def _has_room(coder: Coder, form: Format) -> bool:
    return form.has_residuals and form.bits - rc.whole_bits_used(coder) >= LEAST_RESIDUAL_BITS


@inner
def _code_pathless(coder: Coder, form: Format, is_pathless: bool) -> bool:
    return _has_room(coder, form) and rc.choice(coder, is_pathless, ONE, PATHLESS_ODDS)


@inner
def code_start(
    coder: Coder,
    space: Space,
    tables: Tables,
    form: Format,
    norm_octave: float,
    step: int,
    records: np.ndarray,
    has_residual: bool,
) -> Start:
    """Code all of a payload but its residual. A reader passes anything for the norm, the step and `has_residual`."""
    step = _code_header(coder, form, _is_usual(norm_octave), step)
    octave = step / steps_per_octave(form.bits)
    if _code_pathless(coder, form, has_residual and records[0, RING] == 0):
        return Start(octave, ZERO, True)
    paths = syntax.code_paths(coder, space, tables, records, form.bits)
    return Start(octave, paths, _has_room(coder, form) and rc.choice(coder, has_residual, ONE, ONE + 1))


@inner
def _steps_on_offer(octave: float, bits: int) -> Steps:
    """The steps for a sample of norm 2^octave. They must all give a header of one length."""
    per_octave = steps_per_octave(bits)
    lowest = max(round(octave - DEEPEST), USUAL_LOWEST if _is_usual(octave) else LOWEST)
    highest = max(round(octave), LOWEST)
    return Steps(octave, per_octave, lowest * per_octave, highest * per_octave)


@inner
def _hardness(space: Space, residual: float, noise: float, count: int) -> float:
    """From 0 to 1. The worst samples dominate the mean, so they get the widest search."""
    entries = space.sizes[0] * space.sizes[1] * space.sizes[2] * space.planes // 2
    error = residual - noise * (entries - (space.planes // 2 + 1) * count)
    # Many paths or levels fill a budget smoothly, and leave little for a search to find.
    return min(math.sqrt(max(error, 0.0) / HARD), 1.0) * min(4 / space.planes, (SEARCHED_PATHS / count) ** 2, 1.0)


@kernel
def encode(
    space: Space, tables: Tables, batch: Denoised, fits: Fit, form: Format, path_bits: int, effort: Effort, coded: Coded
) -> None:
    """Fill `coded` with paths that end by `path_bits`. Of several numbers of them, it keeps what explains the most."""
    records = new_records(space)
    for sample in range(len(coded.counts)):
        noise = batch.noises[sample]
        octave = batch.octaves[sample]
        found = batch.paths.counts[sample]
        target = targets.of_paths(space, batch.paths.positions[sample], batch.paths.gains[sample], found)
        fit = fit_of(fits, sample)
        steps = _steps_on_offer(octave, form.bits)
        header = rc.start(rc.MEASURE, coded.payloads[sample])
        _code_header(header, form, _is_usual(octave), steps.highest)
        _code_pathless(header, form, np.bool_(False))

        bits_for_paths = RATE_DISCOUNT * (path_bits - rc.bits_used(header))
        centre = budget.likely_count(space, fit.residuals, found, bits_for_paths, noise)
        hardness = _hardness(space, fit.residuals[centre - 1], noise, centre)
        search = Search(Room(form.bits, path_bits), steps, noise, effort.tries, round(hardness * effort.retries))
        each_side = effort.counts + round(hardness * effort.more_counts)
        stride = 1 + centre // (12 * max(each_side, 1))
        first = centre - each_side * stride if each_side else min(centre + stride, found)
        stop = min(centre + (2 + each_side) * stride, found + stride)

        coded.steps[sample] = steps.highest
        step_error = 0.0
        for wanted in range(first, stop, stride):
            count = min(wanted, found)
            if count < 1 or bits_for_paths <= 0:
                continue
            plan = plans.plan_paths(space, target, fit.positions[count - 1], count)
            choice = budget.best_rounding(header, space, tables, target, plan, search, step_error, records)
            step_error = choice.step_error
            if choice.energy > coded.energies[sample]:
                coded.energies[sample] = choice.energy
                coded.steps[sample] = choice.step
                keep(coded, sample, records, choice.paths)

        coder = rc.start(rc.WRITE, coded.payloads[sample])
        code_start(coder, space, tables, form, octave, coded.steps[sample], coded.records[sample], np.bool_(False))
        syntax.finish(coder, form.bits)


@kernel
def decode(
    space: Space,
    tables: Tables,
    payloads: np.ndarray,
    form: Format,
    paths: PathSets,
    octaves: np.ndarray,
    have_residuals: np.ndarray,
) -> None:
    """Fill `paths`, with gains in steps, `octaves` [sample] with log2 of each step, and `have_residuals` [sample]."""
    records = new_records(space)
    for sample in range(len(payloads)):
        coder = rc.start(rc.READ, payloads[sample])
        start = code_start(coder, space, tables, form, 0.0, ZERO, records, np.bool_(False))
        octaves[sample], paths.counts[sample], have_residuals[sample] = start
        to_paths(space, records, start.paths, paths.positions[sample], paths.gains[sample])


@kernel
def shrink(space: Space, images: np.ndarray, fits: Fit, noises: np.ndarray, paths: PathSets) -> None:
    """Fill `paths` from each sample's last fit: the strongest first, and each shrunk by what it owes to noise."""
    for sample in range(len(images)):
        count = paths.counts[sample]
        positions = paths.positions[sample]
        gains = paths.gains[sample]
        plan = plans.plan_paths(space, targets.of_image(images[sample]), fits.positions[sample, count - 1], count)
        algebra.copy_rows(plan.positions, positions, count)
        algebra.copy_rows(plan.matches, gains, count)
        # The coefficients are shrunk in the Gram-Schmidt basis, where their noises are independent.
        factors = atoms.new_factors(space, count + 1)
        cholesky = np.empty((count, count))
        for path in range(count):
            atoms.extend_basis(space, positions[path], factors, cholesky, path)
            algebra.forward(cholesky, gains, path)
        for path in range(count):
            share = max(1 - (SHRINKAGE + space.planes // 2) * noises[sample] / (plan.sizes[path] ** 2 + 1e-30), 0.0)
            for plane in range(space.planes):
                gains[path, plane] *= share
        algebra.backward(cholesky, gains, count)
