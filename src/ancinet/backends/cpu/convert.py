"""Rebuild a network from the fastest layers that its device and image size allow."""

import copy
from collections.abc import Callable
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.backends.cpu.folding import folded_unit
from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.layers import Autoencoder, Decoder, Encoder, Foreign, Unit

MIN_PIXELS = 256  # below this, most of a tile is padding


def uses_kernels(device: torch.device, shape: tuple[int, int]) -> bool:
    """Whether the Fourier-domain kernels beat PyTorch's own here."""
    vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and vectors and min(shape) >= 12 and shape[0] * shape[1] >= MIN_PIXELS


def _has_kernel(layer: nn.Module) -> bool:
    from ancinet.backends.cpu.calls import MAX_CHANNELS, MAX_REACH

    if type(layer) is AnciBlock:
        return True
    conv = layer.conv if type(layer) is Unit else layer
    return (
        type(conv) is nn.Conv2d
        and (conv.stride, conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
        and all(size % 2 and size // 2 <= MAX_REACH for size in conv.kernel_size)
        and conv.padding in ("same", tuple(size // 2 for size in conv.kernel_size))
        and max(conv.in_channels, conv.out_channels) <= MAX_CHANNELS
    )


def rebuild(
    module: nn.Module, replaces: Callable[[nn.Module], bool], make: Callable[..., nn.Module], into_foreign: bool = False
) -> nn.Module:
    """Put `make(layer)` in the place of every layer that `replaces` picks."""
    if replaces(module):
        return make(module)
    if isinstance(module, Foreign) and not into_foreign:
        return module
    for name, child in module.named_children():
        setattr(module, name, rebuild(child, replaces, make, into_foreign))
    return module


def folded(module: nn.Module) -> nn.Module:
    """An inference copy of `module` made of plain PyTorch layers."""
    return rebuild(copy.deepcopy(module).eval(), lambda layer: type(layer) is Unit, folded_unit).requires_grad_(False)


def _replace_runs(
    module: nn.Module, replaces: Callable[[nn.Module], bool], make: Callable[..., nn.Module]
) -> nn.Module:
    """Put `make(layers)` in the place of every run of consecutive layers that `replaces` picks."""
    if replaces(module):
        return make([module])
    if type(module) is nn.Sequential:
        runs = [(picked, list(run)) for picked, run in groupby(module, replaces)]
        parts = (
            [make(run)] if picked else [_replace_runs(each, replaces, make) for each in run] for picked, run in runs
        )
        return nn.Sequential(*chain(*parts))
    for name, child in () if isinstance(module, Foreign) else module.named_children():
        setattr(module, name, _replace_runs(child, replaces, make))
    return module


def for_inference(module: nn.Module, device: torch.device, kernels: bool) -> nn.Module:
    """A frozen copy of `module`, safe to call from many threads."""
    if not kernels:
        return folded(module).to(device)
    from ancinet.backends.cpu.frozen import FrozenLayers  # loads Numba

    layers = nn.Sequential(*_in_sequence(copy.deepcopy(module).to(device).eval().requires_grad_(False)))
    return _replace_runs(layers, lambda layer: _has_kernel(layer) or type(layer) is nn.Tanh, FrozenLayers)


def _in_sequence(module: nn.Module) -> list[nn.Module]:
    """The layers that `module` runs one after another, with its dense layers frozen."""
    from ancinet.backends.cpu.frozen import FrozenDense  # loads Numba

    if type(module) is Encoder:
        weight = module.dense.weight.unflatten(1, (-1, *module.shape))
        return [*_in_sequence(module.features), FrozenDense(weight, module.dense.bias)]
    if type(module) is Decoder:
        weight, bias = (each.unflatten(0, (-1, *module.shape)) for each in (module.dense.weight, module.dense.bias))
        return [FrozenDense(weight, bias), *_in_sequence(module.refine)]
    if isinstance(module, Autoencoder):
        return [*_in_sequence(module.handset), *_in_sequence(module.decoder)]
    return [layer for child in module for layer in _in_sequence(child)] if type(module) is nn.Sequential else [module]


class Replicas:
    """Copies of `module` on its own parameters, for threads to train. The first shares its running statistics too."""

    def __init__(self, module: nn.Module, count: int, kernels: bool, fixed_statistics: bool) -> None:
        first = _copy(module, *module.parameters(), *module.buffers()).train()
        for layer in first.modules():
            own = list(layer.parameters())
            if (isinstance(layer, Unit) and fixed_statistics) or (own and not any(each.requires_grad for each in own)):
                layer.eval()
        self.runs: list[Any] = []
        if kernels:
            first = _replace_runs(
                first, lambda layer: _has_kernel(layer) and (fixed_statistics or type(layer) is nn.Conv2d), self._run
            )
        self.modules = [first, *(_copy(first, *first.parameters(), *self.runs) for _ in range(count - 1))]
        folded_away = {parameter for run in self.runs for parameter in run.parameters()}
        self.plain = [parameter for parameter in module.parameters() if parameter not in folded_away]

    def _run(self, layers: list[nn.Module]) -> nn.Module:
        from ancinet.backends.cpu.trainable import TrainableLayers  # loads Numba

        self.runs.append(TrainableLayers(layers))
        return self.runs[-1]

    def fold(self) -> list[Tensor]:
        """Fold once for all copies, before each step. Return what they compute with, and take gradients by."""
        return [tensor for tensor in chain(self.plain, *(run.fold() for run in self.runs)) if tensor.requires_grad]


def _copy(module: nn.Module, *shared: Any) -> nn.Module:
    return copy.deepcopy(module, {id(each): each for each in shared})
