"""Layers that train through the Fourier-domain kernels, on the plain layers' own parameters."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.fast import buffers, spectral
from ancinet.networks.fast.emitter import LANES
from ancinet.networks.fast.folding import Layer, folded_branches, folded_parameters, slope_of
from ancinet.networks.fast.kernels import groups_of, strip_step
from ancinet.networks.fast.steps import BINS, PRODUCT_ROWS, WIDE
from ancinet.networks.layers import Unit

TOGETHER = 4  # strips that share each fetch of the filters and of their gradient


class _Convolve(torch.autograd.Function):
    """A convolution with a bias and a leaky ReLU. Given a `residual`, the outputs are summed into a copy of it."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, slope: float, weight: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
        images, (samples, _, *size) = spectral.channels_last(images), images.shape
        residual = None if residual is None else spectral.channels_last(residual)
        result = spectral.new_images((samples, len(weight), *size) if residual is None else residual.shape)
        signs = torch.empty(samples, *size, groups_of(len(weight)), dtype=torch.int16)
        filters, bias = spectral.filters_of(weight), spectral.whole_vectors(bias)
        tensors = {"source": images, "target": result, "filters": filters, "bias": bias, "addend": residual}
        call = spectral.describe(weight.shape, size, slope, signs=signs, target_channels=result.shape[1], **tensors)
        spectral.convolve(call, samples, TOGETHER)
        ctx.save_for_backward(images, weight, signs)
        ctx.slope = slope
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight, signs), gradient = ctx.saved_tensors, spectral.channels_last(gradient)
        (outputs, inputs, height, width), (samples, _, *size) = weight.shape, images.shape
        reverse, sums = weight.transpose(0, 1).flip(2, 3), torch.zeros(groups_of(outputs), WIDE, LANES)
        by_images = filters = products = by_weight = None
        if ctx.needs_input_grad[0]:
            by_images, filters = spectral.new_images(images.shape), spectral.filters_of(reverse)
        if ctx.needs_input_grad[2]:
            shape = 2 * BINS, -(-inputs // PRODUCT_ROWS) * PRODUCT_ROWS, spectral.padded(outputs)
            products = buffers.flat(math.prod(shape)).view(shape).zero_()
        tensors = {"source": gradient, "target": by_images, "filters": filters, "bias": spectral.no_bias(inputs)}
        tensors |= {"gates": signs, "sums": sums, "partner": None if products is None else images, "products": products}
        call = spectral.describe(reverse.shape, size, ctx.slope, source_channels=gradient.shape[1], **tensors)
        spectral.convolve(call, samples, TOGETHER)
        if products is not None:
            by_weight = spectral.taps_of(products, height, width)[:, :, :inputs, :outputs].permute(3, 2, 0, 1).flip(2, 3)
        own_columns = sums.narrow(1, width // 2, strip_step(size[1], width // 2))  # the rest belong to other strips
        by_bias = own_columns.sum(1).flatten()[:outputs]
        return by_images, None, by_weight, by_bias, gradient if ctx.needs_input_grad[4] else None


class _Pointwise(torch.autograd.Function):
    """A 1×1 convolution whose weight is a matrix [output, input], with a bias and a leaky ReLU."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, slope: float, weight: Tensor, bias: Tensor) -> Tensor:
        pixels, ctx.slope = spectral.as_pixels(images), slope
        result = spectral.as_images(
            spectral.product(pixels, weight.T, spectral.whole_vectors(bias), slope), images.shape
        )
        ctx.save_for_backward(pixels, weight, result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        pixels, weight, result = ctx.saved_tensors
        gradient, by_bias = spectral.activation_backward(gradient, result, ctx.slope)
        upstream = spectral.as_pixels(gradient)
        by_weight = spectral.product(pixels.T, upstream).T
        return spectral.as_images(spectral.product(upstream, weight), gradient.shape), None, by_weight, by_bias


def _apply(layer: Layer, images: Tensor) -> Tensor:
    weight, bias = folded_parameters(layer)
    if weight.shape[2:] == (1, 1):
        return _Pointwise.apply(images, slope_of(layer), weight.flatten(1), bias)
    return _Convolve.apply(images, slope_of(layer), weight, bias, None)


class TrainableLayer(nn.Module):
    """Stands in for a convolution, a unit or an Anci-block."""

    def __init__(self, layer: Layer | AnciBlock) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, images: Tensor) -> Tensor:
        layer = self.layer
        if isinstance(layer, Unit) and layer.norm.training:
            return nn.functional.leaky_relu(layer.norm(_apply(layer.conv, images)), layer.slope)
        if not isinstance(layer, AnciBlock):
            return _apply(layer, images)
        if layer.wide.norm.training:
            smooth = TrainableLayer(layer.wide)(images)
            return images + TrainableLayer(layer.medium)(smooth) + TrainableLayer(layer.narrow)(smooth)
        return _Convolve.apply(_apply(layer.wide, images), slope_of(layer.medium), *folded_branches(layer), images)
