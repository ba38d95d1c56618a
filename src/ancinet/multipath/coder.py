"""Channels to paths, payloads and back, for one array and one set of tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, Tensors, energies
from ancinet.core.errors import AncinetError
from ancinet.csi.noise_floor import estimate_noise_power
from ancinet.multipath import budget, channel_kernels, geometry, priors
from ancinet.multipath.channel_kernels import Denoised, Format
from ancinet.multipath.geometry import AZIMUTH, DELAY, Space
from ancinet.multipath.pursuit import Fit, new_fits, pursue
from ancinet.multipath.records import Coded, PathSets, images_of, new_coded, new_path_sets
from ancinet.multipath.syntax import Tables

BATCH = 32  # samples that a thread takes at a time
MAX_FLAG_BITS = 6
HIGHEST_OCTAVE = 96  # of a step; stray bytes must not overflow


@dataclass(frozen=True)
class Paths:
    """One sample's paths. A path on the grid fills the one entry [delay, angle] with its gain, up to a phase."""

    delays: np.ndarray  # in rows
    angles: np.ndarray  # in columns
    gains: np.ndarray  # complex, with their phases at the centre of the band and of the array
    noise_power: float  # in one entry


@dataclass(frozen=True)
class Fitted:
    """A few samples, scaled to unit energy and denoised, and their paths."""

    images: np.ndarray
    fits: Fit  # with each number of paths
    paths: PathSets  # the last of those, strongest first
    norms: np.ndarray  # [sample], before scaling
    noises: np.ndarray  # [sample], the power in an entry, as a share of the sample's energy

    @property
    def counts(self) -> np.ndarray:
        """The number of paths in each sample."""
        return self.paths.counts


class Window(NamedTuple):
    """The part of a whole band that paths are fitted to."""

    rows: int
    subcarriers: int  # the delay rows of the whole band


@dataclass(frozen=True)
class PathCoder:
    """Takes channels, complex [sample, `rows`, angle], a few at a time, on the calling thread."""

    model_space: Space  # that the tables were learned in
    tables: Tables
    antenna_gains: np.ndarray  # complex [antenna]: what each multiplies the ideal array's response by
    flag_bits: int  # payloads that begin with this many ones are left to another codec
    window: Window | None = None  # set by `on_band`

    @classmethod
    def from_tensors(cls, shape: tuple[int, int], subcarriers: int, flag_bits: int, tensors: Tensors) -> Self:
        """Undo `tensors`, for a model of `shape` (delay rows, antennas). Other tensors are ignored."""
        rows, antennas = shape
        if subcarriers < rows or not 0 <= flag_bits <= MAX_FLAG_BITS:
            raise AncinetError("the model's settings are not valid")
        space = geometry.make_space(rows, subcarriers, antennas)
        antenna_gains = tensors["antenna_gains"].view(np.complex64).reshape(antennas)
        return cls(space, priors.read_tables(space, tensors, relative=False), antenna_gains, flag_bits)

    def tensors(self) -> Tensors:
        """What a model file holds, beside the shape, `subcarriers` and `flag_bits`."""
        return {"antenna_gains": self.antenna_gains.view(np.float32)} | priors.table_tensors(self.tables)

    def on_band(self, subcarriers: int, margin: int) -> Self:
        """The same tables on a whole band of `subcarriers` delay rows.

        `fit` then takes the model's rows and up to `margin` more on each side. `decode` and `render` give all of the
        band's rows, from the same first row. Paths may lie two rows outside the model's, and their gains are sound only
        if their main lobes are seen, so the margin should be 3 or more.
        """
        model_rows = self.model_space.sizes[DELAY]
        if subcarriers < model_rows:
            raise AncinetError(f"a model of {model_rows} delay rows needs as many subcarriers, got {subcarriers}")
        if margin < 0:
            raise AncinetError(f"the margin must be 0 or more delay rows, got {margin}")
        rows = min(subcarriers, model_rows + 2 * margin)
        return replace(self, window=Window(int(rows), int(subcarriers)))

    @property
    def rows(self) -> int:
        """The delay rows that `fit` takes."""
        return self.window.rows if self.window else self.model_space.sizes[DELAY]

    @property
    def lead(self) -> int:
        """How many of those come before the model's row 0."""
        return (self.rows - self.model_space.sizes[DELAY]) // 2

    @property
    def subcarriers(self) -> int:
        """The period of the delay axis, in rows."""
        return self.window.subcarriers if self.window else self.model_space.periods[DELAY]

    def most_paths(self, bits: int) -> int:
        """The `limit` to fit with, for payloads of `bits`."""
        return budget.most_paths(self._space, bits)

    def fit(self, noisy: Channels, limit: int, noise_powers: np.ndarray | None = None) -> Fitted:
        """Fit up to `limit` paths to each sample of `noisy`, complex [sample, `rows`, angle].

        `noise_powers` [sample] are the most that the noise in an entry may be; NaN is all that looks like it.
        """
        if noisy.shape[1:] != self._phases.shape:
            raise AncinetError(f"paths are fitted to samples of shape {self._phases.shape}, got {noisy.shape[1:]}")
        ideal = _through_array(noisy, 1 / self.antenna_gains)
        norms = np.sqrt(energies(ideal))
        unit = scaling.divide(ideal, norms)
        images = geometry.to_images((unit * self._phases)[:, :, None])
        noises = estimate_noise_power(unit)
        if noise_powers is not None:
            noises = np.where(np.isnan(noise_powers), noises, noise_powers / np.where(norms > 0, norms, 1) ** 2)
        noises += 1e-12
        fits = new_fits(self._space, len(noisy), limit)
        counts = np.zeros(len(noisy), np.int64)
        pursue(self._space, *self._matched_filter, images, noises, fits, counts)
        channel_kernels.shrink(self._space, fits, counts, noises)
        last = np.arange(len(noisy)), counts - 1
        paths = PathSets(fits.positions[last], fits.gains[last], counts)
        return Fitted(images_of(self._space, paths), fits, paths, norms, noises)

    def encode(self, fitted: Fitted, bits: int, is_thorough: bool = True) -> Coded:
        """Payloads of at most `bits` bits, with the number of paths in each."""
        octaves = np.log2(np.where(fitted.norms > 0, fitted.norms, 1))
        batch = Denoised(fitted.images, fitted.counts, octaves, fitted.noises)
        form = Format(bits, self.flag_bits)
        coded = new_coded(len(octaves), bits)
        channel_kernels.encode(self._space, self.tables, batch, fitted.fits, form, is_thorough, coded)
        return coded

    def decode(self, payloads: np.ndarray, bits: int) -> Channels:
        """Channels, complex [sample, delay, angle], from payloads, uint8 [sample, byte]."""
        paths = new_path_sets(self._space, len(payloads))
        octaves = np.empty(len(payloads))
        form = Format(bits, self.flag_bits)
        channel_kernels.decode(self._space, self.tables, np.array(payloads), form, paths, octaves)
        return self._channels(paths, np.exp2(np.minimum(octaves, HIGHEST_OCTAVE)))

    def render(self, fitted: Fitted) -> Channels:
        """The fitted paths as channels, complex [sample, delay, angle], before any rounding."""
        return self._channels(fitted.paths, fitted.norms)

    def paths_of(self, fitted: Fitted, index: int) -> Paths:
        """The paths of sample `index`, strongest first. Delays count from the first row that `fit` was given."""
        norm = fitted.norms[index]
        count = fitted.counts[index] if norm > 0 else 0
        positions = fitted.paths.positions[index, :count]
        real, imaginary = fitted.paths.gains[index, :count].T
        antennas = len(self.antenna_gains)
        turns, angles = np.divmod(positions[:, AZIMUTH], antennas)
        signs = (-1) ** (turns * (antennas - 1))  # a kernel of even length changes its sign with each period
        return Paths(
            delays=positions[:, DELAY].copy(),
            angles=angles,
            gains=(real + 1j * imaginary) * norm * signs,
            noise_power=float(fitted.noises[index] * norm**2),
        )

    @cached_property
    def _space(self) -> Space:
        """Where paths are fitted and coded."""
        return geometry.seen_through(self.model_space, self.rows, self.subcarriers, self.lead)

    @cached_property
    def _output_space(self) -> Space:
        """Where paths are rendered."""
        rows = self.subcarriers if self.window else self.rows
        return geometry.seen_through(self.model_space, rows, self.subcarriers, self.lead)

    @cached_property
    def _matched_filter(self) -> priors.MatchedFilter:
        return priors.matched_filter(self._space, self.tables)

    @cached_property
    def _phases(self) -> np.ndarray:
        return _straightening(self._space)

    @cached_property
    def _output_phases(self) -> np.ndarray:
        return _straightening(self._output_space).conj()

    def _channels(self, paths: PathSets, scales: np.ndarray) -> Channels:
        images = images_of(self._output_space, paths)
        ideal = geometry.from_images(images, self._output_space)[:, :, 0] * self._output_phases
        return scaling.multiply(_through_array(ideal, self.antenna_gains), scales)


def _straightening(space: Space) -> np.ndarray:
    """The phases [delay, angle] that make atoms real."""
    return np.outer(geometry.straightening(space, DELAY), geometry.straightening(space, AZIMUTH)).astype(np.complex64)


def _through_array(channels: Channels, antenna_gains: np.ndarray) -> Channels:
    if np.all(antenna_gains == 1):
        return channels
    by_antenna: np.ndarray = np.fft.ifft(channels) * antenna_gains
    return np.fft.fft(by_antenna).astype(np.complex64, copy=False)
