"""One stage of training, and one step of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ancinet.backends.cpu.limits import uses_kernels
from ancinet.backends.replicas import Replicas
from ancinet.core.arrays import Shape
from ancinet.core.threads import thread_count, thread_map
from ancinet.training import ranks
from ancinet.training.optimiser import Optimisers
from ancinet.training.recipes import MIN_BATCH, Recipe

SHARD_PIXELS = 32 * 32 * 32  # the most that one thread takes at a time


class SampleErrors(NamedTuple):
    errors: Tensor  # [sample]: the squared error, summed over a sample
    energies: Tensor  # [sample]: the target's


class _Shard(NamedTuple):
    """One thread's part of a batch."""

    replica: nn.Module
    inputs: Tensor
    targets: Tensor


class _ShardResult(NamedTuple):
    gradients: list[Tensor]  # by the folded parameters
    errors: Tensor
    energies: Tensor


def errors_and_energies(outputs: Tensor, targets: Tensor) -> SampleErrors:
    """Compare outputs with their targets, both [sample, ...]."""
    axes = tuple(range(1, targets.ndim))
    errors = (outputs.float() - targets).square().sum(axes)
    return SampleErrors(errors, targets.square().sum(axes))


def objective(errors: Tensor, energies: Tensor, order: float, recipe: Recipe, entries: int) -> Tensor:
    """The loss, from the squared errors and energies [sample] of samples that hold `entries` numbers each.

    An untuned recipe takes the mean squared error. In a tuned one, all-zero samples count for nothing.
    """
    if not recipe.tuned:
        return errors.mean() / entries
    live = energies > 0
    nmse = errors / torch.where(live, energies, 1)
    powers = torch.where(live, (nmse + 1e-9).pow(order), 0)
    mean_power = powers.sum() / live.sum().clamp(min=1)
    return (mean_power + 1e-20).log() / order


@dataclass(frozen=True)
class Stage:
    """A module to train from scaled noisy samples to scaled targets."""

    name: str
    module: nn.Module
    # The loss is the logarithm of the power mean of per-sample NMSE. A low order weighs all CNRs alike; a high one
    # attends to the worst samples, as the score does.
    order: float
    front: nn.Module | None = None  # frozen layers before the module
    teacher: nn.Module | None = None  # gives the targets instead, from the same inputs
    output_parameters: list[Tensor] = field(default_factory=list)
    carriers: dict[Tensor, Tensor] = field(default_factory=dict)  # as `Optimisers` takes them
    measure: Callable[[Tensor, Tensor], SampleErrors] = errors_and_energies  # their ratio is a sample's score
    loss: Callable[[Tensor, Tensor], Tensor] | None = None  # the user's, in place of the recipe's

    def judge(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> tuple[Tensor, SampleErrors]:
        """The loss of a batch [sample, ...], and each sample's errors, which carry no gradient."""
        errors, energies = self.measure(outputs, targets)
        if self.loss is None:
            loss = objective(errors, energies, self.order, recipe, targets[0].numel())
        else:
            loss = self.loss(outputs.float(), targets)
        return loss, SampleErrors(errors.detach(), energies.detach())


def stage_rates(stage: Stage, recipe: Recipe, output_scale: float) -> dict[Tensor, float]:
    """The parameters that learn at a multiple of Adam's rate, each with that multiple."""
    return dict.fromkeys(stage.output_parameters, output_scale) if recipe.tuned else {}


@torch.no_grad()
def are_finite(tensors: Sequence[Tensor]) -> bool:
    """This waits for their device."""
    return bool(torch.stack(torch._foreach_norm(list(tensors))).sum().isfinite())


class Stepper:
    """Takes optimiser steps on the processor. Each thread runs its own shard of the batch through a replica."""

    def __init__(self, stage: Stage, recipe: Recipe, device: torch.device, shape: Shape, output_scale: float) -> None:
        """`shape` is a sample's (delay, angle), and `output_scale` the standard deviation of the targets."""
        self.stage = stage
        self.recipe = recipe
        self.device = device
        self.batch = ranks.own_share(recipe.batch)
        self.parameters = [parameter for parameter in stage.module.parameters() if parameter.requires_grad]
        rates = stage_rates(stage, recipe, output_scale)
        self.optimisers = Optimisers(stage.module, recipe, rates, carriers=stage.carriers)
        self.is_sharded = recipe.tuned
        shards = 1
        if self.is_sharded:
            wanted = max(thread_count(), self.batch * shape[0] * shape[1] // SHARD_PIXELS)
            shards = min(wanted, self.batch // MIN_BATCH)
        kernels = uses_kernels(device, shape)
        self.replicas = Replicas(stage.module, shards, kernels, fixed_statistics=recipe.tuned)
        self.reduced_precision = recipe.tuned and not kernels and _has_bfloat16(device)

    def step(self, inputs: Tensor, targets: Tensor, progress: float) -> SampleErrors | None:
        """Learn from a batch [sample, ...], `progress` (0 to 1) into the stage. Return None if it has diverged."""
        replicas = self.replicas.modules
        shards = list(map(_Shard, replicas, inputs.tensor_split(len(replicas)), targets.tensor_split(len(replicas))))
        with torch.enable_grad():
            folded = self.replicas.fold()
        results = thread_map(partial(self._run_shard, folded), shards)
        gradients = self._total_gradients(folded, results)
        if not are_finite(gradients):
            return None
        self._update(gradients, progress)
        errors = torch.cat([result.errors for result in results])
        energies = torch.cat([result.energies for result in results])
        return SampleErrors(errors, energies)

    def _run_shard(self, folded: list[Tensor], shard: _Shard) -> _ShardResult:
        with torch.enable_grad():
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced_precision):
                outputs = shard.replica(shard.inputs)
            loss, (errors, energies) = self.stage.judge(outputs, shard.targets, self.recipe)
            gradients = torch.autograd.grad(loss / len(self.replicas.modules), folded, materialize_grads=True)
        return _ShardResult([gradient.contiguous() for gradient in gradients], errors, energies)

    def _total_gradients(self, folded: list[Tensor], results: list[_ShardResult]) -> list[Tensor]:
        """Sum over the shards, go back through the folding, and average over the processes."""
        summed = results[0].gradients
        for result in results[1:]:
            torch._foreach_add_(summed, result.gradients)
        unfolded = torch.autograd.grad(folded, self.parameters, summed, materialize_grads=True)
        gradients = [gradient.contiguous() for gradient in unfolded]
        ranks.average(gradients)
        return gradients

    def _update(self, gradients: list[Tensor], progress: float) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.optimisers.set_progress(progress)
        self.optimisers.step()


def training_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where it is fast. Never float16, whose range is too small for these gradients."""
    return torch.bfloat16 if _has_bfloat16(device) else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return False
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False  # only oneDNN has fast convolutions in bfloat16, whatever the processor can do
    return any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith("bf16"))
