"""Encode and decode batches of channel images. A payload is a flag against the linear codec, a step, and paths."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ONE, ZERO, inner, kernel
from ancinet.multipath import algebra, atoms, budget, plans, syntax
from ancinet.multipath.budget import Search, Steps
from ancinet.multipath.geometry import Space
from ancinet.multipath.pursuit import Fit, fit_of
from ancinet.multipath.records import MAX_RECORDS, Coded, PathSets, keep, to_paths
from ancinet.multipath.syntax import FIELDS, Tables

# Steps from 2⁻⁴⁸ to 2¹⁶ all cost the same, so that a user's units do not change the score. Others cost 7 bits more.
USUAL_LOWEST = -48
USUAL_OCTAVES = 64
LOWEST = -150
OCTAVES = 290
USUAL_ODDS = np.int64(31)  # to 1
DEEPEST = 14  # octaves from a sample's norm down to its finest step

RATE_DISCOUNT = 0.92  # the model of the rate favours too many paths
SHRINKAGE = 3.5  # noise powers by which a fitted path's energy overstates the true one

# A sample with an NMSE of HARD gets this many more numbers of paths on each side, and this many retries for each.
HARD = 0.02
MORE_COUNTS = 3
MORE_RETRIES = 7


class Format(NamedTuple):
    bits: int  # of a payload
    flag_bits: int  # the ones that begin a payload of the linear codec


class Denoised(NamedTuple):
    """What `encode` needs to know of a batch."""

    images: np.ndarray  # of unit norm before denoising
    counts: np.ndarray  # of the paths fitted
    octaves: np.ndarray  # log2 of each sample's norm
    noises: np.ndarray  # the power in an entry of the image


@inner
def _steps_per_octave(bits: int) -> int:
    return min(max(bits // 40, 2), 16)


@inner
def _code_header(coder: Coder, form: Format, is_usual: bool, step: int) -> int:
    """Rule out the linear codec's payloads, then code the index of the step and return it."""
    if form.flag_bits:
        patterns = 1 << form.flag_bits
        rc.interval(coder, ZERO, patterns - 1, patterns)
    else:
        # With no flag they begin with their scale, which never fills a byte with ones.
        rc.interval(coder, np.int64(255), ONE, np.int64(256))
    if rc.is_reading(coder):
        is_usual = rc.peek(coder, USUAL_ODDS + 1) < USUAL_ODDS
    per_octave = _steps_per_octave(form.bits)
    if is_usual:
        rc.interval(coder, ZERO, USUAL_ODDS, USUAL_ODDS + 1)
        lowest = per_octave * USUAL_LOWEST
        count = per_octave * USUAL_OCTAVES
    else:
        rc.interval(coder, USUAL_ODDS, ONE, USUAL_ODDS + 1)
        lowest = per_octave * LOWEST
        count = per_octave * OCTAVES
    return lowest + rc.uniform(coder, min(max(step - lowest, 0), count - 1), count)


@inner
def _steps_on_offer(octave: float, is_usual: bool, bits: int) -> Steps:
    """The steps for a sample of norm 2^octave. They must all give a header of one length."""
    per_octave = _steps_per_octave(bits)
    lowest = max(round(octave - DEEPEST), USUAL_LOWEST if is_usual else LOWEST)
    highest = max(round(octave), LOWEST)
    return Steps(octave, per_octave, lowest * per_octave, highest * per_octave)


@inner
def _effort(residual: float, noise: float, entries: int, count: int) -> float:
    """From 0 to 1. The worst samples dominate the mean, so they get the widest search."""
    error = residual - noise * (entries - 2 * count)
    return min(math.sqrt(max(error, 0.0) / HARD), 1.0)


@kernel
def encode(
    space: Space, tables: Tables, batch: Denoised, fits: Fit, form: Format, is_thorough: bool, coded: Coded
) -> None:
    """Fill `coded`, trying several numbers of paths for each sample and keeping what explains the most energy."""
    records = np.empty((MAX_RECORDS, FIELDS), np.int64)
    for sample in range(len(batch.images)):
        image = batch.images[sample]
        noise = batch.noises[sample]
        found = batch.counts[sample]
        fit = fit_of(fits, sample)
        is_usual = USUAL_LOWEST + DEEPEST // 2 <= batch.octaves[sample] < USUAL_LOWEST + USUAL_OCTAVES - 1
        steps = _steps_on_offer(batch.octaves[sample], is_usual, form.bits)
        header = rc.start(rc.MEASURE, coded.payloads[sample])
        _code_header(header, form, is_usual, steps.highest)

        bits_for_paths = RATE_DISCOUNT * (form.bits - rc.bits_used(header))
        centre = budget.likely_count(space, fit.residuals, found, bits_for_paths, noise)
        effort = _effort(fit.residuals[centre - 1], noise, image.size // 2, centre) if is_thorough else 0.0
        search = Search(form.bits, steps, noise, round(effort * MORE_RETRIES))
        each_side = 1 + round(effort * MORE_COUNTS)
        stride = 1 + centre // (12 * each_side)
        stop = min(centre + (2 + each_side) * stride, found + stride)

        best_energy = -np.inf
        best_step = ZERO
        step_error = 0.0
        for wanted in range(centre - each_side * stride, stop, stride):
            count = min(wanted, found)
            if count < 1:
                continue
            plan = plans.plan_paths(space, fit.positions[count - 1], fit.gains[count - 1], count)
            choice = budget.best_rounding(header, space, tables, image, plan, search, step_error, records)
            step_error = choice.step_error
            if choice.energy > best_energy:
                best_energy = choice.energy
                best_step = choice.step
                keep(coded, sample, records, choice.paths)

        coder = rc.start(rc.WRITE, coded.payloads[sample])
        _code_header(coder, form, is_usual, best_step)
        syntax.write_paths(coder, space, tables, coded.records[sample], form.bits)


@kernel
def decode(
    space: Space, tables: Tables, payloads: np.ndarray, form: Format, paths: PathSets, octaves: np.ndarray
) -> None:
    """Fill `paths`, with gains in steps, and `octaves` [sample] with log2 of each payload's step."""
    records = np.zeros((MAX_RECORDS, FIELDS), np.int64)
    for sample in range(len(payloads)):
        coder = rc.start(rc.READ, payloads[sample])
        octaves[sample] = _code_header(coder, form, np.bool_(False), ZERO) / _steps_per_octave(form.bits)
        paths.counts[sample] = syntax.code_paths(coder, space, tables, records, form.bits)
        to_paths(space, records, paths.counts[sample], paths.positions[sample], paths.gains[sample])


@kernel
def shrink(space: Space, fits: Fit, counts: np.ndarray, noises: np.ndarray) -> None:
    """In each sample's last fit, put the strongest paths first and shrink each by what it owes to noise."""
    for sample in range(len(counts)):
        count = counts[sample]
        positions = fits.positions[sample, count - 1]
        gains = fits.gains[sample, count - 1]
        plan = plans.plan_paths(space, positions, gains, count)
        algebra.copy_rows(plan.positions, positions, count)
        algebra.copy_rows(plan.matches, gains, count)
        # The coefficients are shrunk in the Gram-Schmidt basis, where their noises are independent.
        factors = atoms.new_factors(space, count + 1)
        cholesky = np.empty((count, count))
        for path in range(count):
            atoms.extend_basis(space, positions[path], factors, cholesky, path)
            algebra.forward(cholesky, gains, path)
        for path in range(count):
            share = max(1 - SHRINKAGE * noises[sample] / (plan.sizes[path] ** 2 + 1e-30), 0.0)
            for plane in range(space.planes):
                gains[path, plane] *= share
        algebra.backward(cholesky, gains, count)
