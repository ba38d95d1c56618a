"""Channels to paths, payloads and back, for one array and one set of tables."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import scaling
from ancinet.bitstream.reports import payload_bytes
from ancinet.core.arrays import Channels, energies
from ancinet.csi.noise import estimate_noise_power
from ancinet.multipath import kernels
from ancinet.multipath.fit import MAX_PATHS, Fit, new_fits, pursue
from ancinet.multipath.priors import search_penalties
from ancinet.multipath.space import AZIMUTH, DELAY, Grid, Space, from_images, make_grid, straightening, to_images
from ancinet.multipath.syntax import FIELDS, Tables

BITS_A_PATH = {2: 13, 4: 18}  # by planes: less than paths cost on average, so no more than this allows are fitted
BATCH = 32  # samples that a thread takes at a time


@dataclass(frozen=True)
class Fitted:
    """A few samples, scaled to unit energy and denoised, and their paths."""

    images: np.ndarray
    fits: Fit
    counts: np.ndarray
    norms: np.ndarray
    noises: np.ndarray  # the power in an entry, as a share of the sample's energy


class Coded(NamedTuple):
    payloads: np.ndarray
    records: np.ndarray  # [sample, path, field]
    counts: np.ndarray

    @classmethod
    def empty(cls, counts: np.ndarray, bits: int) -> "Coded":
        records = np.zeros((len(counts), MAX_PATHS + 2, FIELDS), np.int64)
        return cls(np.zeros((len(counts), payload_bytes(bits)), np.uint8), records, counts.copy())


def most_paths(space: Space, bits: int) -> int:
    """How many paths are ever fitted for a budget. It bounds the time that dense input takes."""
    return max(1, min(MAX_PATHS - 1, math.prod(space.sizes) * space.planes // 6, 2 + bits // BITS_A_PATH[space.planes]))


@dataclass(frozen=True)
class PathCoder:
    space: Space
    tables: Tables
    antenna_gains: np.ndarray  # complex: what each antenna multiplies the ideal array's response by
    flag_bits: int

    @cached_property
    def _search(self) -> tuple[Grid, np.ndarray]:
        return make_grid(self.space), search_penalties(self.space, self.tables)

    @cached_property
    def _phases(self) -> np.ndarray:
        return np.outer(straightening(self.space, DELAY), straightening(self.space, AZIMUTH)).astype(np.complex64)

    def _through_array(self, channels: Channels, gains: np.ndarray) -> np.ndarray:
        return channels if np.all(gains == 1) else np.fft.fft(np.fft.ifft(channels) * gains)

    def _channels(self, images: np.ndarray, scales: np.ndarray) -> Channels:
        ideal = from_images(images, self.space)[:, :, 0] * self._phases.conj()
        return scaling.multiply(self._through_array(ideal, self.antenna_gains), scales)

    def fit(self, noisy: Channels, limit: int) -> Fitted:
        """Fit up to `limit` paths to each of a few samples."""
        ideal = self._through_array(noisy, 1 / self.antenna_gains)
        norms = np.sqrt(energies(ideal))
        unit = scaling.divide(ideal, norms)
        images, noises = to_images((unit * self._phases)[:, :, None]), estimate_noise_power(unit) + 1e-12
        fits, counts = new_fits(self.space, len(noisy), limit), np.zeros(len(noisy), np.int64)
        pursue(self.space, *self._search, images, noises, fits, counts)
        denoised = np.zeros_like(images)
        kernels.shrink_and_render(self.space, fits, counts, noises, denoised)
        return Fitted(denoised, fits, counts, norms, noises)

    def encode(self, fitted: Fitted, bits: int, is_thorough: bool = True) -> Coded:
        coded, octaves = Coded.empty(fitted.counts, bits), np.log2(np.where(fitted.norms > 0, fitted.norms, 1))
        levels, sizes = (octaves, fitted.noises), (bits, self.flag_bits)
        kernels.encode(self.space, self.tables, fitted.images, fitted.fits, levels, sizes, is_thorough, tuple(coded))
        return coded

    def decode(self, payloads: np.ndarray, bits: int) -> Channels:
        images = np.zeros((len(payloads), self.space.sizes[DELAY], 2 * self.space.sizes[AZIMUTH]), np.float32)
        octaves = np.empty(len(payloads))
        kernels.decode(self.space, self.tables, np.array(payloads), (bits, self.flag_bits), images, octaves)
        return self._channels(images, np.exp2(np.minimum(octaves, 96)))  # stray bytes must not overflow

    def render(self, fitted: Fitted) -> Channels:
        """The fitted paths as channels, before any rounding."""
        return self._channels(fitted.images, fitted.norms)
