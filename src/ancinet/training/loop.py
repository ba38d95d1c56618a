"""Run a stage to the end of its budget: steps, validation, checkpoints and interruptions."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.runner import Runner, one_torch_thread, to_planes
from ancinet.bitstream import scaling
from ancinet.core.archive import under
from ancinet.training import ranks
from ancinet.training.checkpoint import RunState, save_checkpoint
from ancinet.training.data import Pairs, TrainingData
from ancinet.training.step import Stage, Stepper, errors_and_energies, objective

CHUNK_ENTRIES = 256 * 32 * 32
CHECKPOINT_SECONDS = 10.0
OVERHEAD = 1 / 30  # the share of the time that validation may take, and checkpoints too
MAX_VALIDATIONS = 200  # of a stage, apart from those that end an epoch
DIVERGED_DB = 6.0

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Budget:
    """How long a stage lasts: one of the two."""

    seconds: float | None = None
    samples: int | None = None

    def progress(self, state: RunState) -> float:
        return state.seconds / self.seconds if self.seconds else state.samples / (self.samples or 1)


@dataclass(frozen=True)
class Progress:
    """What a progress display is told after each step."""

    stage: str
    done: float  # of the stage, from 0 to 1
    seconds_left: float  # of the whole run
    validation_nmse_db: float


@dataclass(frozen=True)
class Batch:
    inputs: np.ndarray
    targets: np.ndarray
    target_noise: Tensor


def as_tensor(values: np.ndarray) -> Tensor:
    return to_planes(values) if values.dtype.kind == "c" else torch.from_numpy(values)


def prepare(pairs: Pairs, stage: Stage | None = None) -> Batch:
    """Scale pairs as the codec will, and pass them through the stage's frozen parts."""
    scales = scaling.peak_scales(pairs.noisy)
    inputs, targets = scaling.divide(pairs.noisy, scales), scaling.divide(pairs.target, scales)
    noise = torch.from_numpy(pairs.target_noise / np.where(scales > 0, scales, 1).astype(np.float64) ** 2).float()
    if stage and stage.teacher:
        targets, noise = stage.teacher(inputs), 0 * noise
    return Batch(stage.front(inputs) if stage and stage.front else inputs, targets, noise)


def _nmse_db(errors: Tensor, energies: Tensor, noise: Tensor) -> float:
    """NMSE, or its estimate where the targets hold noise of known energy."""
    live = energies > 0
    ratios = (errors - noise)[live] / torch.maximum(energies - noise, 0.05 * energies)[live]
    return round(10 * math.log10(ratios.mean().nan_to_num(1e9, 1e9).clamp(1e-9, 1e9)), 3)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the run stops between two steps."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@dataclass
class Trainer:
    """What the stages of one run share."""

    network: nn.Module
    data: TrainingData
    validation: Pairs
    device: torch.device
    state: RunState
    resumed: dict[str, Tensor]
    checkpoint: Path | None
    options: dict[str, Any]
    on_progress: Callable[[Progress], None] | None

    def run(self, stage: Stage, budget: Budget, later_stages: float) -> None:
        """Train, and leave the stage's module at its best. `later_stages` is their length over this one's."""
        state, validation = self.state, prepare(self.validation, stage)
        output_scale = float(as_tensor(validation.targets).std())
        stepper = Stepper(stage, self.data.recipe, self.device, self.data.shape, output_scale)
        stepper.restore(under("optimiser", self.resumed))
        self._best, self.resumed = under("best", self.resumed), {}
        self._recent: list[tuple[Tensor, ...]] = []
        with one_torch_thread() if stepper.is_sharded else nullcontext(), _deferred_signals() as signals:
            if state.best_loss is None:
                self._validate(stage, validation)
            finished = self._steps(stepper, budget, validation, later_stages, signals)
        scores = [entry["validation_nmse_db"] for entry in state.history if entry["stage"] == stage.name]
        if not finished or scores[-1] > min(scores) + DIVERGED_DB:
            state.diverged = True
            log.warning(f"the {stage.name} stage diverged: keeping its best model, at {min(scores):.2f} dB")
        stage.module.load_state_dict(self._best)
        state.stage, state.samples, state.seconds, state.best_loss = state.stage + 1, 0, 0.0, None

    def _steps(
        self, stepper: Stepper, budget: Budget, validation: Batch, later_stages: float, signals: list[int]
    ) -> bool:
        state, stage, stride = self.state, stepper.stage, stepper.batch * ranks.world_size()
        # The clock skips the first step, which may compile kernels.
        began, validation_due, checkpoint_due = None, 0.0, state.seconds + CHECKPOINT_SECONDS / 2
        for inputs, targets, noise in self._batches(stage, stepper.batch):
            result = stepper.step(inputs, targets, budget.progress(state))
            if result is None:
                return False
            self._recent.append((*result, noise))
            began = began or time.monotonic() - state.seconds
            state.seconds, stopping = ranks.agree(time.monotonic() - began, len(signals))
            state.samples, state.drawn = state.samples + stride, state.drawn + stride
            done = min(budget.progress(state), 1.0)
            validation_due = validation_due or state.seconds + self._validation_seconds / OVERHEAD
            ends_epoch = budget.samples and not self.data.is_endless and state.samples % self.data.count < stride
            if done == 1 or ends_epoch or state.seconds >= validation_due:
                self._validate(stage, validation)
                pause = max(self._validation_seconds / OVERHEAD, state.seconds / max(done, 0.01) / MAX_VALIDATIONS)
                validation_due = state.seconds + pause
            if self.on_progress:
                left = state.seconds / max(done, 1e-9) * (1 - done + later_stages)
                self.on_progress(Progress(stage.name, done, left, state.history[-1]["validation_nmse_db"]))
            if stopping or (done < 1 and state.seconds >= checkpoint_due):
                checkpoint_due = state.seconds + max(CHECKPOINT_SECONDS, self._save(stepper) / OVERHEAD)
            if stopping:
                raise KeyboardInterrupt(
                    self.checkpoint and "saved a checkpoint: add --resume to the same command to go on"
                )
            if done == 1:
                break
        return True

    def _batches(self, stage: Stage, batch: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        size = batch * max(1, CHUNK_ENTRIES // (batch * math.prod(self.data.shape)))
        stride = size * ranks.world_size()
        while True:
            chunk, offset = divmod(self.state.drawn, stride)
            start = chunk * stride + ranks.rank() * size
            prepared = prepare(self.data.pairs(start, start + size), stage)
            inputs, targets = as_tensor(prepared.inputs), as_tensor(prepared.targets)
            for at in range(offset // ranks.world_size() // batch * batch, size, batch):
                yield inputs[at : at + batch], targets[at : at + batch], prepared.target_noise[at : at + batch]

    _validation_seconds = 0.5

    def _validate(self, stage: Stage, batch: Batch) -> None:
        state, runner = self.state, Runner(stage.module, self.data.shape)
        runner(batch.inputs[:1])  # compiles, outside the timing
        began, targets = time.monotonic(), as_tensor(batch.targets)
        errors, energies = errors_and_energies(as_tensor(runner(batch.inputs)), targets)
        loss = float(objective(errors, energies, stage.order, self.data.recipe, targets[0].numel()).nan_to_num(1e30))
        loss, self._validation_seconds = ranks.agree(loss, time.monotonic() - began)
        if state.best_loss is None or loss < state.best_loss:
            state.best_loss = loss
            self._best = {name: tensor.clone() for name, tensor in stage.module.state_dict().items()}
        training = _nmse_db(*map(torch.cat, zip(*self._recent, strict=True))) if self._recent else None
        self._recent.clear()
        place = {
            "samples": state.samples,
            "epoch": round(state.samples / self.data.count, 4),
            "seconds": round(state.seconds, 1),
        }
        scores = {"training_nmse_db": training, "validation_nmse_db": _nmse_db(errors, energies, batch.target_noise)}
        state.history.append({"stage": stage.name, **place, **scores})

    def _save(self, stepper: Stepper) -> float:
        began = time.monotonic()
        if self.checkpoint and ranks.rank() == 0:
            groups = {"network": self.network.state_dict(), "best": self._best, "optimiser": stepper.state()}
            tensors = {f"{group}.{name}": tensor for group, held in groups.items() for name, tensor in held.items()}
            save_checkpoint(self.checkpoint, self.options, self.state, tensors)
        return ranks.agree(time.monotonic() - began)[0]
