"""Inference through the kernels, with normalisation folded into the weights."""

import math
import threading
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cpu import buffers, calls
from ancinet.backends.cpu.calls import Program, whole_vectors
from ancinet.backends.cpu.emitter import LANES
from ancinet.backends.cpu.folding import Convolution, folded_convolutions
from ancinet.networks.ancinet import WIDTH, AnciBlock


class Frozen(nn.Module):
    """A layer on float32 arrays, whose images are [sample, row, column, channel]. It takes tensors too."""

    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.local()

    def on_array(self, inputs: np.ndarray) -> np.ndarray:
        plans: dict[Any, Any] = vars(self.thread)
        shape = inputs.shape[1:]
        if shape not in plans:
            program, result = self.plan(shape)
            plans[shape] = *program.prepare(), result, program
        (records, scratch, result, _), inputs = plans[shape], np.ascontiguousarray(inputs, np.float32)
        outputs = np.empty((len(inputs), *result), np.float32)
        calls.run_on(records, inputs.ctypes.data, outputs.ctypes.data, len(inputs), scratch.data_ptr())
        return outputs

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.on_array((inputs.permute(0, 2, 3, 1) if inputs.ndim == 4 else inputs).numpy())
        return torch.from_numpy(outputs.transpose(0, 3, 1, 2) if outputs.ndim == 4 else outputs)

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        """The calls for one sample of `shape`, and the shape of their result."""
        raise NotImplementedError


class FrozenLayers(Frozen):
    """Stands in for consecutive convolutions, units, Anci-blocks and tanh."""

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.stages: list[tuple[Convolution, Any] | None] = []  # a convolution and its filters, or tanh
        program = Program()
        for is_tanh, run in groupby(layers, lambda layer: isinstance(layer, nn.Tanh)):
            convolutions = [] if is_tanh else folded_convolutions(run)
            if is_tanh:
                self.stages += [None for _ in run]
            elif not self.stages and isinstance(layers[0], AnciBlock):  # it works in place, so it needs a copy
                convolutions.insert(0, Convolution(torch.eye(WIDTH)[..., None, None], torch.zeros(WIDTH), 1.0))
            for each in convolutions:
                taps = calls.taps_of(each.weight)
                self.stages.append((each, program.add_filters(taps, torch.empty(calls.filter_floats(taps)))))
        if program.calls:
            program.run()

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        (height, width, channels), program = shape, Program()
        most = max(stage[0].channels if stage else channels for stage in self.stages)
        images = [buffers.flat(most * height * width) for _ in range(2)]
        for index, stage in enumerate(self.stages):
            fields: dict[str, Any] = {"source": images[index % 2], "target": images[1 - index % 2]}
            if stage is None:
                program.add(calls.TANH, (1, channels, height, width), channels, **fields)
                continue
            (each, fields["filters"]), channels = stage, stage[0].channels
            # A block ends in the buffer that it began from, so it adds to its input in place.
            fields |= {"addend": fields["target"] if each.ends_block else None, "target_channels": channels}
            fields |= {"bias": whole_vectors(each.bias), "slope": each.slope}
            program.add_convolution(each.weight.shape, (1, 0, height, width), **fields)
        return program, (height, width, channels)


class FrozenDense(Frozen):
    """A dense layer from or to images. `weight` is [*outputs, *inputs], with images as [channel, row, column]."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        if bias.ndim == 3:
            weight, bias = weight.movedim(0, 2), bias.movedim(0, 2)
        else:
            weight = weight.movedim(1, 3)
        self.result, self.bias = tuple(bias.shape), whole_vectors(bias.flatten())
        matrix = weight.half().reshape(bias.numel(), -1)
        self.filters = whole_vectors(matrix.T).unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        program, inputs = Program(), (1, math.prod(shape), 1, 1)
        if inputs[1] != self.filters.shape[1]:
            raise ValueError(f"this layer takes {self.filters.shape[1]} numbers, not {inputs[1]}")
        program.add(calls.DENSE, inputs, math.prod(self.result), filters=self.filters, bias=self.bias)
        return program, self.result
