"""The Karhunen-Loève transform with a Wiener filter: the best linear codec."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from ancinet.bitstream import scaling
from ancinet.bitstream.quantiser import Quantiser
from ancinet.codecs.base import Cost
from ancinet.codecs.options import RatioOptions
from ancinet.codecs.site import Site
from ancinet.codecs.subspace import principal_components, subspace_noise_power, wiener_gains
from ancinet.codecs.vector import VectorCodec
from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Channels, Shape, Tensors, energies
from ancinet.csi.noise_floor import is_surprising
from ancinet.sources.images import ImagePairs, Images


def examples_wanted(shape: Shape) -> int:
    return min(16_000, 2**25 // (shape[0] * shape[1]))


class KltCodec(VectorCodec):
    name = "klt"
    takes_any_scale = True
    uses_known_noise = True

    def __init__(self, shape: Shape, size: int, components: np.ndarray, shares: np.ndarray) -> None:
        super().__init__(shape)
        self.codeword_size = size
        self.components = components.reshape((size + 1) // 2, shape[0] * shape[1])
        self.shares = shares.reshape(len(self.components))

    @classmethod
    def fit_images(cls, images: Images, options: RatioOptions, site: Site) -> Self:
        size = options.codeword_size(images.shape)
        return cls.of_examples(images.examples(examples_wanted(images.shape)), size, site, images.pairs.rng)

    @classmethod
    def of_examples(
        cls, examples: ImagePairs, size: int, site: Site, rng: np.random.Generator, least_share: float = 0
    ) -> Self:
        """Components with under `least_share` of the energy are left out, which shortens the codeword."""
        _, rows, columns = examples.noisy.shape
        components, shares = principal_components(examples, (size + 1) // 2, rng)
        kept = max(1, int((shares >= least_share).sum()))
        codec = cls((rows, columns), min(size, 2 * kept), components[:kept], shares[:kept])
        codec.site = site
        scaled = scaling.divide(examples.noisy, scaling.peak_scales(examples.noisy))
        codec.quantiser = Quantiser.fit(codec.compress(scaled), rng)
        return codec

    @cached_property
    def _adjoint(self) -> np.ndarray:
        """[entry, component]"""
        return self.components.conj().T

    def compress(self, scaled: Channels, noise_powers: np.ndarray | None = None) -> np.ndarray:
        coefficients = scaled.reshape(len(scaled), self.components.shape[1]) @ self._adjoint
        if noise_powers is None:
            noise_powers = subspace_noise_power(scaled, coefficients, self.shares, self.site.own_floors)
        filtered = coefficients * wiener_gains(scaled, self.shares, noise_powers)
        return filtered.view(np.float32)[:, : self.codeword_size]

    def recognises(self, noisy: Channels) -> np.ndarray:
        entries = self.components.shape[1]
        strong = self.components[: max(1, int((self.shares > 1 / entries).sum()))]
        powers = np.square(np.abs(noisy.reshape(len(noisy), entries) @ strong.conj().T), dtype=np.float64).mean(axis=1)
        return is_surprising(powers * entries / (energies(noisy) + 1e-300), len(strong))

    def expand(self, codewords: np.ndarray) -> Channels:
        coefficients = np.zeros((len(codewords), len(self.components)), np.complex64)
        coefficients.view(np.float32)[:, : self.codeword_size] = codewords  # an odd size lacks the last imaginary part
        return (coefficients @ self.components).reshape(len(codewords), *self.shape)

    def denoise_images(self, noisy: Channels, noise_powers: np.ndarray | None = None) -> Channels:
        return self.decode_images(self.encode_images(noisy, None, noise_powers), None)

    def costs(self) -> tuple[Cost, Cost]:
        half = Cost(2 * self.components.size, 4 * self.components.size)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {"components": self.components.view(np.float32), "encoder.shares": self.shares}
        return {}, tensors | prefixed("quantiser", self.quantiser.tensors())

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        quantiser = Quantiser(**under("quantiser", tensors))
        codec = cls(shape, quantiser.size, tensors["components"].view(np.complex64), tensors["encoder.shares"])
        codec.quantiser = quantiser
        return codec
