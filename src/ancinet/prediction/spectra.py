"""Learn Doppler spectra by sparse Bayesian learning, and apply their Wiener filters.

Series are [block, look, time, part, lane] and spectra are [block, shift, lane], as `toeplitz` lays them out.
"""

from collections.abc import Sequence

import numpy as np

from ancinet.core.jit import kernel
from ancinet.prediction import toeplitz

GREATEST_RATIO = np.float32(30)  # in one update
LOADING = 5e-4  # of a spectrum's power, added as noise so that single precision can invert its covariance
LEAST_POWER = np.float32(1e-12)  # keeps clear of denormal numbers, which are slow


class Grid:
    """Doppler `shifts`, in cycles a report, for series of `steps` reports that are continued to each of `aheads`."""

    def __init__(self, shifts: np.ndarray, steps: int, aheads: Sequence[int]) -> None:
        self._to_lags = _waves(shifts, np.arange(steps))
        self._from_lags = self._to_lags.T.copy()
        self._from_lags[:, 2:] *= 2  # each lag but the first stands for its negative too
        self._to_lags[0] *= 1 + LOADING
        ages = np.arange(steps)[::-1]
        self._to_changes = [_waves(shifts, ages + ahead) - _waves(shifts, ages) for ahead in aheads]

    def update(self, spectra: np.ndarray, noise: np.ndarray, series: np.ndarray) -> None:
        """Scale each power by the energy that the whitened series have at its shift, over what they should have.

        `noise` [block, lane] is the power of what is white in the series.
        """
        blocks, looks, _, _, lanes = series.shape
        whitened, inverse_sums = self._solve(spectra, noise, series)
        found = self._from_lags @ toeplitz.autocorrelations(whitened).reshape(blocks, -1, lanes)
        expected = self._from_lags @ inverse_sums.reshape(blocks, -1, lanes)
        _scale_powers(spectra.ravel(), found.ravel(), expected.ravel(), np.float32(looks))

    def filter(self, spectra: np.ndarray, noise: np.ndarray, series: np.ndarray) -> np.ndarray:
        """The expected values of the series, complex [ahead, block × lane, look].

        Each is the newest value, less its noise, plus its change. So what the spectrum leaves out is held, not lost.
        """
        blocks, looks, steps, _, lanes = series.shape
        whitened, _ = self._solve(spectra, noise, series)
        results = np.empty((len(self._to_changes), blocks, lanes, looks), np.complex64)
        for result, to_change in zip(results, self._to_changes, strict=True):
            weights = (to_change @ spectra).reshape(blocks, steps, 2, lanes)
            weights[:, -1, 0] -= noise
            sums = series[:, :, -1] + toeplitz.inner_products(weights, whitened)
            result.real = sums[:, :, 0].swapaxes(1, 2)
            result.imag = sums[:, :, 1].swapaxes(1, 2)
        return results.reshape(len(results), -1, looks)

    def _solve(self, spectra: np.ndarray, noise: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks, _, steps, _, lanes = series.shape
        lags = (self._to_lags @ spectra).reshape(blocks, steps, 2, lanes)
        lags[:, 0, 0] += noise
        return toeplitz.solve(lags, series)


def _waves(shifts: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """[lag × part, shift]: times a spectrum, it gives the correlations at those lags."""
    phases = 2 * np.pi * lags[:, None] * shifts
    return np.stack([np.cos(phases), np.sin(phases)], axis=1).reshape(-1, len(shifts)).astype(np.float32)


@kernel
def _scale_powers(powers: np.ndarray, found: np.ndarray, expected: np.ndarray, looks: np.float32) -> None:
    for index in range(len(powers)):
        ratio = found[index] / max(looks * expected[index], LEAST_POWER)
        ratio = min(max(ratio, np.float32(1) / GREATEST_RATIO), GREATEST_RATIO)
        # Half as long a step again saves an update.
        powers[index] = max(powers[index] * ratio * np.sqrt(ratio), LEAST_POWER)
