"""Copies of a network on one set of parameters, so that each thread can train on its own shard of a batch."""

import copy
from typing import Any

from torch import Tensor, nn

from ancinet.backends.cpu.tracing import has_kernel
from ancinet.backends.rebuild import rebuild
from ancinet.networks.anatomy import BATCH_NORMS
from ancinet.networks.layers import Unit


class Replicas:
    """`count` copies of `module` on its own parameters. The first shares its running statistics too."""

    def __init__(self, module: nn.Module, count: int, kernels: bool, fixed_statistics: bool) -> None:
        first = _copy_sharing(module, *module.parameters(), *module.buffers()).train()
        for layer in first.modules():
            if (isinstance(layer, (Unit, *BATCH_NORMS)) and fixed_statistics) or _is_frozen(layer):
                layer.eval()

        def trains_in_kernel(layer: nn.Module) -> bool:
            # Statistics that follow the batch cannot be folded into a convolution.
            return has_kernel(layer) and (fixed_statistics or type(layer) is nn.Conv2d)

        self.runs: list[Any] = []  # of consecutive layers that train in the kernels; all copies share them
        if kernels:
            first = rebuild(first, trains_in_kernel, self._add_run, join_runs=True)
        others = [_copy_sharing(first, *first.parameters(), *self.runs) for _ in range(count - 1)]
        self.modules = [first, *others]
        folded_away = {parameter for run in self.runs for parameter in run.parameters()}
        self.plain = [parameter for parameter in module.parameters() if parameter not in folded_away]

    def _add_run(self, *layers: nn.Module) -> nn.Module:
        from ancinet.backends.cpu.trainable import TrainableLayers  # loads Numba

        run = TrainableLayers(*layers)
        self.runs.append(run)
        return run

    def fold(self) -> list[Tensor]:
        """Fold once for all copies, before each step. Return what they compute with, and take gradients by."""
        tensors: list[Tensor] = list(self.plain)
        for run in self.runs:
            tensors += run.fold()
        return [tensor for tensor in tensors if tensor.requires_grad]


def _is_frozen(layer: nn.Module) -> bool:
    parameters = list(layer.parameters())
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


def _copy_sharing(module: nn.Module, *shared: Any) -> nn.Module:
    return copy.deepcopy(module, {id(each): each for each in shared})
