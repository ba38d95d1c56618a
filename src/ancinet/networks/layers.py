"""The pieces that the papers' networks share."""

import math

import torch
from torch import Tensor, nn

SLOPE = 0.3  # of the leaky ReLU, below zero

Kernel = int | tuple[int, int]


def convolution(kernel: Kernel, inputs: int, outputs: int, bias: bool = True) -> nn.Conv2d:
    """A zero-padded convolution from `inputs` to `outputs` channels. `kernel` is a side, or (delay, angle) taps."""
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    return nn.Conv2d(inputs, outputs, (height, width), padding=(height // 2, width // 2), bias=bias)


class Unit(nn.Module):
    """Convolution, batch normalisation and leaky ReLU. A slope of 1 leaves the activation out.

    It takes [sample, inputs, delay, angle] to [sample, outputs, delay, angle].
    """

    def __init__(self, kernel: Kernel, inputs: int, outputs: int, slope: float = SLOPE, bias: bool = True) -> None:
        super().__init__()
        self.conv = convolution(kernel, inputs, outputs, bias)
        self.norm = nn.BatchNorm2d(outputs)
        self.slope = slope

    def forward(self, planes: Tensor) -> Tensor:
        planes = self.norm(self.conv(planes))
        return planes if self.slope == 1 else nn.functional.leaky_relu(planes, self.slope)


class Encoder(nn.Module):
    """Planes [sample, 2, delay, angle] to codewords [sample, size]: `features`, then a dense layer."""

    def __init__(self, features: nn.Module, shape: tuple[int, int], size: int, planes: int = 2) -> None:
        super().__init__()
        self.features = features
        self.shape = shape
        self.dense = nn.Linear(planes * math.prod(shape), size)

    def forward(self, planes: Tensor) -> Tensor:
        return self.dense(self.features(planes).flatten(1))


class Decoder(nn.Module):
    """Codewords [sample, size] to planes [sample, 2, delay, angle]: a dense layer, then `refine`."""

    def __init__(self, refine: nn.Module, shape: tuple[int, int], size: int) -> None:
        super().__init__()
        self.shape = shape
        self.dense = nn.Linear(size, 2 * math.prod(shape))
        self.refine = refine

    def forward(self, codewords: Tensor) -> Tensor:
        return self.refine(self.dense(codewords).unflatten(1, (2, *self.shape)))


class Foreign(nn.Module):
    """Someone else's module, which may rely on contiguous tensors. The tuned path leaves its layers alone."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs.contiguous())


class Rescaled(nn.Module):
    """A module in the units that suit it. The constants are measured on training data, and are not learned."""

    input_gain: Tensor
    output_gain: Tensor
    offset: Tensor

    def __init__(self, inner: nn.Module, outputs: int) -> None:
        """`outputs` is how many numbers `inner` gives for a sample."""
        super().__init__()
        self.inner = inner
        self.register_buffer("input_gain", torch.ones(1))
        self.register_buffer("output_gain", torch.ones(1))
        self.register_buffer("offset", torch.zeros(outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.inner(inputs * self.input_gain)
        return outputs * self.output_gain + self.offset.view(outputs.shape[1:])


def output_layer(inputs: int) -> list[nn.Module]:
    """The last 3×3 convolution and its tanh: [sample, inputs, delay, angle] to [sample, 2, delay, angle]."""
    return [convolution(3, inputs, 2), nn.Tanh()]
