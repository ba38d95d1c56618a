"""A dense layer or a convolution, seen as one matrix that acts on each token, pixel or patch."""

import math
from typing import Any

from torch import Tensor, nn

from ancinet.networks.anatomy import CONVOLUTIONS

QUIET = 0.01  # what is kept of weights that are replaced; at zero, a ReLU behind them would never learn


def has_matrix(layer: Any) -> bool:
    """Whether a `MatrixView` can be had of `layer`."""
    if not isinstance(layer, CONVOLUTIONS):
        return isinstance(layer, nn.Linear)
    is_plain = layer.groups == 1 and set(layer.dilation) == {1}
    return is_plain and all(taps.stop <= size for taps, size in zip(_taps(layer), layer.kernel_size, strict=True))


def _taps(conv: Any) -> list[slice]:
    """Those that cover one stride of the image and no more: at stride 1, the centre."""
    firsts = conv.padding
    if isinstance(firsts, str):
        firsts = [(size - 1) // 2 for size in conv.kernel_size]
    return [slice(first, first + stride) for first, stride in zip(firsts, conv.stride, strict=True)]


class MatrixView:
    """A strided convolution takes a patch of the stride's size at a time, and a transposed one gives such a patch."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.is_dense = isinstance(layer, nn.Linear)
        self.is_transposed = getattr(layer, "transposed", False)
        self.taps = () if self.is_dense else tuple(_taps(layer))
        self.patch = tuple(getattr(layer, "stride", ()))
        self.pixel = (1,) * len(self.patch)
        self.outputs = len(layer.weight)
        self.inputs = layer.weight.shape[1] * math.prod(self.patch)
        if self.is_transposed:
            self.inputs, self.outputs = self.outputs, self.inputs

    def input_rows(self, values: Tensor) -> Tensor:
        """What the layer takes, as [row, inputs]."""
        return self._rows(values, self.pixel if self.is_transposed else self.patch)

    def output_rows(self, values: Tensor) -> Tensor:
        """What the layer gives, as [row, outputs]."""
        return self._rows(values, self.patch if self.is_transposed else self.pixel)

    def _rows(self, values: Tensor, block: tuple[int, ...]) -> Tensor:
        if self.is_dense:
            return values.flatten(0, -2)
        for axis, step in enumerate(block, start=2):
            values = values.unfold(axis, step, step)
        last_position = len(block)
        return values.movedim(1, last_position + 1).flatten(0, last_position).flatten(1)

    def set(self, matrix: Tensor) -> None:
        """Make the layer act as `matrix` [outputs, inputs]."""
        self.layer.weight *= QUIET
        acting = self.layer.weight[(..., *self.taps)]
        acting += (matrix.T if self.is_transposed else matrix).reshape(acting.shape)
