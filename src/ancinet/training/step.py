"""One stage of training, and one step of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cpu.convert import uses_kernels
from ancinet.backends.replicas import Replicas
from ancinet.core.arrays import Shape
from ancinet.core.threads import thread_count, thread_map
from ancinet.training import ranks
from ancinet.training.optimiser import make_optimisers
from ancinet.training.recipes import Recipe

SHARD_PIXELS = 32 * 32 * 32  # the most that one thread takes at a time
MIN_SHARD = 4


@dataclass(frozen=True)
class Stage:
    """A module to train from scaled noisy samples to scaled targets."""

    name: str
    module: nn.Module
    # The loss is the logarithm of the power mean of per-sample NMSE. A low order weighs all CNRs alike; a high one
    # attends to the worst samples, as the score does.
    order: float
    front: Callable[[np.ndarray], np.ndarray] | None = None  # frozen layers before the module
    teacher: Callable[[np.ndarray], np.ndarray] | None = None  # gives the targets instead, from the same inputs
    output_parameters: list[Tensor] = field(default_factory=list)


def errors_and_energies(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    axes = tuple(range(1, targets.ndim))
    return (outputs.float() - targets).square().sum(axes), targets.square().sum(axes)


def objective(errors: Tensor, energies: Tensor, order: float, recipe: Recipe, entries: int) -> Tensor:
    """The loss, from each sample's squared error and energy. All-zero samples count for nothing."""
    if not recipe.tuned:
        return errors.mean() / entries
    live = energies > 0
    powers = (errors / torch.where(live, energies, 1) + 1e-9).pow(order) * live
    return (powers.sum() / live.sum().clamp(min=1) + 1e-20).log() / order


class Stepper:
    """Takes optimiser steps. On a processor, each thread runs its own shard of the batch through a replica."""

    def __init__(self, stage: Stage, recipe: Recipe, device: torch.device, shape: Shape, output_scale: float) -> None:
        self.stage, self.recipe, self.device = stage, recipe, device
        self.batch = max(recipe.batch // ranks.world_size(), MIN_SHARD)
        self.parameters = [parameter for parameter in stage.module.parameters() if parameter.requires_grad]
        scaled = dict.fromkeys(stage.output_parameters, output_scale) if recipe.tuned else {}
        self.optimisers = make_optimisers(stage.module, recipe, scaled)
        self.rates = [[group["lr"] for group in optimiser.param_groups] for optimiser in self.optimisers]
        self.is_sharded = recipe.tuned and device.type == "cpu"
        wanted = max(thread_count(), self.batch * shape[0] * shape[1] // SHARD_PIXELS)
        shards = min(wanted, self.batch // MIN_SHARD) if self.is_sharded else 1
        kernels = uses_kernels(device, shape)
        self.replicas = Replicas(stage.module, shards, kernels, fixed_statistics=recipe.tuned)
        self.reduced_precision = recipe.tuned and not kernels and _has_bfloat16(device)

    def step(self, inputs: Tensor, targets: Tensor, progress: float) -> tuple[Tensor, Tensor] | None:
        """Learn from one batch. Return each sample's squared error and energy, or None if it has diverged."""
        modules = self.replicas.modules
        shards = list(zip(modules, inputs.tensor_split(len(modules)), targets.tensor_split(len(modules)), strict=True))
        with torch.enable_grad():
            folded = self.replicas.fold()
        gradients, errors, energies = zip(*thread_map(partial(self._gradients, folded), shards), strict=True)
        for other in gradients[1:]:
            torch._foreach_add_(gradients[0], other)
        unfolded = torch.autograd.grad(folded, self.parameters, gradients[0], materialize_grads=True)
        total = [gradient.contiguous() for gradient in unfolded]
        ranks.average(total)
        if not torch.stack(torch._foreach_norm(total)).sum().isfinite():
            return None
        for parameter, gradient in zip(self.parameters, total, strict=True):
            parameter.grad = gradient
        for optimiser, rates in zip(self.optimisers, self.rates, strict=True):
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * self.recipe.rate_factor(progress)
            optimiser.step()
        return torch.cat(errors).cpu(), torch.cat(energies).cpu()

    def _gradients(self, folded: list[Tensor], shard: tuple[nn.Module, Tensor, Tensor]) -> tuple[Any, Tensor, Tensor]:
        replica, inputs, targets = shard
        with torch.enable_grad():
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced_precision):
                outputs = replica(inputs.to(self.device))
            errors, energies = errors_and_energies(outputs, targets.to(self.device))
            loss = objective(errors, energies, self.stage.order, self.recipe, targets[0].numel())
            gradients = torch.autograd.grad(loss / len(self.replicas.modules), folded, materialize_grads=True)
        return [gradient.contiguous() for gradient in gradients], errors.detach(), energies

    def state(self) -> dict[str, Tensor]:
        states = (optimiser.state_dict()["state"] for optimiser in self.optimisers)
        return {
            f"{i}.{j}.{name}": t
            for i, state in enumerate(states)
            for j, held in state.items()
            for name, t in held.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        saved = [optimiser.state_dict() for optimiser in self.optimisers]
        for key, tensor in tensors.items():
            index, parameter, name = key.split(".")
            saved[int(index)]["state"].setdefault(int(parameter), {})[name] = tensor
        for optimiser, state in zip(self.optimisers, saved, strict=True):
            optimiser.load_state_dict(state)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith("bf16"))
