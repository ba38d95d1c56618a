"""How much of a sample is noise. A dense channel looks like noise, so only what is evident counts.

White noise lays an even floor under the whole image, and the channel stands out of it. A floor that slopes may be the
channel's own tail, and an image from which nothing stands out may be all channel: then nothing tells, and it is 0.

What takes an `Array` also takes tensors that are scaled to a peak near 1, and reads nothing back from their device.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ancinet.core.arrays import Channels, energies
from ancinet.core.placement import Array, ops_for
from ancinet.csi.data import Csi
from ancinet.csi.nulls import filled

MOST_GROUPS = 8  # of neighbouring rows or columns, whose levels are compared
FEWEST_GROUPS = 4
LOG_VARIANCE = math.pi**2 / 6  # of the logarithm of noise's power
DETAIL_LOG_VARIANCE = 2.6 * LOG_VARIANCE  # as it counts in a mean of second differences, whose neighbours are alike
SIDELOBE_SHARE = 0.8  # of the median power, that second differences leave where there are sidelobes
QUIET_DEVIATIONS = 2.5  # by which the quietest groups of an even floor may lie below it
SLOPE_DEVIATIONS = 5.0  # by which the quiet groups may lie below the middle one
LEAST_SLOPE = 0.4  # nepers that are always allowed
SURPRISE = 9.0  # −ln of a bound on the chance that white noise has an entry, a row or a column that stands out
CEILING_MARGIN = 1.4  # by which a floor that a model leaves may lie above the input's
ESTIMATE_MARGIN = 1.06  # the least of several estimates errs downwards
MISTAKEN_MARGIN = 2.0  # over the floors of the few clean samples that training looks at
ALL_NOISE = 0.85  # from this share on, nothing stands out of the noise, and it may be a dense channel
POOLED = 5, 13  # entries each way, over which a weak remainder is looked for


def estimate_noise_power(noisy: Channels) -> np.ndarray:
    """The power of white noise in each entry, from each sample alone. Dense channels make it too high."""
    return _in_cache(lambda some: _median_power(_detail(some)), noisy)


def noise_shares(csi: Csi) -> np.ndarray:
    """The share of each report's energy that looks like white noise, [user, time]."""
    totals = csi.energies()
    if csi.link.holds_precoders:
        return np.zeros_like(totals)
    powers = csi.noise_powers
    if powers is None:
        powers = estimate_noise_power(filled(csi).plain).reshape(*totals.shape, -1).mean(axis=2)
    return powers * csi.link.live_entries / np.where(totals > 0, totals, np.inf)


class OwnFloors(NamedTuple):
    """Bounds on what looks like noise in a site's clean channels, over the rest of their energy."""

    channel: float = 0.0
    residual: float = 0.0  # in what the model misses of them


NO_FLOORS = OwnFloors()


def evident_noise_power(
    noisy: Array, residual: Array | None = None, own: OwnFloors = NO_FLOORS, is_recognised: Any = False
) -> Array:
    """The power [sample] of the noise in an entry of `noisy` [sample, delay, angle], or 0 where nothing tells.

    `residual` is what a model's estimate leaves of `noisy`. Its floor shows where the channel itself would hide it.
    A sample that `is_recognised` by a model need not stand out in the image.
    """
    levels, are_even = _in_cache(_floor, noisy).T
    floors = beyond_own_floor(noisy, levels * are_even, own.channel)
    if residual is not None:
        residual_levels, are_even = _in_cache(_floor, residual).T
        # A remainder that is stronger than the quietest part of the input is the model's own error.
        is_noise = (are_even > 0) & (residual_levels < CEILING_MARGIN * levels)
        floors = ops_for(noisy).where(is_noise, beyond_own_floor(noisy, residual_levels, own.residual), floors)
    return ESTIMATE_MARGIN * floors * (stands_out(noisy) | is_recognised)


def beyond_own_floor(noisy: Array, floors: Array, share: float) -> Array:
    """`floors` [sample], less that `share` of the channel's power."""
    if not share:
        return floors
    ops = ops_for(noisy)
    channel_powers = ops.energies(noisy) / (noisy.shape[1] * noisy.shape[2]) - floors
    return ops.maximum(floors - share * ops.maximum(channel_powers, 0), 0)


def mistaken_share(clean: Channels, residual: Channels | None = None) -> float:
    """A bound on how much of a `clean` sample's energy looks like noise, itself or in a model's `residual` of it."""
    totals = energies(clean)
    levels, are_even = _in_cache(_floor, clean if residual is None else residual).T
    shares = levels * are_even * clean[0].size / np.where(totals > 0, totals, np.inf)
    share = min(MISTAKEN_MARGIN * float(np.quantile(shares, 0.99)), 0.9)
    return share / (1 - share)


def stands_out(images: Array) -> Array:
    """Whether each image [sample, delay, angle] is surely not white."""
    return _in_cache(_stands_out, images)


def _stands_out(images: Array) -> Array:
    ops = ops_for(images)
    _, rows, columns = images.shape
    mean_magnitudes = ops.single(ops.sqrt(ops.energies(images) / (rows * columns)))[:, None, None]
    powers = (abs(images) / ops.where(mean_magnitudes > 0, mean_magnitudes, 1)) ** 2
    by_row, by_column = ops.line_means(powers)
    has_strong_entry = is_surprising(ops.largest(powers), 1, rows * columns)
    has_strong_row = is_surprising(ops.largest(by_row), columns, rows)
    has_strong_column = is_surprising(ops.largest(by_column), rows, columns)
    return has_strong_entry | has_strong_row | has_strong_column


def is_surprising(ratios: Array, entries: int, places: float = 1) -> Array:
    """Whether white noise could hardly give `entries` entries `ratios` times its power, in any of so many `places`."""
    ops = ops_for(ratios)
    excess = ops.maximum(ratios, 1)
    return entries * (excess - 1 - ops.log(excess)) > SURPRISE + math.log(places)  # Chernoff's bound


def _in_cache(function: Callable[..., Array], images: Array, *others: Array) -> Array:
    return ops_for(images).in_cache(function, images, *others)


def _detail(images: Array) -> Array:
    """Magnitudes after second differences, which cancel the sidelobes of off-grid paths and leave noise as strong."""
    gain = 1.0
    for axis in (1, 2):
        if images.shape[axis] >= 8:
            images = ops_for(images).diff(images, 2, axis)
            gain *= 6
    return abs(images) * gain**-0.5


def _median_power(magnitudes: Array) -> Array:
    ops = ops_for(magnitudes)
    flat = magnitudes.reshape(len(magnitudes), magnitudes.shape[1] * magnitudes.shape[2])
    return ops.widened(ops.upper_median(flat)) ** 2 / math.log(2)


def _floor(images: Array) -> Array:
    """[sample, 2]: the power of the floor, and whether it is even along both axes."""
    ops = ops_for(images)
    magnitudes = abs(images)
    powers = _median_power(magnitudes)
    detail = _detail(images)
    detail_powers = _median_power(detail)
    # Differences blur the test, so they are used only where they have cancelled sidelobes.
    has_sidelobes = detail_powers < SIDELOBE_SHARE * powers
    floors = ops.by_case(
        has_sidelobes,
        lambda samples: _ceiling(detail[samples], DETAIL_LOG_VARIANCE),
        lambda samples: _ceiling(magnitudes[samples], LOG_VARIANCE),
    )
    floors[:, 0] = ops.minimum(floors[:, 0], ops.minimum(powers, detail_powers))
    return floors


def _ceiling(magnitudes: Array, log_variance: float) -> Array:
    """[sample, 2]: the most power that a floor under the quietest rows and columns has, and whether it is even."""
    ops = ops_for(magnitudes)
    levels = 2 * ops.log(magnitudes + 1e-37)  # logarithms, so that a few peaks count for little
    _, rows, columns = levels.shape
    ceilings = ops.widened(ops.largest(levels))
    is_even = ops.ones_like(ceilings, dtype=bool)
    for by_line in ops.line_means(levels):
        lines = by_line.shape[1]
        groups = min(lines, MOST_GROUPS)
        if groups < FEWEST_GROUPS:
            continue
        edges = np.arange(groups + 1) * lines // groups
        ranked = ops.sort(ops.group_means(by_line, edges))
        quiet = ranked[:, : groups // 4].mean(axis=1)
        deviation = math.sqrt(log_variance * groups / (rows * columns))
        is_even &= ranked[:, (groups - 1) // 2] - quiet < max(SLOPE_DEVIATIONS * deviation, LEAST_SLOPE)
        ceilings = ops.minimum(ceilings, quiet + np.euler_gamma + QUIET_DEVIATIONS * deviation)
    return ops.column_stack([ops.exp(ceilings), is_even])


def beyond_noise(residual: Array, noise_powers: Array) -> Array:
    """The part of `residual` [sample, delay, angle] that is too strong to be noise of `noise_powers` [sample].

    A model's estimate plus this is never much worse than its input, however little the model suits the channel.
    """
    return _in_cache(_beyond_noise, residual, noise_powers)


def _beyond_noise(residual: Array, noise_powers: Array) -> Array:
    ops = ops_for(residual)
    deviations = ops.single(ops.sqrt(noise_powers))[:, None, None]
    powers = ops.minimum(abs(residual) / ops.where(deviations > 0, deviations, math.inf), 1e4) ** 2
    # Each mean is compared with about the most that noise alone reaches. Above that, the gain is nearly Wiener's.
    gains = _gains(powers, 10.0)
    for side in POOLED:
        pooled, count = _pooled(powers, side)
        gains = ops.maximum(gains, _gains(pooled, 1 + 3.8 / math.sqrt(count)))
    return residual * ops.single(ops.where(deviations > 0, gains, 1))


def _gains(powers: Array, threshold: float) -> Array:
    ops = ops_for(powers)
    excess = ops.maximum(powers, threshold)
    return ops.minimum(1 - 1 / excess, 2 * (1 - threshold / excess))


def _pooled(powers: Array, side: int) -> tuple[Array, int]:
    """Means over about `side` × `side` entries around each, and how many that is. Both axes wrap around."""
    _, rows, columns = powers.shape
    height = min(rows, max(side, side**2 // columns))
    width = min(columns, max(side, side**2 // rows))
    return ops_for(powers).wrapped_means(powers, height, width), height * width
