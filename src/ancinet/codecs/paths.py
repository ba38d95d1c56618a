"""The path codec. For each sample it sends paths or a linear code, whichever comes out closer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ancinet.bitstream.reports import payload_bytes
from ancinet.codecs.base import MAX_BITS, Codec, Cost, Examples
from ancinet.codecs.linear import KltCodec
from ancinet.codecs.subspace import principal_components
from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Channels, Shape, Tensors, energies
from ancinet.core.threads import map_rows, spans, thread_map
from ancinet.multipath.coder import BATCH, Fitted, PathCoder, Paths
from ancinet.multipath.learning import learn_array, learn_coder

LINEAR_SIZE = 256
LEAST_SHARE = 1e-5  # weaker components only blur the quantiser's classes
PATH_FREEDOM = 2.5  # complex numbers' worth of noise that a path absorbs: its gain, its position and its selection
TRIAL_BITS, TRIAL_SAMPLES = (64, 256), 256


class PathCodec(Codec):
    name = "paths"
    min_bits = 40
    default_bits = 2048
    trims_payloads = True

    def __init__(self, coder: PathCoder, linear: KltCodec) -> None:
        super().__init__(linear.shape)
        self.coder, self.linear = coder, linear

    @staticmethod
    def examples_wanted(shape: Shape) -> int:
        return KltCodec.examples_wanted(shape)

    @classmethod
    def fit(cls, examples: Examples, size: int, rng: np.random.Generator) -> Self:
        linear = KltCodec.fit(examples, min(max(size, LINEAR_SIZE), 2 * examples.noisy[0].size), rng, LEAST_SHARE)
        codec, trial = cls(learn_coder(examples.noisy), linear), examples.noisy[-TRIAL_SAMPLES:]
        share = np.mean([codec._is_linear(codec._encode(trial, bits)) for bits in TRIAL_BITS])
        flag_bits = 0 if share > 7 / 8 else int(np.clip(np.rint(-np.log2(share + 1e-3)), 1, 6))
        return cls(replace(codec.coder, flag_bits=flag_bits), linear)

    @classmethod
    def fit_denoiser(cls, examples: Examples, rng: np.random.Generator) -> Callable[[Channels], Channels]:
        """`denoise` alone, which needs no tables or quantiser and so is learned in seconds."""
        (_, rows, columns), size = examples.noisy.shape, min(LINEAR_SIZE, 2 * examples.noisy[0].size)
        linear = KltCodec((rows, columns), size, *principal_components(examples, size // 2, rng))
        return cls(learn_array(examples.noisy), linear).denoise

    def paths(self, noisy: Any) -> list[Paths]:
        """The paths fitted to each sample of `noisy`, complex [sample, delay, angle], strongest first."""
        samples, limit = self.check(noisy), self.coder.most_paths(MAX_BITS)

        def fit(span: slice) -> list[Paths]:
            fitted = self.coder.fit(samples[span], limit)
            return [self.coder.paths_of(fitted, index) for index in range(len(fitted.counts))]

        return [paths for some in thread_map(fit, spans(len(samples), BATCH)) for paths in some]

    def _linear_wins(
        self, noisy: Channels, fitted: Fitted, by_paths: Channels, counts: Any, linear: Channels, most: float
    ) -> Any:
        """By Stein's estimate of the error: the distance from the noisy sample, plus twice the noise absorbed."""
        shares, noise = self.linear.shares, fitted.noises[:, None]
        absorbed = np.minimum((shares / (shares + noise)).sum(axis=1), most) - PATH_FREEDOM * counts
        return energies(noisy - linear) + 2 * absorbed * fitted.noises * fitted.norms**2 < energies(noisy - by_paths)

    def _denoise(self, noisy: Channels) -> Channels:
        def denoise(noisy: Channels, linear: Channels) -> Channels:
            fitted = self.coder.fit(noisy, self.coder.most_paths(MAX_BITS))
            by_paths = self.coder.render(fitted)
            return np.where(
                self._linear_wins(noisy, fitted, by_paths, fitted.counts, linear, np.inf)[:, None, None],
                linear,
                by_paths,
            )

        return map_rows(denoise, noisy, self.linear._denoise(noisy), rows=BATCH)

    def _encode(self, noisy: Channels, bits: Any) -> np.ndarray:
        flag = self.coder.flag_bits
        linear_rows = self.linear._encode(noisy, bits - flag)
        flagged = np.pad(np.unpackbits(linear_rows, axis=1, count=bits - flag), ((0, 0), (flag, 0)), constant_values=1)

        def encode(noisy: Channels, linear: Channels, linear_rows: np.ndarray) -> np.ndarray:
            fitted = self.coder.fit(noisy, self.coder.most_paths(bits))
            payloads, _, counts = self.coder.encode(fitted, bits)
            wins = self._linear_wins(noisy, fitted, self.coder.decode(payloads, bits), counts, linear, bits / 5)
            return np.where(wins[:, None], linear_rows, payloads)

        return map_rows(
            encode, noisy, self.linear._decode(linear_rows, bits - flag), np.packbits(flagged, axis=1), rows=BATCH
        )

    def _is_linear(self, rows: np.ndarray) -> np.ndarray:
        flag = self.coder.flag_bits
        return rows[:, 0] >= 256 - (256 >> flag) if flag else rows[:, 0] < 255

    def _decode(self, rows: np.ndarray, bits: Any) -> Channels:
        channels, is_linear, flag = (
            np.empty((len(rows), *self.shape), np.complex64),
            self._is_linear(rows),
            self.coder.flag_bits,
        )
        channels[~is_linear] = map_rows(lambda some: self.coder.decode(some, bits), rows[~is_linear], rows=8 * BATCH)
        if is_linear.any():
            linear_rows = np.packbits(np.unpackbits(rows[is_linear], axis=1)[:, flag:bits], axis=1)
            channels[is_linear] = self.linear._decode(linear_rows[:, : payload_bytes(bits - flag)], bits - flag)
        return channels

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
