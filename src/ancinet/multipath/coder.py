"""Channels to paths, payloads and back, for one link and one set of tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.csi.noise_floor import estimate_noise_power
from ancinet.multipath import budget, channel_kernels, priors, residual
from ancinet.multipath.channel_kernels import LEAST_RESIDUAL_BITS, NO_FLAG, Denoised, Format
from ancinet.multipath.effort import USUAL_EFFORT, Effort, effort_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.geometry import DELAY, ELEVATION, OVERSAMPLING, Space, grid_positions
from ancinet.multipath.pursuit import QUIETEST, Fit, Searched, new_fits, pursue
from ancinet.multipath.records import Coded, PathSets, images_of, new_coded, new_path_sets
from ancinet.multipath.residual_kernels import Paths as WrittenPaths
from ancinet.multipath.sieve import Grid
from ancinet.multipath.syntax import Tables

HIGHEST_OCTAVE = 96  # of a step; stray bytes must not overflow
PLACING_FREEDOM = 1.5  # complex numbers' worth of noise that a path absorbs beside its gains: position and selection
DENSE_BITS = 768  # from here on, or from half a bit a real number, a residual may pay
DOUBTED_NOISE = 0.7
MOST_NOISE = 0.7  # of a report's energy, for its paths to stand out
PLAIN_ENTRIES = 512  # in fewer, the paths absorb too much of a floor for it to be judged quickly
EVEN_DEVIATIONS = 3.5
RESIDUAL_HOPE = 2.5  # how many times the paths' error a residual alone may leave, for a mixture to be tried


@dataclass(frozen=True)
class Paths:
    """One report's paths. A path on the grid fills the one entry [delay, angle] with its gain, up to a phase."""

    delays: np.ndarray  # in rows
    angles: np.ndarray  # in bins of the transform over the array's columns
    gains: np.ndarray  # complex [path] or [path, rx, polarisation], with phases at the centre of band and array
    noise_power: float  # in one entry
    elevations: np.ndarray | None = None  # in bins of the transform over the array's rows, if it has several


@dataclass(frozen=True)
class Fitted:
    """A few reports, scaled to unit energy, and their paths."""

    images: np.ndarray
    norms: np.ndarray  # [report], before scaling
    fits: Fit  # with each number of paths
    paths: PathSets  # the last of those, strongest first and denoised
    noises: np.ndarray  # [report], the power in an entry, as a share of the report's energy

    @property
    def counts(self) -> np.ndarray:
        """The number of paths in each report."""
        return self.paths.counts

    @property
    def floors(self) -> np.ndarray:
        """`noises`, with 0 where they only stand for the limits of precision."""
        entries = self.images.shape[1] * self.images.shape[2] // 2
        return np.where(self.noises * entries > 1.01 * QUIETEST, self.noises, 0)

    def some(self, reports: slice | np.ndarray) -> "Fitted":
        fits = Fit(*(each[reports] for each in self.fits))
        paths = PathSets(*(each[reports] for each in self.paths))
        return Fitted(self.images[reports], self.norms[reports], fits, paths, self.noises[reports])


class Encoded(NamedTuple):
    payloads: np.ndarray
    freedoms: np.ndarray  # [report], complex numbers' worth of noise that each has absorbed
    errors: np.ndarray  # [report], about the share of its energy that its paths miss, noise aside


class SentPaths(NamedTuple):
    """The paths in one payload."""

    positions: np.ndarray  # [path, axis], in bins
    gains: np.ndarray  # complex [path, rx × polarisation]
    octave: float  # log2 of the step that they were rounded at


@dataclass(frozen=True, eq=False)
class PathCoder:
    """Takes channels, complex [report × rx, delay, angle], a few at a time, on the calling thread."""

    frame: Frame
    tables: Tables
    flag_bits: int = NO_FLAG  # payloads that begin with this many ones are left to another codec
    has_residuals: bool = True
    effort: Effort = effort_of(USUAL_EFFORT)  # noqa: RUF009

    @property
    def space(self) -> Space:
        return self.frame.space

    def most_paths(self, bits: int) -> int:
        """The `limit` to fit with, for payloads of `bits`."""
        return budget.most_paths(self.space, bits, self.effort.paths)

    def may_send_residuals(self, bits: int) -> bool:
        return self.has_residuals and bits >= max(min(DENSE_BITS, self.frame.link.entries), 2 * LEAST_RESIDUAL_BITS)

    def fit(self, noisy: Channels, limit: int, noise_powers: np.ndarray | None = None) -> Fitted:
        """Fit up to `limit` paths to each report of `noisy`.

        `noise_powers` [report] are the most that the noise in an entry may be. By default it is all that looks like it.
        """
        images, norms = self.frame.images(noisy)
        if noise_powers is None:
            noise_powers = estimate_noise_power(noisy).reshape(len(norms), self.frame.link.receivers).mean(axis=1)
        return self._fit(images, norms, limit, noise_powers / np.where(norms > 0, norms, 1) ** 2)

    def leaves_plain_noise(self, fitted: Fitted, reports: np.ndarray, own_floor: float) -> np.ndarray:
        """Whether the paths of each of `reports` leave an even floor, far above the channel's `own_floor`.

        It is a quick and strict form of `evident_noise_power`, which settles most reports.
        """
        rows, azimuths, _ = self.space.sizes
        entries = self.frame.link.entries
        paths = PathSets(*(each[reports] for each in fitted.paths))
        squares = np.square(fitted.images[reports] - images_of(self.space, paths))
        by_row = squares.reshape(len(reports), rows, 2 * entries // rows).sum(axis=2)
        by_azimuth = squares.reshape(len(reports), 2 * entries // azimuths, azimuths).sum(axis=1)
        left = by_row.sum(axis=1)
        is_plain = (left > 3 * own_floor + 10 * QUIETEST) & (left < MOST_NOISE) & (entries >= PLAIN_ENTRIES)
        for energies in by_row, by_azimuth:
            lines = energies.shape[1]
            deviations = (energies * lines / np.maximum(left, 1e-30)[:, None] - 1) * np.sqrt(entries / lines)
            is_plain &= np.square(deviations).mean(axis=1) < 1 + EVEN_DEVIATIONS * np.sqrt(2 / lines)
        return is_plain

    def with_less_noise(self, fitted: Fitted, reports: np.ndarray, noise_powers: np.ndarray, bits: int) -> Fitted:
        """`fitted`, changed in place where the evident `noise_powers` of `reports` are far below what it assumed."""
        limit = fitted.fits.residuals.shape[1]
        shares = noise_powers / np.where(fitted.norms[reports] > 0, fitted.norms[reports], 1) ** 2
        is_less = shares < DOUBTED_NOISE * fitted.noises[reports]
        reports = reports[is_less]
        fitted.noises[reports] = np.maximum(shares[is_less], QUIETEST / self.frame.link.entries)
        # With a bit for each real number, a path that does not stand out is cheaper in the residual.
        is_dense = self.may_send_residuals(bits) and bits >= 2 * self.frame.link.entries
        stopped = reports[fitted.counts[reports] < limit]
        if len(stopped) and not is_dense:
            deeper = self._fit(fitted.images[stopped], fitted.norms[stopped], limit, fitted.noises[stopped])
            for ours, theirs in zip((*fitted.fits, *fitted.paths), (*deeper.fits, *deeper.paths), strict=True):
                ours[stopped] = theirs
        return fitted

    def code_paths(self, fitted: Fitted, bits: int, path_bits: int | None = None) -> Coded:
        """Payloads of at most `bits` bits that hold only paths, which end by `path_bits`."""
        batch = Denoised(fitted.paths, _octaves(fitted.norms), fitted.noises)
        coded = new_coded(self.space, len(fitted.norms), bits, fitted.fits.residuals.shape[1])
        room = bits if path_bits is None else path_bits
        # A residual takes up whatever bits are left, so the paths before one need no wide search.
        effort = self.effort if path_bits is None else self.effort._replace(counts=0, more_counts=0, retries=0)
        channel_kernels.encode(self.space, self.tables, batch, fitted.fits, self.form(bits), room, effort, coded)
        return coded

    def encode(self, fitted: Fitted, bits: int) -> Encoded:
        """Payloads of at most `bits` bits, with a residual wherever that comes out closer."""
        coded = self.code_paths(fitted, bits)
        encoded = Encoded(coded.payloads, self.freedoms(coded.counts), self.errors(fitted, coded))
        if self.may_send_residuals(bits):
            for report in np.flatnonzero(fitted.norms > 0):
                one = slice(report, report + 1)
                self._try_residuals(
                    fitted.some(one), Coded(*(each[one] for each in coded)), bits, encoded.freedoms[one]
                )
        return encoded

    def decode(self, payloads: np.ndarray, bits: int) -> Channels:
        """Channels, complex [report × rx, delay, angle], from payloads, uint8 [report, byte]."""
        return self.frame.channels(*self._decode(payloads, bits))

    def form(self, bits: int) -> Format:
        return Format(bits, self.flag_bits, self.has_residuals)

    def read(self, payloads: np.ndarray, bits: int) -> tuple[PathSets, np.ndarray, np.ndarray]:
        """Paths with gains in steps, log2 of each step, and whether each payload has a residual."""
        paths = new_path_sets(self.space, len(payloads))
        octaves = np.empty(len(payloads))
        have_residuals = np.empty(len(payloads), bool)
        channel_kernels.decode(self.space, self.tables, payloads, self.form(bits), paths, octaves, have_residuals)
        return paths, np.minimum(octaves, HIGHEST_OCTAVE), have_residuals

    def sent_paths(self, payload: np.ndarray, bits: int) -> SentPaths:
        """From one `payload`, uint8 [byte]. Any residual is left out."""
        paths, octaves, _ = self.read(np.array(payload[None]), bits)
        count = paths.counts[0]
        gains = paths.gains[0, :count].view(np.complex128) * np.exp2(octaves[0])
        return SentPaths(paths.positions[0, :count], gains, float(octaves[0]))

    def render(self, fitted: Fitted) -> Channels:
        """The fitted paths as channels, before any rounding."""
        return self.frame.channels(images_of(self.space, fitted.paths), fitted.norms)

    def errors(self, fitted: Fitted, coded: Coded) -> np.ndarray:
        """About the share of each report's energy that its coded paths miss, noise aside."""
        return 1 - fitted.noises * self.frame.link.entries - coded.energies

    def freedoms(self, counts: np.ndarray) -> np.ndarray:
        """The complex numbers' worth of noise that so many paths absorb."""
        return counts * (self.space.planes / 2 + PLACING_FREEDOM)

    def paths_of(self, fitted: Fitted, index: int) -> Paths:
        """The paths of report `index`, strongest first."""
        space = self.space
        norm = fitted.norms[index]
        count = fitted.counts[index] if norm > 0 else 0
        origins = np.array(space.origins) - [0.5 * (space.spans[DELAY] == space.periods[DELAY]), 0, 0]
        turns, positions = np.divmod(fitted.paths.positions[index, :count] - origins, space.periods)
        delays, angles, elevations = (positions + origins).T
        signs = (-1) ** (turns @ (np.array(space.periods) - 1))  # a kernel of even length changes its sign each period
        gains = fitted.paths.gains[index, :count].view(np.complex128) * norm * signs[:, None]
        link = self.frame.link
        return Paths(
            delays=delays,
            angles=angles,
            gains=gains[:, 0] if space.planes == 2 else gains.reshape(count, link.receivers, link.panel.polarisations),
            noise_power=float(fitted.noises[index] * norm**2),
            elevations=elevations if space.sizes[ELEVATION] > 1 else None,
        )

    @cached_property
    def _grid(self) -> Grid:
        return priors.make_grid(self.space, self.tables)

    def _fit(self, images: np.ndarray, norms: np.ndarray, limit: int, noises: np.ndarray) -> Fitted:
        space = self.space
        noises = noises + 1e-12
        fits = new_fits(space, len(images), limit)
        paths = new_path_sets(space, len(images), limit)
        if len(images):
            pursue(space, self._grid, images, self._searched(images, limit), noises, self.effort, fits, paths.counts)
            channel_kernels.shrink(space, images, fits, noises, paths)
        return Fitted(images, norms, fits, paths, noises)

    def _searched(self, images: np.ndarray, limit: int) -> Searched:
        """The strongest delay rows of each image, with the neighbours that place its paths."""
        space = self.space
        rows = space.sizes[DELAY]
        wanted = max(self.effort.least_rows, int(self.effort.rows_a_path * limit))
        if wanted >= rows:
            points = np.arange(len(grid_positions(space, DELAY)))
            return Searched(np.tile(np.arange(rows), (len(images), 1)), np.tile(points, (len(images), 1)))
        by_row = images.reshape(len(images), rows, -1)
        powers = np.vecdot(by_row, by_row)
        worth = powers + 0.3 * (np.roll(powers, 1, axis=1) + np.roll(powers, -1, axis=1))
        chosen = np.sort(np.argpartition(-worth, wanted, axis=1)[:, :wanted])
        points = OVERSAMPLING * (chosen[..., None] - space.origins[DELAY]) + np.arange(OVERSAMPLING)
        return Searched(chosen, points.reshape(len(images), -1))

    def _decode(self, payloads: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """Images in steps, and each one's step."""
        payloads = np.array(payloads)
        paths, octaves, have_residuals = self.read(payloads, bits)
        images = images_of(self.space, paths)
        for report in np.flatnonzero(have_residuals):
            images[report] += residual.read(self.space, self.tables, self.form(bits), payloads[report])
        return images, np.exp2(octaves)

    def _missed(self, fitted: Fitted, payloads: np.ndarray, bits: int) -> np.ndarray:
        """What the one payload leaves of the one image."""
        images, steps = self._decode(payloads, bits)
        return fitted.images[0] - images[0] * np.float32(steps[0] / fitted.norms[0])

    def _try_residuals(self, fitted: Fitted, coded: Coded, bits: int, freedom: np.ndarray) -> None:
        """For one report: put in `coded` and `freedom` any split of the bits that Stein's estimate prefers."""
        noise = fitted.floors[0]
        missed = self._missed(fitted, coded.payloads, bits)
        if noise and not _has_more_than_noise(missed, noise, self.space):
            return
        least_risk = _energy(missed) + 2 * noise * freedom[0]
        error = least_risk - noise * self.frame.link.entries
        has_spare_bits = _bits_used(coded) + LEAST_RESIDUAL_BITS < bits
        splits = [Coded(*(each.copy() for each in coded))] if has_spare_bits else []
        if residual.spectrum_of(self.space, fitted.images[0], noise, bits).error < RESIDUAL_HOPE * error:
            shares = [share for share in (0, 1 / 6, 1 / 2) if share * bits < _bits_used(coded)]
            splits += [self.code_paths(fitted, bits, int(share * bits)) for share in shares]
        for split in splits:
            missed = self._missed(fitted, split.payloads, bits)
            spectrum = residual.spectrum_of(self.space, missed, noise, bits - _bits_used(split))
            paths = WrittenPaths(_octaves(fitted.norms)[0], split.steps[0], split.records[0])
            if residual.write(self.space, self.tables, self.form(bits), paths, missed, spectrum, split.payloads[0]):
                absorbed = self.freedoms(split.counts)[0] + spectrum.freedom
                risk = _energy(self._missed(fitted, split.payloads, bits)) + 2 * noise * absorbed
                if risk < least_risk:
                    least_risk = risk
                    coded.payloads[0] = split.payloads[0]
                    freedom[0] = absorbed


def _octaves(norms: np.ndarray) -> np.ndarray:
    return np.log2(np.where(norms > 0, norms, 1))


def _energy(image: np.ndarray) -> float:
    return float(np.square(image, dtype=np.float64).sum())


def _bits_used(coded: Coded) -> int:
    """Of the first payload, to the next byte."""
    return 8 * len(np.trim_zeros(coded.payloads[0], "b"))


def _has_more_than_noise(image: np.ndarray, noise: float, space: Space) -> bool:
    """Whether the whole of `image`, or any of its delay rows, is well beyond what `noise` would give."""
    by_row = np.square(image.reshape(space.sizes[DELAY], -1)).mean(axis=1) / (noise / 2)
    numbers = image.size // len(by_row)
    return bool(by_row.mean() > 1.2 or by_row.max() > 1 + 5 * np.sqrt(2 / numbers))
