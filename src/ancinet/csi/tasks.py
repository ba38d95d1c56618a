"""A task says what is to be recovered, the channel or its precoders, and how that is scored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ancinet.csi import metrics
from ancinet.csi.data import Csi
from ancinet.csi.link import MAX_RANK, Link
from ancinet.csi.precoders import highest_rank, precoder_link, precoders_of, subband_responses, unit_vectors
from ancinet.csi.throughput import DEFAULT_SNR_DB, Downlink
from ancinet.csi.transforms import dft

Measures = dict[str, np.ndarray]  # by name, one independent value for each user, or for each group of users
Scorer = Callable[[Csi], Measures]


def per_user(values: np.ndarray, clean: Csi) -> np.ndarray:
    """The mean of `values` [user, time] over each user's reports, without the all-zero ones."""
    return metrics.mean_where(values, clean.energies() > 0, axis=1)


@dataclass(frozen=True)
class ChannelTask:
    """Recover the channel. `rate` adds the downlink's rates to NMSE and ρ."""

    rate: bool = False

    def target(self, csi: Csi) -> Csi:
        return csi

    def errors(self, recovered: Csi, target: Csi) -> np.ndarray:
        """The share of each report that is missed, [user, time]."""
        return metrics.squared_errors(recovered, target)

    def scorer(self, clean: Csi) -> Scorer:
        """Scores recovered channels against `clean`."""
        truth = _responses(clean, clean)
        is_live = truth.any(axis=-1)
        powers = np.square(np.abs(truth)).sum(axis=-1) if self.rate else 0

        def score(recovered: Csi) -> Measures:
            estimate = _responses(recovered, clean)
            cosines = metrics.cosines(estimate, truth)
            measures = {
                "nmse": per_user(self.errors(recovered, clean), clean),
                "rho": metrics.mean_where(cosines, is_live, (1, 2, 3)),
            }
            if self.rate:
                rates = metrics.beamforming_rates(cosines**2 * powers)
                measures["rate"] = metrics.mean_where(rates, is_live, (1, 2, 3))
                # Times and antennas join the frequencies, so that those who share a beam are different users.
                by_user = (each.reshape(len(each), -1, each.shape[-1]) for each in (estimate, truth))
                measures["sum_rate"] = metrics.zero_forcing_rates(*by_user)
            return measures

        return score


def _responses(csi: Csi, like: Csi) -> np.ndarray:
    """[user, time, rx, live subcarrier, port or angle], each antenna at a mean power of 1. Angles serve as well."""
    band = like.link.band
    if like.is_over_delay:
        response = dft(csi.images, -2)
    else:
        response = np.delete(csi.values, band.nulls, axis=-2)
    parts = np.ascontiguousarray(response).view(np.float32)
    powers = np.einsum("...fp,...fp->...", parts, parts, dtype=np.float64) / response.shape[-2]
    parts /= np.sqrt(np.where(powers > 0, powers, 1)).astype(np.float32)[..., None, None]
    return parts.view(np.complex64)


@dataclass(frozen=True)
class PrecoderTask:
    """Recover the `rank` strongest eigenvectors of each subband."""

    subbands: int | None = None  # by default 13, or as many as precoders have
    rank: int | None = None  # by default 1, or as many layers as precoders have

    def link(self, link: Link) -> Link:
        """That of the `target` of data on `link`."""
        return precoder_link(link, self.subbands, self.rank)

    def target(self, csi: Csi) -> Csi:
        return precoders_of(csi, self.subbands, self.rank)

    def errors(self, recovered: Csi, target: Csi) -> np.ndarray:
        """The share of each report that is missed, [user, time]."""
        return 1 - metrics.similarities(recovered, target)

    def scorer(self, clean: Csi) -> Scorer:
        """Scores recovered channels or precoders against the precoders of `clean`."""
        truth = self.truth(clean)
        if clean.link.holds_precoders:
            responses = unit_vectors(clean.values[:, :, 0, :, None]).conj()
        else:
            responses = subband_responses(clean, truth.link.band.subcarriers)

        def gains(precoders: Csi) -> np.ndarray:
            beams = unit_vectors(precoders.values[:, :, 0])
            return np.square(np.abs(responses @ beams[..., None]), dtype=np.float64).sum(axis=(3, 4))

        best = gains(truth).mean(axis=2, keepdims=True) + 1e-300

        def score(recovered: Csi) -> Measures:
            precoders = self.target(recovered)
            rates = metrics.beamforming_rates(gains(precoders) / best).mean(axis=2)
            return _layer_measures(precoders, self.layers_scored(precoders, truth)) | {"rate": per_user(rates, clean)}

        return score

    def truth(self, clean: Csi) -> Csi:
        """Every layer that may be scored."""
        return self.target(clean)

    def layers_scored(self, recovered: Csi, truth: Csi) -> Csi:
        """`truth`, with zeros for the layers that do not count."""
        return truth


@dataclass(frozen=True)
class ChosenRankTask(PrecoderTask):
    """Recover as many eigenvectors as carry most at `snr_db`. The other layers are zeros."""

    snr_db: float = DEFAULT_SNR_DB

    def link(self, link: Link) -> Link:
        return precoder_link(link, self.subbands, highest_rank(link))

    def target(self, csi: Csi) -> Csi:
        if csi.link.holds_precoders:
            return csi
        every_layer = self.truth(csi)
        layers = np.arange(every_layer.link.receivers)
        candidates = [precoders_of(every_layer, rank=int(layer) + 1) for layer in layers]
        last_layer = Downlink(csi, every_layer.link.band.subcarriers).best_of(candidates, self.snr_db)
        return _keeping(every_layer, layers <= last_layer[..., None])

    def truth(self, clean: Csi) -> Csi:
        return precoders_of(clean, self.subbands, highest_rank(clean.link))

    def layers_scored(self, recovered: Csi, truth: Csi) -> Csi:
        is_sent = _has_layer(recovered)
        is_sent[:, :, 0] = True  # no report has rank 0, so an empty one is a miss
        return _keeping(truth, is_sent)


def _has_layer(precoders: Csi) -> np.ndarray:
    """Which layers are not all zeros, [user, time, layer]."""
    return np.asarray(precoders.values.any(axis=(3, 4)))


def _keeping(precoders: Csi, is_kept: np.ndarray) -> Csi:
    """`precoders`, with zeros for the layers [user, time, layer] that are not kept."""
    return Csi.of_values(precoders.values * is_kept[..., None, None], precoders.link, precoders.steps)


def _layer_measures(recovered: Csi, truth: Csi) -> Measures:
    """Each user's rank and SGCS, over the layers that `truth` has. A layer that a user never has scores NaN."""
    has_layer = _has_layer(truth)
    by_layer = metrics.mean_where(metrics.layer_similarities(recovered, truth), has_layer, axis=1)
    by_layer[~has_layer.any(axis=1)] = np.nan
    measures = {f"sgcs_layer_{layer}": values for layer, values in enumerate(by_layer.T[:MAX_RANK], start=1)}
    measures["sgcs"] = per_user(metrics.similarities(recovered, truth), truth)
    measures["rank"] = per_user(has_layer.sum(axis=2), truth)
    return measures


Task = ChannelTask | PrecoderTask
