"""Derive a module's outline, by running its own `forward` on a symbol in place of a tensor."""

import copy
from functools import partial
from typing import Any

import torch
from torch import nn

from ancinet.backends.cpu import outline
from ancinet.backends.cpu.limits import takes_weight
from ancinet.backends.cpu.outline import Layer, Outline, Stage, Step
from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.layers import Decoder, Encoder, Unit


def has_kernel(layer: nn.Module) -> bool:
    """Whether `layer` is an Anci-block, or a plain convolution or unit that keeps the image's size."""
    if type(layer) is AnciBlock:
        return True
    conv = layer.conv if type(layer) is Unit else layer
    return (
        type(conv) is nn.Conv2d
        and conv.stride == conv.dilation == (1, 1)
        and conv.groups == 1
        and conv.padding_mode == "zeros"
        and conv.padding in ("same", tuple(size // 2 for size in conv.kernel_size))
        and takes_weight(*conv.weight.shape)
    )


def outline_of(module: nn.Module, network: nn.Module) -> Outline | None:
    """What `module` does, with its layers named as in `network`. None if the kernels cannot do all of it."""
    tracer = _Tracer(network)
    try:
        tracer.end_stage(tracer.run(module, tracer.latest()))
    except (TypeError, AttributeError):  # how Python and PyTorch say that a symbol lacks an operation
        return None
    return tracer.stages


class _Symbol:
    """Images or codewords that a step will give. It has only the operations that the kernels have."""

    def __init__(self, tracer: "_Tracer", stage: Stage, index: int) -> None:
        self.tracer = tracer
        self.stage = stage
        self.index = index

    def __add__(self, other: Any) -> "_Symbol":
        return self.tracer.record(outline.SUM, [self, other])

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.leaky_relu and not kwargs["inplace"]:
            return args[0].tracer.record(outline.SUM, args, slope=float(kwargs["negative_slope"]))
        if function is torch.cat and len(args[0]) == 2 and kwargs == {"dim": 1}:
            return args[0][0].tracer.record(outline.JOIN, args[0])
        return NotImplemented


class _Tracer:
    def __init__(self, network: nn.Module) -> None:
        self.names = {layer: name for name, layer in network.named_modules()}
        self.stages: Outline = []
        self.stage: Stage = []

    def latest(self) -> _Symbol:
        return _Symbol(self, self.stage, len(self.stage))

    def record(self, kind: str, sources: list[_Symbol], **fields: Any) -> _Symbol:
        if any(source.stage is not self.stage for source in sources):
            raise TypeError("a result cannot go around a dense layer")
        self.stage.append(Step(kind, tuple(source.index for source in sources), **fields))
        return self.latest()

    def end_stage(self, result: _Symbol) -> _Symbol:
        """Return `result` as the input of the next stage."""
        if result.stage is not self.stage or result.index != len(self.stage):
            raise TypeError("a stage gives the result of its last step")
        if self.stage:
            self.stages.append(self.stage)
        self.stage = []
        return self.latest()

    def run(self, layer: nn.Module, value: _Symbol) -> _Symbol:
        if type(layer) is AnciBlock:  # its two small kernels share one transform
            smooth = self.run(layer.wide, value)
            small = self._named(layer.medium), self._named(layer.narrow)
            return self.record(outline.BLOCK_END, [smooth, value], layers=small, slope=float(layer.medium.slope))
        if has_kernel(layer):
            slope = float(layer.slope) if type(layer) is Unit else 1.0
            return self.record(outline.CONVOLUTION, [value], layers=(self._named(layer),), slope=slope)
        if type(layer) is nn.Tanh:
            return self.record(outline.TANH, [value])
        if type(layer) is Encoder:
            return self._dense(outline.TO_CODEWORDS, layer, self.run(layer.features, value))
        if type(layer) is Decoder:
            return self.run(layer.refine, self._dense(outline.TO_IMAGES, layer, value))
        if type(layer) in (nn.Sequential, nn.Identity) or type(layer).__module__.startswith("ancinet.networks"):
            return self._with_traced_parts(layer).forward(value)
        raise TypeError(f"there is no kernel for {type(layer).__name__}")

    def _with_traced_parts(self, layer: nn.Module) -> nn.Module:
        """A copy of `layer` whose parts come back to `run`."""
        parts = [part for part in layer.modules() if part is not layer and type(part) is not nn.ModuleList]
        return copy.deepcopy(layer, {id(part): partial(self.run, part) for part in parts})

    def _dense(self, kind: str, half: Encoder | Decoder, value: _Symbol) -> _Symbol:
        if type(half.dense) is not nn.Linear:
            raise TypeError(f"there is no kernel for {type(half.dense).__name__}")
        source = self.end_stage(value)
        return self.end_stage(self.record(kind, [source], layers=(self._named(half.dense),), shape=tuple(half.shape)))

    def _named(self, layer: nn.Module) -> Layer:
        if isinstance(layer, Unit):
            return Layer(self.names[layer.conv], self.names[layer.norm], layer.norm.eps)
        return Layer(self.names[layer])
