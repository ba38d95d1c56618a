"""The project's array convention, and the check at every entrance."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ancinet.core.errors import AncinetError, blame

Channels = NDArray[np.complex64]
Shape = tuple[int, int]
Tensors = dict[str, np.ndarray]

MAX_ENTRIES = 2**20  # a sample; far above 273 resource blocks × 256 antennas
CHUNK_ENTRIES = 2**21  # what streaming holds at a time: 16 MB


def as_numpy(values: Any) -> np.ndarray:
    """An array, a tensor on any device, or nested lists, as a NumPy array."""
    if type(values) is np.ndarray:
        return values
    with blame("this is not an array of numbers"):
        return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def as_channels(values: Any, first_index: int = 0) -> Channels:
    """Return an array or tensor as finite complex64 [sample, delay, angle], or say why it is not that."""
    array = as_numpy(values)
    if array.ndim != 3 or array.dtype.kind != "c" or 0 in array.shape[1:]:
        raise AncinetError(
            f"channels must be complex [sample, delay, angle], got {array.dtype} of shape {list(array.shape)}"
        )
    with np.errstate(over="ignore"):
        channels = np.ascontiguousarray(array, dtype=np.complex64)
    finite = np.isfinite(channels.view(np.float32)).all(axis=(1, 2))
    if not finite.all():
        raise AncinetError(f"sample {first_index + int(finite.argmin())} holds a NaN or an infinite value")
    if array.itemsize > channels.itemsize:
        is_lost = array.any(axis=(1, 2)) & ~channels.any(axis=(1, 2))
        if is_lost.any():
            raise AncinetError(f"sample {first_index + int(is_lost.argmax())} is too faint for single precision")
    return channels


def energies(channels: np.ndarray) -> NDArray[np.float64]:
    """Each sample's squared norm, in double precision so that no path loss underflows it."""
    parts = np.ascontiguousarray(channels).view(channels.real.dtype)
    return np.einsum("sij,sij->s", parts, parts, dtype=np.float64)


def chunk_rows(shape: tuple[int, ...]) -> int:
    """How many samples of `shape` to hold at a time when streaming."""
    return max(1, CHUNK_ENTRIES // math.prod(shape))


def collect(chunks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Join at least one chunk into `count` rows, holding only one of them at a time beside the result."""
    chunks = iter(chunks)
    first = next(chunks)
    if len(first) == count:
        return first
    result = np.empty((count, *first.shape[1:]), first.dtype)
    filled = 0
    for chunk in chain([first], chunks):
        result[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return result


def describe_shape(shape: tuple[int, ...]) -> str:
    """A shape as it is written in messages: 32×32."""
    return "×".join(map(str, shape))
