"""What the downlink carries through precoders, in bit/s/Hz, to handsets with MMSE receivers on the true channel."""

from typing import Any

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.csi.cnr import Cnrs
from ancinet.csi.data import Csi
from ancinet.csi.metrics import mean_where
from ancinet.csi.precoders import responses_by_subband, unit_vectors

DEFAULT_SNR_DB = 10.0
SNR_LIMIT_DB = 60  # beyond it, rounding in single precision would count as interference


def parse_snrs(snr: Any) -> tuple[float, ...]:
    """SNRs in dB, which are written as CNRs are. None is the default."""
    problem = f"--snr takes dB from -{SNR_LIMIT_DB} to {SNR_LIMIT_DB}, such as 10, 0,10,20 or 0:20:5, got {snr}"
    try:
        values = Cnrs.parse(DEFAULT_SNR_DB if snr is None else snr).sweep()
    except AncinetError:
        raise AncinetError(problem) from None
    if max(map(abs, values)) > SNR_LIMIT_DB:
        raise AncinetError(problem)
    return values


class Downlink:
    """Users' `channels`, each scaled to a mean gain of 1 an entry, for precoders of `subbands` subbands.

    An SNR is the base station's whole power over the noise at one antenna. The layers that are sent share the power
    equally, and a layer of zeros is not sent.
    """

    def __init__(self, channels: Csi, subbands: int) -> None:
        responses = responses_by_subband(channels, subbands).transpose(0, 1, 2, 4, 3, 5).astype(np.complex128)
        self.is_live = np.asarray(responses.any(axis=(4, 5)))  # [user, time, subband, frequency]
        gains = mean_where(np.square(np.abs(responses)).mean(axis=(4, 5)), self.is_live, (1, 2, 3))
        responses /= np.sqrt(np.where(gains > 0, gains, 1)).reshape(-1, 1, 1, 1, 1, 1)
        self.responses = responses  # [user, time, subband, frequency, rx, port]

    def single_user(self, precoders: Csi, snr_db: float) -> np.ndarray:
        """The throughput of each report, [user, time], when its user is served alone with `precoders` as they are."""
        beams = _sharing_power(precoders.values.swapaxes(2, 3), snr_db)
        rates = _layer_rates(self.responses, beams).sum(axis=-1)
        return mean_where(rates, self.is_live, (2, 3))

    def multi_user(self, precoders: Csi, snr_db: float, users: int) -> np.ndarray:
        """The sum throughput of each whole group of `users` consecutive users, under regularised zero-forcing."""
        groups = len(precoders) // users
        _, steps, rank, subbands, ports = precoders.values.shape

        def grouped(by_user: np.ndarray) -> np.ndarray:
            return by_user[: groups * users].reshape(groups, users, *by_user.shape[1:])

        reported = grouped(precoders.values).transpose(0, 2, 4, 1, 3, 5)
        reported = reported.reshape(groups, steps, subbands, users * rank, ports)
        beams = _sharing_power(_zero_forcing(reported, snr_db), snr_db)
        total = np.zeros((groups, *self.is_live.shape[1:]))
        for user in range(users):
            rates = _layer_rates(grouped(self.responses)[:, user], beams)
            total += rates[..., user * rank : (user + 1) * rank].sum(axis=-1)
        return mean_where(total, grouped(self.is_live).any(axis=1), (1, 2, 3))

    def best_of(self, candidates: list[Csi], snr_db: float) -> np.ndarray:
        """For each report, [user, time], the index of the precoders that carry most to it alone."""
        return np.argmax([self.single_user(precoders, snr_db) for precoders in candidates], axis=0)


def _layers_sent(beams: np.ndarray) -> np.ndarray:
    """How many of `beams` [..., layer, port] are not zero, [..., 1, 1]. It is at least 1, to divide by."""
    return np.maximum(beams.any(axis=-1).sum(axis=-1), 1)[..., None, None]


def _sharing_power(beams: np.ndarray, snr_db: float) -> np.ndarray:
    """`beams` [..., layer, port], each at its share of the power."""
    return unit_vectors(beams) * np.sqrt(10 ** (snr_db / 10) / _layers_sent(beams))


def _zero_forcing(reported: np.ndarray, snr_db: float) -> np.ndarray:
    """Beams [..., layer, port] that avoid the other `reported` directions, as far as the noise makes that pay."""
    directions = unit_vectors(reported).astype(np.complex128)
    layers, ports = directions.shape[-2:]
    # Reports hold no gains, so each layer is taken to have that of one antenna, which is the number of ports.
    loading = _layers_sent(directions) / (10 ** (snr_db / 10) * ports)
    gram = directions @ directions.conj().swapaxes(-1, -2)
    return np.linalg.solve(gram + loading * np.eye(layers), directions)


def _layer_rates(responses: np.ndarray, beams: np.ndarray) -> np.ndarray:
    """Bit/s/Hz [..., frequency, layer] of `beams` [..., layer, port] on `responses` [..., frequency, rx, port]."""
    received = responses @ beams.swapaxes(-1, -2)[..., None, :, :]
    covariance = received @ received.conj().swapaxes(-1, -2) + np.eye(received.shape[-2])
    filters = np.linalg.solve(covariance, received)
    # An MMSE receiver's mean squared error is 1 / (1 + SINR).
    errors = 1 - (filters.conj() * received).real.sum(axis=-2)
    return -np.log2(errors)
