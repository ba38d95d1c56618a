"""Estimation error and hardware impairments, at a channel-to-noise ratio (CNR) that holds for each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ancinet.core.arrays import Channels, Shape, as_channels, chunk_rows, energies
from ancinet.core.errors import AncinetError, choose
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import map_rows

IMPULSE_RATE = 0.01  # the share of entries that an impulse hits
IMPULSE_POWER = 100.0  # an impulse's power over the background's
MIN_CNR_DB = -100.0


def _gaussian(rng: np.random.Generator, count: int, shape: Shape) -> Channels:
    parts = rng.standard_normal((count, shape[0], 2 * shape[1]), np.float32)
    parts *= np.float32(0.5**0.5)
    return parts.view(np.complex64)


def _laplacian(rng: np.random.Generator, count: int, shape: Shape) -> Channels:
    return rng.laplace(0, 0.5, (count, shape[0], 2 * shape[1])).astype(np.float32).view(np.complex64)


def _impulsive(rng: np.random.Generator, count: int, shape: Shape) -> Channels:
    hit = rng.random((count, *shape), np.float32) < IMPULSE_RATE
    power = (1 + IMPULSE_POWER * hit) / (1 + IMPULSE_POWER * IMPULSE_RATE)
    return _gaussian(rng, count, shape) * np.sqrt(power, dtype=np.float32)


def _per_antenna(rng: np.random.Generator, count: int, shape: Shape) -> Channels:
    return _gaussian(rng, count, (1, shape[1]))


NOISE_KINDS: dict[str, Callable[[np.random.Generator, int, Shape], Channels]] = {
    "gaussian": _gaussian,
    "laplacian": _laplacian,
    "impulsive": _impulsive,
    "multiplicative": _per_antenna,
}


def corrupt(channels: Channels, cnr_db: Any, kind: str, stream: Stream, start: int = 0) -> Channels:
    """Add the noise that `stream` holds for samples `start` onwards. `cnr_db` is one value, or one a sample."""
    draw_kind = choose(NOISE_KINDS, kind, "kind of noise")
    cnr_db = np.asarray(cnr_db, np.float64)
    if cnr_db.shape not in ((), (len(channels),)) or not np.all(cnr_db >= MIN_CNR_DB):
        raise AncinetError(f"the CNR must be a number of dB from {MIN_CNR_DB:g} to inf, or one for each sample")
    if np.all(np.isinf(cnr_db)):
        return channels.copy()
    shape = channels.shape[1], channels.shape[2]
    noise = stream.draw(lambda rng, count: draw_kind(rng, count, shape), start, start + len(channels))
    if kind == "multiplicative":
        noise = np.fft.fft(np.fft.ifft(channels) * noise)
        power = 10 ** (-cnr_db / 10) * np.ones(len(channels))
    else:
        power = 10 ** (-cnr_db / 10) * energies(channels) / (shape[0] * shape[1])
    noise *= np.sqrt(power).astype(np.float32)[:, None, None]
    noise += channels
    return noise


def add_noise(channels: Any, cnr_db: Any, *, kind: str = "gaussian", seed: int | None = None) -> Channels:
    """Return noisy estimates of `channels`, complex [sample, delay, angle].

    Noise is scaled to each sample's own power, so every sample sits at `cnr_db` whatever its path loss. `kind` is
    gaussian, laplacian, impulsive or multiplicative (an error in each antenna's gain and phase).
    """
    return corrupt(as_channels(channels), cnr_db, kind, Stream.of(seed, Purpose.NOISE))


def estimate_noise_power(noisy: Channels) -> np.ndarray:
    """The power of white noise in each entry, from each sample alone. Dense channels make it too high."""
    return map_rows(_noise_power, noisy, rows=chunk_rows(noisy.shape[1:]) // 32 + 1)  # pieces that stay in cache


def _noise_power(noisy: Channels) -> np.ndarray:
    # Second differences cancel the sidelobes of off-grid paths, which would otherwise hide weak noise.
    detail, gain = noisy, 1.0
    for axis in (1, 2):
        if noisy.shape[axis] >= 8:
            detail, gain = np.diff(detail, 2, axis), gain * 6
    magnitudes = np.abs(detail).reshape(len(noisy), detail.shape[1] * detail.shape[2])
    middle = magnitudes.shape[1] // 2
    return np.partition(magnitudes, middle)[:, middle].astype(np.float64) ** 2 / (gain * np.log(2))
