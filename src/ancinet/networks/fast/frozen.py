"""Inference through the Fourier-domain kernels, with normalisation folded into the weights."""

import math
import threading
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.fast import buffers, kernels, spectral
from ancinet.networks.fast.folding import folded_branches, folded_parameters, slope_of

TOGETHER = 1


@dataclass(frozen=True)
class _Convolution:
    shape: tuple[int, ...]  # of its weight
    filters: Tensor
    bias: Tensor
    slope: float
    ends_block: bool  # then its outputs are summed into the input of the convolution before

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, slope: float, ends_block: bool = False) -> Self:
        filters = weight.flatten(1).T.contiguous() if weight[0, 0].numel() == 1 else spectral.filters_of(weight)
        return cls(weight.shape, filters, spectral.whole_vectors(bias), slope, ends_block)

    @property
    def channels(self) -> int:
        return self.shape[1 if self.ends_block else 0]


class FrozenLayers(nn.Module):
    """Stands in for consecutive convolutions, units and Anci-blocks. One call without the GIL runs them all."""

    def __init__(self, layers: list[Any]) -> None:
        super().__init__()
        self.convolutions: list[_Convolution] = []
        self.thread = threading.local()
        for layer in layers:
            first = layer.wide if isinstance(layer, AnciBlock) else layer
            self.convolutions.append(_Convolution.of(*folded_parameters(first), slope_of(first)))
            if isinstance(layer, AnciBlock):
                self.convolutions.append(_Convolution.of(*folded_branches(layer), slope_of(layer.medium), True))

    def _plan(self, size: tuple[int, ...]) -> tuple[np.ndarray, Tensor, list[Tensor]]:
        """This thread's calls for images of `size`, their scratch space, and the buffers that they take in turn."""
        floats = TOGETHER * math.prod(size) * max(each.channels for each in self.convolutions)
        images, calls = [buffers.flat(floats) for _ in range(2)], []
        for index, each in enumerate(self.convolutions):
            # A block ends in the buffer that it began from, and so adds to its input in place.
            places = {"source": images[index % 2], "target": images[1 - index % 2], "addend": each.ends_block}
            held = {"filters": each.filters, "bias": each.bias, "target_channels": each.channels}
            calls.append(spectral.describe(each.shape, size, each.slope, **places, **held))
        scratch = buffers.flat(max(kernels.scratch_bytes(call, TOGETHER) for call in calls) // 4)
        return np.array(calls, kernels.CALL), scratch, images

    def forward(self, images: Tensor) -> Tensor:
        images, size, plans = spectral.channels_last(images), images.shape[2:], vars(self.thread)
        if size not in plans:
            plans[size] = self._plan(size)
        calls, scratch, _ = plans[size]
        outputs = spectral.new_images((len(images), self.convolutions[-1].channels, *size))
        kernels.run_layers(calls, images.data_ptr(), outputs.data_ptr(), len(images), TOGETHER, scratch.data_ptr())
        return outputs
