"""What paths leave of a dense channel is near Gaussian. Its power is taken as one by delay times one by beam."""

from typing import NamedTuple

import numpy as np

from ancinet.multipath import residual_kernels
from ancinet.multipath.channel_kernels import Format
from ancinet.multipath.geometry import Space
from ancinet.multipath.levels import trellis_tables
from ancinet.multipath.residual_kernels import DEPTHS, Paths, Profile
from ancinet.multipath.syntax import Tables

POOLED = 32  # numbers that each power is estimated from, at least
ROUNDING_LOSS = 1.15  # of the trellis, over the least error that its bits allow
FINEST = 0.4  # steps below this share of the noise's amplitude would only code noise
EVEN_DEVIATIONS = 4.0
DEAD = 0.25  # of the water level: less power than this is never worth a level


class Spectrum(NamedTuple):
    """Of one image. Powers are those of one real number, without its noise."""

    delays: np.ndarray  # the powers in the strongest beam
    beams: np.ndarray  # [elevation × azimuth], as shares of the strongest
    noise: float
    water: float  # the power down to which the bits reach
    error: float  # the energy that they are expected to leave
    freedom: float  # complex numbers' worth of noise that they carry


def spectrum_of(space: Space, image: np.ndarray, noise: float, bits: float) -> Spectrum:
    """`noise` is the power in a complex entry."""
    rows, azimuths, elevations = space.sizes
    noise /= 2
    squares = np.square(image.reshape(rows, elevations, space.planes, azimuths), dtype=np.float64)
    excess = squares.mean(axis=2).reshape(rows, -1) - noise
    tiny = 1e-7 * squares.mean() + 1e-30
    delays = np.maximum(_steady(excess.mean(axis=1), excess.shape[1] * space.planes, noise), tiny)
    weights = delays / (delays + noise + 0.01 * delays.max()) ** 2  # weak rows say little about the beams
    beams = np.maximum(_steady(weights @ excess / (weights @ delays), rows * space.planes, 0), 1e-4)
    delays *= beams.max()
    beams /= beams.max()
    powers = np.outer(delays, beams)
    known = powers**2 / (powers + noise)  # the power of Wiener's estimate
    water = _water_level(known.ravel(), bits / space.planes)
    error = powers - known + np.minimum(known, ROUNDING_LOSS * water)
    carried = known / powers * np.maximum(1 - water / known, 0)
    return Spectrum(delays, beams, noise, water, space.planes * error.sum(), space.planes * carried.sum() / 2)


def write(
    space: Space, tables: Tables, form: Format, paths: Paths, image: np.ndarray, spectrum: Spectrum, payload: np.ndarray
) -> bool:
    """Write `payload` anew, with `image` after its `paths`. Return whether there was room."""
    rows, azimuths, elevations = space.sizes
    powers = np.outer(spectrum.delays, spectrum.beams)
    gains = powers / (powers + spectrum.noise)
    values = image.reshape(rows, elevations, space.planes, azimuths) * gains.reshape(rows, elevations, 1, azimuths)
    known = powers * gains
    widest = known.max()
    depth = int(np.clip(np.ceil(np.log2(widest / (DEAD * spectrum.water))), 1, DEPTHS))
    delays = _entries(known.max(axis=1) / widest, values.size // rows, depth)
    beams = _entries(known.max(axis=0) / widest, rows * space.planes, depth)
    profile = Profile(np.array([0, depth if delays.any() or beams.any() else 0]), delays, beams)
    # The largest of many estimates is too high, so the scale is that of all the numbers which the bits reach.
    is_reached = known > min(spectrum.water, widest / 2)
    widest = (known * 2.0 ** np.add.outer(delays, beams))[is_reached].mean()
    finest = FINEST * np.sqrt(2 * spectrum.noise) * gains.max() + 1e-30
    flat = values.astype(np.float32).ravel()
    return residual_kernels.encode(
        space, tables, form, paths, profile, flat, np.sqrt(widest), finest, *trellis_tables(), payload
    )


def read(space: Space, tables: Tables, form: Format, payload: np.ndarray) -> np.ndarray:
    """The residual of a payload that has one: an image, in steps of its paths."""
    rows, azimuths, elevations = space.sizes
    profile = Profile(np.ones(2, np.int64), np.zeros(rows, np.int64), np.zeros(elevations * azimuths, np.int64))
    values = np.empty((rows * elevations, space.planes * azimuths), np.float32)
    return residual_kernels.decode(space, tables, form, profile, trellis_tables()[0], payload, values.ravel()) * values


def _steady(powers: np.ndarray, numbers: int, noise: float) -> np.ndarray:
    """`powers`, each the mean of so many `numbers`, averaged with their neighbours or, if chance explains them, all."""
    if powers.var() < (powers.mean() + noise) ** 2 * 2 / numbers * (1 + EVEN_DEVIATIONS * np.sqrt(2 / len(powers))):
        return np.full_like(powers, powers.mean())
    reach = min(POOLED // numbers // 2, len(powers) // 2)
    return np.convolve(np.pad(powers, reach, "wrap"), np.full(2 * reach + 1, 1 / (2 * reach + 1)), "valid")


def _water_level(powers: np.ndarray, bits: float) -> float:
    """By reverse water-filling: the error at which one Gaussian of each of `powers` takes `bits` in all."""
    logs = np.sort(np.log2(powers))[::-1]
    levels = (logs.cumsum() - 2 * max(bits, 1e-3)) / np.arange(1, len(logs) + 1)
    return float(2 ** max(levels[levels < logs][-1], logs[0] - 60))


def _entries(shares: np.ndarray, numbers: int, depth: int) -> np.ndarray:
    """A profile for powers that are `shares` of the widest. Each serves so many `numbers`."""
    entries = np.empty(len(shares), np.int64)
    tolerance = max(0.6, 4.8 / np.sqrt(max(numbers, POOLED)))  # nearer than this, a change costs more than it saves
    residual_kernels.flatten(np.minimum(-np.log2(shares), depth + 1), tolerance, depth, entries)
    return entries
