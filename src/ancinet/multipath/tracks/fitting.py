"""The waves that best explain a handset's latest estimates, before any rounding. Fitting over time removes noise."""

from typing import NamedTuple

import numpy as np

from ancinet.multipath.gains import LONGEST_STEP
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space
from ancinet.multipath.tracks import waves
from ancinet.multipath.tracks.waves import DOPPLER, DOPPLER_BINS, RADIANS, Waves, Window

FADE = 0.65  # how much an estimate counts beside the one after it
DAMPING = 0.035
CHANCE = 0.35  # how much of what a wave's misfit would pull it by chance is discounted
MENDED = 0.75  # of the misfit that corrections of gains can mend, the share that asks for no new wave
NOISE_MARGIN = 1.5  # noise powers by which the newest estimate must differ from the fit, to count for more
NOISE_DAMPING = 10.0  # noise powers that a move of a bin must gain, so that weak waves do not wander
BIRTH_THRESHOLD = 8.0  # noise powers that a new wave must gain, beside those of its gains
DOPPLER_GRID = np.fft.fftfreq(32) * DOPPLER_BINS  # 0 is first, so it wins ties
OFFSETS = np.array([0, -1 / 3, 1 / 3])  # bins from the strongest entry, at which a new wave is looked for
NOW = waves.fading_window(np.zeros(1), 1.0)


class Past(NamedTuple):
    stack: np.ndarray  # complex64 [row, azimuth, time, gain], times the root of each time's weight
    window: Window
    noise: float  # the power in an entry of one estimate

    @property
    def kept_noise(self) -> float:
        """The share of it that is left in a mean over the window."""
        return float(self.window.weights @ self.window.weights)

    @property
    def mean_noise(self) -> float:
        return self.noise * self.kept_noise


class Slope(NamedTuple):
    """Moves are in bins, [moving axis × wave]. They lower the error by 2 pulls · moves − moves · curvature · moves."""

    gains: np.ndarray  # complex [wave, gain], the best before any move
    curvature: np.ndarray
    pulls: np.ndarray


def past_of(space: Space, images: np.ndarray, scales: np.ndarray, noise: float) -> Past:
    """From `images` [time, row, plane × azimuth], oldest first, each to be multiplied by one of `scales`."""
    window = waves.fading_window(np.arange(1 - len(images), 1), FADE)
    weighted = images * (scales * np.sqrt(window.weights)).astype(np.float32)[:, None, None]
    planes = weighted.reshape(*images.shape[:2], space.planes, space.sizes[AZIMUTH])
    return Past(np.ascontiguousarray(planes.transpose(1, 3, 0, 2)).view(np.complex64), window, noise)


def _doppler_filters(window: Window) -> np.ndarray:
    """Complex [Doppler shift, time]"""
    return np.exp(-1j * RADIANS * DOPPLER_GRID[:, None] * window.times) * np.sqrt(window.weights)


def with_dopplers(space: Space, past: Past, paths: Waves) -> Waves:
    """`paths` with the Doppler shifts at which their own gains turn, and those gains now."""
    atoms = waves.functions_of(space, paths.coordinates, NOW)
    by_time = waves.solved(waves.spatial_overlaps(atoms), waves.spatial_matches(atoms, past.stack))
    spectra = _doppler_filters(past.window) @ by_time
    best = np.vecdot(spectra, spectra).real.argmax(axis=1)
    coordinates = paths.coordinates.copy()
    coordinates[:, DOPPLER] = DOPPLER_GRID[best]
    return Waves(coordinates, spectra[np.arange(len(best)), best])


def slope(space: Space, past: Past, start: Waves) -> Slope:
    """How the error changes as the waves move, if their gains follow: the equations of Gauss-Newton."""
    count = len(start.gains)
    functions = waves.functions_of(space, start.coordinates, past.window, with_slopes=True)
    gram = waves.overlaps(functions)
    by_time = waves.spatial_matches(functions, past.stack)
    matches = waves.over_time(functions, by_time)
    basis = waves.gram_schmidt(gram[:count, :count])
    gains = start.gains + basis @ (basis.conj().T @ (matches[:count] - gram[:count, :count] @ start.gains))

    moved_gains = np.tile(gains, (len(gram) // count - 1, 1))
    absorbed = gram[count:, :count] @ basis
    curvature = ((gram[count:, count:] - absorbed @ absorbed.conj().T) * (moved_gains.conj() @ moved_gains.T)).real
    damping = DAMPING * np.diag(curvature) + NOISE_DAMPING * past.mean_noise + 1e-9
    curvature = curvature + np.diag(damping)
    pulls = np.vecdot(moved_gains, matches[count:] - gram[count:, :count] @ gains).real

    # Paths too close to be told apart fade together, and pull a wave this way and that, just as noise would.
    spatial = waves.spatial_overlaps(functions)
    explained = spatial[count:, :count] @ waves.histories(functions.first(count), gains).reshape(count, -1)
    missed = by_time[count:].reshape(explained.shape) - explained
    powers = np.vecdot(missed, missed).real / (np.diag(spatial)[count:] + 1e-9) / gains.shape[1]
    by_chance = CHANCE * powers * past.kept_noise * np.diag(curvature)
    return Slope(gains, curvature, pulls * np.maximum(1 - by_chance / (pulls**2 + 1e-300), 0))


def refined(space: Space, past: Past, start: Waves) -> Waves:
    return stepped(space, start, slope(space, past, start))


def stepped(space: Space, start: Waves, at_start: Slope) -> Waves:
    """After a step of Gauss-Newton."""
    gains, curvature, pulls = at_start
    steps = np.clip(np.linalg.solve(curvature, pulls), -LONGEST_STEP, LONGEST_STEP)
    coordinates = start.coordinates.copy()
    coordinates[:, waves.moving_axes(space)] += steps.reshape(-1, len(gains)).T
    return Waves(coordinates, gains)


def without(space: Space, past: Past, known: Waves) -> Past:
    """What the `known` waves leave, less most of what corrections of their gains in each report would mend."""
    atoms = waves.functions_of(space, known.coordinates, past.window)
    by_time = waves.spatial_matches(atoms, past.stack)
    steady = waves.histories(atoms, waves.solved(waves.overlaps(atoms), waves.over_time(atoms, by_time)))
    spatial = waves.spatial_overlaps(atoms)
    free = waves.solved(spatial, by_time - np.tensordot(spatial, steady, 1))
    return past._replace(stack=past.stack - waves.stack_of(atoms, steady + MENDED * free))


def _strongest(space: Space, residual: np.ndarray, filters: np.ndarray) -> Waves:
    """The one wave that best matches `residual` near its strongest entry."""
    delays, azimuths, elevations = space.sizes
    _, _, times, gains = residual.shape
    planes = residual.view(np.float32).reshape(delays, elevations, azimuths, -1)
    delay, elevation, azimuth = np.unravel_index(np.vecdot(planes, planes).argmax(), planes.shape[:3])

    # One axis at a time, matches with a few points around that entry take the place of the axis's bins.
    grids = {}
    matches = planes
    points = 1  # on all the axes so far
    for axis, entry in (DELAY, delay), (ELEVATION, elevation), (AZIMUTH, azimuth):
        grids[axis] = entry + OFFSETS if space.periods[axis] > 1 else np.zeros(1)
        values = waves.kernels(space, axis, grids[axis])[0]
        matches = values @ matches.reshape(points, space.sizes[axis], -1)
        points *= len(grids[axis])
    grids[DOPPLER] = DOPPLER_GRID
    spectra = filters @ matches.view(np.complex64).reshape(points, times, gains)
    spectra = spectra.reshape(*map(len, grids.values()), gains)

    best = np.unravel_index(np.vecdot(spectra, spectra).real.argmax(), spectra.shape[:-1])
    coordinates = np.empty((1, waves.AXES))
    for (axis, grid), index in zip(grids.items(), best, strict=True):
        coordinates[0, axis] = grid[index]
    return Waves(coordinates, spectra[best][None])


def new_waves(space: Space, residual: Past, most: int, least_energy: float) -> Waves:
    """Up to `most` waves in `residual`, each stronger than `least_energy` and than noise."""
    filters = _doppler_filters(residual.window)
    least_energy = max(least_energy, (BIRTH_THRESHOLD + space.planes) * residual.mean_noise)
    stack = residual.stack
    found = Waves(np.zeros((0, waves.AXES)), np.zeros((0, space.planes // 2), complex))
    for left in reversed(range(most)):
        wave = _strongest(space, stack, filters)
        if np.vdot(wave.gains, wave.gains).real <= least_energy:
            break
        found = Waves(*(np.concatenate(pair) for pair in zip(found, wave, strict=True)))
        if left:
            atoms = waves.functions_of(space, wave.coordinates, residual.window)
            stack = stack - waves.stack_of(atoms, waves.histories(atoms, wave.gains))
    return refined(space, residual, found) if len(found.gains) else found


def gain_changes(space: Space, past: Past, start: Waves) -> np.ndarray:
    """What to add to the gains, [wave, gain], for the best estimate of the channel now."""
    atoms = waves.functions_of(space, start.coordinates, past.window)
    by_time = waves.spatial_matches(atoms, past.stack)
    gram = waves.overlaps(atoms)
    changes = waves.solved(gram, waves.over_time(atoms, by_time) - gram @ start.gains)

    # No path turns quite steadily, so the newest estimate has the last word, as far as it is more than noise.
    spatial = waves.spatial_overlaps(atoms)
    missed = by_time[:, -1] / np.sqrt(past.window.weights[-1]) - spatial @ (start.gains + changes)
    basis = waves.gram_schmidt(spatial).real
    coefficients = basis.T @ missed
    powers = np.mean(np.abs(coefficients) ** 2, axis=1, keepdims=True)
    shares = np.maximum(1 - NOISE_MARGIN * past.noise / (powers + 1e-30), 0)
    return changes + basis @ (shares * coefficients)
