"""Codecs for one antenna's angular-delay image of a fixed size, on any link with that many ports."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.base import Codec
from ancinet.codecs.framing import NEGLIGIBLE, learn_framing, whole_band, window_on
from ancinet.codecs.options import RatioOptions
from ancinet.codecs.row_layout import RowLayout
from ancinet.codecs.site import Site
from ancinet.core.arrays import Channels
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.metrics import decibels
from ancinet.csi.noise_floor import (
    ALL_NOISE,
    OwnFloors,
    beyond_noise,
    evident_noise_power,
    mistaken_share,
    noise_shares,
)
from ancinet.csi.nulls import filled
from ancinet.csi.window import Window
from ancinet.sources.images import Images
from ancinet.sources.pairs import Pairs

FRAMING_USERS = 512
FLOOR_SAMPLES = 64
FAINT = 0.03  # of the mean row's share: a codec recovers half of a row that was this weak in training
LIMITING_SHARE = 0.4  # of the error, that must lie outside the window for the size to be named as its cause


class ImageCodec(Codec):
    """Each report gets its own delay window, whose start it sends. Its antennas share the rest of the bits equally.

    A subclass implements `fit_images`, `encode_images` and `decode_images`, and perhaps `denoise_images`.
    """

    Options: ClassVar[type] = RatioOptions
    has_white_noise = True  # if not, it was trained on noise that no floor shows, and its estimate stands

    @classmethod
    def fit(cls, pairs: Pairs, options: Any) -> Self:
        site, images = cls.frame(pairs)
        codec = cls.fit_images(images, options, site)
        codec.site = site
        codec.learn_own_floor(images)
        return codec

    def learn_own_floor(self, images: Images) -> None:
        """A dense channel, or what the model misses of it, has a floor that must not be taken for noise."""
        clean = images.validation(FLOOR_SAMPLES).clean
        if clean is not None and self.can_denoise:
            share = mistaken_share(clean, clean - self.denoise_images(clean))
            self.site = replace(self.site, own_floors=self.site.own_floors._replace(residual=share))

    @classmethod
    def frame(cls, pairs: Pairs, model: "ImageCodec | None" = None) -> tuple[Site, Images]:
        """Where the delay rows of `pairs` lie, and their images. A `model` that training starts from sets the rows."""
        rows = model.shape[0] if model else pairs.reading.delay_rows
        users = min(-(-FRAMING_USERS // pairs.samples_a_user), pairs.source.chunk_users)
        examples = pairs.training(users)
        site = learn_framing(examples.best, rows, pairs.options.noisy_only, cls.row_worth)
        if model and (model.shape != pairs.link.shape or model.site.aligns or site.aligns):
            site = replace(model.site, link=pairs.link, usual_start=None)
        if examples.clean is not None:
            share = mistaken_share(filled(examples.clean).plain)
            site = replace(site, own_floors=OwnFloors(share, share))
        rows = rows or len(site.delay_profile or ())
        return site, Images(pairs, window_on(pairs.link.band, rows, site, cls.row_worth))

    @classmethod
    def fit_images(cls, images: Images, options: Any, site: Site) -> Self:
        """`site` is given to the result afterwards."""
        raise NotImplementedError

    @abstractmethod
    def encode_images(self, noisy: Channels, bits: int | None, noise_powers: np.ndarray | None = None) -> np.ndarray:
        """Rows [sample, width] for images [sample, delay, angle]: ⌈bits / 8⌉ bytes, or a codeword and its scale.

        `noise_powers` [sample] are those of an entry, if the codec `uses_known_noise` and the user has said.
        """

    @abstractmethod
    def decode_images(self, rows: np.ndarray, bits: int | None) -> Channels:
        """Undo `encode_images`."""

    def denoise_images(self, noisy: Channels, noise_powers: np.ndarray | None = None) -> Channels:
        """The model's own estimate. What it leaves of `noisy` is put back unless it is evidently noise."""
        raise NotImplementedError

    def recognises(self, noisy: Channels) -> np.ndarray:
        """Whether each image surely holds a channel like those of training, even if it looks white."""
        return np.zeros(len(noisy), bool)

    @property
    def can_denoise(self) -> bool:
        return type(self).denoise_images is not ImageCodec.denoise_images

    @staticmethod
    def row_worth(profile: np.ndarray) -> np.ndarray:
        """How much of each row's energy the codec recovers, given each row's share in training."""
        return profile / (profile + FAINT / len(profile))

    def window(self, link: Link) -> Window:
        if link.band.subcarriers == self.shape[0] and not self.site.aligns:
            return whole_band(link.band)
        return window_on(link.band, self.shape[0], self.site, self.row_worth)

    def accept(self, link: Link, source: str) -> Link:
        if link.shape[0] < self.shape[0] or link.shape[1] != self.shape[1]:
            raise self.wrong_shape(link, source)
        return link

    def least_bits(self, link: Link) -> int:
        return self.window(link).bits + link.receivers * self.min_bits

    def usual_bits(self, link: Link) -> int | None:
        return self.default_bits and min(self.window(link).bits + link.receivers * self.default_bits, MAX_BITS)

    def side_floats(self, link: Link) -> int:
        return 1 if self.window(link).bits else 0

    def encode_reports(self, csi: Csi, bits: int | None) -> np.ndarray:
        layout = RowLayout(self.window(csi.link), csi.link.receivers, bits)
        whole = filled(csi)
        starts = layout.window.place(whole)
        images = layout.window.cut(whole, starts, self.shape[0])
        return layout.join(starts, self.encode_images(images, layout.share, csi.noise_powers_by_sample))

    def decode_reports(self, rows: np.ndarray, bits: int | None, link: Link) -> Csi:
        layout = RowLayout(self.window(link), link.receivers, bits)
        starts, by_antenna = layout.split(rows)
        return layout.window.restore(self.decode_images(by_antenna, layout.share), starts, link)

    def estimate(self, noisy: Csi) -> Csi:
        """`denoise_images` on a whole band without nulls, with zeros outside each report's window."""
        window = self.window(noisy.link)
        starts = window.place(noisy)
        images = window.cut(noisy, starts, self.shape[0])
        return window.restore(self.denoise_images(images, noisy.noise_powers_by_sample), starts, noisy.link)

    def denoise_reports(self, noisy: Csi) -> Csi:
        link = noisy.link
        window = self.window(link)
        whole = filled(noisy)
        starts = window.place(whole)
        images = window.cut(whole, starts, link.band.subcarriers)
        known = noisy.noise_powers_by_sample
        rows = self.shape[0]
        taken = np.ascontiguousarray(images[:, :rows])
        estimate = np.pad(self.denoise_images(taken, known), ((0, 0), (0, link.band.subcarriers - rows), (0, 0)))
        denoised = with_unexplained(images, estimate, known, self.site.own_floors, self.recognises(taken))
        if not self.has_white_noise and known is None:
            denoised[:, :rows] = estimate[:, :rows]
        restored = window.restore(denoised, starts, link)
        return restored.holding(restored.stored.reshape(noisy.stored.shape))

    def size_advice(self, inputs: Csi, recovered: Csi) -> str | None:
        window = self.window(inputs.link)
        if not window.bits:
            return None
        is_live = inputs.energies() > 0
        missed = inputs.holding(inputs.stored - inputs.aligned(recovered))
        by_row = window.cut(missed, window.place(filled(inputs)), inputs.link.band.subcarriers)
        powers = np.square(np.abs(by_row), dtype=np.float64).sum(axis=2).reshape(*inputs.stored.shape[:3], -1)
        shares = powers.sum(axis=2)[is_live] / inputs.energies()[is_live][:, None]
        noise = np.minimum(noise_shares(inputs)[is_live], 1).mean()
        errors = shares.mean(axis=0) - (noise / len(by_row[0]) if noise < ALL_NOISE else 0)
        outside = errors[window.rows :].sum()
        if outside < max(LIMITING_SHARE * errors.sum(), 0.1 * noise, 4 * NEGLIGIBLE):
            return None
        return (
            f"the model's {window.rows} of {len(errors)} delay rows limit the result to {decibels(outside):.0f} dB. "
            "Train one on this data, which keeps all the rows that hold signal"
        )


def with_unexplained(
    noisy: Channels, estimate: Channels, noise_powers: np.ndarray | None, own: OwnFloors, is_recognised: Any
) -> Channels:
    """A model's `estimate`, plus what it leaves of `noisy` that is not evidently noise."""
    residual = noisy - estimate
    if noise_powers is None:
        noise_powers = evident_noise_power(noisy, residual, own, is_recognised)
    return estimate + beyond_noise(residual, noise_powers)
