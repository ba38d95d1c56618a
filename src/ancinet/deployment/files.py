"""What an exported folder holds, and how its files are written and run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.core.arrays import Channels

HANDSET = "handset.onnx"
BASE_STATION = "base_station.onnx"
QUANTISER = "quantiser.npz"
PAYLOAD = "payload.py"
PRECODER_PAYLOAD = "precoder_payload.py"
TEST_VECTORS = "test_vectors.npz"
OF_CHANNELS = HANDSET, BASE_STATION, QUANTISER, PAYLOAD, TEST_VECTORS
OF_PRECODERS = *OF_CHANNELS, PRECODER_PAYLOAD

SAMPLES = 256  # that calibrate int8
LEAST_SAMPLES = 32
VECTORS = 16  # test vectors


@dataclass(frozen=True)
class HalfOptions:
    """The form of the two ONNX files."""

    int8: bool
    batch: int | None  # for any number of samples

    @property
    def samples(self) -> int:
        """How many to read."""
        return SAMPLES if self.int8 else VECTORS


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)  # without `allow_pickle`, which NumPy before 2.2 would store as one more array


def as_parts(values: Channels) -> np.ndarray:
    """Complex numbers as real ones [..., part]."""
    return np.stack([values.real, values.imag], axis=-1)


def from_parts(parts: np.ndarray) -> Channels:
    return parts[..., 0] + 1j * parts[..., 1]


def run_onnx(path: Path, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The outputs for `inputs` [sample, ...], whatever batch size the file has."""
    from onnxruntime import InferenceSession

    session = InferenceSession(path)
    count = len(next(iter(inputs.values())))
    size = session.get_inputs()[0].shape[0]
    batch = size if isinstance(size, int) else count
    batches = np.arange(math.ceil(count / batch) * batch).reshape(-1, batch) % count  # the last is filled with repeats
    outputs = [session.run(None, {name: values[rows] for name, values in inputs.items()}) for rows in batches]
    return [np.concatenate(parts)[:count] for parts in zip(*outputs, strict=True)]
