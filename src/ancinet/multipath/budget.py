"""Search the number of paths, the step and the worth of a bit for the best records within a budget."""

import math

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import allocating, inner
from ancinet.multipath import atoms, plans
from ancinet.multipath.fit import covariance
from ancinet.multipath.placing import new_basis
from ancinet.multipath.plans import SIZE
from ancinet.multipath.rounding import round_paths
from ancinet.multipath.space import Space
from ancinet.multipath.syntax import FIELDS, Tables

BIT_WORTH = 0.117  # in squared steps
FINEST = 0.3  # steps below this share of the noise's amplitude would only code noise
# Once two steps bracket the budget, these are tried with other worths: 1 and 2 are those steps, 0 and 3 the next.
SLOTS = (1, 2, 1, 0, 2, 3, 0)
MOST_TRIES = 24

# Step n is 2^(n / grid − octave) of the image's norm: octave, noise power, grid, and the lowest and highest n.
Steps = tuple[float, float, int, int, int]


@inner
def _bits_an_octave(space: Space) -> float:
    """What halving the step adds to a path."""
    return space.planes + space.axes - 0.7


@inner
def _predicted_octave(space: Space, total: float, count: int, bits: float) -> float:
    """Roughly log2 of the step at which `count` paths take `bits`, given the sum of log2 of their sizes."""
    return min((total - (bits - 8.5 * count) / _bits_an_octave(space)) / count, -0.7)


@inner
def likely_count(space: Space, residuals: np.ndarray, found: int, bits: float, noise: float) -> int:
    """About how many of the fitted paths are worth their bits."""
    best, least, total = 1, np.inf, 0.0
    for count in range(1, found + 1):
        total += math.log2(max((residuals[count - 2, 0] if count > 1 else 1.0) - residuals[count - 1, 0], 1e-18)) / 2
        squared_step = max(4 ** _predicted_octave(space, total, count, bits), FINEST**2 * noise)
        error = residuals[count - 1, 0] + count * (space.planes + space.axes) * squared_step / 12
        if error < least:
            best, least = count, error
    return best


@allocating
def best_rounding(
    header: Coder,
    space: Space,
    tables: Tables,
    image: np.ndarray,
    plan: np.ndarray,
    steps: Steps,
    sizes: tuple[int, int],
    lean: np.ndarray,
    best: np.ndarray,
) -> tuple[float, int, int]:
    """Fill `best` with records that follow a `header`. Return the energy gained, their number and the step.

    `sizes` are the budget, and how many other worths to try. `lean[0]` carries the error of the first guess at the
    step from one plan to the next.
    """
    (octave, noise, grid, lowest, highest), (bits, extras), count, total = steps, sizes, len(plan), 0.0
    paths, coder = np.empty((count + 2, FIELDS), np.int64), rc.start(rc.MEASURE, header[1])
    waiting, inverse, thrifts = plans.new_waiting(space, plan), covariance(space, image, plan), np.empty(4)
    basis = new_basis(space, count, image.shape[1])
    for row in range(count):
        total += math.log2(plan[row, SIZE] + 1e-9)
    # A finer step would code noise, or leave the strongest path beyond the last ring.
    finest = max(FINEST * math.sqrt(noise), 1.1 * plan[0, SIZE] / tables.first_rings[-1], 1e-9)
    lowest = min(max(lowest, math.ceil((math.log2(finest) + octave) * grid)), highest)
    predicted = (_predicted_octave(space, total, count, bits - rc.bits_used(header)) + octave) * grid
    step, too_fine, fitting, extra, chosen = round(predicted + lean[0]), lowest - 1, highest + 1, 0, (-1.0, 0, 0)
    for _ in range(MOST_TRIES):
        if fitting - too_fine > 1:
            step, slot, thrift = min(max(step, too_fine + 1), fitting - 1), -1, 0.0
        elif extra < extras and too_fine >= lowest and fitting <= highest:
            slot, extra = SLOTS[extra % len(SLOTS)], extra + 1
            step, thrift = min(max(too_fine - 1 + slot, lowest), highest), thrifts[slot]
        else:
            break
        for at in range(4):
            coder[0][at] = header[0][at]
        plans.restart(waiting, plan, inverse)
        knobs = 2 ** (step / grid - octave), BIT_WORTH * math.exp(thrift)
        gained, kept, spare = round_paths(coder, space, tables, image, plan, waiting, basis, knobs, bits, paths)
        if gained > chosen[0]:
            chosen = gained, kept, step
            atoms.copy_rows(paths, best, kept + 1)
        change = math.copysign(min(max(abs(spare - 1) / (2 * count), 0.2), 1.0), 1 - spare)
        if slot >= 0:
            thrifts[slot] += change
        else:
            too_fine, fitting = (too_fine, step) if spare >= 0 else (step, fitting)
            thrifts[1 + (spare >= 0)], thrifts[3 * (spare >= 0)] = change, 2 * change
            step -= round(spare * grid / (1.5 * _bits_an_octave(space) * count))
    lean[0] = fitting - 0.5 - predicted
    return chosen
