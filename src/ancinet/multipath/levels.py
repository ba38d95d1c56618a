"""How likely each level of a rounded Gaussian is.

Both ends work these tables out for themselves, so they use only the arithmetic that every machine rounds alike.
"""

from functools import cache

import numpy as np

from ancinet.bitstream.buckets import least_magnitudes, level_bits
from ancinet.bitstream.range_coder import cumulative

BUCKETS = 56  # of magnitudes, up to 2¹⁵
DEAD_ZONE = 0.42  # steps below a level at which rounding to it begins, once its bits are counted
POINTS = 8  # at which the density is taken, in each bucket
SPREADS = 68  # in the residual's tables, a quarter of an octave apart from 1/16 of a step


def buckets_of(levels: np.ndarray) -> np.ndarray:
    return np.searchsorted(least_magnitudes(BUCKETS), np.abs(levels), side="right") - 1


def bucket_weights(spreads: np.ndarray) -> np.ndarray:
    """[spread, bucket], for plain rounding of numbers with `spreads`, in steps."""
    return _weights(np.maximum(least_magnitudes(BUCKETS) - DEAD_ZONE, 0) / spreads[:, None])


@cache
def trellis_tables() -> tuple[np.ndarray, np.ndarray]:
    """Cumulative counts [quantiser, spread, bucket + 1] for the trellis, and for its search the bits of a level.

    The two curves are fitted to the counts that the search itself settles on, for Gaussian input.
    """
    quarter = np.sqrt(np.sqrt(2.0))
    within_octave = np.array([1, quarter, np.sqrt(2.0), np.sqrt(2.0) * quarter])
    octaves, quarters = np.divmod(np.arange(SPREADS), 4)
    spreads = np.ldexp(within_octave[quarters], octaves - 4)[:, None]
    variances = spreads * spreads
    narrowed = spreads / np.minimum(1 + 0.1 / variances, 2)  # the search leans towards zero
    zero_width = np.clip(0.002 / (variances * variances), 0.01, 0.45)  # among the half steps
    whole_edges = np.maximum(least_magnitudes(BUCKETS) - 0.5, 0)
    half_edges = np.maximum(least_magnitudes(BUCKETS) - 1, zero_width) * (whole_edges > 0)
    tables = cumulative(np.stack([_weights(whole_edges / narrowed), _weights(half_edges / narrowed)]))
    return tables, level_bits(tables)


def _weights(edges: np.ndarray) -> np.ndarray:
    """Between `edges` [spread, bucket + 1], in spreads. Student's tails allow for a spread that is a little off."""
    widths = np.diff(edges)
    weights = np.zeros(widths.shape)
    for point in range(POINTS):
        deviations = edges[:, :-1] + widths * (point + 0.5) / POINTS
        root = 1 / (1 + deviations * deviations / 9.5)
        cube = root * root * root
        weights += cube * cube * widths  # 11 degrees of freedom
    return weights
