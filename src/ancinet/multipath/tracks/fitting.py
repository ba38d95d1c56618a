"""The waves that best explain a handset's latest estimates, before any rounding. Fitting over time removes noise."""

from typing import NamedTuple

import numpy as np

from ancinet.multipath.gains import LONGEST_STEP
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space
from ancinet.multipath.tracks import waves
from ancinet.multipath.tracks.waves import DOPPLER, DOPPLER_BINS, RADIANS, Waves, Window

FADE = 0.7  # how much an estimate counts beside the one after it
DAMPING = 0.02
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
    def mean_noise(self) -> float:
        """What is left of it in a mean over the window."""
        return self.noise * float(self.window.weights @ self.window.weights)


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
    """`paths`, which are from the report before, with the Doppler shifts at which their own gains turn."""
    rows, azimuths, times, gains = past.stack.shape
    atoms = waves.functions_of(space, paths.coordinates, NOW)
    basis = waves.gram_schmidt(waves.overlaps(atoms, atoms))
    found = waves.matches(atoms, past.stack.reshape(rows, azimuths, 1, times * gains))
    by_time = (basis @ basis.conj().T @ found).reshape(-1, times, gains)
    spectra = _doppler_filters(past.window) @ by_time
    coordinates = paths.coordinates.copy()
    coordinates[:, DOPPLER] = DOPPLER_GRID[np.vecdot(spectra, spectra).real.argmax(axis=1)]
    return Waves(coordinates, waves.turned(paths.gains, coordinates[:, DOPPLER]))


def refined(space: Space, past: Past, start: Waves) -> Waves:
    """After a step of Gauss-Newton on the coordinates and the gains together."""
    functions = waves.functions_of(space, start.coordinates, past.window, with_slopes=True)
    error = waves.quadratic(functions, start.gains, waves.matches(functions, past.stack))
    moved_gains = error.moved_gains
    # What a change of the gains would absorb is taken out of each move.
    adjoint_leaks = error.leaks.conj().T
    curvature = error.curvature - ((adjoint_leaks @ error.leaks) * (moved_gains.conj() @ moved_gains.T)).real
    pulls = error.pulls - np.vecdot(moved_gains, adjoint_leaks @ error.coefficients).real
    damping = DAMPING * np.diag(error.curvature) + NOISE_DAMPING * past.mean_noise + 1e-9
    steps = np.clip(np.linalg.solve(curvature + np.diag(damping), pulls), -LONGEST_STEP, LONGEST_STEP)
    changes = error.to_gains @ (error.coefficients - error.leaks @ (steps[:, None] * moved_gains))
    moves = np.zeros_like(start.coordinates)
    moves[:, waves.moving_axes(space)] = steps.reshape(-1, len(moves)).T
    return Waves(start.coordinates + moves, waves.turned(start.gains, moves[:, DOPPLER]) + changes)


def _strongest(space: Space, residual: np.ndarray, filters: np.ndarray) -> Waves:
    """The one wave that best matches `residual` near its strongest entry."""
    delays, azimuths, elevations = space.sizes
    _, _, times, gains = residual.shape
    planes = residual.view(np.float32).reshape(delays, elevations, azimuths, -1)
    delay, elevation, azimuth = np.unravel_index(np.vecdot(planes, planes).argmax(), planes.shape[:3])
    grids = {}
    found = planes
    for done, (axis, entry) in enumerate([(DELAY, delay), (ELEVATION, elevation), (AZIMUTH, azimuth)]):
        grids[axis] = entry + OFFSETS if space.periods[axis] > 1 else np.zeros(1)
        values = waves.kernels(space, axis, grids[axis])[0]
        found = values @ found.reshape(np.prod(found.shape[:2]) if done else 1, space.sizes[axis], -1)
    spectra = filters @ found.view(np.complex64).reshape(-1, times, gains)
    spectra = spectra.reshape(*map(len, grids.values()), len(filters), gains)
    best = np.unravel_index(np.vecdot(spectra, spectra).real.argmax(), spectra.shape[:-1])
    coordinates = [grids[DELAY][best[0]], grids[AZIMUTH][best[2]], grids[ELEVATION][best[1]], DOPPLER_GRID[best[3]]]
    return Waves(np.array([coordinates]), spectra[best][None])


def with_more(space: Space, past: Past, known: Waves, most: int) -> Waves:
    """`known`, then up to `most` new waves from what they leave."""
    filters = _doppler_filters(past.window)
    least_energy = (BIRTH_THRESHOLD + space.planes) * past.mean_noise
    residual = past.stack
    found = [known]
    for _ in range(most):
        atoms = waves.functions_of(space, found[-1].coordinates, past.window)
        residual = residual - waves.stack_of(atoms, found[-1].gains)
        wave = _strongest(space, residual, filters)
        if np.vdot(wave.gains, wave.gains).real <= least_energy:
            break
        found.append(wave)
    return Waves(*(np.concatenate(parts) for parts in zip(*found, strict=True)))


def caught_up(space: Space, past: Past, fitted: Waves) -> Waves:
    """With what the newest estimate says of the gains, as far as it is more than noise. No path turns quite steadily."""
    atoms = waves.functions_of(space, fitted.coordinates, NOW)
    gram = waves.overlaps(atoms, atoms)
    basis = waves.gram_schmidt(gram)
    newest = waves.matches(atoms, np.ascontiguousarray(past.stack[:, :, -1:])) / np.sqrt(past.window.weights[-1])
    missed = basis.conj().T @ (newest - gram @ fitted.gains)
    powers = np.mean(np.abs(missed) ** 2, axis=1, keepdims=True)
    shares = np.maximum(1 - past.noise / ((powers + powers.mean()) / 2 + 1e-30), 0)
    return fitted._replace(gains=fitted.gains + basis @ (shares * missed))
