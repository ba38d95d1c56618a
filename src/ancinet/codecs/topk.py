"""Keep the largest entries, at three numbers each: position, real part and imaginary part."""

from typing import Any, ClassVar, Self

import numpy as np

from ancinet.bitstream import scaling
from ancinet.bitstream.bit_fields import pack_fields, unpack_fields
from ancinet.bitstream.reports import payload_bytes
from ancinet.codecs.base import Cost
from ancinet.codecs.image import ImageCodec
from ancinet.codecs.options import RatioOptions
from ancinet.codecs.site import Site
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.sources.images import Images

PRECISIONS = range(3, 11)  # bits for each part of an entry; the encoder picks the best for each sample
PRECISION_BITS = 3
SCALE_BITS = 10


class TopKCodec(ImageCodec):
    name = "topk"
    unused_pair_options: ClassVar[tuple[str, ...]] = "cnr", "noise", "fixed_noise", "noisy"
    codeword_size: int

    def __init__(self, shape: Shape, size: int) -> None:
        super().__init__(shape)
        self.codeword_size = size
        self.entries = shape[0] * shape[1]
        self.kept = size // 3
        if not 1 <= self.kept <= self.entries:
            raise AncinetError(f"topk needs three numbers an entry, and this ratio gives {size}")
        self.position_bits = (self.entries - 1).bit_length()
        one_entry = PRECISION_BITS + SCALE_BITS + self.position_bits + 2 * PRECISIONS[0]
        self.min_bits = max(ImageCodec.min_bits, one_entry)

    @classmethod
    def fit_images(cls, images: Images, options: RatioOptions, site: Site) -> Self:
        return cls(images.shape, options.codeword_size(images.shape))

    @staticmethod
    def row_worth(profile: np.ndarray) -> np.ndarray:
        return np.ones(len(profile))

    def encode_images(self, noisy: Channels, bits: int | None, noise_powers: np.ndarray | None = None) -> np.ndarray:
        scales = scaling.peak_scales(noisy)
        if bits is not None:
            codes = scaling.scale_codes(scales, SCALE_BITS)
            scales = scaling.scale_values(codes, SCALE_BITS)
        flat = scaling.divide(noisy, scales).reshape(len(noisy), self.entries)
        weakness = -np.abs(flat)
        positions = np.argpartition(weakness, self.kept - 1)[:, : self.kept]
        positions = np.take_along_axis(positions, np.take_along_axis(weakness, positions, 1).argsort(), 1)
        values = np.take_along_axis(flat, positions, 1)
        if bits is not None:
            return self._pack(codes, positions, values, bits)
        padding = np.zeros((len(noisy), self.codeword_size % 3))
        return np.column_stack([positions, values.real, values.imag, padding, scales]).astype(np.float32)

    def _widths(self, precision: int, bits: int) -> tuple[int, list[int]]:
        """How many entries fit, and the widths of the payload's fields."""
        count = min(self.kept, (bits - PRECISION_BITS - SCALE_BITS) // (self.position_bits + 2 * precision))
        return count, [PRECISION_BITS, SCALE_BITS] + [self.position_bits] * count + [precision] * (2 * count)

    def _pack(self, codes: np.ndarray, positions: np.ndarray, values: np.ndarray, bits: int) -> np.ndarray:
        payloads = np.empty((len(codes), payload_bytes(bits)), np.uint8)
        best_gains = np.full(len(codes), -np.inf)
        for index, precision in enumerate(PRECISIONS):
            count, widths = self._widths(precision, bits)
            parts = np.ascontiguousarray(values[:, :count]).view(np.float32)
            middle = 2 ** (precision - 1)
            levels = np.clip(np.rint(parts / _step(precision)), -middle, middle - 1)
            gains = (parts**2 - (parts - levels * _step(precision)) ** 2).sum(axis=1)
            fields = [np.full(len(codes), index), codes, positions[:, :count], levels + middle]
            is_better = gains > best_gains
            payloads[is_better] = pack_fields(np.column_stack(fields).astype(np.int64)[is_better], widths, bits)
            best_gains = np.maximum(best_gains, gains)
        return payloads

    def decode_images(self, rows: np.ndarray, bits: int | None) -> Channels:
        if bits is None:
            positions, real, imaginary = np.split(rows[:, : 3 * self.kept], 3, axis=1)
            return self._place(positions, real + 1j * imaginary, rows[:, -1])
        images = np.empty((len(rows), *self.shape), np.complex64)
        chosen = rows[:, 0] >> (8 - PRECISION_BITS)
        for index, precision in enumerate(PRECISIONS):
            count, widths = self._widths(precision, bits)
            fields = unpack_fields(rows[chosen == index], widths)
            scales = scaling.scale_values(fields[:, 1], SCALE_BITS)
            positions = fields[:, 2 : 2 + count]
            parts = (fields[:, 2 + count :] - 2 ** (precision - 1)) * _step(precision)
            images[chosen == index] = self._place(positions, parts[:, ::2] + 1j * parts[:, 1::2], scales)
        return images

    def _place(self, positions: np.ndarray, values: np.ndarray, scales: np.ndarray) -> Channels:
        flat = np.zeros((len(values), self.entries), np.complex64)
        np.put_along_axis(flat, positions.clip(0, self.entries - 1).astype(np.int64), values, axis=1)
        return scaling.multiply(flat.reshape(len(values), *self.shape), scales)

    def costs(self) -> tuple[Cost, Cost]:
        return Cost(0, 2 * self.entries), Cost(0, 0)

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"size": self.codeword_size}, {}

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        return cls(shape, int(settings["size"]))


def _step(precision: int) -> float:
    return 2 / scaling.HEADROOM / 2**precision
