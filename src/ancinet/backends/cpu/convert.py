"""Which layers the processor's kernels can run, and a network rebuilt from them. Numba loads only once it is needed."""

import copy

import torch
from torch import nn

from ancinet.backends.rebuild import rebuild
from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.layers import Decoder, Encoder, Unit

# Below these, most of a tile is padding.
MIN_SIDE = 12
MIN_PIXELS = 256

# Wide vectors, fused multiply-adds, and conversion from half precision, without which the kernels cannot be linked.
NEEDED_FEATURES = {"avx2", "fma", "f16c"}


def uses_kernels(device: torch.device, shape: tuple[int, int]) -> bool:
    """Whether the Fourier-domain kernels beat PyTorch's own here, on images of `shape` (delay, angle)."""
    is_large = min(shape) >= MIN_SIDE and shape[0] * shape[1] >= MIN_PIXELS
    if device.type != "cpu" or not is_large:
        return False
    from ancinet.core.jit import processor_features

    return NEEDED_FEATURES.issubset(processor_features())


def has_kernel(layer: nn.Module) -> bool:
    """Whether `layer` is an Anci-block, or a plain convolution or unit that keeps the image's size."""
    from ancinet.backends.cpu.calls import MAX_CHANNELS, MAX_REACH

    if type(layer) is AnciBlock:
        return True
    conv = layer.conv if type(layer) is Unit else layer
    return (
        type(conv) is nn.Conv2d
        and conv.stride == conv.dilation == (1, 1)
        and conv.groups == 1
        and conv.padding_mode == "zeros"
        and all(size % 2 == 1 and size // 2 <= MAX_REACH for size in conv.kernel_size)
        and conv.padding in ("same", tuple(size // 2 for size in conv.kernel_size))
        and max(conv.in_channels, conv.out_channels) <= MAX_CHANNELS
    )


def with_frozen_kernels(module: nn.Module) -> nn.Module:
    """An inference copy of `module` on the processor, which uses the kernels wherever there is one."""
    from ancinet.backends.cpu.frozen import FrozenLayers

    plain = copy.deepcopy(module).cpu().eval().requires_grad_(False)
    layers = nn.Sequential(*_in_sequence(plain))
    return rebuild(layers, lambda layer: has_kernel(layer) or type(layer) is nn.Tanh, FrozenLayers, join_runs=True)


def _in_sequence(module: nn.Module) -> list[nn.Module]:
    """The layers that `module` runs one after another, with its dense layers frozen."""
    from ancinet.backends.cpu.frozen import FrozenDense

    if type(module) is Encoder:
        weight = module.dense.weight.unflatten(1, (-1, *module.shape))
        return [*_in_sequence(module.features), FrozenDense(weight, module.dense.bias)]
    if type(module) is Decoder:
        weight = module.dense.weight.unflatten(0, (-1, *module.shape))
        bias = module.dense.bias.unflatten(0, (-1, *module.shape))
        return [FrozenDense(weight, bias), *_in_sequence(module.refine)]
    if isinstance(module, Autoencoder):
        return [*_in_sequence(module.handset), *_in_sequence(module.decoder)]
    if type(module) is nn.Sequential:
        return [layer for child in module for layer in _in_sequence(child)]
    return [module]
