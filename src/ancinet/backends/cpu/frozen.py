"""Inference through the kernels, from an outline and the weights that it names. Nothing here needs PyTorch.

The kernels work on bare addresses, so every size is checked here against the arrays themselves.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from ancinet.backends.convolution import NORM_NUMBERS, Convolution, normalised
from ancinet.backends.cpu import buffers, calls, outline
from ancinet.backends.cpu.calls import Program, whole_vectors
from ancinet.backends.cpu.emitter import LANES
from ancinet.backends.cpu.limits import BATCH_PIXELS, takes_weight
from ancinet.backends.cpu.outline import Layer, Outline, Stage, Step
from ancinet.backends.cpu.partner import SharedCalls
from ancinet.core.arrays import Tensors
from ancinet.core.threads import map_rows


class Frozen:
    """A network on float32 arrays, with its normalisation folded in. Any number of threads may run it."""

    def __init__(self, stages: Outline, weights: Tensors) -> None:
        with np.errstate(all="ignore"):  # impossible weights show in the result, which codecs check
            self.stages = [_frozen_stage(stage, weights) for stage in stages]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Take and return either images [sample, row, column, channel] or codewords [sample, size]."""
        for stage in self.stages:
            values = stage(values)
        return values

    def run(self, inputs: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """On every core. Take and return either complex64 channels [sample, *shape] or codewords [sample, size]."""
        return map_rows(self._on_channels, inputs, rows=max(1, BATCH_PIXELS // math.prod(shape)))

    def _on_channels(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "c":
            values = np.ascontiguousarray(values)[..., None].view(np.float32)
        values = self(values)
        return values.view(np.complex64)[..., 0] if values.ndim == 4 else values


class _Plan(NamedTuple):
    """A stage's calls for one shape of sample, ready to run."""

    calls: SharedCalls
    result_shape: tuple[int, ...]


class _FrozenStage:
    """One list of calls."""

    def __init__(self) -> None:
        self.thread = threading.local()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        plans: dict[Any, _Plan] = vars(self.thread)  # a plan holds buffers, so each thread has its own
        shape = inputs.shape[1:]
        if shape not in plans:
            program, result_shape = self.plan(shape)
            plans[shape] = _Plan(SharedCalls(program), result_shape)
        plan = plans[shape]
        inputs = np.ascontiguousarray(inputs, np.float32)
        outputs = np.empty((len(inputs), *plan.result_shape), np.float32)
        plan.calls.run_on(inputs, outputs)
        return outputs

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        """The calls for one sample of `shape`, and the shape of their result."""
        raise NotImplementedError


def _frozen_stage(stage: Stage, weights: Tensors) -> _FrozenStage:
    if stage[0].kind in (outline.TO_CODEWORDS, outline.TO_IMAGES):
        return _Dense(stage[0], weights)
    return _Steps(stage, weights)


class _Filters(NamedTuple):
    """A convolution, and its weight in the form that its kernel multiplies by."""

    convolution: Convolution
    values: np.ndarray


class _Steps(_FrozenStage):
    """Convolutions, and what lies between them."""

    def __init__(self, stage: Stage, weights: Tensors) -> None:
        super().__init__()
        self.steps = _reading_input_once(stage)
        self.filters: dict[Step, _Filters] = {}
        program = Program()
        for step in self.steps:
            if step.layers:
                convolution = _convolution(step, weights)
                taps = calls.taps_of(convolution.weight)
                values = program.add_filters(taps, buffers.aligned(calls.filter_floats(taps), np.float32))
                self.filters[step] = _Filters(convolution, values)
        if program.calls:
            program.run()

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        channels = [shape[-1]]  # of the input, and then of each step's result
        for step in self.steps:
            channels.append(self._result_channels(step, [channels[source] for source in step.sources]))
        height, width = shape[:2] if len(shape) == 3 else (math.prod(shape[:-1]), 1)
        places = _places(self.steps, max(channels[1:]) * height * width)
        program = Program()
        for result, step in enumerate(self.steps, start=1):
            source, *others = step.sources
            source_shape = 1, channels[source], height, width
            addend = places[others[0]] if others else None
            fields = {"source": places[source], "addend": addend, "target": places[result], "slope": step.slope}
            if step in self.filters:
                convolution, filters = self.filters[step]
                fields |= {"filters": filters, "bias": whole_vectors(convolution.bias)}
                program.add_convolution(
                    convolution.weight.shape, source_shape, target_channels=channels[result], **fields
                )
            else:
                program.add(_CALLS[step.kind], source_shape, channels[result], **fields)
        return program, (*shape[:-1], channels[-1])

    def _result_channels(self, step: Step, given: list[int]) -> int:
        if step.kind == outline.JOIN:
            return sum(given)
        taken = given[0]
        made = given[0]
        if step in self.filters:
            convolution = self.filters[step].convolution
            taken = convolution.weight.shape[1]
            made = convolution.channels
        if set(given) != {taken}:
            raise ValueError(f"a {step.kind} of {taken} channels is given {given}")
        return made


_CALLS = {outline.TANH: calls.TANH, outline.SUM: calls.SUM, outline.JOIN: calls.JOIN}


def _reading_input_once(stage: Stage) -> Stage:
    """Only the first call is told where the input lies. If others need it too, that call makes a copy."""
    if sum(step.sources.count(0) for step in stage) == 1:
        return stage
    later = [step._replace(sources=tuple(source + 1 for source in step.sources)) for step in stage]
    return [Step(outline.SUM, sources=(0,)), *later]


def _places(steps: Stage, floats: int) -> list[np.ndarray | None]:
    """None for the input, then a buffer for each step's result. They take turns, so that few need stay in cache."""
    last_reader = {source: index for index, step in enumerate(steps) for source in step.sources}
    places: list[np.ndarray | None] = [None]
    free: list[np.ndarray | None] = []
    for index, step in enumerate(steps):
        finished = [source for source in dict.fromkeys(step.sources) if source > 0 and last_reader[source] == index]
        # A residual is added in place, where nothing else needs it.
        if step.kind in (outline.BLOCK_END, outline.SUM) and step.sources[-1] in finished:
            free.append(places[finished.pop()])
        places.append(free.pop() if free else buffers.flat(floats))
        free += [places[source] for source in finished]
    return places


def _convolution(step: Step, weights: Tensors) -> Convolution:
    weight, bias = _folded(step.layers[0], weights)
    ends_block = step.kind == outline.BLOCK_END
    if ends_block:  # its two kernels go side by side, with the smaller one padded
        narrow_weight, narrow_bias = _folded(step.layers[1], weights)
        margins = [((wide - narrow) // 2,) * 2 for wide, narrow in zip(weight.shape, narrow_weight.shape, strict=True)]
        weight = np.concatenate([weight, np.pad(narrow_weight, margins)])
        bias = np.concatenate([bias, narrow_bias])
    fills_block = not ends_block or weight.shape[:2] == (2 * LANES, LANES)
    if not (takes_weight(*weight.shape) and bias.shape == weight.shape[:1] and fills_block):
        raise ValueError(f"there is no kernel for {step.layers[0].name}, whose weight is {weight.shape}")
    return Convolution(weight, bias, step.slope, ends_block)


def _folded(layer: Layer, weights: Tensors) -> tuple[np.ndarray, np.ndarray]:
    weight = weights[f"{layer.name}.weight"].astype(np.float32)
    bias = _bias(layer, weights)
    if layer.norm is None:
        return weight, bias
    norm = {name: weights[f"{layer.norm}.{name}"].astype(np.float32) for name in NORM_NUMBERS}
    return normalised(weight, bias, norm, layer.epsilon)


def _bias(layer: Layer, weights: Tensors) -> np.ndarray:
    zeros = np.zeros(len(weights[f"{layer.name}.weight"]))
    return weights.get(f"{layer.name}.bias", zeros).astype(np.float32)


class _Dense(_FrozenStage):
    """A dense layer from or to images."""

    def __init__(self, step: Step, weights: Tensors) -> None:
        super().__init__()
        layer = step.layers[0]
        matrix = weights[f"{layer.name}.weight"].astype(np.float16, copy=False)
        outputs, self.inputs = matrix.shape
        bias = _bias(layer, weights).reshape(outputs)
        # PyTorch's images have their channels first, and the kernels' have them last.
        if step.kind == outline.TO_IMAGES:
            matrix = np.moveaxis(matrix.reshape(-1, *step.shape, self.inputs), 0, 2)
            bias = np.moveaxis(bias.reshape(-1, *step.shape), 0, 2)
        else:
            matrix = np.moveaxis(matrix.reshape(outputs, -1, *step.shape), 1, 3)
        self.result_shape = bias.shape
        self.bias = whole_vectors(bias.ravel())
        groups = whole_vectors(matrix.reshape(outputs, self.inputs).T).reshape(self.inputs, -1, LANES).swapaxes(0, 1)
        self.filters = buffers.aligned(groups.size, np.float16).reshape(groups.shape)
        self.filters[:] = groups

    def plan(self, shape: tuple[int, ...]) -> tuple[Program, tuple[int, ...]]:
        inputs = math.prod(shape)
        if inputs != self.inputs:
            raise ValueError(f"this layer takes {self.inputs} numbers, not {inputs}")
        program = Program()
        program.add(calls.DENSE, (1, inputs, 1, 1), math.prod(self.result_shape), filters=self.filters, bias=self.bias)
        return program, self.result_shape
