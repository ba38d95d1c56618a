"""Our predictor. Few Doppler shifts meet in one beam and delay, so each such cell gets its own spectrum and filter."""

import math
from collections.abc import Sequence

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.threads import spans
from ancinet.csi.link import Link
from ancinet.prediction import toeplitz
from ancinet.prediction.cells import Cells, to_report
from ancinet.prediction.history import History, over_runs
from ancinet.prediction.spectra import Spectra

SHIFTS = 64  # on the grid of Doppler shifts
USER_UPDATES = 12
CELL_UPDATES = 4
LOADING = 1e-4  # of a cell's power, added to its noise so that single precision can invert its covariance
DEVIATIONS = 2.0  # by which a cell's power must pass that of noise
CELLS_AT_ONCE = 4 * toeplitz.LANES  # so that they stay in the cache
FLAT = 1.0
NOISE = 1.0
DROP = 1e-4


def doppler(history: History, cells: Sequence[Cells], aheads: Sequence[int], link: Link) -> Channels:
    """[ahead, rx, frequency, port], from a user's `history` and the `cells` of each of its estimates."""
    count, looks = cells[0].looks.shape
    noise = history.noise.power * history.scale**2 * NOISE
    powers = np.mean([each.powers for each in cells], axis=0)
    live = np.flatnonzero(powers > noise * (1 + DEVIATIONS / math.sqrt(looks * history.steps)))
    shifts, shares = _user_spectrum(history)

    predicted = np.zeros((len(aheads), count, looks), np.complex64)
    for span in spans(len(live), CELLS_AT_ONCE):
        some = live[span]
        padded = np.resize(some, len(some) + -len(some) % toeplitz.LANES)
        sizes = np.sqrt(powers[padded])
        series = _in_lanes(cells, padded, 1 / sizes)
        noise_shares = (noise / powers[padded]).reshape(-1, toeplitz.LANES)
        spectra = Spectra(shifts, shares[:, None] * (1 - noise_shares[:, None]), noise_shares + LOADING)
        spectra.learn(series, CELL_UPDATES)
        filtered = spectra.filter(series, aheads, LOADING) * sizes[:, None].astype(np.float32)
        predicted[:, some] = filtered[:, : len(some)]
    return np.stack([to_report(each, link) for each in predicted])


def _in_lanes(cells: Sequence[Cells], chosen: np.ndarray, factors: np.ndarray) -> np.ndarray:
    looks = cells[0].looks.shape[1]
    series = np.empty((len(chosen) // toeplitz.LANES, looks, len(cells), 2, toeplitz.LANES), np.float32)
    for time, each in enumerate(cells):
        toeplitz.put_in_lanes(each.looks, chosen, factors, time, series)
    return series


def _user_spectrum(history: History) -> tuple[np.ndarray, np.ndarray]:
    """The shifts that the user's channel has anywhere, and their shares of its power. Each cell starts from them."""
    steps = history.steps
    if steps == 1:
        return np.zeros(1), np.ones(1)
    shifts = np.fft.fftfreq(SHIFTS)
    waves = np.exp(2j * np.pi * np.arange(steps)[:, None] * shifts)
    noise = (history.noise.power + LOADING) * np.eye(steps)
    powers = np.full(SHIFTS, 1 / SHIFTS)
    for _ in range(USER_UPDATES):
        whitened = np.linalg.solve(waves * powers @ waves.conj().T + noise, waves)
        found = np.vecdot(whitened, history.covariance @ whitened, axis=0).real
        powers *= found.clip(1e-30) / np.vecdot(waves, whitened, axis=0).real
    kept = powers > DROP * powers.max()
    powers = powers[kept] ** FLAT
    return shifts[kept], powers / powers.sum()
