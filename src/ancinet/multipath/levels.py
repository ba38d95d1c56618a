"""How likely each level of a rounded Gaussian is.

Both ends work these tables out for themselves, so they use only the arithmetic that every machine rounds alike.
"""

from functools import cache

import numpy as np

from ancinet.bitstream import quantiser_kernels
from ancinet.bitstream.range_coder import cumulative

BUCKETS = 56  # of magnitudes, up to 2¹⁵
DEAD_ZONE = 0.42  # steps below a level at which rounding to it begins, once its bits are counted
ZERO_WIDTH = 0.35  # steps that round to zero at least
POINTS = 8  # at which the density is taken, in each bucket
SPREADS = 68  # in the residual's tables, a quarter of an octave apart from 1/16 of a step


def _least_magnitudes() -> np.ndarray:
    """Of each bucket, and of the first that there is not."""
    buckets = np.arange(BUCKETS + 1)
    return quantiser_kernels.least_magnitude.py_func(buckets, quantiser_kernels.low_bits.py_func(buckets))


def buckets_of(levels: np.ndarray) -> np.ndarray:
    return np.searchsorted(_least_magnitudes(), np.abs(levels), side="right") - 1


def bucket_weights(spreads: np.ndarray, dead_zone: float = DEAD_ZONE) -> np.ndarray:
    """[spread, bucket], for `spreads` in steps. Student's distribution allows for a spread that is a little off."""
    edges = np.maximum(_least_magnitudes() - dead_zone, ZERO_WIDTH)
    edges[0] = 0
    widths = np.diff(edges)
    weights = np.zeros((len(spreads), BUCKETS))
    for point in range(POINTS):
        deviations = (edges[:-1] + widths * (point + 0.5) / POINTS) / spreads[:, None]
        root = 1 / (1 + deviations * deviations / 9.5)
        cube = root * root * root
        weights += cube * cube * widths  # 11 degrees of freedom
    return weights


@cache
def residual_tables() -> tuple[np.ndarray, np.ndarray]:
    """Cumulative counts [quantiser, spread, bucket + 1] for the trellis, and for its search the bits of a level."""
    quarter = np.sqrt(np.sqrt(2.0))
    within_octave = np.array([1, quarter, np.sqrt(2.0), np.sqrt(2.0) * quarter])
    octaves, quarters = np.divmod(np.arange(SPREADS), 4)
    spreads = np.ldexp(within_octave[quarters], octaves - 4)
    tables = cumulative(np.stack([bucket_weights(spreads, 0.47), bucket_weights(spreads, 0.97)]))
    buckets = np.arange(BUCKETS)
    signs_and_low_bits = (buckets > 0) + quantiser_kernels.low_bits.py_func(buckets)
    return tables, np.log2(tables[..., -1:] / np.diff(tables)) + signs_and_low_bits
