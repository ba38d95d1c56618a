"""Layers for inference through the Fourier-domain kernels, with normalisation folded into the weights."""

import threading
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.fast import buffers, kernels, spectral
from ancinet.networks.fast.folding import Layer, folded_parameters, slope_of


class FrozenUnit(nn.Module):
    """Stands in for a convolution or a unit."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        weight, bias = folded_parameters(layer)
        weight, self.bias, self.slope = spectral.square(weight), spectral.whole_vectors(bias), slope_of(layer)
        self.outputs, self.inputs, self.size = weight.shape[:3]
        if self.size == 1:
            self.filters = weight.flatten(1).T.contiguous()
        else:
            # Half precision keeps a whole network's spectra in cache, and its error is near −70 dB.
            spectra = spectral.analyse(weight.transpose(0, 1), spectral.kernel_cut(self.size))
            self.filters = spectra.to(torch.half, memory_format=torch.contiguous_format)

    def filter(self, spectra: Tensor, like: Tensor, residual: Tensor | None = None) -> Tensor:
        """The layer's output plus `residual`, given the spectra of its input `like`."""
        samples, _, height, width = like.shape
        mixed = spectral.multiply(spectra, self.filters, spectra.shape[1], self.inputs)
        shape = samples, self.outputs, height, width
        return spectral.synthesise(mixed, spectral.tiling(height, width)[1], shape, self.bias, self.slope, residual)

    def forward(self, images: Tensor) -> Tensor:
        if self.size > 1:
            return self.filter(_analyse(images), images)
        pixels = spectral.product(spectral.as_pixels(images), self.filters, self.bias, self.slope)
        return spectral.as_images(pixels, images.shape)


class FrozenBlock(nn.Module):
    """Stands in for an Anci-block, whose two small kernels share one transform."""

    def __init__(self, block: AnciBlock) -> None:
        super().__init__()
        self.units = FrozenUnit(block.wide), FrozenUnit(block.medium), FrozenUnit(block.narrow)

    def forward(self, images: Tensor) -> Tensor:
        wide, medium, narrow = self.units
        smooth = _analyse(wide.forward(images))
        return narrow.filter(smooth, images, residual=medium.filter(smooth, images, residual=images))


def _analyse(images: Tensor) -> Tensor:
    return spectral.analyse(images, spectral.tiling(images.shape[2], images.shape[3])[0])


class Replayed(nn.Module):
    """Consecutive frozen layers. Their kernel calls are recorded once for each batch size, to spare Python."""

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers, self.thread = nn.Sequential(*layers), threading.local()

    def forward(self, images: Tensor) -> Tensor:
        tapes: dict[Any, Any] = vars(self.thread)
        if images.shape in tapes:
            tape, inputs, outputs = tapes[images.shape]
            inputs.copy_(images)
            kernels.replay(*tape)
        else:
            inputs = torch.empty_like(images, memory_format=torch.channels_last).copy_(images)
            with buffers.recording() as calls:
                outputs = self.layers(inputs)
            tapes[images.shape] = kernels.as_tape(calls), inputs, outputs
        return outputs.clone()


def replay_runs(module: nn.Module) -> nn.Module:
    """Wrap every run of frozen layers inside `module`."""

    def is_frozen(layer: nn.Module) -> bool:
        return isinstance(layer, FrozenUnit | FrozenBlock)

    if is_frozen(module):
        return Replayed([module])
    if type(module) is nn.Sequential:
        runs = [
            [Replayed(list(run))] if frozen else map(replay_runs, list(run))
            for frozen, run in groupby(module, is_frozen)
        ]
        return nn.Sequential(*(layer for run in runs for layer in run))
    for name, child in module.named_children():
        setattr(module, name, replay_runs(child))
    return module
