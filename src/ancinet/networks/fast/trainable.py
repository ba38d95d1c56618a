"""Layers that train through the Fourier-domain kernels, on the plain layers' own parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.fast import spectral
from ancinet.networks.fast.folding import Layer, folded_parameters, slope_of
from ancinet.networks.layers import Unit


class _Convolve(torch.autograd.Function):
    """Convolutions of one input, which share its transform, each with a bias and a leaky ReLU."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, slope: float, *parameters: Tensor) -> tuple[Tensor, ...]:
        samples, inputs, height, width = ctx.shape = images.shape
        windows, cores = spectral.tiling(height, width)
        spectra, results, ctx.slope = spectral.analyse(images, windows), [], slope
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            filters = spectral.analyse(weight.transpose(0, 1), spectral.kernel_cut(weight.shape[2]))
            mixed = spectral.multiply(spectra, filters, spectra.shape[1], inputs)
            shape = samples, len(weight), height, width
            results.append(spectral.synthesise(mixed, cores, shape, spectral.whole_vectors(bias), slope))
        ctx.save_for_backward(spectra, *parameters[::2], *results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        spectra, *saved = ctx.saved_tensors
        windows, cores = spectral.tiling(*ctx.shape[2:])
        tiles, total, by_parameter = spectra.shape[1], None, []
        for index, gradient in enumerate(gradients):
            weight, result = saved[index], saved[len(gradients) + index]
            (outputs, inputs, size, _), cut = weight.shape, spectral.kernel_cut(weight.shape[2])
            gradient, by_bias = spectral.activation_backward(gradient, result, ctx.slope)
            upstream, by_weight = spectral.analyse(gradient, cores), None
            del gradient  # its buffer, still in cache, serves the next step
            if ctx.needs_input_grad[2 + 2 * index]:
                by_weight = spectral.multiply(spectra.transpose(1, 3), upstream, inputs, tiles)
                by_weight = (
                    spectral.synthesise(by_weight, cut, (inputs, outputs, size, size)).transpose(0, 1).contiguous()
                )
            by_parameter += [by_weight, by_bias]
            if ctx.needs_input_grad[0]:
                mixed = spectral.multiply(upstream, spectral.analyse(weight, cut), tiles, outputs, conjugate=False)
                total = mixed if total is None else total.add_(mixed)
        return None if total is None else spectral.synthesise(total, windows, ctx.shape), None, *by_parameter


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
    return _Convolve.apply(images, slope_of(layer), spectral.square(weight), bias)[0]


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
        parameters = *folded_parameters(layer.medium), *folded_parameters(layer.narrow)
        medium, narrow = _Convolve.apply(_apply(layer.wide, images), slope_of(layer.medium), *parameters)
        return (medium + narrow).add_(images)
