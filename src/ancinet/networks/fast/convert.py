"""Rebuild a network from the fastest layers that its device and image size allow."""

import copy
from collections.abc import Callable
from itertools import chain, groupby

import torch
from torch import nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.fast.folding import folded_unit
from ancinet.networks.layers import Foreign, Unit

MIN_PIXELS = 256  # below this, most of a tile is padding


def uses_kernels(device: torch.device, shape: tuple[int, int]) -> bool:
    """Whether the Fourier-domain kernels beat PyTorch's own here."""
    vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and vectors and min(shape) >= 12 and shape[0] * shape[1] >= MIN_PIXELS


def _has_kernel(layer: nn.Module) -> bool:
    from ancinet.networks.fast.spectral import MAX_REACH, MAX_CHANNELS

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


def for_inference(module: nn.Module, device: torch.device, kernels: bool) -> nn.Module:
    """A frozen copy of `module`, safe to call from many threads."""
    if not kernels:
        return folded(module).to(device)
    return _freeze(copy.deepcopy(module).to(device).eval().requires_grad_(False))


def _freeze(module: nn.Module) -> nn.Module:
    """Replace each run of layers that have kernels."""
    from ancinet.networks.fast.frozen import FrozenLayers  # loads Numba

    if _has_kernel(module):
        return FrozenLayers([module])
    if type(module) is nn.Sequential:
        runs = [[FrozenLayers(list(run))] if fast else map(_freeze, list(run)) for fast, run in groupby(module, _has_kernel)]
        return nn.Sequential(*chain(*runs))
    for name, child in () if isinstance(module, Foreign) else module.named_children():
        setattr(module, name, _freeze(child))
    return module


def for_training(module: nn.Module, kernels: bool, share_buffers: bool) -> nn.Module:
    """A replica of `module` on the same parameters. One replica shares the running statistics; the rest keep theirs."""
    shared = [*module.parameters(), *(module.buffers() if share_buffers else ())]
    replica = copy.deepcopy(module, {id(tensor): tensor for tensor in shared})
    if not kernels:
        return replica
    from ancinet.networks.fast.trainable import TrainableLayer  # loads Numba

    return rebuild(replica, _has_kernel, TrainableLayer)
