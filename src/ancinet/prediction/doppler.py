"""Our predictor. Few Doppler shifts meet in one beam and delay, so each such cell gets its own spectrum and filter."""

import math
from collections.abc import Sequence

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.threads import spans
from ancinet.csi.link import Link
from ancinet.prediction.cells import Cells, to_report
from ancinet.prediction.history import History
from ancinet.prediction.spectra import Grid
from ancinet.prediction.toeplitz import LANES, put_in_lanes

SHIFTS = 48  # on the grid of Doppler shifts
USER_UPDATES = 80  # divided by the number of estimates, since a spectrum sharpens more slowly from few
FLATTENING = 0.7  # an exponent on the user's spectrum, since what is weak in all cells together may rule in one
LEAST_SHARE = 1e-4  # of the strongest shift's power, below which a shift is left out
UPDATE_LEVELS = (1.5, 4, 15)  # a cell gets an update for each of these times the noise's power that it passes
DEVIATIONS = 3.0  # by which a cell's power must pass that of noise
LEAST_NOISE = 1e-4  # of the user's power, so that the covariance of a clean channel has an inverse
CELLS_AT_ONCE = 3 * LANES  # so that they stay in the cache


def doppler(history: History, cells: Sequence[Cells], aheads: Sequence[int], link: Link) -> Channels:
    """[ahead, rx, frequency, port], from a user's `history` and the `cells` of each of its estimates."""
    count, looks = cells[0].looks.shape
    noise = history.noise.power * history.scale**2
    powers = np.mean([each.powers for each in cells], axis=0)
    live = np.flatnonzero(powers > noise * (1 + DEVIATIONS / math.sqrt(looks * history.steps)))
    live = live[np.argsort(-powers[live])]
    shifts, shares = _user_spectrum(history)
    grid = Grid(shifts, history.steps, aheads)

    predicted = np.zeros((len(aheads), count, looks), np.complex64)
    for span in spans(len(live), CELLS_AT_ONCE):
        some = live[span]
        padded = np.resize(some, LANES * math.ceil(len(some) / LANES))
        sizes = np.sqrt(powers[padded])
        series = _in_lanes(cells, padded, 1 / sizes)
        noise_shares = (noise / powers[padded]).astype(np.float32).reshape(-1, LANES)
        spectra = shares[:, None] * (1 - noise_shares[:, None])
        for level in UPDATE_LEVELS:
            if powers[some[0]] > level * noise:
                grid.update(spectra, noise_shares, series)
        filtered = grid.filter(spectra, noise_shares, series) * sizes[:, None].astype(np.float32)
        predicted[:, some] = filtered[:, : len(some)]
    return np.stack([to_report(each, link) for each in predicted])


def _in_lanes(cells: Sequence[Cells], chosen: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The `chosen` cells times their `factors`, as [block, look, time, part, lane]."""
    looks = cells[0].looks.shape[1]
    series = np.empty((len(chosen) // LANES, looks, len(cells), 2, LANES), np.float32)
    for time, each in enumerate(cells):
        put_in_lanes(each.looks, chosen, factors, time, series)
    return series


def _user_spectrum(history: History) -> tuple[np.ndarray, np.ndarray]:
    """The shifts that the user's channel has anywhere, and their shares of its power. Each cell starts from them."""
    steps = history.steps
    if steps == 1:  # one estimate shows no motion
        return np.zeros(1), np.ones(1, np.float32)
    shifts = np.fft.fftfreq(SHIFTS)
    waves = np.exp(2j * np.pi * np.arange(steps)[:, None] * shifts)
    noise = (history.noise.power + LEAST_NOISE) * np.eye(steps)
    powers = np.full(SHIFTS, 1 / SHIFTS)
    for _ in range(USER_UPDATES // steps):
        whitened = np.linalg.inv(waves * powers @ waves.conj().T + noise) @ waves
        found = np.vecdot(whitened, history.covariance @ whitened, axis=0).real
        expected = np.vecdot(waves, whitened, axis=0).real
        powers *= found.clip(1e-30) / expected
    is_kept = powers > LEAST_SHARE * powers.max()
    flattened = powers[is_kept] ** FLATTENING
    return shifts[is_kept], (flattened / flattened.sum()).astype(np.float32)
