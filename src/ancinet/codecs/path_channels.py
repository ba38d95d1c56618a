"""Channels as paths, on any link. A model that was trained sends a linear code instead where that comes out closer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ancinet.bitstream import sharing
from ancinet.bitstream.reports import MAX_BITS, payload_bytes
from ancinet.codecs.following import FollowingCodec
from ancinet.codecs.image import with_unexplained
from ancinet.codecs.memory import Memory
from ancinet.codecs.path_site import RAREST_FLAG, PathSite
from ancinet.core.arrays import Channels, Shape, energies
from ancinet.core.recent import RecentValues
from ancinet.core.threads import map_rows, spans, thread_map
from ancinet.csi.data import Csi
from ancinet.csi.link import Link, Panel
from ancinet.csi.noise_floor import estimate_noise_power, evident_noise_power
from ancinet.csi.nulls import filled
from ancinet.multipath.channel_kernels import NO_FLAG
from ancinet.multipath.coder import Fitted, PathCoder, Paths, SentPaths
from ancinet.multipath.effort import USUAL_EFFORT, effort_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.model import PathModel

BATCH = 64  # reports that a thread takes at a time
BATCH_ENTRIES = 2**16
CUT_SHARE = 32  # delay rows of unknown origin are a whole band, or about one of so many parts of it
TRIAL_PATHS = 3  # that tell those two apart
CLEAR_PEAK = 25.0  # noise powers
HOPELESS_ERROR = 0.03  # below it, a linear codec that seldom won in training is not tried


class _Choice(NamedTuple):
    """Some reports, and the coder that suits them."""

    variant: int
    coder: PathCoder
    reports: np.ndarray


class Layout(NamedTuple):
    """How a channel's report is laid out: the index of a variant, then a payload for that variant's coder."""

    variant_bits: int
    own_bits: int  # of the payload
    flag_bits: int  # the ones that begin a linear payload, or NO_FLAG
    coders: list[PathCoder]  # one for each variant, on the band without its nulls


class ChannelPathCodec(FollowingCodec):
    """The coding of channels. `PathCodec` adds precoders, training and the model file."""

    min_bits = 40
    default_bits = 2048
    trims_payloads = True
    uses_known_noise = True

    def __init__(self, shape: Shape, model: PathModel, trained: PathSite | None = None) -> None:
        super().__init__(shape)
        self.model = model
        self.trained = trained
        self.panel: Panel | None = None  # of data that does not name its array, if not that of training
        self.effort = USUAL_EFFORT
        self._coders: RecentValues[list[PathCoder]] = RecentValues()

    def accept(self, link: Link, source: str) -> Link:
        known = self.panel or (self.site.link.panel if self.site.link else None)
        if known and not link.panel.is_declared and known.ports == link.panel.ports and known.ports > known.columns:
            link = replace(link, panel=known)
        Frame(link, link.band.subcarriers).space  # noqa: B018 - it refuses what is past the limits
        return link

    def least_bits(self, link: Link) -> int:
        gains = link.receivers * link.panel.polarisations
        return self.min_bits + 4 * (gains - 1) + max(0, (link.entries // link.receivers).bit_length() - 12)

    def usual_bits(self, link: Link) -> int:
        return min(link.receivers * self.default_bits, MAX_BITS)

    def memory_on(self, link: Link) -> Memory:
        from ancinet.codecs.channel_memory import ChannelMemory  # which imports this module

        return ChannelMemory(self, link)

    @property
    def can_denoise(self) -> bool:
        return self.task == "channel"

    def paths(self, noisy: Any, **reading: Any) -> list[Paths]:
        """The paths fitted to each report of `noisy`, strongest first. It takes what `encode` takes."""

        def fit(csi: Csi) -> list[Paths]:
            found: dict[int, Paths] = {}
            for _, coder, reports in self._choices(csi, NO_FLAG):
                fitted = coder.fit(csi[reports].plain, coder.most_paths(MAX_BITS))
                found |= {report: coder.paths_of(fitted, index) for index, report in enumerate(reports)}
            return [found[report] for report in range(len(csi))]

        return [paths for some in _in_batches(fit, self.take(noisy, **reading)) for paths in some]

    def layout(self, link: Link, bits: int) -> Layout:
        """That of a report of `bits` bits, of a channel on `link`."""
        variant_bits = len(self._periods(link)) - 1
        own_bits = bits - variant_bits
        flag_bits = self.trained.flag_bits_on(link, own_bits) if self.trained else NO_FLAG
        whole = link.with_band(nulls=()) if link.band.nulls else link
        return Layout(variant_bits, own_bits, flag_bits, self._coders_on(whole, flag_bits))

    def encode_reports(self, csi: Csi, bits: Any) -> np.ndarray:
        variant_bits, own_bits, flag_bits, _ = self.layout(csi.link, bits)

        def encode(some: Csi) -> np.ndarray:
            variants = np.empty(len(some), np.int64)
            rows = np.empty((len(some), payload_bytes(own_bits)), np.uint8)
            for variant, coder, reports in self._choices(some, flag_bits):
                variants[reports] = variant
                rows[reports] = self._encode(coder, some[reports], own_bits)
            return sharing.join_payloads(variants, variant_bits, rows, 1, bits)

        return np.concatenate(_in_batches(encode, csi))

    def decode_reports(self, rows: np.ndarray, bits: Any, link: Link) -> Csi:
        variant_bits, own_bits, flag_bits, coders = self.layout(link, bits)
        whole = coders[0].frame.link

        def decode(rows: np.ndarray) -> Channels:
            variants, rows = sharing.split_payloads(rows, variant_bits, 1, bits)
            channels = np.empty((len(rows), link.receivers, *link.shape), np.complex64)
            is_linear = PathSite.is_linear(rows, flag_bits)
            for variant, coder in enumerate(coders):
                chosen = ~is_linear & (variants == variant)
                channels[chosen] = coder.decode(rows[chosen], own_bits).reshape(-1, *channels.shape[1:])
            if self.trained and is_linear.any():
                channels[is_linear] = self.trained.decode(rows[is_linear], own_bits, flag_bits, whole).images[:, 0]
            return channels

        return Csi.of_images(map_rows(decode, rows, rows=4 * _batch(link)), link)

    def sent_paths(self, payload: np.ndarray, bits: int, link: Link) -> tuple[Frame, SentPaths]:
        """The paths in one `payload` of a channel, uint8 [byte], and their frame. A linear code has none."""
        variant_bits, own_bits, flag_bits, coders = self.layout(link, bits)
        variants, rows = sharing.split_payloads(payload[None], variant_bits, 1, bits)
        coder = coders[variants[0]]
        sent = coder.sent_paths(rows[0], own_bits)
        if PathSite.is_linear(rows, flag_bits)[0]:
            sent = sent._replace(positions=sent.positions[:0], gains=sent.gains[:0])
        return coder.frame, sent

    def denoise_reports(self, noisy: Csi) -> Csi:
        def denoise(some: Csi) -> Channels:
            estimate = self.estimate(some)
            known = some.noise_powers_by_sample
            is_recognised = self._recognises(some)
            # Paths that only skim the peaks of a dense channel would make the rest of it look like noise.
            is_linear_site = self.trained is not None and self.trained.flag_bits < RAREST_FLAG
            estimate[~(_has_clear_peak(some.plain, known) | (is_recognised & is_linear_site))] = 0
            return with_unexplained(some.plain, estimate, known, self.site.own_floors, is_recognised)

        return Csi.of_images(np.concatenate(_in_batches(denoise, noisy)), noisy.link, noisy.steps)

    def estimate(self, csi: Csi) -> Channels:
        """The model's own idea of a few reports, complex [report × rx, delay, angle], on a band without nulls."""
        estimates = np.empty(csi.images.shape, np.complex64)
        for _, coder, reports in self._choices(csi, NO_FLAG):
            some = csi[reports]
            fitted = coder.fit(some.plain, coder.most_paths(MAX_BITS), _known_noise(some))
            best = coder.render(fitted).reshape(some.images.shape)
            if self.trained and self.trained.takes(csi.link):
                linear = self.trained.linear.estimate(some).images
                freedoms = self.trained.freedoms(fitted.noises, csi.link) - coder.freedoms(fitted.counts)
                wins = _is_closer(linear, best, some, freedoms, fitted)
                best[wins] = linear[wins]
            estimates[reports] = best
        return estimates.reshape(-1, *csi.link.shape)

    @property  # type: ignore[override]
    def site(self) -> Any:
        return self._site

    @site.setter
    def site(self, site: Any) -> None:
        """The linear codec places its window by it."""
        self._site = site
        if trained := getattr(self, "trained", None):
            trained.linear.site = site

    def _periods(self, link: Link) -> tuple[int, ...]:
        """What the period of the delay axis may be. If there are two, each report says which."""
        rows = link.band.subcarriers
        if link.band.uncut:
            return (link.band.uncut,)
        if self.trained and rows == self.model.priors[0].space.sizes[0]:
            return (self.trained.period,)
        return (rows, CUT_SHARE * rows) if rows > 2 else (rows,)

    def _coders_on(self, link: Link, flag_bits: int) -> list[PathCoder]:
        def coder_for(period: int) -> PathCoder:
            gains = self.trained.gains_of(link.panel) if self.trained else None
            frame = Frame(link, period, gains)
            tables = self.model.tables_for(frame.space, relative=False)
            has_residuals = not self.model.is_first_format
            return PathCoder(frame, tables, flag_bits, has_residuals, effort_of(self.effort))

        return self._coders.get((link, flag_bits, self.effort), lambda: list(map(coder_for, self._periods(link))))

    def _choices(self, csi: Csi, flag_bits: int) -> list[_Choice]:
        coders = self._coders_on(csi.link, flag_bits)
        variants = np.zeros(len(csi), np.int64)
        if len(coders) > 1:
            trials = [coder.fit(csi.plain, TRIAL_PATHS, np.zeros(len(csi))) for coder in coders]
            variants = np.argmin([each.fits.residuals[np.arange(len(csi)), each.counts - 1] for each in trials], axis=0)
        return [
            _Choice(variant, coders[variant], np.flatnonzero(variants == variant)) for variant in set(variants.tolist())
        ]

    def _recognises(self, csi: Csi) -> Any:
        return self.trained.recognises(csi) if self.trained and self.trained.takes(csi.link) else False

    def _fit(self, coder: PathCoder, csi: Csi, bits: int) -> Fitted:
        """Paths until what they leave is evidently noise."""
        limit = coder.most_paths(bits)
        fitted = coder.fit(csi.plain, limit, _known_noise(csi))
        if csi.noise_powers is not None:
            return fitted
        doubtful = np.flatnonzero((fitted.counts < limit) | coder.may_send_residuals(bits))
        doubtful = doubtful[~coder.leaves_plain_noise(fitted, doubtful, self.site.own_floors.residual)]
        if not len(doubtful):
            return fitted
        floors = self._evident_noise(csi[doubtful], coder.render(fitted.some(doubtful)))
        if not floors.all() and self.trained and self.trained.takes(csi.link):
            some = csi[doubtful[floors == 0]]
            floors[floors == 0] = self._evident_noise(some, self.trained.linear.estimate(some).plain)
        return coder.with_less_noise(fitted, doubtful, floors, bits)

    def _evident_noise(self, csi: Csi, estimate: Channels) -> np.ndarray:
        """The power in an entry of each report, or 0 unless most of its antennas show it."""
        floors = evident_noise_power(csi.plain, csi.plain - estimate, self.site.own_floors, self._recognises(csi))
        return np.sort(floors.reshape(len(csi), -1))[:, csi.link.receivers // 2]

    def _encode(self, coder: PathCoder, csi: Csi, bits: int) -> np.ndarray:
        fitted = self._fit(coder, csi, bits)
        rows, freedoms, errors = coder.encode(fitted, bits)
        if self.trained is None or coder.flag_bits == NO_FLAG:
            return rows
        tried = np.flatnonzero((errors > HOPELESS_ERROR) | (coder.flag_bits < RAREST_FLAG))
        if len(tried) and (coder.flag_bits < RAREST_FLAG or self.effort >= USUAL_EFFORT):
            some = csi[tried]
            linear_rows = self.trained.encode(some, bits, coder.flag_bits)
            linear = self.trained.decode(linear_rows, bits, coder.flag_bits, csi.link).images
            by_paths = coder.decode(rows[tried], bits).reshape(linear.shape)
            linear_freedoms = np.minimum(self.trained.freedoms(fitted.noises[tried], csi.link), bits / 5)
            wins = _is_closer(linear, by_paths, some, linear_freedoms - freedoms[tried], fitted.some(tried))
            rows[tried[wins]] = linear_rows[wins]
        return rows


def _is_closer(first: Channels, second: Channels, noisy: Csi, more_freedom: np.ndarray, fitted: Fitted) -> np.ndarray:
    """By Stein's estimate of the error: the distance from the noisy report, plus twice the noise absorbed."""
    ours, theirs = (energies((noisy.images - each).reshape(len(noisy), 1, -1)) for each in (first, second))
    return ours + 2 * more_freedom * fitted.noises * fitted.norms**2 < theirs


def _has_clear_peak(noisy: Channels, noise_powers: np.ndarray | None) -> np.ndarray:
    floors = estimate_noise_power(noisy) if noise_powers is None else noise_powers
    return np.abs(noisy).max(axis=(1, 2), initial=0) > np.sqrt(CLEAR_PEAK * floors)


def _known_noise(csi: Csi) -> np.ndarray | None:
    return None if csi.noise_powers is None else csi.noise_powers.ravel()


def _batch(link: Link) -> int:
    return min(BATCH, max(1, BATCH_ENTRIES // link.entries))


def _in_batches(function: Callable[[Csi], Any], csi: Csi) -> list[Any]:
    """`function` of a few reports at a time, on every core. Each report is a user of its own, with its nulls filled."""
    reports = csi.holding(csi.stored.reshape(-1, 1, *csi.stored.shape[2:]))

    def apply(span: slice) -> Any:
        some = filled(reports[span])
        some = some.holding(some.stored) if some.is_over_delay else Csi.of_images(some.images, some.link)
        some.noise_powers = None if csi.noise_powers is None else csi.noise_powers.reshape(-1, 1)[span]
        return function(some)

    return thread_map(apply, spans(len(reports), _batch(csi.link)) or [slice(0, 0)])
