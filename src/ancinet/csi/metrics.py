"""Scores. Each is worked out for every sample first, and all-zero samples are left out."""

from typing import Any

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, as_channels, energies
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows, thread_count
from ancinet.csi.precoders import unit_vectors

DOWNLINK_SNR = 10.0  # 10 dB: what a lone user receives through a perfect beam, on average over the band
USERS = 4  # that share a subcarrier under zero-forcing


def decibels(ratio: Any) -> Any:
    return 10 * np.log10(np.maximum(ratio, 1e-30))


def _matched(recovered: Any, clean: Any) -> tuple[Channels, Channels]:
    recovered, clean = as_channels(recovered), as_channels(clean)
    if recovered.shape != clean.shape:
        raise AncinetError(f"cannot score shape {list(recovered.shape)} against {list(clean.shape)}")
    live = energies(clean) > 0
    if not live.any():
        raise AncinetError("there is nothing to score: every clean sample is all zeros")
    return recovered[live], clean[live]


def squared_errors(recovered: Channels, clean: Channels) -> np.ndarray:
    """‖recovered − clean‖² / ‖clean‖² for each sample."""
    return energies(recovered - clean) / energies(clean)


def nmse_db(recovered: Any, clean: Any) -> float:
    """10·log10 of the mean over samples of ‖recovered − clean‖² / ‖clean‖², for complex [sample, delay, angle]."""
    return float(decibels(squared_errors(*_matched(recovered, clean)).mean()))


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|aᴴb| / (‖a‖‖b‖) for the vectors along the last axis."""
    products = map_rows(lambda a, b: np.vecdot(unit_vectors(a), unit_vectors(b)), first, second, rows=128)
    return np.minimum(np.abs(products), 1)


def sgcs(recovered: Any, clean: Any) -> float:
    """The squared generalised cosine similarity of precoders [sample, subband, port], over samples and subbands."""
    return float(np.square(cosines(*_matched(recovered, clean))).mean(dtype=np.float64))


def subcarriers(channels: Channels) -> np.ndarray:
    """[sample, subcarrier, angle] across the band, at a mean power of 1. Angles serve as well as antennas."""
    from scipy.fft import fft  # several times faster than NumPy's along an inner axis

    return fft(scaling.divide(channels, np.sqrt(energies(channels))), axis=1, overwrite_x=True, workers=thread_count())


def beamforming_rates(gains: np.ndarray) -> np.ndarray:
    """Each sample's bit/s/Hz, from its beam's power gain [sample, frequency] relative to a perfect beam's mean."""
    return np.log2(1 + DOWNLINK_SNR * gains).mean(axis=1)


def zero_forcing_rates(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The sum of bit/s/Hz of each group of consecutive users, from their `subcarriers`."""
    users = min(USERS, truth.shape[2])
    groups = len(truth) // users
    known, actual = (x[: groups * users].reshape(groups, users, *x.shape[1:]).swapaxes(1, 2) for x in (estimate, truth))
    known = unit_vectors(known).astype(np.complex128)
    beams = unit_vectors(np.linalg.solve(known @ known.conj().swapaxes(2, 3) + 1e-9 * np.eye(users), known))
    received = np.square(np.abs(actual @ beams.conj().swapaxes(2, 3))) * DOWNLINK_SNR / users
    wanted = np.diagonal(received, axis1=2, axis2=3)
    return np.log2(1 + wanted / (1 + received.sum(axis=3) - wanted)).sum(axis=2).mean(axis=1)
