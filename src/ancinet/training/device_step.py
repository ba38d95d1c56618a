"""A training step that reads nothing back from its device, so that a CUDA GPU can replay it as one graph."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ancinet.backends.cuda import graph
from ancinet.backends.cuda.layers import can_compile, for_training
from ancinet.backends.cuda.probe import needs_host
from ancinet.training import ranks
from ancinet.training.optimiser import Optimisers
from ancinet.training.recipes import Recipe
from ancinet.training.step import (
    SampleErrors,
    Stage,
    are_finite,
    stage_rates,
    training_precision,
)

CHECK_STEPS = 32  # between two looks at the weights, which also keep the host's clock near the device's

log = logging.getLogger("ancinet")


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class DeviceStepper:
    """Takes optimiser steps, with the frozen layers, the loss and the optimisers all on `device`."""

    def __init__(self, stage: Stage, recipe: Recipe, device: torch.device, output_scale: float) -> None:
        """The stage's module lies on `device`. `output_scale` is the standard deviation of the targets."""
        self.stage = stage
        self.recipe = recipe
        self.device = device
        self.batch = ranks.own_share(recipe.batch)
        self.precision = training_precision(device)
        self.parameters = [parameter for parameter in stage.module.parameters() if parameter.requires_grad]
        rates = stage_rates(stage, recipe, output_scale)
        self.optimisers = Optimisers(stage.module, recipe, rates, self.precision, stage.carriers)
        self.module = for_training(stage.module, self.precision, recipe.tuned, can_compile(device))
        self.front = None if stage.front is None else self._frozen(stage.front)
        self.teacher = None if stage.teacher is None else self._frozen(stage.teacher)
        self.steps = 0
        self.is_captured = False
        self._run: Callable[[], None] | None = None

    def step(self, inputs: Tensor, targets: Tensor, progress: float) -> SampleErrors | None:
        """Learn from scaled planes on the device, `progress` (0 to 1) into the stage. None says that it has diverged.

        The errors stay on the device. Divergence shows up to `CHECK_STEPS` steps late.
        """
        if self.steps % CHECK_STEPS == CHECK_STEPS - 1 and not are_finite(self.parameters):
            return None
        self.steps += 1
        if self._run is None:
            self._inputs = inputs.clone()
            self._targets = targets.clone()
            self._run = self._prepare()
        self._inputs.copy_(inputs)
        self._targets.copy_(targets)
        self.optimisers.set_progress(progress)
        with torch._dynamo.config.patch(recompile_limit=graph.MAX_COMPILED_STACKS):
            self._run()
        if ranks.world_size() > 1:  # messages between processes stay outside the graph
            ranks.average([parameter.grad for parameter in self.parameters if parameter.grad is not None])
            self._update()
        return SampleErrors(self._errors.errors.clone(), self._errors.energies.clone())

    def _frozen(self, module: nn.Module) -> nn.Module:
        frozen = copy.deepcopy(module).to(self.device).requires_grad_(False)
        return for_training(frozen, self.precision, True, can_compile(self.device)).eval()

    def _learn(self) -> None:
        """All that a graph holds: from the batch to the gradients and, in a lone process, on to the new weights."""
        self.stage.module.zero_grad()
        with torch.no_grad():
            targets = self._targets if self.teacher is None else self.teacher(self._inputs)
            inputs = self._inputs if self.front is None else self.front(self._inputs)
        with torch.enable_grad():
            loss, self._errors = self.stage.judge(self.module(inputs), targets, self.recipe)
            loss.backward()
        if ranks.world_size() == 1:
            self._update()

    def _update(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            self.optimisers.step()

    def _prepare(self) -> Callable[[], None]:
        """What runs a step: a graph where there can be one."""
        is_users = self.stage.loss is not None or self.recipe.optimiser is not None  # it may do anything on the host
        if is_users or not can_capture(self.device):
            return self._learn
        modules = [module for module in (self.stage.module, self.stage.front, self.stage.teacher) if module is not None]
        if any(needs_host(module, self._inputs.shape) for module in modules):
            return self._eagerly("its layers need the host at each step")
        try:
            with self._undone(), torch._dynamo.config.patch(recompile_limit=graph.MAX_COMPILED_STACKS):
                replay = graph.capture(self._learn)
        except graph.CaptureError as error:
            return self._eagerly(str(error))
        self.is_captured = True
        return replay

    def _eagerly(self, reason: str) -> Callable[[], None]:
        log.warning(f"the {self.stage.name} stage cannot be captured as a CUDA graph, and runs eagerly: {reason}")
        return self._learn

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Put weights, statistics and the optimisers' memory back, in the tensors that a graph has recorded."""

        def held() -> dict[str, Tensor]:
            weights = {f"module.{name}": tensor for name, tensor in self.stage.module.state_dict().items()}
            return weights | self.optimisers.state()

        before = {name: tensor.clone() for name, tensor in held().items()}
        try:
            yield
        finally:
            for name, tensor in held().items():
                if name in before:
                    tensor.copy_(before[name])
                else:  # an optimiser makes its memory at its first step, from zeros
                    tensor.zero_()
