"""Between antenna-frequency and angular-delay channels, and which delay rows to keep."""

import numpy as np


def dft(values: np.ndarray, axis: int, inverse: bool = False, points: int | None = None) -> np.ndarray:
    """The unitary DFT along `axis`, in the input's precision. With `points`, the input is first padded with zeros."""
    return (np.fft.ifft if inverse else np.fft.fft)(values, points, axis, norm="ortho")


def to_angular_delay(values: np.ndarray, subcarriers: bool = True, antennas: bool = True) -> np.ndarray:
    """Transform [..., subcarrier, antenna] to [..., delay, angle]; a flag that is off skips its axis."""
    if subcarriers:
        values = dft(values, -2, inverse=True)
    return dft(values, -1) if antennas else values


def to_antenna_frequency(images: np.ndarray, subcarriers: bool = True, antennas: bool = True) -> np.ndarray:
    """Undo `to_angular_delay`."""
    if antennas:
        images = dft(images, -1, inverse=True)
    return dft(images, -2) if subcarriers else images


def window_rows(start: int, rows: int, total: int) -> np.ndarray:
    """The indices of `rows` delay rows from `start`, which wrap around."""
    return (start + np.arange(rows)) % total


def widen(channels: np.ndarray, start: int, total: int) -> np.ndarray:
    """Put the kept delay rows back among `total` rows, with zeros in the rest."""
    whole = np.zeros((len(channels), total, channels.shape[2]), channels.dtype)
    whole[:, window_rows(start, channels.shape[1], total)] = channels
    return whole


def power_profile(channels: np.ndarray, axis: int) -> np.ndarray:
    """The mean share of a sample's energy in each delay row (`axis` 1) or angle (`axis` 2)."""
    power = np.square(np.abs(channels), dtype=np.float64).sum(axis=3 - axis)
    totals = power.sum(axis=1, keepdims=True)
    return (power / np.where(totals > 0, totals, 1)).sum(axis=0) / max(np.count_nonzero(totals), 1)


def concentration(values: np.ndarray) -> float:
    """How much of a sample's energy lies in few entries: Σ share², averaged over samples."""
    power = np.square(np.abs(values), dtype=np.float64).reshape(len(values), -1)
    totals = power.sum(axis=1, keepdims=True)
    return float(np.square(power / np.where(totals > 0, totals, 1)).sum(axis=1).mean())
