"""What an exported folder holds, and how its files are written and run."""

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

SAMPLES = 96  # that calibrate int8
VECTORS = 16  # of those, that become test vectors


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)  # without `allow_pickle`, which NumPy before 2.2 would store as one more array


def as_parts(values: Channels) -> np.ndarray:
    """Complex numbers as real ones [..., part]."""
    return np.stack([values.real, values.imag], axis=-1)


def run_onnx(path: Path, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    from onnxruntime import InferenceSession

    return InferenceSession(path).run(None, inputs)
