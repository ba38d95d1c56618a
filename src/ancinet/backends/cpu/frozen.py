"""Inference through the kernels, with normalisation folded into the weights."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cpu import buffers, calls
from ancinet.backends.cpu.calls import Program, whole_vectors
from ancinet.backends.cpu.emitter import LANES
from ancinet.backends.folding import Convolution, folded_convolutions
from ancinet.networks.ancinet import WIDTH, AnciBlock


class _Plan(NamedTuple):
    """A layer's calls for one shape of sample, ready to run."""

    records: np.ndarray
    scratch: Tensor
    result_shape: tuple[int, ...]
    program: Program  # keeps alive what the records point into


class _Stage(NamedTuple):
    """A convolution, and its weight in the form that its kernel multiplies by."""

    convolution: Convolution
    filters: Any


class Frozen(nn.Module):
    """A layer on float32 arrays, whose images are [sample, row, column, channel]. It takes tensors too."""

    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.local()

    def on_array(self, inputs: np.ndarray) -> np.ndarray:
        """Run on images [sample, row, column, channel] or on codewords [sample, size]."""
        plans: dict[Any, _Plan] = vars(self.thread)  # a plan holds buffers, so each thread has its own
        shape = inputs.shape[1:]
        if shape not in plans:
            program, result_shape = self.plan(shape)
            plans[shape] = _Plan(*program.prepare(), result_shape, program)
        plan = plans[shape]
        inputs = np.ascontiguousarray(inputs, np.float32)
        outputs = np.empty((len(inputs), *plan.result_shape), np.float32)
        calls.run_on(plan.records, inputs.ctypes.data, outputs.ctypes.data, len(inputs), plan.scratch.data_ptr())
        return outputs

    def forward(self, inputs: Tensor) -> Tensor:
        """Run on images [sample, channel, row, column] or on codewords [sample, size]."""
        if inputs.ndim == 4:
            inputs = inputs.permute(0, 2, 3, 1)
        outputs = self.on_array(inputs.numpy())
        if outputs.ndim == 4:
            outputs = outputs.transpose(0, 3, 1, 2)
        return torch.from_numpy(outputs)

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        """The calls for one sample of `shape`, and the shape of their result."""
        raise NotImplementedError


class FrozenLayers(Frozen):
    """Stands in for consecutive convolutions, units, Anci-blocks and tanh."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.stages: list[_Stage | None] = []  # None is tanh
        program = Program()
        if isinstance(layers[0], AnciBlock):  # it works in place, so it needs a copy of the input
            identity = Convolution(torch.eye(WIDTH)[..., None, None], torch.zeros(WIDTH), slope=1.0)
            self._add_stage(identity, program)
        for layer in layers:
            if isinstance(layer, nn.Tanh):
                self.stages.append(None)
            else:
                for convolution in folded_convolutions([layer]):
                    self._add_stage(convolution, program)
        if program.calls:
            program.run()

    def _add_stage(self, convolution: Convolution, program: Program) -> None:
        """Its filters are ready once `program` has run."""
        taps = calls.taps_of(convolution.weight)
        filters = program.add_filters(taps, torch.empty(calls.filter_floats(taps)))
        self.stages.append(_Stage(convolution, filters))

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        height, width, channels = shape
        most_channels = max(stage.convolution.channels if stage else channels for stage in self.stages)
        source = buffers.flat(most_channels * height * width)
        target = buffers.flat(most_channels * height * width)
        program = Program()
        for stage in self.stages:
            source_shape = 1, channels, height, width
            if stage is None:
                program.add(calls.TANH, source_shape, channels, source=source, target=target)
            else:
                convolution = stage.convolution
                channels = convolution.channels
                program.add_convolution(
                    convolution.weight.shape,
                    source_shape,
                    source=source,
                    target=target,
                    target_channels=channels,
                    filters=stage.filters,
                    bias=whole_vectors(convolution.bias),
                    slope=convolution.slope,
                    # A block ends in the buffer that it began from, so it adds to its input in place.
                    addend=target if convolution.ends_block else None,
                )
            source, target = target, source
        return program, (height, width, channels)


class FrozenDense(Frozen):
    """A dense layer from or to images. `weight` is [*outputs, *inputs], with images as [channel, row, column]."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        # The kernels' images have their channels last.
        makes_images = bias.ndim == 3
        if makes_images:
            weight = weight.movedim(0, 2)
            bias = bias.movedim(0, 2)
        else:
            weight = weight.movedim(1, 3)
        self.result_shape = tuple(bias.shape)
        self.bias = whole_vectors(bias.flatten())
        matrix = weight.half().reshape(bias.numel(), -1)
        self.filters = whole_vectors(matrix.T).unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        inputs = math.prod(shape)
        if inputs != self.filters.shape[1]:
            raise ValueError(f"this layer takes {self.filters.shape[1]} numbers, not {inputs}")
        program = Program()
        program.add(calls.DENSE, (1, inputs, 1, 1), math.prod(self.result_shape), filters=self.filters, bias=self.bias)
        return program, self.result_shape
