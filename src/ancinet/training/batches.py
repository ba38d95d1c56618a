"""Pairs as the host prepares them for a network: scaled, and passed through a stage's frozen parts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ancinet.backends.runner import Runner, to_planes
from ancinet.bitstream import scaling
from ancinet.core.arrays import Shape
from ancinet.sources.images import ImagePairs
from ancinet.training.step import Stage


@dataclass(frozen=True)
class Batch:
    """Scaled samples: complex channels [sample, delay, angle], or codewords [sample, size] as a teacher's targets."""

    inputs: np.ndarray
    targets: np.ndarray


def as_tensor(values: np.ndarray) -> Tensor:
    """Channels [sample, delay, angle] as planes [sample, 2, delay, angle], and codewords as they are."""
    return to_planes(values) if values.dtype.kind == "c" else torch.from_numpy(values)


def prepare(pairs: ImagePairs) -> Batch:
    """Scale pairs as the codec will."""
    if pairs.is_scaled:
        return Batch(pairs.noisy, pairs.best)
    scales = scaling.peak_scales(pairs.noisy)
    return Batch(scaling.divide(pairs.noisy, scales), scaling.divide(pairs.best, scales))


class FrozenParts:
    """Turns scaled pairs into what a stage's module takes and should give."""

    def __init__(self, stage: Stage, shape: Shape, device: torch.device) -> None:
        self.front = None if stage.front is None else Runner(stage.front, shape, device)
        self.teacher = None if stage.teacher is None else Runner(stage.teacher, shape, device)

    def __call__(self, batch: Batch) -> Batch:
        inputs = self.front(batch.inputs) if self.front else batch.inputs
        targets = self.teacher(batch.inputs) if self.teacher else batch.targets
        return Batch(inputs, targets)
