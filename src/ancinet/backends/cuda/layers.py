"""A network's layers in the form that suits tensor cores: folded, padded, channels last and in reduced precision."""

from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn import functional

from ancinet.backends.cpu.tracing import has_kernel
from ancinet.backends.folding import Convolution, folded_convolutions
from ancinet.backends.rebuild import rebuild
from ancinet.backends.replicas import Replicas
from ancinet.networks.layers import Foreign, Unit

CHANNEL_MULTIPLE = 8  # what tensor cores work on

Forward = Callable[[nn.Module, Tensor, torch.dtype], Tensor]


def can_compile(device: torch.device) -> bool:
    """Whether `torch.compile` has what it needs here: Triton, and a GPU recent enough for bfloat16."""
    if device.type != "cuda" or find_spec("triton") is None:
        return False
    return torch.cuda.is_bf16_supported(including_emulation=False)


def for_training(module: nn.Module, precision: torch.dtype, fixed_statistics: bool, compiled: bool) -> nn.Module:
    """A copy of `module` on its own parameters, whose convolutions run in `precision`. Dense layers keep float32."""

    def stack(*layers: nn.Module) -> nn.Module:
        sequence = nn.Sequential(*layers)
        # Statistics that follow the batch cannot be folded into a convolution.
        follows_batch = any(isinstance(layer, Unit) and layer.training for layer in sequence.modules())
        forward: Forward = _autocast if follows_batch else _folded
        return _Reduced(sequence, torch.compile(forward, dynamic=False) if compiled else forward, precision)

    def foreign(layer: nn.Module) -> nn.Module:
        return _Reduced(layer, _autocast, precision)

    shared = Replicas(module, 1, kernels=False, fixed_statistics=fixed_statistics).modules[0]
    stacked = rebuild(shared, has_kernel, stack, join_runs=True)
    return rebuild(stacked, lambda layer: isinstance(layer, Foreign), foreign)


class _Reduced(nn.Module):
    """Takes and gives float32, and works in `precision` between."""

    def __init__(self, layers: nn.Module, run: Forward, precision: torch.dtype) -> None:
        super().__init__()
        self.layers = layers
        self.run = run
        self.precision = precision

    def forward(self, inputs: Tensor) -> Tensor:
        return self.run(self.layers, inputs, self.precision)


def _autocast(layers: nn.Module, inputs: Tensor, precision: torch.dtype) -> Tensor:
    if precision == torch.float32:
        return layers(inputs)
    if inputs.ndim == 4:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    # A graph must cast the weights anew at each replay, so no cast may come from the cache.
    with torch.autocast(inputs.device.type, precision, cache_enabled=False):
        return layers(inputs).float()


def _folded(layers: nn.Module, planes: Tensor, precision: torch.dtype) -> Tensor:
    planes = planes.to(precision)
    block_input = planes
    for convolution in folded_convolutions(layers.children()):
        result = _convolve(planes, convolution)
        if convolution.ends_block:
            medium, narrow = result.chunk(2, dim=1)
            result = block_input + medium + narrow
        block_input = planes
        planes = result
    return planes.float()


def _convolve(planes: Tensor, convolution: Convolution) -> Tensor:
    weight = convolution.weight.to(planes.dtype)
    outputs, inputs, height, width = weight.shape
    extra_inputs = -inputs % CHANNEL_MULTIPLE
    extra_outputs = -outputs % CHANNEL_MULTIPLE
    if extra_inputs:
        planes = functional.pad(planes, (0, 0, 0, 0, 0, extra_inputs))
    if extra_inputs or extra_outputs:
        weight = functional.pad(weight, (0, 0, 0, 0, 0, extra_inputs, 0, extra_outputs))
    result = functional.conv2d(
        planes.contiguous(memory_format=torch.channels_last),
        weight.contiguous(memory_format=torch.channels_last),
        padding=(height // 2, width // 2),
    )
    result = result[:, :outputs] + convolution.bias.to(planes.dtype).view(1, -1, 1, 1)
    return result if convolution.slope == 1 else functional.leaky_relu(result, convolution.slope)
