"""Estimation error and hardware impairments, at a channel-to-noise ratio (CNR) that holds for each report."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ancinet.core import placement
from ancinet.core.arrays import Channels, Shape
from ancinet.core.errors import AncinetError, blame, choose
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import Csi, as_csi
from ancinet.csi.transforms import dft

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


def corrupt(clean: Csi, cnr_db: Any, kind: str, stream: Stream, first_user: int = 0) -> Csi:
    """Add the noise that `stream` holds for the users from `first_user` on. `cnr_db` is one value, or one a user."""
    draw_kind = choose(NOISE_KINDS, kind, "kind of noise")
    noise_shares = _noise_shares(cnr_db, len(clean))
    if not noise_shares.any():
        return clean.holding(clean.stored.copy())
    link = clean.link
    if link.holds_precoders:
        raise AncinetError("noise belongs to the channel, and these are precoders: give the channels, or a CNR of inf")
    images = clean.images
    first = first_user * clean.steps * link.receivers
    noise = stream.draw(lambda rng, count: draw_kind(rng, count, link.shape), first, first + len(clean.plain))
    noise = noise.reshape(*images.shape[:3], *noise.shape[1:])
    if kind == "multiplicative":
        noise = dft(dft(images, -1, inverse=True) * noise, -1)
        powers = noise_shares[:, None]
    else:
        powers = noise_shares[:, None] * clean.energies() / link.live_entries
    noise *= np.sqrt(powers).astype(np.float32)[:, :, None, None, None]
    noise += images
    return Csi.of_images(noise, link, clean.steps)


def _noise_shares(cnr_db: Any, users: int) -> np.ndarray:
    """Each user's noise energy over its channel's."""
    problem = f"the CNR must be a number of dB from {MIN_CNR_DB:g} to inf, or one for each sample"
    with blame(problem):
        cnrs = np.asarray(placement.on_host(cnr_db), np.float64)
    if cnrs.shape not in ((), (users,)) or not np.all(cnrs >= MIN_CNR_DB):
        raise AncinetError(problem)
    return np.broadcast_to(10 ** (-cnrs / 10), users)


def add_noise(
    channels: Any, cnr_db: Any, *, kind: str = "gaussian", seed: int | None = None, as_tensor: bool | None = None
) -> Any:
    """Return noisy estimates of `channels`: a `Csi`, or complex [sample, delay, angle].

    Noise is scaled to each report's own power, so every one sits at `cnr_db` whatever its path loss. `kind` is
    gaussian, laplacian, impulsive or multiplicative (an error in each antenna's gain and phase).
    `as_tensor` says whether a tensor comes back; by default one does for a tensor on an accelerator.
    """
    stream = Stream.of(seed, Purpose.NOISE)
    noisy = _corrupt_on_device(channels, cnr_db, kind, stream) if placement.are_device_samples(channels) else None
    if noisy is None:  # the host also names what is wrong with a tensor
        csi = corrupt(as_csi(channels), cnr_db, kind, stream)
        noisy = csi if isinstance(channels, Csi) else csi.plain
    return placement.handed_back(noisy, channels, as_tensor)


def _corrupt_on_device(clean: Any, cnr_db: Any, kind: str, stream: Stream) -> Any:
    from ancinet.csi.tensor_noise import with_noise

    draw_kind = choose(NOISE_KINDS, kind, "kind of noise")
    samples, rows, columns = clean.shape
    shares = _noise_shares(cnr_db, samples)
    noise = stream.draw(lambda rng, count: draw_kind(rng, count, (rows, columns)), 0, samples)
    return with_noise(clean, noise, shares, kind == "multiplicative")


def with_known_noise(noisy: Csi, noise_power: Any, cnr_db: Any) -> Csi:
    """`noisy`, with the power of its noise in an entry or its CNR, if the user gives one value or one a user."""
    if noise_power is None and cnr_db is None:
        return noisy
    if noise_power is not None and cnr_db is not None:
        raise AncinetError("pass --noise-power or --cnr, not both")
    if cnr_db is not None:
        powers = noisy.energies() / noisy.link.live_entries * shares_of_noisy(cnr_db, len(noisy))[:, None]
    else:
        powers = checked_noise_powers(noise_power, len(noisy), noisy.steps)
    told = noisy.holding(noisy.stored)
    told.noise_powers = powers
    return told


def shares_of_noisy(cnr_db: Any, users: int) -> np.ndarray:
    """The share [user] of a noisy report's energy that is noise."""
    shares = _noise_shares(cnr_db, users)
    return shares / (1 + shares)


def checked_noise_powers(noise_power: Any, users: int, steps: int = 1) -> np.ndarray:
    """The user's one value, or one a user, as float64 [user, time]."""
    problem = "the noise power must be a number from 0 up, or one for each sample"
    with blame(problem):
        powers = np.broadcast_to(np.asarray(placement.on_host(noise_power), np.float64).T, (steps, users)).T
    if not np.all((powers >= 0) & np.isfinite(powers)):
        raise AncinetError(problem)
    return powers
