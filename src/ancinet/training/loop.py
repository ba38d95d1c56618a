"""Run a stage to the end of its budget: steps, validation, checkpoints and interruptions."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.backends.runner import Runner
from ancinet.core.archive import under
from ancinet.csi.metrics import decibels
from ancinet.sources.images import ImagePairs
from ancinet.training import ranks
from ancinet.training.backends import Steps, Work, backend_for
from ancinet.training.batches import Batch, FrozenParts, as_tensor, prepare
from ancinet.training.checkpoint import RunState, save_checkpoint
from ancinet.training.data import TrainingData
from ancinet.training.run import Run
from ancinet.training.step import Stage

CHECKPOINT_SECONDS = 10.0
OVERHEAD = 1 / 30  # the share of the time that validation may take, and checkpoints too
MAX_VALIDATIONS = 200  # of a stage, apart from those that end an epoch
DIVERGED_DB = 6.0  # how far above its best a stage may end
RESUME_HINT = "saved a checkpoint: add --resume to the same command to go on"

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Budget:
    """How long a stage lasts: one of the two."""

    seconds: float | None = None
    samples: int | None = None

    def progress(self, state: RunState) -> float:
        """The share of the budget that is spent."""
        if self.seconds:
            return state.seconds / self.seconds
        return state.samples / (self.samples or 1)

    def share(self, share: float) -> "Budget":
        return Budget(self.seconds and self.seconds * share, self.samples and max(1, round(self.samples * share)))


@dataclass(frozen=True)
class Progress:
    """What a progress display is told after each step."""

    stage: str
    done: float  # of the stage, from 0 to 1
    seconds_left: float  # of the whole run
    validation_nmse_db: float


def _nmse_db(errors: Tensor, energies: Tensor) -> float:
    live = energies > 0
    nmse = (errors[live] / energies[live]).mean().nan_to_num(nan=1e9, posinf=1e9)
    return round(float(decibels(float(nmse))), 3)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the run stops between two steps."""
    received: list[int] = []
    before = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in signal.SIGINT, signal.SIGTERM:
            before[number] = signal.signal(number, lambda number, _: received.append(number))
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
    validation: ImagePairs
    device: torch.device
    state: RunState
    resumed: dict[str, Tensor]
    context: Run

    _validation_seconds = 0.5  # what the last validation took

    def __post_init__(self) -> None:
        self.backend = backend_for(self.data, self.device, self.state)

    def run(self, stage: Stage, budget: Budget, later_stages: float) -> None:
        """Train, and leave the stage's module at its best. `later_stages` is their length over this one's."""
        self._end_stage(stage, self._train(stage, budget, later_stages))

    def trial(self, stage: Stage, budget: Budget, later_stages: float) -> float:
        """Train without checkpoints, and return the last validation loss. The history keeps only the start."""
        state = self.state
        has_start = any(entry["stage"] == stage.name for entry in state.history)
        kept = len(state.history) + (0 if has_start else 1)
        context = self.context
        self.context = replace(context, checkpoint=None)
        finished = self._train(stage, budget, later_stages)
        self.context = context
        del state.history[kept:]
        self._rewind()
        return self._last_loss if finished else math.inf

    def _train(self, stage: Stage, budget: Budget, later_stages: float) -> bool:
        validation = FrozenParts(stage, self.data.shape, self.device)(prepare(self.validation))
        output_scale = float(as_tensor(validation.targets).std())
        self._best = under("best", self.resumed)
        self._recent: list[Any] = []
        with self.backend.start(stage, output_scale) as work, _deferred_signals() as signals:
            work.stepper.optimisers.restore(under("optimiser", self.resumed))
            self.resumed = {}  # it belongs to this stage alone
            if self.state.best_loss is None:
                self._validate(stage, validation)
            return self._steps(work, budget, validation, later_stages, signals)

    def _end_stage(self, stage: Stage, finished: bool) -> None:
        state = self.state
        scores = [entry["validation_nmse_db"] for entry in state.history if entry["stage"] == stage.name]
        if not finished or scores[-1] > min(scores) + DIVERGED_DB:
            state.diverged = True
            log.warning(f"the {stage.name} stage diverged: keeping its best model, at {min(scores):.2f} dB")
        stage.module.load_state_dict(self._best)
        state.stage += 1
        self._rewind()

    def _rewind(self) -> None:
        self.state.samples = 0
        self.state.seconds = 0.0
        self.state.best_loss = None

    def _steps(self, work: Work, budget: Budget, validation: Batch, later_stages: float, signals: list[int]) -> bool:
        """Step until the budget is spent. Return False if the gradients stopped being finite first."""
        state = self.state
        stepper = work.stepper
        stage = stepper.stage
        step_samples = stepper.batch * ranks.world_size()
        began = None
        checkpoint_due = state.seconds + CHECKPOINT_SECONDS / 2
        for inputs, targets in work.batches:
            result = stepper.step(inputs, targets, budget.progress(state))
            if result is None:
                return False
            self._recent.append(result)
            if began is None:  # the clock skips the first step, which may compile kernels
                began = time.monotonic() - state.seconds
                validation_due = state.seconds + self._validation_seconds / OVERHEAD
            state.seconds, stopping = ranks.agree(time.monotonic() - began, len(signals))
            state.samples += step_samples
            state.drawn += step_samples
            done = min(budget.progress(state), 1.0)

            if done == 1 or self._ends_epoch(budget, step_samples) or state.seconds >= validation_due:
                self._validate(stage, validation)
                validation_due = state.seconds + self._validation_pause(done)
            self._report(stage, done, later_stages)
            if stopping:
                self._save(stepper)
                raise KeyboardInterrupt(RESUME_HINT if self.context.checkpoint else None)
            if done == 1:
                break
            if state.seconds >= checkpoint_due:
                saving_seconds = self._save(stepper)
                checkpoint_due = state.seconds + max(CHECKPOINT_SECONDS, saving_seconds / OVERHEAD)
        return True

    def _ends_epoch(self, budget: Budget, step_samples: int) -> bool:
        if not budget.samples or self.data.is_endless:
            return False
        return self.state.samples % self.data.count < step_samples

    def _validation_pause(self, done: float) -> float:
        """The seconds until the next validation."""
        stage_seconds = self.state.seconds / max(done, 0.01)
        return max(self._validation_seconds / OVERHEAD, stage_seconds / MAX_VALIDATIONS)

    def _report(self, stage: Stage, done: float, later_stages: float) -> None:
        if self.context.on_progress:
            stage_seconds = self.state.seconds / max(done, 1e-9)
            seconds_left = stage_seconds * (1 - done + later_stages)
            self.context.on_progress(
                Progress(stage.name, done, seconds_left, self.state.history[-1]["validation_nmse_db"])
            )

    def _validate(self, stage: Stage, batch: Batch) -> None:
        """Score the stage's module, keep its weights if they are the best yet, and add to the history."""
        state = self.state
        began = time.monotonic()
        runner = Runner(stage.module, self.data.shape, self.device)
        if self.device.type == "cpu":
            runner(batch.inputs[:1])  # compiles, outside the timing
            began = time.monotonic()
        outputs = as_tensor(runner(batch.inputs))
        judged, (errors, energies) = stage.judge(outputs, as_tensor(batch.targets), self.data.recipe)
        loss = float(judged.detach().nan_to_num(1e30))
        loss, self._validation_seconds = ranks.agree(loss, time.monotonic() - began)
        self._last_loss = loss
        if state.best_loss is None or loss < state.best_loss:
            state.best_loss = loss
            state.best_nmse_db = _nmse_db(errors, energies)
            self._best = {name: tensor.clone() for name, tensor in stage.module.state_dict().items()}
        state.history.append(
            {
                "stage": stage.name,
                "samples": state.samples,
                "epoch": round(state.samples / self.data.count, 4),
                "seconds": round(state.seconds, 1),
                "training_nmse_db": self._recent_nmse_db(),
                "validation_nmse_db": _nmse_db(errors, energies),
            }
        )
        self._recent.clear()

    def _recent_nmse_db(self) -> float | None:
        """Over the steps since the last validation."""
        if not self._recent:
            return None
        errors = torch.cat([step.errors for step in self._recent])
        energies = torch.cat([step.energies for step in self._recent])
        return _nmse_db(errors.cpu(), energies.cpu())

    def _save(self, stepper: Steps) -> float:
        """Write a checkpoint, and return the seconds that it took."""
        began = time.monotonic()
        if self.context.checkpoint and ranks.rank() == 0:
            groups = {"network": self.network.state_dict(), "best": self._best, "optimiser": stepper.optimisers.state()}
            tensors = {f"{group}.{name}": tensor for group, held in groups.items() for name, tensor in held.items()}
            save_checkpoint(self.context.checkpoint, self.context, self.state, tensors)
        return ranks.agree(time.monotonic() - began)[0]
