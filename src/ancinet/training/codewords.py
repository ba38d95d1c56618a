"""A network's codewords on training data, and the quantiser that is fitted to them."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ancinet.backends.runner import Runner
from ancinet.core.arrays import chunk_rows
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.training.batches import prepare
from ancinet.training.data import TrainingData


def first_outputs(module: nn.Module, data: TrainingData, count: int, device: torch.device) -> np.ndarray:
    """The first `count` training inputs, passed through `module`."""
    runner = Runner(module, data.shape, device)
    pieces = spans(count, chunk_rows(data.shape))
    return np.concatenate([runner(prepare(data.pairs(span.start, span.stop)).inputs) for span in pieces])


def fit_quantiser(kind: Any, handset: nn.Module, data: TrainingData, count: int, device: torch.device) -> Any:
    """A quantiser of the class `kind`, for the codewords of the first `count` training inputs."""
    codewords = first_outputs(handset, data, count, device)
    return kind.fit(codewords, Stream.of(data.source.options.seed, Purpose.FIT).generator())
