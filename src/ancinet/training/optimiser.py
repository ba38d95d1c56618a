"""Muon on convolution kernels and Adam on the rest."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.training.recipes import Recipe

MOMENTUM = 0.95
DAMPING = 4e-6  # of the trace: directions weaker than this are not amplified in full


class Muon(torch.optim.Optimizer):
    """Momentum whose rows are made orthonormal (Jordan et al., 2024).

    A kernel has few rows, so one small eigendecomposition is several times faster than `torch.optim.Muon`'s iteration.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__([{"params": list(kernels)}], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            if "momentum" not in self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            update = kernel.grad.lerp(momentum, MOMENTUM).flatten(1)
            values, vectors = torch.linalg.eigh(update @ update.T)
            gains = (values.clamp(min=0) + DAMPING * values.sum() + 1e-30).rsqrt()
            orthonormal = (vectors * gains) @ vectors.T @ update
            kernel.sub_(orthonormal.view_as(kernel), alpha=group["lr"])


def make_optimisers(module: nn.Module, recipe: Recipe, scaled: dict[Tensor, float]) -> list[torch.optim.Optimizer]:
    """Optimisers for the trainable parameters. Those in `scaled` take Adam, at that multiple of its rate."""
    kernels = []
    by_rate: dict[float, list[Tensor]] = {}
    for parameter in module.parameters():
        if not parameter.requires_grad:
            continue
        is_wide_kernel = parameter.ndim == 4 and len(parameter) > 2
        if recipe.muon_rate and is_wide_kernel and parameter not in scaled:
            kernels.append(parameter)
        else:
            rate = recipe.dense_rate if parameter.ndim == 2 else recipe.adam_rate
            by_rate.setdefault(rate * scaled.get(parameter, 1.0), []).append(parameter)
    groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.99 if recipe.tuned else 0.999), fused=True)
    if recipe.muon_rate and kernels:
        return [adam, Muon(kernels, recipe.muon_rate)]
    return [adam]
