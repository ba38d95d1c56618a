"""Training through the kernels, on the plain layers' own parameters."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cpu import buffers, calls, direct
from ancinet.backends.cpu.calls import Program, channels_last, taps_of, whole_vectors
from ancinet.backends.cpu.emitter import LANES
from ancinet.backends.cpu.folding import folded_convolutions
from ancinet.backends.cpu.fourier import groups_of, product_rows, strip_step
from ancinet.backends.cpu.steps import BINS, WIDE

_NO_BIAS = torch.zeros(calls.MAX_CHANNELS)


class _Convolve(torch.autograd.Function):
    """Consecutive convolutions. `folded` are their weights and biases again, where autograd sees them."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, layers: "TrainableLayers", *folded: Tensor) -> Tensor:
        (samples, _, *size), program, convolutions = images.shape, Program(), layers.convolutions
        # One buffer, which stays in cache, serves each layer's filters in turn.
        room = buffers.flat(max(map(calls.filter_floats, layers.taps)))
        stages, signs = [channels_last(images)], []
        for each, taps in zip(convolutions, layers.taps, strict=True):
            signs.append(np.empty((samples, *size, groups_of(len(each.weight))), np.int16))
            stages.append(buffers.images((samples, each.channels, *size)))
            fields: dict[str, Any] = {"filters": program.add_filters(taps, room), "slope": each.slope}
            fields |= {"bias": whole_vectors(each.bias), "signs": signs[-1], "target_channels": each.channels}
            fields |= {"source": stages[-2], "target": stages[-1], "addend": stages[-3] if each.ends_block else None}
            program.add_convolution(each.weight.shape, images.shape, **fields)
        program.run()
        ctx.save_for_backward(*stages[:-1])
        ctx.layers, ctx.signs = layers, signs
        return stages[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        stages, program, layers = ctx.saved_tensors, Program(), ctx.layers
        room = buffers.flat(max(map(calls.filter_floats, layers.reverse_taps)))
        widest = max(product_rows(len(taps)) * groups_of(taps.shape[3]) for taps in layers.taps)
        products = buffers.flat(2 * BINS * widest * LANES).zero_()
        turns = [buffers.flat(max(stage.numel() for stage in stages)) for _ in range(3)]
        by_images = buffers.images(stages[0].shape) if ctx.needs_input_grad[0] else None
        source, later, found = channels_last(gradient), None, []
        for index, each in reversed(list(enumerate(layers.convolutions))):
            (outputs, inputs, height, width), target = each.weight.shape, turns[index % 3] if index else by_images
            shape, taps = (inputs, outputs, height, width), np.zeros_like(layers.taps[index])
            learns, is_direct = ctx.needs_input_grad[2 + 2 * index], direct.is_direct(*shape)
            sums = np.zeros((groups_of(outputs), WIDE, LANES), np.float32)
            fields: dict[str, Any] = {"source": source, "target": target, "addend": later, "bias": _NO_BIAS}
            fields |= {"gates": ctx.signs[index], "slope": each.slope, "sums": sums, "source_channels": each.channels}
            fields |= {"filters": None if target is None else program.add_filters(layers.reverse_taps[index], room)}
            fields |= {"partner": stages[index], "products": taps if is_direct else products} if learns else {}
            program.add_convolution(shape, gradient.shape, **fields)
            if learns and not is_direct:
                program.add(calls.RESTORE_TAPS, shape, outputs, source=products, target=taps, bias=_NO_BIAS)
            source, later = target, source if each.ends_block else None  # type: ignore[assignment]
            found.append((taps, sums))
        program.run()
        return by_images, None, *chain(*(_gradients(taps, sums, gradient.shape[3]) for taps, sums in reversed(found)))


def _gradients(taps: np.ndarray, sums: np.ndarray, width: int) -> tuple[Tensor, Tensor]:
    """Those of a weight and its bias. Small arrays go through NumPy, which does not hand the GIL to other threads."""
    reach, outputs = taps.shape[2] // 2, taps.shape[3]
    own_columns = sums[:, reach : reach + strip_step(width, reach)]  # the rest belong to other strips
    by_weight, by_bias = taps[:, ::-1, ::-1].transpose(3, 0, 1, 2).copy(), own_columns.sum(axis=1).ravel()[:outputs]
    return torch.from_numpy(by_weight), torch.from_numpy(by_bias)


class TrainableLayers(nn.Module):
    """Stands in for consecutive convolutions, and for units and Anci-blocks whose statistics are fixed.

    Call `fold` after each change of the parameters. Any number of threads may then run it.
    """

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def fold(self) -> list[Tensor]:
        """Take up the parameters' present values, and return the weights and biases that they come to."""
        self.convolutions = folded_convolutions(self.layers)
        self.folded = [tensor for each in self.convolutions for tensor in (each.weight, each.bias)]
        self.taps = [taps_of(each.weight) for each in self.convolutions]
        self.reverse_taps = [taps_of(each.weight.detach().transpose(0, 1).flip(2, 3)) for each in self.convolutions]
        return self.folded

    def forward(self, images: Tensor) -> Tensor:
        return _Convolve.apply(images, self, *self.folded)
