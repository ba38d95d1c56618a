"""Encode and decode batches of channel images. A payload is a flag against the linear codec, a step, and paths."""

import math

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import inner, kernel
from ancinet.multipath import atoms, budget, plans, syntax
from ancinet.multipath.fit import MAX_PATHS, Fit
from ancinet.multipath.space import Space
from ancinet.multipath.syntax import FIELDS, Tables

# Steps from 2⁻⁴⁸ to 2¹⁶ all cost the same, so that a user's units do not change the score. Others cost 7 bits more.
USUAL_LOWEST, USUAL_OCTAVES, LOWEST, OCTAVES = -48, 64, -150, 290
LEAN = 0.92  # the model of the rate favours too many paths
DEEPEST = 14  # octaves from a sample's norm down to its finest step
SHRINKAGE = 3.5  # noise powers by which a fitted path's energy overstates the true one
HARD, MORE_COUNTS, MORE_WORTHS = 0.02, 3, 7  # a sample with this NMSE gets that much more search


@inner
def _steps_per_octave(bits: int) -> int:
    return min(max(bits // 40, 2), 16)


@inner
def _code_header(coder: Coder, flag_bits: int, bits: int, usual: bool, step: int) -> int:
    """Rule out the linear codec's payloads, then code the index of the step.

    Those begin with `flag_bits` ones. With no flag they begin with their scale, which never fills a byte with ones.
    """
    grid, zero = _steps_per_octave(bits), np.int64(0)
    total = 1 << (flag_bits or 8)
    rc.interval(coder, zero if flag_bits else total - 1, total - 1 if flag_bits else 1, total)
    usual = rc.peek(coder, zero + 32) < 31 if rc.is_reading(coder) else usual
    rc.interval(coder, 0 if usual else 31, 31 if usual else 1, zero + 32)
    lowest, count = grid * (USUAL_LOWEST if usual else LOWEST), grid * (USUAL_OCTAVES if usual else OCTAVES)
    return lowest + rc.uniform(coder, min(max(step - lowest, 0), count - 1), count)


@kernel
def encode(
    space: Space,
    tables: Tables,
    images: np.ndarray,
    fits: Fit,
    levels: tuple[np.ndarray, np.ndarray],
    sizes: tuple[int, int],
    is_thorough: bool,
    out: tuple[np.ndarray, ...],
) -> None:
    """Write the denoised images' payloads, trying several numbers of paths for each.

    `levels` are each one's octave of scale and its noise power, and `sizes` the budget and the length of the linear
    codec's flag. `out` is payloads, records and counts; those come in as the numbers of paths fitted.
    """
    (bits, flag_bits), (octaves, noises), (payloads, records, counts) = sizes, levels, out
    grid, paths, lean = _steps_per_octave(bits), np.empty(records.shape[1:], np.int64), np.empty(1)
    for sample in range(len(images)):
        octave, noise, found = octaves[sample], noises[sample], counts[sample]
        # The steps tried must all give a header of one length.
        lowest = round(octave - DEEPEST) * grid
        usual = USUAL_LOWEST + DEEPEST // 2 <= octave < USUAL_LOWEST + USUAL_OCTAVES - 1
        lowest, highest = max(lowest, grid * (USUAL_LOWEST if usual else LOWEST)), max(round(octave), LOWEST) * grid
        header = rc.start(rc.MEASURE, payloads[sample])
        _code_header(header, flag_bits, bits, usual, highest)
        residuals = fits.residuals[sample]
        centre = budget.likely_count(space, residuals, found, LEAN * (bits - rc.bits_used(header)), noise)
        # The worst samples dominate the mean, so they get the widest search.
        error = residuals[centre - 1, 0] - noise * (images[sample].size // 2 - 2 * centre)
        effort = is_thorough * min(math.sqrt(max(error, 0.0) / HARD), 1.0)
        sides, extras = 1 + round(effort * MORE_COUNTS), round(effort * MORE_WORTHS)
        stride, most, step, lean[0] = 1 + centre // (12 * sides), -2.0, 0, 0.0
        for wanted in range(centre - sides * stride, min(centre + (2 + sides) * stride, found + stride), stride):
            count = min(wanted, found)
            if count >= 1:
                plan = plans.plan_paths(space, fits.positions[sample, count - 1], fits.gains[sample, count - 1], count)
                steps = octave, noise, grid, lowest, highest
                gained, kept, at = budget.best_rounding(
                    header, space, tables, images[sample], plan, steps, (bits, extras), lean, paths
                )
                if gained > most:
                    most, counts[sample], step = gained, kept, at
                    atoms.copy_rows(paths, records[sample], kept + 1)
        coder = rc.start(rc.WRITE, payloads[sample])
        _code_header(coder, flag_bits, bits, usual, step)
        syntax.write_paths(coder, space, tables, records[sample], bits)


@kernel
def decode(
    space: Space, tables: Tables, payloads: np.ndarray, sizes: tuple[int, int], images: np.ndarray, octaves: np.ndarray
) -> None:
    """Add each payload's paths to its image, in steps, and give the octave of its step."""
    (bits, flag_bits), paths = sizes, np.zeros((MAX_PATHS + 2, FIELDS), np.int64)
    for sample in range(len(payloads)):
        coder = rc.start(rc.READ, payloads[sample])
        octaves[sample] = _code_header(coder, flag_bits, bits, bits < 0, np.int64(0)) / _steps_per_octave(bits)
        syntax.render(space, paths, syntax.code_paths(coder, space, tables, paths, bits), 1.0, images[sample])


@kernel
def shrink_and_render(space: Space, fits: Fit, counts: np.ndarray, noises: np.ndarray, images: np.ndarray) -> None:
    """Put the strongest paths first, shrink each by what it owes to noise, and add them to `images`."""
    for sample in range(len(images)):
        count = counts[sample]
        positions, gains = fits.positions[sample, count - 1], fits.gains[sample, count - 1]
        plan, factor = plans.plan_paths(space, positions, gains, count), np.empty((count, count))
        rows, columns = atoms.new_factors(space, count + 1)
        for path in range(count):
            for axis in range(3):
                positions[path, axis] = plan[path, axis]
            for plane in range(space.planes):
                gains[path, plane] = plan[path, plans.MATCH + plane]
            atoms.extend_basis(space, positions[path], rows, columns, factor, path)
            atoms.forward(factor, gains, path)
        for path in range(count):
            for plane in range(space.planes):
                gains[path, plane] *= max(1 - SHRINKAGE * noises[sample] / (plan[path, plans.SIZE] ** 2 + 1e-30), 0.0)
        atoms.backward(factor, gains, count)
        atoms.add_atoms(space, positions, gains, count, 1.0, images[sample])
