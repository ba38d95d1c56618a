"""Inference through the kernels, with normalisation folded into the weights."""

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.networks.ancinet import WIDTH, AnciBlock
from ancinet.networks.fast import buffers, calls
from ancinet.networks.fast.calls import Program, channels_last, whole_vectors
from ancinet.networks.fast.emitter import LANES
from ancinet.networks.fast.folding import Convolution, folded_convolutions


class FrozenLayers(nn.Module):
    """Stands in for consecutive convolutions, units and Anci-blocks. Each sample goes through them all in turn."""

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.convolutions, program, self.thread = folded_convolutions(layers), Program(), threading.local()
        if isinstance(layers[0], AnciBlock):  # it adds to its input in place, so it needs a copy
            self.convolutions.insert(0, Convolution(torch.eye(WIDTH)[..., None, None], torch.zeros(WIDTH), 1.0))
        all_taps = (calls.taps_of(each.weight) for each in self.convolutions)
        self.filters = [program.add_filters(taps, torch.empty(calls.filter_floats(taps))) for taps in all_taps]
        if program.calls:
            program.run()

    def _plan(self, height: int, width: int) -> tuple[np.ndarray, Tensor, Program]:
        most, program = max(each.channels for each in self.convolutions), Program()
        images = [buffers.flat(most * height * width) for _ in range(2)]
        for index, (each, filters) in enumerate(zip(self.convolutions, self.filters, strict=True)):
            # A block ends in the buffer that it began from, so it adds to its input in place.
            source, target = images[index % 2], images[1 - index % 2]
            places = {"source": source, "target": target, "addend": target if each.ends_block else None}
            fields: dict[str, Any] = {"filters": filters, "bias": whole_vectors(each.bias), "slope": each.slope}
            program.add_convolution(each.weight.shape, (1, 0, height, width), target_channels=each.channels, **places, **fields)
        return *program.prepare(), program

    def forward(self, images: Tensor) -> Tensor:
        images, size, plans = channels_last(images), images.shape[2:], vars(self.thread)
        if size not in plans:
            plans[size] = self._plan(*size)
        (records, scratch, _), outputs = plans[size], buffers.images((len(images), self.convolutions[-1].channels, *size))
        records["source"][0], records["target"][-1] = images.data_ptr(), outputs.data_ptr()
        calls.make_calls(records, len(images), scratch.data_ptr())
        return outputs


class FrozenDense(nn.Module):
    """Stands in for a dense layer on [sample, input]."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.outputs, self.bias = layer.out_features, whole_vectors(layer.bias)
        self.filters = whole_vectors(layer.weight.half().T).unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs, program = torch.empty(len(inputs), self.outputs), Program()
        fields = {"source": inputs.contiguous(), "target": outputs, "filters": self.filters, "bias": self.bias}
        program.add(calls.DENSE, (*inputs.shape, 1, 1), self.outputs, **fields)
        program.run()
        return outputs
