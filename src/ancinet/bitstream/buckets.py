"""The buckets of magnitudes that levels are coded by, for those who build tables of them."""

import numpy as np

from ancinet.bitstream.quantiser_kernels import least_magnitude, low_bits


def least_magnitudes(buckets: int) -> np.ndarray:
    """Int [buckets + 1]: of each bucket, and of the first that there is not."""
    indices = np.arange(buckets + 1)
    return least_magnitude.py_func(indices, low_bits.py_func(indices))


def level_bits(tables: np.ndarray) -> np.ndarray:
    """The bits of a level [..., bucket], with its low bits and its sign, for cumulative counts [..., bucket + 1]."""
    indices = np.arange(tables.shape[-1] - 1)
    signs = np.minimum(indices, 1)  # only zero has none
    return np.log2(tables[..., -1:] / np.diff(tables)) + (signs + low_bits.py_func(indices))
