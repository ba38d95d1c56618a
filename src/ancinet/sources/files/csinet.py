"""The layout of the public CsiNet files: real [sample, part × angle × delay], centred on 0.5."""

import numpy as np

KEY = "HT"
OFFSET = 0.5
FULL_BAND_KEY = "HF_all"
FULL_BAND_POINTS, FULL_BAND_BINS = 257, 125


def mirror(channels: np.ndarray) -> np.ndarray:
    """Map between our signs and theirs, both [sample, delay, angle]. The map is its own inverse."""
    antennas = channels.shape[2]
    return np.conj(channels[:, :, (antennas // 2 - np.arange(antennas)) % antennas])


def from_rows(rows: np.ndarray, delay_rows: int) -> np.ndarray:
    """Their rows as complex [sample, delay, angle]."""
    planes = rows.reshape(len(rows), 2, -1, delay_rows) - OFFSET
    return mirror((planes[:, 0] + 1j * planes[:, 1]).transpose(0, 2, 1))


def to_rows(channels: np.ndarray) -> np.ndarray:
    """Undo `from_rows`."""
    theirs = mirror(channels).transpose(0, 2, 1)
    return np.stack([theirs.real, theirs.imag], axis=1).reshape(len(channels), -1) + OFFSET


def normalise(channels: np.ndarray) -> np.ndarray:
    """Divide each sample by twice its largest magnitude, as their files do."""
    peaks = np.abs(channels).max(axis=(1, 2), keepdims=True)
    return channels / np.where(peaks > 0, 2 * peaks, 1)


def full_band(channels: np.ndarray) -> np.ndarray:
    """What the CsiNet papers compare with `HF_all`, as [sample, subcarrier, angle]."""
    return np.fft.fft(mirror(channels), FULL_BAND_POINTS, axis=1)[:, :FULL_BAND_BINS]
