"""The path codec. For each sample it sends paths or a linear code, whichever comes out closer."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ancinet.bitstream.reports import MAX_BITS, payload_bytes
from ancinet.codecs.base import Cost
from ancinet.codecs.image import ImageCodec
from ancinet.codecs.linear import KltCodec, examples_wanted
from ancinet.codecs.options import RatioOptions
from ancinet.codecs.site import Site
from ancinet.codecs.subspace import principal_components
from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Channels, Shape, Tensors, energies
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows, spans, thread_map
from ancinet.csi.link import Band, Link
from ancinet.csi.noise_floor import evident_noise_power
from ancinet.csi.nulls import filled
from ancinet.csi.window import Window
from ancinet.multipath.coder import BATCH, Fitted, PathCoder, Paths
from ancinet.multipath.learning import learn_array, learn_coder
from ancinet.sources.images import ImagePairs, Images

LINEAR_SIZE = 256
LEAST_SHARE = 1e-5  # weaker components only blur the quantiser's classes
PATH_FREEDOM = 2.5  # complex numbers' worth of noise that a path absorbs: its gain, its position and its selection
TRIAL_BITS = 64, 256
TRIAL_SAMPLES = 256
MARGIN = 4  # rows on each side of the window, so that a path near its edge is seen whole
PRIOR_WEIGHT = 1e-4  # the share of a path's energy that its bits cost, for each factor of e that its row is unlikely


class PathCodec(ImageCodec):
    name = "paths"
    min_bits = 40
    default_bits = 2048
    trims_payloads = True
    uses_known_noise = True

    def __init__(self, coder: PathCoder, linear: KltCodec) -> None:
        super().__init__(linear.shape)
        self.coder = coder
        self.linear = linear
        self.site = linear.site
        self.band_rows = linear.shape[0]  # of the images that it gives back
        self._on_bands: dict[int, PathCodec] = {}

    @classmethod
    def fit_images(cls, images: Images, options: RatioOptions, site: Site) -> Self:
        examples = images.examples(examples_wanted(images.shape))
        size = min(max(options.codeword_size(images.shape), LINEAR_SIZE), 2 * examples.noisy[0].size)
        linear = KltCodec.of_examples(examples, size, site, images.pairs.rng, LEAST_SHARE)
        codec = cls(learn_coder(examples.noisy, images.pairs.link.band.uncut), linear)
        codec.learn_own_floor(images)
        trial = examples.noisy[-TRIAL_SAMPLES:]
        share = np.mean([codec._is_linear(codec.encode_images(trial, bits)) for bits in TRIAL_BITS])
        flag_bits = 0 if share > 7 / 8 else int(np.clip(np.rint(-np.log2(share + 1e-3)), 1, 6))
        return cls(replace(codec.coder, flag_bits=flag_bits), linear)

    @classmethod
    def fit_denoiser(cls, examples: ImagePairs, rng: np.random.Generator) -> Callable[[Channels], Channels]:
        """`denoise_images` alone, which needs no tables or quantiser and so is learned in seconds."""
        _, rows, columns = examples.noisy.shape
        size = min(LINEAR_SIZE, 2 * rows * columns)
        linear = KltCodec((rows, columns), size, *principal_components(examples, size // 2, rng))
        return cls(learn_array(examples.noisy), linear).denoise_images

    @staticmethod
    def row_worth(profile: np.ndarray) -> np.ndarray:
        return 1 + PRIOR_WEIGHT * np.log(profile / profile.max())

    @property
    def image_rows(self) -> int:
        return min(self.band_rows, self.shape[0] + 2 * MARGIN)

    def accept(self, link: Link, source: str) -> Link:
        trained = self.site.link.panel if self.site.link else None
        if trained and trained.is_declared and link.panel.is_declared and trained.sizes != link.panel.sizes:
            raise AncinetError(f"this model is for a {trained} array, but {source} has {link.panel}")
        return super().accept(link, source)

    def window(self, link: Link) -> Window:
        window = super().window(link)
        if window.choices == 1 or link.band.is_cut or window.aligns:
            return window
        return replace(window, ignores_sidelobes=True)

    def on_band(self, band: Band) -> "PathCodec":
        """Paths have sidelobes all over a whole band, and the decoder can put them there."""
        rows = band.subcarriers
        is_own = rows == self.shape[0] and band.uncut in (None, self.coder.subcarriers)
        if is_own or band.is_cut:
            return self
        if rows not in self._on_bands:
            codec = copy.copy(self)
            codec.coder = self.coder.on_band(rows, MARGIN)
            codec.lead = codec.coder.lead
            codec.band_rows = rows
            self._on_bands[rows] = codec
        return self._on_bands[rows]

    def paths(self, noisy: Any) -> list[Paths]:
        """The paths fitted to each sample of `noisy`, complex [sample, delay, angle], strongest first."""
        csi = filled(self.take(noisy))
        window = self.window(csi.link)
        inner = self.on_band(csi.link.band)
        starts = window.place(csi) // window.resolution * window.resolution
        images = window.cut(csi, starts, inner.image_rows, inner.lead)
        first_rows = np.repeat(starts // window.resolution - inner.lead, csi.link.receivers)

        def fit(span: slice) -> list[Paths]:
            fitted = inner.coder.fit(images[span], inner.coder.most_paths(MAX_BITS))
            found = (inner.coder.paths_of(fitted, index) for index in range(len(fitted.counts)))
            return [_moved(paths, row, csi.link.band) for paths, row in zip(found, first_rows[span], strict=True)]

        return [paths for some in thread_map(fit, spans(len(images), BATCH)) for paths in some]

    def recognises(self, noisy: Channels) -> np.ndarray:
        return self.linear.recognises(self._window_of(noisy))

    def _window_of(self, images: Channels) -> Channels:
        """The rows that the linear codec takes."""
        return np.ascontiguousarray(images[:, self.lead : self.lead + self.shape[0]])

    def _widened(self, windows: Channels, rows: int) -> Channels:
        """Undo `_window_of`, for images of `rows` rows."""
        after = rows - self.lead - self.shape[0]
        return np.pad(windows, ((0, 0), (self.lead, after), (0, 0))) if rows > self.shape[0] else windows

    def _linear_wins(
        self, noisy: Channels, fitted: Fitted, by_paths: Channels, counts: Any, linear: Channels, most: float
    ) -> np.ndarray:
        """By Stein's estimate of the error: the distance from the noisy sample, plus twice the noise absorbed."""
        rows = noisy.shape[1]
        shares = self.linear.shares
        linear_freedom = np.minimum((shares / (shares + fitted.noises[:, None])).sum(axis=1), most)
        absorbed = (linear_freedom - PATH_FREEDOM * counts) * fitted.noises * fitted.norms**2
        linear_error = energies(noisy - self._widened(linear, rows)) + energies(by_paths[:, rows:])
        return linear_error + 2 * absorbed < energies(noisy - by_paths[:, :rows])

    def _fit(self, noisy: Channels, linear: Channels, bits: int, known: np.ndarray) -> Fitted:
        """Paths until what they leave is noise. `known` [sample] is its power in an entry, or NaN."""
        limit = self.coder.most_paths(bits)
        if not np.isnan(known).any():
            return self.coder.fit(noisy, limit, known)
        fitted = self.coder.fit(noisy, limit)
        doubtful = np.flatnonzero(fitted.counts < limit)
        for estimate in lambda: self.coder.render(fitted), lambda: self._widened(linear, noisy.shape[1]):
            if len(doubtful):
                some = noisy[doubtful]
                residual = some - estimate()[doubtful, : noisy.shape[1]]
                floors = evident_noise_power(some, residual, self.site.own_floors, self.recognises(some))
                doubtful = doubtful[floors == 0]
        if not len(doubtful):
            return fitted
        # What some took for noise may be channel, so they go on.
        powers = known.copy()
        powers[doubtful] = 0
        return self.coder.fit(noisy, limit, powers)

    def denoise_images(self, noisy: Channels, noise_powers: np.ndarray | None = None) -> Channels:
        def denoise(noisy: Channels, known: np.ndarray) -> Channels:
            linear = self.linear.denoise_images(self._window_of(noisy), None if noise_powers is None else known)
            fitted = self.coder.fit(noisy, self.coder.most_paths(MAX_BITS), known)
            by_paths = self.coder.render(fitted)
            wins = self._linear_wins(noisy, fitted, by_paths, fitted.counts, linear, np.inf)
            return np.where(wins[:, None, None], self._widened(linear, self.band_rows), by_paths)

        self.linear.site = self.site
        return map_rows(denoise, noisy, _or_unknown(noise_powers, len(noisy)), rows=BATCH)

    def encode_images(self, noisy: Channels, bits: Any, noise_powers: np.ndarray | None = None) -> np.ndarray:
        flag = self.coder.flag_bits

        # The linear codec runs in the pool too: outside it, it would bound what many cores can gain.
        def encode(noisy: Channels, known: np.ndarray) -> np.ndarray:
            told = None if noise_powers is None else known
            linear_rows = self.linear.encode_images(self._window_of(noisy), bits - flag, told)
            linear = self.linear.decode_images(linear_rows, bits - flag)
            linear_bits = np.unpackbits(linear_rows, axis=1, count=bits - flag)
            flagged = np.packbits(np.pad(linear_bits, ((0, 0), (flag, 0)), constant_values=1), axis=1)
            fitted = self._fit(noisy, linear, bits, known)
            coded = self.coder.encode(fitted, bits)
            by_paths = self.coder.decode(coded.payloads, bits)
            wins = self._linear_wins(noisy, fitted, by_paths, coded.counts, linear, bits / 5)
            return np.where(wins[:, None], flagged, coded.payloads)

        self.linear.site = self.site
        return map_rows(encode, noisy, _or_unknown(noise_powers, len(noisy)), rows=2 * BATCH)

    def _is_linear(self, rows: np.ndarray) -> np.ndarray:
        flag = self.coder.flag_bits
        return rows[:, 0] >= 256 - (256 >> flag) if flag else rows[:, 0] < 255

    def decode_images(self, rows: np.ndarray, bits: Any) -> Channels:
        images = np.empty((len(rows), self.band_rows, self.shape[1]), np.complex64)
        is_linear = self._is_linear(rows)
        images[~is_linear] = map_rows(lambda some: self.coder.decode(some, bits), rows[~is_linear], rows=8 * BATCH)
        if is_linear.any():
            linear_bits = bits - self.coder.flag_bits
            unflagged = np.packbits(np.unpackbits(rows[is_linear], axis=1)[:, self.coder.flag_bits : bits], axis=1)
            linear = self.linear.decode_images(unflagged[:, : payload_bytes(linear_bits)], linear_bits)
            images[is_linear] = self._widened(linear, self.band_rows)
        return images

    def costs(self) -> tuple[Cost, Cost]:
        half = Cost(self.linear.costs()[0].parameters, None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        settings = {"subcarriers": self.coder.subcarriers, "flag_bits": self.coder.flag_bits}
        return settings, self.coder.tensors() | prefixed("linear", self.linear.state()[1])

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        coder = PathCoder.from_tensors(shape, int(settings["subcarriers"]), int(settings["flag_bits"]), tensors)
        return cls(coder, KltCodec.from_state("klt", shape, {}, under("linear", tensors)))


def _or_unknown(noise_powers: np.ndarray | None, samples: int) -> np.ndarray:
    return np.full(samples, np.nan) if noise_powers is None else noise_powers


def _moved(paths: Paths, first_row: int, band: Band) -> Paths:
    """`paths` of an image that begins at `first_row` of `band`, with delays from the band's own first row."""
    if not first_row:
        return paths
    delays = (paths.delays + first_row + MARGIN) % band.subcarriers - MARGIN
    # Gains have their phases at the centre of the band, which a shift in delay turns.
    turn = np.exp(-1j * np.pi * (delays - paths.delays) * (1 - 1 / (band.uncut or band.subcarriers)))
    return replace(paths, delays=delays, gains=paths.gains * turn)
