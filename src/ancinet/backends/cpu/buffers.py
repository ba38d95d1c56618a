"""Recycled memory for activations.

The system allocator gives each large tensor cold 4 kB pages, which costs the kernels a third of their speed. These
buffers lie on huge pages, and the one freed last, which is still in cache, is handed out first.
"""

import math
import threading
import weakref
from collections import defaultdict

import numpy as np

from ancinet.backends.cpu.emitter import FLOAT_BYTES

SLAB_FLOATS = 2**23  # NumPy asks for huge pages for arrays this large
SIZE_STEP = 2**12
CACHE_LINE = 64  # bytes
GAP_FLOATS = 17 * CACHE_LINE // FLOAT_BYTES  # keeps equal positions of different buffers out of one cache set


def aligned(count: int, dtype: type) -> np.ndarray:
    """Uninitialised [count], from the start of a cache line. It is not recycled."""
    length = count * np.dtype(dtype).itemsize
    room = np.empty(length + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + length].view(dtype)


class _Pool(threading.local):
    def __init__(self) -> None:
        self.free: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self.slab = np.empty(0, np.float32)

    def take(self, size: int) -> np.ndarray:
        if self.free[size]:
            return self.free[size].pop()
        if len(self.slab) < size:
            self.slab = aligned(max(SLAB_FLOATS, size), np.float32)
        buffer = self.slab[:size]
        self.slab = self.slab[size + GAP_FLOATS :]
        return buffer


_pool = _Pool()


def flat(floats: int) -> np.ndarray:
    """Uninitialised float32 [floats]. They return to this thread's pool once this very array is dropped.

    NumPy's views of it do not keep it alive, but a tensor that is made from it does.
    """
    # Four sizes to an octave bound what the pool can hold, whatever batch sizes come.
    step = max(SIZE_STEP, 1 << max(floats.bit_length() - 3, 0))
    size = max(math.ceil(floats / step), 1) * step
    buffer = _pool.take(size)
    lease = buffer[:floats]
    weakref.finalize(lease, _pool.free[size].append, buffer)
    return lease
