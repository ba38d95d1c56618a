"""The quantisers of precoder networks. A precoder has no scale, so they take a `Quantiser`'s but send none."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ancinet.bitstream.bit_fields import pack_fields, unpack_fields
from ancinet.bitstream.quantiser import Quantiser
from ancinet.core.arrays import Tensors
from ancinet.core.errors import AncinetError

if TYPE_CHECKING:
    from ancinet.bitstream.quantiser_kernels import Model

TWO_BIT = "2-bit"
ENTROPY = "entropy"
LEVEL_BITS = 2
LEVELS = 2**LEVEL_BITS
EDGE = float(np.log(3))  # where the sigmoid is 3/4


class UnscaledQuantiser(Quantiser):
    """The entropy coder of the channel networks, for any budget."""

    def kernel_model(self, bits: int) -> "Model":
        return super().kernel_model(bits)._replace(scales=1)

    def pack(self, codewords: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
        return super().pack(codewords, np.zeros_like(scales), bits)


@dataclass(frozen=True, eq=False)
class ScalarQuantiser:
    """3GPP's: each number passes through a sigmoid, and goes to the nearest of 1/8, 3/8, 5/8 and 7/8.

    The sigmoid takes (codeword − `mean`) × `gain`. A level comes back along its tangent, in the codeword's units.
    """

    mean: np.ndarray  # [size]
    gain: np.ndarray  # [size]

    def __post_init__(self) -> None:
        are_floats = self.mean.dtype.kind == self.gain.dtype.kind == "f"
        if not (are_floats and self.mean.ndim == 1 and self.gain.shape == self.mean.shape and np.all(self.gain > 0)):
            raise AncinetError("the model's quantiser is not valid")

    @classmethod
    def fit(cls, codewords: np.ndarray, rng: np.random.Generator) -> "ScalarQuantiser":
        """With edges at one deviation of `codewords` [sample, size], which is the best for a Gaussian."""
        deviations = np.maximum(codewords.std(axis=0), 1e-6)
        return cls(codewords.mean(axis=0), (EDGE / deviations).astype(np.float32))

    @property
    def size(self) -> int:
        return len(self.mean)

    def tensors(self) -> Tensors:
        """What a model file holds: the arguments of the constructor."""
        return {"mean": self.mean, "gain": self.gain}

    def pack(self, codewords: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
        """Payloads, uint8 [sample, ⌈bits / 8⌉], of `codewords` [sample, size]."""
        levels = np.digitize((codewords - self.mean) * self.gain, [-EDGE, 0, EDGE])
        return pack_fields(levels, [LEVEL_BITS] * self.size, bits)

    def unpack(self, payloads: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """Undo `pack`: codewords [sample, size], and zeros [sample] for their scales."""
        levels = unpack_fields(payloads, [LEVEL_BITS] * self.size)
        codewords = from_levels(levels, self.mean, self.gain)
        return codewords.astype(np.float32), np.zeros(len(payloads), np.float32)


def from_levels(levels: Any, mean: Any, gain: Any) -> Any:
    """The codewords that `levels` (0 to 3) stand for, as arrays or as tensors."""
    return mean + (levels - (LEVELS - 1) / 2) / gain


QUANTISERS: dict[str, Any] = {TWO_BIT: ScalarQuantiser, ENTROPY: UnscaledQuantiser}
