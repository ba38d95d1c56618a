"""The kernels as operations on tensors. Images are float32 [sample, channel, row, column], stored channels last."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ancinet.networks.fast import buffers, kernels
from ancinet.networks.fast.emitter import LANES
from ancinet.networks.fast.kernels import Call
from ancinet.networks.fast.steps import BINS, ROW_BINS, TALL, WIDE

MAX_REACH = 4  # of a kernel from its centre
MAX_CHANNELS = 256


def padded(channels: int) -> int:
    """`channels`, rounded up to whole vectors."""
    return kernels.groups_of(channels) * LANES


def whole_vectors(values: Tensor) -> Tensor:
    """`values`, with the last axis padded so that the kernels can read it a vector at a time."""
    missing = -values.shape[-1] % LANES
    return torch.nn.functional.pad(values, (0, missing)) if missing else values


@cache
def no_bias(channels: int) -> Tensor:
    return torch.zeros(padded(channels))


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def new_images(shape: tuple[int, ...]) -> Tensor:
    """Uninitialised images."""
    samples, channels, height, width = shape
    sample = height * width * channels
    return buffers.empty(shape, (sample, 1, width * channels, channels), samples * sample)


@cache
def _basis(height: int, width: int) -> Tensor:
    """The conjugate spectrum of each tap of a kernel, [bin × part, tap]."""
    row_bin, column_bin, row, column = np.ogrid[:ROW_BINS, :TALL, :height, :width]
    angles = 2 * np.pi * (column * (row_bin / ROW_BINS - 0.5 / WIDE) + row * column_bin / TALL)
    return torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], 2, dtype=np.float32).reshape(2 * BINS, -1))


def filters_of(weight: Tensor) -> Tensor:
    """The spectra of a convolution's weight. Half precision keeps them near the core, with an error near −70 dB."""
    taps = whole_vectors(weight.permute(2, 3, 1, 0)).reshape(weight[0, 0].numel(), -1)
    return product(_basis(*weight.shape[2:]), taps).half()


def taps_of(products: Tensor, height: int, width: int) -> Tensor:
    """The correlation [row, column, ...] whose conjugate spectra are `products` [bin × part, ...]."""
    taps = product(_basis(height, width).T, products.flatten(1)) / BINS
    return taps.view(height, width, *products.shape[1:])


def describe(weight_shape: tuple[int, ...], size: tuple[int, ...], slope: float, **rest: Any) -> Call:
    """The call of a convolution on images of `size`. Tensors among the `rest` must outlive it."""
    outputs, inputs, height, width = weight_shape
    fields = {"source": 0, "target": 0, "source_channels": inputs, "target_channels": outputs}
    fields |= {name: value.data_ptr() if isinstance(value, Tensor) else value or 0 for name, value in rest.items()}
    fields |= {"height": size[0], "width": size[1], "reach_down": height // 2, "reach_across": width // 2}
    return Call(inputs=inputs, outputs=outputs, slope=slope, **fields)


def convolve(call: Call, samples: int, together: int) -> None:
    scratch = buffers.flat(kernels.scratch_bytes(call, together) // 4)
    kernels.convolve(np.array([call], kernels.CALL), 0, samples, together, scratch.data_ptr())


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, slope: float = 1.0) -> Tensor:
    """leaky ReLU(a @ b + bias) for narrow matrices, on which BLAS libraries are slow."""
    b, rows, columns = b.contiguous(), a.shape[0], b.shape[1]
    bias = no_bias(columns) if bias is None else bias
    out = buffers.empty((rows, columns), (columns, 1), rows * columns)
    source = a.data_ptr(), 4 * a.stride(0), 4 * a.stride(1)
    kernels.pointwise(source, b.data_ptr(), out.data_ptr(), (rows, b.shape[0], columns), bias.data_ptr(), slope)
    return out


def as_pixels(images: Tensor) -> Tensor:
    """Images as a matrix [pixel, channel]."""
    return channels_last(images).permute(0, 2, 3, 1).view(-1, images.shape[1])


def as_images(pixels: Tensor, like: tuple[int, ...]) -> Tensor:
    """Undo `as_pixels` in place, for images with the samples, rows and columns of the shape `like`."""
    (samples, _, height, width), channels = like, pixels.shape[1]
    return pixels.as_strided_(
        (samples, channels, height, width), (height * width * channels, 1, width * channels, channels)
    )


def activation_backward(gradient: Tensor, result: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """The gradients before a leaky ReLU that gave `result`: for each pixel, and summed for the bias."""
    gradient, out, channels = channels_last(gradient), new_images(result.shape), result.shape[1]
    sums = torch.zeros(padded(channels))
    pixels = result.numel() // channels
    kernels.gate(gradient.data_ptr(), result.data_ptr(), out.data_ptr(), sums.data_ptr(), (pixels, channels), slope)
    return out, sums[:channels]
