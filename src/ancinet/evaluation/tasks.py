"""What a codec is given and how its output is measured, for channels and for precoders."""

import numpy as np

from ancinet.bitstream.reports import Feedback
from ancinet.codecs.base import Codec
from ancinet.core.arrays import Channels
from ancinet.csi import metrics
from ancinet.csi.precoders import strongest_directions, subband_responses, unit_vectors
from ancinet.csi.transforms import choose_window, power_profile, window_rows
from ancinet.sources.base import Source
from ancinet.sources.files import csinet
from ancinet.sources.files.reader import Reading

Measures = dict[str, np.ndarray]


def _with_lengths(measures: Measures, feedback: Feedback, payloads_a_user: int) -> tuple[Measures, int | None]:
    """Add the bits that a user sent: one number, or a measure where it varies."""
    if feedback.trimmed:
        return measures | {"bits": feedback.bits_written * payloads_a_user}, None
    return measures, feedback.bits and feedback.bits * payloads_a_user


class ChannelTask:
    """Scores against one chunk of clean channels. `full_band` is the same samples of the CsiNet `HF_all`."""

    def __init__(self, clean: Channels, rate: bool, full_band: np.ndarray | None) -> None:
        self.clean, self.rate, self.full_band, self.response = clean, rate, full_band, metrics.subcarriers(clean)

    def run(self, codec: Codec, noisy: Channels, bits: int | None) -> tuple[Measures, int | None]:
        feedback = codec.encode(noisy, bits)
        return _with_lengths(self.measure(codec.decode(feedback)), feedback, 1)

    def measure(self, recovered: Channels) -> Measures:
        response = metrics.subcarriers(recovered)
        cosines = metrics.cosines(response, self.response)
        rho = cosines if self.full_band is None else metrics.cosines(csinet.full_band(recovered), self.full_band)
        measures = {"nmse": metrics.squared_errors(recovered, self.clean), "rho": rho.mean(axis=1)}
        if self.rate:
            measures["rate"] = metrics.beamforming_rates(cosines**2 * np.square(np.abs(self.response)).sum(axis=2))
            measures["sum_rate"] = metrics.zero_forcing_rates(response, self.response)
        return measures


class PrecoderTask:
    """Scores against the precoders of one chunk of `source`, which holds channels or precoders."""

    def __init__(self, clean: Channels, source: Source, subbands: int) -> None:
        self.source, self.subbands = source, subbands
        self.responses = self._responses(clean)
        self.clean = strongest_directions(self.responses)
        self._last: tuple[Channels, Channels] = clean, self.clean

    def _responses(self, samples: Channels) -> np.ndarray:
        if self.source.holds_precoders:
            return samples[:, :, None].conj()
        return subband_responses(samples, self.source.receivers, self.subbands, self.source.subcarriers)

    def _precoders(self, samples: Channels) -> Channels:
        if samples is not self._last[0]:  # every codec of a sweep asks for the same noisy ones
            self._last = samples, strongest_directions(self._responses(samples))
        return self._last[1]

    def run(self, codec: Codec, noisy: Channels, bits: int | None) -> tuple[Measures, int | None]:
        if codec.task == "precoder":
            feedback = codec.encode(self._precoders(noisy), bits)
            return _with_lengths(self._measure(codec.decode(feedback)), feedback, 1)
        # A channel codec sends each of the user's antennas, and they share the budget.
        receivers = self.source.receivers
        if (rows := codec.shape[0]) < noisy.shape[1]:
            # Keep the rows that reading a file would. A shift in delay leaves the precoders as they are.
            start = choose_window(power_profile(noisy, axis=1), rows, codec.reading(Reading()).model_profile)
            noisy = noisy[:, window_rows(start, rows, noisy.shape[1])]
        feedback = codec.encode(noisy, bits and bits // receivers)
        recovered = strongest_directions(self._responses(codec.decode(feedback)))
        return _with_lengths(self._measure(recovered), feedback, receivers)

    def measure(self, samples: Channels) -> Measures:
        return self._measure(self._precoders(samples))

    def _measure(self, precoders: Channels) -> Measures:
        beams = unit_vectors(precoders), self.clean
        gains, best = (
            np.square(np.abs(self.responses @ w[..., None]), dtype=np.float64).sum(axis=(2, 3)) for w in beams
        )
        rates = metrics.beamforming_rates(gains / best.mean(axis=1, keepdims=True))
        return {"sgcs": np.square(metrics.cosines(precoders, self.clean)).mean(axis=1), "rate": rates}
