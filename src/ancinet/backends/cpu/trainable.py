"""Training through the kernels, on the plain layers' own parameters."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cpu import buffers, calls
from ancinet.backends.cpu.calls import Program, taps_of, whole_vectors
from ancinet.backends.cpu.emitter import LANES, groups_of
from ancinet.backends.cpu.fourier import product_rows, strip_step
from ancinet.backends.cpu.limits import MAX_CHANNELS
from ancinet.backends.cpu.steps import BINS, WIDE
from ancinet.backends.folding import folded_convolutions
from ancinet.core.placement import Array

_NO_BIAS = np.zeros(MAX_CHANNELS, np.float32)


class _Sums(NamedTuple):
    """What the way back through one convolution adds up."""

    taps: np.ndarray  # [input, row, column, output]: the weight's gradient, flipped
    gated: np.ndarray  # [group of outputs, position in a strip, lane]: the gradient at the bias


def _channels_last(images: Tensor) -> Tensor:
    """[sample, channel, row, column], stored as the kernels read it."""
    return images.contiguous(memory_format=torch.channels_last)


def _empty_images(shape: tuple[int, ...]) -> Tensor:
    """Uninitialised [sample, channel, row, column], stored channels last, in a recycled buffer."""
    samples, channels, height, width = shape
    sample = height * width * channels
    # Not a view, so that autograd lets a custom function's output be changed in place.
    return torch.from_numpy(buffers.flat(samples * sample)).as_strided_(shape, (sample, 1, width * channels, channels))


class _Convolve(torch.autograd.Function):
    """Consecutive convolutions. `folded` are their weights and biases again, where autograd sees them."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, layers: "TrainableLayers", *folded: Tensor) -> Tensor:
        samples, _, height, width = images.shape
        program = Program()
        # One buffer, which stays in cache, serves each layer's filters in turn.
        room = buffers.flat(max(map(calls.filter_floats, layers.taps)))
        activations = [_channels_last(images)]
        ctx.signs = []
        for convolution, taps in zip(layers.convolutions, layers.taps, strict=True):
            signs = np.empty((samples, height, width, groups_of(len(convolution.weight))), np.int16)
            target = _empty_images((samples, convolution.channels, height, width))
            filters = program.add_filters(taps, room)
            program.add_convolution(
                convolution.weight.shape,
                images.shape,
                source=activations[-1],
                target=target,
                target_channels=convolution.channels,
                filters=filters,
                bias=whole_vectors(convolution.bias.numpy(force=True)),
                slope=convolution.slope,
                signs=signs,
                addend=activations[-2] if convolution.ends_block else None,
            )
            activations.append(target)
            ctx.signs.append(signs)
        program.run()
        ctx.save_for_backward(*activations[:-1])
        ctx.layers = layers
        return activations[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        activations = ctx.saved_tensors
        way_back = _WayBack(ctx.layers, activations, ctx.signs, _channels_last(gradient))
        # Three buffers take turns, since a block's gradient is needed again two convolutions later.
        largest = max(images.numel() for images in activations)
        turns = [buffers.flat(largest) for _ in range(3)]
        images_gradient = _empty_images(activations[0].shape) if ctx.needs_input_grad[0] else None
        weights_learn = ctx.needs_input_grad[2::2]
        all_sums = []
        for index in reversed(range(len(activations))):
            target = turns[index % 3] if index > 0 else images_gradient
            all_sums.append(way_back.add(index, target, weights_learn[index]))
        way_back.program.run()
        gradients: list[Tensor] = []
        for sums in reversed(all_sums):
            gradients += _weight_and_bias_gradients(sums, width=gradient.shape[3])
        return images_gradient, None, *gradients


class _WayBack:
    """The calls that carry a gradient back through the convolutions, added from the last to the first."""

    def __init__(
        self, layers: "TrainableLayers", activations: list[Tensor], signs: list[np.ndarray], gradient: Tensor
    ) -> None:
        self.layers = layers
        self.activations = activations
        self.signs = signs
        self.shape = gradient.shape
        self.gradient: Array | None = gradient
        self.skipped: Array | None = None  # the gradient that goes around the present block
        self.program = Program(goes_back=True)
        self.room = buffers.flat(max(map(calls.filter_floats, layers.reverse_taps)))
        widest = max(product_rows(len(taps)) * groups_of(taps.shape[3]) for taps in layers.taps)
        self.spectra = buffers.flat(2 * BINS * widest * LANES)
        self.spectra.fill(0)

    def add(self, index: int, target: Array | None, learns: bool) -> _Sums:
        """Go back through convolution `index`, into `target` if there is one. The program will fill the sums."""
        convolution = self.layers.convolutions[index]
        outputs, inputs, height, width = convolution.weight.shape
        reverse_shape = inputs, outputs, height, width
        is_direct = self.program.kind_for(*reverse_shape) == calls.DIRECT
        sums = _Sums(np.zeros_like(self.layers.taps[index]), np.zeros((groups_of(outputs), WIDE, LANES), np.float32))
        filters = None
        if target is not None:
            filters = self.program.add_filters(self.layers.reverse_taps[index], self.room)
        self.program.add_convolution(
            reverse_shape,
            self.shape,
            source=self.gradient,
            source_channels=convolution.channels,
            target=target,
            filters=filters,
            bias=_NO_BIAS,
            slope=convolution.slope,
            addend=self.skipped,
            gates=self.signs[index],
            sums=sums.gated,
            partner=self.activations[index] if learns else None,
            products=sums.taps if is_direct else self.spectra,
        )
        if learns and not is_direct:
            self.program.add(
                calls.RESTORE_TAPS, reverse_shape, outputs, source=self.spectra, target=sums.taps, bias=_NO_BIAS
            )
        self.skipped = self.gradient if convolution.ends_block else None
        self.gradient = target
        return sums


def _weight_and_bias_gradients(sums: _Sums, width: int) -> tuple[Tensor, Tensor]:
    # Small arrays go through NumPy, which does not hand the GIL to other threads.
    _, _, kernel_width, outputs = sums.taps.shape
    reach = kernel_width // 2
    own_columns = sums.gated[:, reach : reach + strip_step(width, reach)]  # the rest belong to other strips
    weight = sums.taps[:, ::-1, ::-1].transpose(3, 0, 1, 2).copy()
    bias = own_columns.sum(axis=1).ravel()[:outputs]
    return torch.from_numpy(weight), torch.from_numpy(bias)


class TrainableLayers(nn.Module):
    """Stands in for consecutive convolutions, and for units and Anci-blocks whose statistics are fixed.

    Call `fold` after each change of the parameters. Any number of threads may then run it.
    """

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def fold(self) -> list[Tensor]:
        """Take up the parameters' present values, and return the weights and biases that they come to."""
        self.convolutions = folded_convolutions(self.layers)
        self.folded = [tensor for each in self.convolutions for tensor in (each.weight, each.bias)]
        self.taps = [taps_of(each.weight.numpy(force=True)) for each in self.convolutions]
        self.reverse_taps = [taps[:, ::-1, ::-1].swapaxes(0, 3).copy() for taps in self.taps]
        return self.folded

    def forward(self, images: Tensor) -> Tensor:
        """Images [sample, channel, row, column], to the same with the last layer's channels."""
        return _Convolve.apply(images, self, *self.folded)
