"""Recycled memory for activations.

The system allocator gives each large tensor cold 4 kB pages, which costs the kernels a third of their speed. These
buffers lie on huge pages, and the one freed last, which is still in cache, is handed out first.
"""

import math
import threading
import weakref
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from ancinet.backends.cpu.emitter import FLOAT_BYTES

SLAB_FLOATS = 2**23  # NumPy asks for huge pages for arrays this large
SIZE_STEP = 2**12
CACHE_LINE = 64  # bytes
GAP_FLOATS = 17 * CACHE_LINE // FLOAT_BYTES  # keeps equal positions of different buffers out of one cache set


class _Pool(threading.local):
    def __init__(self) -> None:
        self.free: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self.slab = np.empty(0, np.float32)

    def take(self, size: int) -> np.ndarray:
        if self.free[size]:
            return self.free[size].pop()
        if len(self.slab) < size:
            slab = np.empty(max(SLAB_FLOATS, size + CACHE_LINE), np.float32)
            bytes_to_next_line = -slab.ctypes.data % CACHE_LINE
            self.slab = slab[bytes_to_next_line // FLOAT_BYTES :]
        buffer = self.slab[:size]
        self.slab = self.slab[size + GAP_FLOATS :]
        return buffer


_pool = _Pool()


def empty(shape: tuple[int, ...], strides: tuple[int, ...], floats: int) -> Tensor:
    """An uninitialised float32 tensor over `floats` numbers, which return to this thread's pool when it is dropped."""
    # Four sizes to an octave bound what the pool can hold, whatever batch sizes come.
    step = max(SIZE_STEP, 1 << max(floats.bit_length() - 3, 0))
    size = max(math.ceil(floats / step), 1) * step
    buffer = _pool.take(size)
    lease = buffer.view()
    weakref.finalize(lease, _pool.free[size].append, buffer)
    # Not a view, so that autograd lets a custom function's output be changed in place.
    return torch.from_numpy(lease).as_strided_(shape, strides)


def flat(floats: int) -> Tensor:
    """Uninitialised [floats]."""
    return empty((floats,), (1,), floats)


def images(shape: tuple[int, ...]) -> Tensor:
    """Uninitialised [sample, channel, row, column], stored channels last."""
    samples, channels, height, width = shape
    sample = height * width * channels
    return empty(shape, (sample, 1, width * channels, channels), samples * sample)
