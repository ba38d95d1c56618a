"""Learn Doppler spectra by sparse Bayesian learning, and apply their Wiener filters.

Series are [block, look, time, part, lane] and spectra are [block, shift, lane], as `toeplitz` lays them out.
"""

from collections.abc import Sequence

import numpy as np

from ancinet.prediction import toeplitz

GREATEST_GAIN = 1e3  # in one update; more is a rounding error
LEAST_POWER = 1e-12  # keeps clear of denormal numbers, which are slow
EXP = 1.0


class Spectra:
    """The `powers` at each of `shifts`, in cycles a report, of series that also hold white `noise` [block, lane]."""

    def __init__(self, shifts: np.ndarray, powers: np.ndarray, noise: np.ndarray) -> None:
        self.shifts = shifts
        self.powers = powers.astype(np.float32)
        self.noise = noise.astype(np.float32)

    def learn(self, series: np.ndarray, updates: int) -> None:
        """Scale each power by the energy that the whitened series have at its shift, over what they should have."""
        blocks, looks, steps, _, lanes = series.shape
        waves = self._waves(np.arange(steps))
        from_lags = waves.T.copy()
        from_lags[:, 2:] *= 2  # each lag stands for its negative too
        for _ in range(updates):
            whitened, inverse_sums = self._solve(waves, series)
            found = from_lags @ toeplitz.autocorrelations(whitened).reshape(blocks, -1, lanes)
            expected = (looks * from_lags) @ inverse_sums.reshape(blocks, -1, lanes)
            found /= np.maximum(expected, LEAST_POWER, out=expected)
            self.powers *= found.clip(1 / GREATEST_GAIN, GREATEST_GAIN, out=found) ** EXP
            np.maximum(self.powers, LEAST_POWER, out=self.powers)

    def filter(self, series: np.ndarray, aheads: Sequence[int], kept_noise: np.ndarray) -> np.ndarray:
        """The expected values at each of `aheads`, complex [ahead, block × lane, look].

        `kept_noise` [block, lane] is the part of `noise` that is really signal, and is held as it last was.
        """
        blocks, looks, steps, _, lanes = series.shape
        whitened, _ = self._solve(self._waves(np.arange(steps)), series)
        results = np.empty((len(aheads), blocks, lanes, looks), np.complex64)
        for result, ahead in zip(results, aheads, strict=True):
            lags = (self._waves(ahead + np.arange(steps)[::-1]) @ self.powers).reshape(blocks, steps, 2, lanes)
            lags[:, -1, 0] += kept_noise
            sums = toeplitz.inner_products(lags, whitened)
            result.real = sums[:, :, 0].swapaxes(1, 2)
            result.imag = sums[:, :, 1].swapaxes(1, 2)
        return results.reshape(len(aheads), -1, looks)

    def _waves(self, lags: np.ndarray) -> np.ndarray:
        """[lag × part, shift]: times a spectrum, it gives the correlations at those lags."""
        phases = 2 * np.pi * lags[:, None] * self.shifts
        return np.stack([np.cos(phases), np.sin(phases)], axis=1).reshape(-1, len(self.shifts)).astype(np.float32)

    def _solve(self, waves: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks, _, steps, _, lanes = series.shape
        lags = (waves @ self.powers).reshape(blocks, steps, 2, lanes)
        lags[:, 0, 0] += self.noise
        return toeplitz.solve(lags, series)
