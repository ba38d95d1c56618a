"""The back ends of training. Each gives a stage its steps and the batches for them, in the way that suits a device."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ancinet.backends.runner import one_torch_thread
from ancinet.training import ranks
from ancinet.training.batches import FrozenParts, as_tensor, prepare
from ancinet.training.checkpoint import RunState
from ancinet.training.data import TrainingData
from ancinet.training.device_step import DeviceStepper
from ancinet.training.optimiser import Optimisers
from ancinet.training.pool import Pool
from ancinet.training.step import SampleErrors, Stage, Stepper

CHUNK_ENTRIES = 256 * 32 * 32


class Steps(Protocol):
    stage: Stage
    batch: int  # this process's samples a step
    optimisers: Optimisers

    def step(self, inputs: Tensor, targets: Tensor, progress: float) -> SampleErrors | None:
        """Learn from a batch, `progress` (0 to 1) into the stage. Return None if it has diverged."""


class Work(NamedTuple):
    stepper: Steps
    batches: Iterator[tuple[Tensor, Tensor]]  # endless inputs and targets, each for where the run then stands


class Backend(Protocol):
    def start(self, stage: Stage, output_scale: float) -> AbstractContextManager[Work]:
        """Set a stage up. `output_scale` is the standard deviation of its targets."""


def backend_for(data: TrainingData, device: torch.device, state: RunState) -> Backend:
    """The back end that suits `device`, for the run that `state` follows."""
    kind = ProcessorBackend if device.type == "cpu" else DeviceBackend
    return kind(data, device, state)


class ProcessorBackend:
    """NumPy prepares the batches, and each core takes a shard of one."""

    def __init__(self, data: TrainingData, device: torch.device, state: RunState) -> None:
        self.data = data
        self.device = device
        self.state = state

    @contextmanager
    def start(self, stage: Stage, output_scale: float) -> Iterator[Work]:
        stepper = Stepper(stage, self.data.recipe, self.device, self.data.shape, output_scale)
        frozen = FrozenParts(stage, self.data.shape, self.device)
        with one_torch_thread() if stepper.is_sharded else nullcontext():
            yield Work(stepper, self._batches(frozen, stepper.batch))

    def _batches(self, frozen: FrozenParts, batch: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Endless inputs and targets. Each process prepares its own part of a chunk at a time."""
        batches_in_part = max(1, CHUNK_ENTRIES // (batch * math.prod(self.data.shape)))
        part_samples = batch * batches_in_part
        chunk_samples = part_samples * ranks.world_size()
        while True:
            chunk, drawn_of_chunk = divmod(self.state.drawn, chunk_samples)
            start = chunk * chunk_samples + ranks.rank() * part_samples
            prepared = frozen(prepare(self.data.pairs(start, start + part_samples)))
            inputs = as_tensor(prepared.inputs)
            targets = as_tensor(prepared.targets)
            # A resumed run, or a later stage, starts inside a chunk.
            batches_done = drawn_of_chunk // ranks.world_size() // batch
            for index in range(batches_done, batches_in_part):
                span = slice(index * batch, (index + 1) * batch)
                yield inputs[span], targets[span]


class DeviceBackend:
    """Samples lie in a pool on the device, and nothing in a step waits for the host."""

    def __init__(self, data: TrainingData, device: torch.device, state: RunState) -> None:
        self.data = data
        self.device = device
        self.state = state
        self.pool = Pool(data, device, state.drawn)

    @contextmanager
    def start(self, stage: Stage, output_scale: float) -> Iterator[Work]:
        stepper = DeviceStepper(stage, self.data.recipe, self.device, output_scale)
        with closing(self.pool.batches(stepper.batch, self.state)) as batches:
            yield Work(stepper, batches)
        stage.module.zero_grad()  # gradients would keep the graph's memory in use
