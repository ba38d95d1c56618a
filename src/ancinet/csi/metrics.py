"""Scores. Each is worked out for every report first, and all-zero reports are left out."""

from typing import Any

import numpy as np

from ancinet.core.arrays import as_numpy
from ancinet.core.errors import AncinetError
from ancinet.core.options import takes
from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi, as_csi
from ancinet.csi.precoders import unit_vectors

DOWNLINK_SNR = 10.0  # 10 dB: what a lone user receives through a perfect beam, on average over the band
USERS = 4  # that share a subcarrier under zero-forcing


def decibels(ratio: Any) -> Any:
    return 10 * np.log10(np.maximum(ratio, 1e-30))


def sgcs_of_error_db(error_db: float) -> float:
    """The SGCS for which 1 − SGCS is `error_db`."""
    return round(1 - 10 ** (error_db / 10), 4)


def squared_errors(recovered: Csi, clean: Csi) -> np.ndarray:
    """‖recovered − clean‖² / ‖clean‖² for each report, [user, time]. It is 0 where `clean` is."""
    errors = clean.holding(clean.aligned(recovered) - clean.stored).energies()
    energies = clean.energies()
    return errors / np.where(energies > 0, energies, np.inf)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|aᴴb| / (‖a‖‖b‖) for the vectors along the last axis."""
    products = map_rows(lambda a, b: np.vecdot(unit_vectors(a), unit_vectors(b)), first, second, rows=128)
    return np.minimum(np.abs(products), 1)


def mean_where(values: np.ndarray, is_live: Any, axis: int | tuple[int, ...]) -> np.ndarray:
    """The mean along `axis` of the live values, or 0 where there are none."""
    return (values * is_live).sum(axis, np.float64) / np.maximum(is_live.sum(axis), 1)


def similarities(recovered: Csi, clean: Csi) -> np.ndarray:
    """Each report's SGCS, [user, time], over the layers and subbands in which `clean` has a precoder."""
    return mean_where(np.square(cosines(recovered.values, clean.values)), clean.values.any(axis=-1), (2, 3))


def layer_similarities(recovered: Csi, clean: Csi) -> np.ndarray:
    """Each layer's SGCS, [user, time, layer], over the subbands in which `clean` has a precoder."""
    return mean_where(np.square(cosines(recovered.values, clean.values)), clean.values.any(axis=-1), 3)


def _as_reports(data: Any, holds_precoders: bool) -> Csi:
    if isinstance(data, Csi):
        return data
    array = as_numpy(data)
    if array.ndim == 4:
        return Csi(array[:, None])
    return Csi(array) if array.ndim == 5 else as_csi(array, holds_precoders)


def _mean_score(score: Any, recovered: Any, clean: Any, holds_precoders: bool) -> float:
    ours = _as_reports(recovered, holds_precoders)
    truth = _as_reports(clean, holds_precoders)
    if ours.stored.shape != truth.stored.shape:
        shapes = [list(each.stored.shape if isinstance(each, Csi) else np.shape(each)) for each in (recovered, clean)]
        raise AncinetError(f"cannot score shape {shapes[0]} against {shapes[1]}")
    is_live = truth.energies() > 0
    if not is_live.any():
        raise AncinetError("there is nothing to score: every clean sample is all zeros")
    return float(score(ours, truth)[is_live].mean())


@takes()
def nmse_db(recovered: Any, clean: Any) -> float:
    """10·log10 of the mean over reports of ‖recovered − clean‖² / ‖clean‖².

    Both are a `Csi`, or complex [sample, delay, angle] with perhaps `time` and `rx` axes after `sample`.
    """
    return float(decibels(_mean_score(squared_errors, recovered, clean, holds_precoders=False)))


@takes()
def sgcs(recovered: Any, clean: Any) -> float:
    """The squared generalised cosine similarity of precoders, over reports, layers and subbands.

    Both are a `Csi`, or complex [sample, subband, port] with perhaps `time` and `layer` axes after `sample`.
    """
    return _mean_score(similarities, recovered, clean, holds_precoders=True)


def beamforming_rates(gains: np.ndarray) -> np.ndarray:
    """Bit/s/Hz from a beam's power gains, relative to a perfect beam's mean."""
    return np.log2(1 + DOWNLINK_SNR * gains)


def zero_forcing_rates(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The sum of bit/s/Hz of each group of consecutive users, from channels [user, frequency, port] of mean power 1."""
    users = min(USERS, truth.shape[2])
    groups = len(truth) // users

    def grouped(channels: np.ndarray) -> np.ndarray:
        return channels[: groups * users].reshape(groups, users, *channels.shape[1:]).swapaxes(1, 2)

    known = unit_vectors(grouped(estimate)).astype(np.complex128)
    gram = known @ known.conj().swapaxes(2, 3)
    beams = unit_vectors(np.linalg.solve(gram + 1e-9 * np.eye(users), known))
    received = np.square(np.abs(grouped(truth) @ beams.conj().swapaxes(2, 3))) * DOWNLINK_SNR / users
    wanted = np.diagonal(received, axis1=2, axis2=3)
    interference = received.sum(axis=3) - wanted
    return np.log2(1 + wanted / (1 + interference)).sum(axis=2).mean(axis=1)
