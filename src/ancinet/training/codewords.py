"""A network's codewords on training data, and the quantiser that is fitted to them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.runner import Runner
from ancinet.bitstream.quantiser import Quantiser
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


class Quantised(nn.Module):
    """Quantises codewords on the way forward, and lets gradients straight through."""

    def __init__(self, quantiser: Quantiser, bits: int) -> None:
        super().__init__()
        self.quantiser = quantiser
        self.bits = bits

    def forward(self, codewords: Tensor) -> Tensor:
        values = codewords.float().nan_to_num().numpy(force=True)
        payloads = self.quantiser.pack(values, np.ones(len(values)), self.bits)
        rounded, _ = self.quantiser.unpack(payloads, self.bits)
        return codewords + torch.from_numpy(rounded - values).to(codewords)
