"""Codecs whose feedback is a vector of floats and a scale, with one quantiser to turn those into bits."""

from abc import abstractmethod

import numpy as np

from ancinet.bitstream import scaling
from ancinet.bitstream.quantiser import Quantiser, rounded_scales
from ancinet.codecs.image import ImageCodec
from ancinet.core.arrays import Channels


class VectorCodec(ImageCodec):
    codeword_size: int
    quantiser: Quantiser
    takes_any_scale = False  # then the codeword can make up for the rounding of the scale

    @abstractmethod
    def compress(self, scaled: Channels, noise_powers: np.ndarray | None = None) -> np.ndarray:
        """Scaled samples to float32 codewords [sample, size]. `noise_powers` are scaled too."""

    @abstractmethod
    def expand(self, codewords: np.ndarray) -> Channels:
        """Codewords to scaled samples."""

    def encode_images(self, noisy: Channels, bits: int | None, noise_powers: np.ndarray | None = None) -> np.ndarray:
        scales = scaling.peak_scales(noisy)
        if bits is not None and self.takes_any_scale:
            scales = rounded_scales(scales, bits)
        if noise_powers is not None:
            noise_powers = noise_powers / np.where(scales > 0, scales, 1).astype(np.float64) ** 2
        codewords = self.compress(scaling.divide(noisy, scales), noise_powers)
        return np.column_stack([codewords, scales]) if bits is None else self.quantiser.pack(codewords, scales, bits)

    def decode_images(self, rows: np.ndarray, bits: int | None) -> Channels:
        codewords, scales = (rows[:, :-1], rows[:, -1]) if bits is None else self.quantiser.unpack(rows, bits)
        return scaling.multiply(self.expand(np.ascontiguousarray(codewords)), scales)
