"""A convolution with its batch normalisation folded in, whether its numbers are NumPy's or PyTorch's."""

from collections.abc import Mapping
from typing import NamedTuple

from ancinet.core.placement import Array

NORM_NUMBERS = "weight", "bias", "running_mean", "running_var"  # of a batch normalisation, as PyTorch names them


class Convolution(NamedTuple):
    """A convolution, its bias and a leaky ReLU."""

    weight: Array  # [output, input, row, column]
    bias: Array  # [output]
    slope: float
    ends_block: bool = False  # then its two halves of outputs are added to the input of the convolution before

    @property
    def channels(self) -> int:
        """Of its result."""
        outputs, inputs = self.weight.shape[:2]
        return inputs if self.ends_block else outputs


def normalised(weight: Array, bias: Array, norm: Mapping[str, Array], epsilon: float) -> tuple[Array, Array]:
    """The weight and bias that include the normalisation after them. `norm` has its `NORM_NUMBERS`."""
    gain = norm["weight"] * (norm["running_var"] + epsilon) ** -0.5
    centred_bias = bias - norm["running_mean"]
    return weight * gain.reshape(-1, 1, 1, 1), norm["bias"] + centred_bias * gain
