"""Per-sample scaling: users give and get channels in their own units.

Samples are complex64 [sample, row, column], and scales are real [sample], in the samples' units.
"""

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.errors import AncinetError

HEADROOM = 1.25  # lets a tanh reach a clean peak that lies above the noisy one
LARGEST = 1e36  # leaves room for sums of entries

# What a payload's scale can express: 8e-25 to 3e14.
LOWEST_OCTAVE = -80
OCTAVES = 128


def peak_scales(noisy: Channels) -> np.ndarray:
    """What puts each sample inside (−1, 1). It is 0 for an all-zero sample."""
    peaks = np.abs(noisy).max(axis=(1, 2))
    if (peaks > LARGEST).any():
        raise AncinetError(f"magnitudes above {LARGEST:.0e} overflow single precision: change the data's units")
    return peaks * np.float32(HEADROOM)


def divide(samples: Channels, scales: np.ndarray) -> Channels:
    """Each sample over its scale; one with a scale of 0 stays as it is."""
    divisors = np.where(scales > 0, scales, 1).astype(np.float32)
    return (_parts(samples) / divisors[:, None, None]).view(np.complex64)


def multiply(samples: Channels, scales: np.ndarray) -> Channels:
    """Each sample times its scale."""
    factors = scales.astype(np.float32)
    return (_parts(samples) * factors[:, None, None]).view(np.complex64)


def _parts(samples: Channels) -> np.ndarray:
    """Real and imaginary parts side by side, on which scaling needs no complex arithmetic."""
    return np.ascontiguousarray(samples).view(np.float32)


def scale_codes(scales: np.ndarray, bits: int) -> np.ndarray:
    """Scales on a logarithmic grid of `bits` bits. Code 0 stands for an all-zero sample."""
    with np.errstate(divide="ignore"):
        octaves = np.log2(scales, dtype=np.float64) - LOWEST_OCTAVE
    if (octaves > OCTAVES - 1).any():
        raise AncinetError(f"a payload cannot carry magnitudes above {2.0 ** (LOWEST_OCTAVE + OCTAVES - 2):.0e}")
    if ((scales > 0) & (octaves < 1)).any():
        raise AncinetError(f"a payload cannot carry magnitudes under {2.0 ** (LOWEST_OCTAVE + 1):.0e}, other than 0")
    return np.rint(np.maximum(octaves, 0) * 2**bits / OCTAVES).astype(np.int64)


def scale_values(codes: np.ndarray, bits: int) -> np.ndarray:
    """Undo `scale_codes`."""
    octaves = codes * OCTAVES / 2**bits + LOWEST_OCTAVE
    return np.where(codes > 0, np.exp2(octaves), 0).astype(np.float32)
