"""Find, by trial, which layers of any module carry its signal, and which end a branch beside them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
SAMPLE_NORMS = nn.LayerNorm, nn.RMSNorm, nn.GroupNorm
CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
WEIGHTED = nn.Linear, *CONVOLUTIONS, *BATCH_NORMS, *SAMPLE_NORMS
PROBES = 4  # samples
NO_CHANGE = 1e-5  # of the outputs' spread: anything less is rounding


class Anatomy(NamedTuple):
    """Layers in the order in which they run. Those inside a branch are in none of the lists."""

    trunk: list[Any]  # without any one of these, no signal gets through
    branch_ends: list[Any]  # each adds to the trunk, or gates it
    in_order: list[Any]  # both kinds

    @property
    def output_parameters(self) -> list[Tensor]:
        """Those that set the scale of the output: of the trunk's last layer, and of the branches after it."""
        first = self.in_order.index(self.trunk[-1]) if self.trunk else 0
        return [parameter for layer in self.in_order[first:] for parameter in layer.parameters()]


@contextmanager
def watching(layer: nn.Module, hook: Callable[[Tensor, Any], Any]) -> Iterator[None]:
    """Call `hook(input, output)` whenever `layer` runs. What it returns, if anything, replaces the output."""
    with layer.register_forward_hook(lambda _, inputs, output: hook(inputs[0], output)):
        yield


@torch.no_grad()
def inputs_of(layer: nn.Module, module: nn.Module, inputs: Tensor) -> Tensor:
    """What `layer` is first given when `module` runs on `inputs`."""
    seen: list[Tensor] = []
    with watching(layer, lambda given, _: seen.append(given.clone())):
        module(inputs)
    return seen[0]


def _weighted_in_order(module: nn.Module, inputs: Tensor) -> list[Any]:
    ran: list[Any] = []

    def note(layer: nn.Module, *_: Any) -> None:
        # Attention uses its last layer's weights without calling it.
        ran.append(layer.out_proj if isinstance(layer, nn.MultiheadAttention) else layer)

    watched = [layer for layer in module.modules() if isinstance(layer, (*WEIGHTED, nn.MultiheadAttention))]
    handles = [layer.register_forward_hook(note) for layer in watched]
    module(inputs)
    for handle in handles:
        handle.remove()
    # A weight that is computed from others, or that the user has frozen, is not ours to set.
    return [
        layer for layer in dict.fromkeys(ran) if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
    ]


@torch.no_grad()
def dissect(module: nn.Module, inputs: Tensor) -> Anatomy:
    """Silence the layers of `module`, which is in evaluation mode, from its last to its first, and watch the output.

    `inputs` are different samples. The module is left as it was.
    """
    inputs = inputs[:PROBES]
    layers = _weighted_in_order(module, inputs)
    weights = {layer: layer.weight.clone() for layer in layers}
    trunk, branch_ends = [], []
    outputs = module(inputs)
    for layer in reversed(layers):
        layer.weight.zero_()
        without = module(inputs)
        rounding = NO_CHANGE * _spread(outputs)
        if _spread(without) <= rounding:
            trunk.append(layer)
        elif (without - outputs).norm() > rounding:
            branch_ends.append(layer)
            outputs = without
            continue  # it stays silent, so that the rest of its branch shows no effect
        layer.weight.copy_(weights[layer])
    for layer in branch_ends:
        layer.weight.copy_(weights[layer])
    return Anatomy(trunk[::-1], branch_ends[::-1], [layer for layer in layers if layer in trunk + branch_ends])


def _spread(outputs: Tensor) -> Tensor:
    return (outputs - outputs[0]).norm()
