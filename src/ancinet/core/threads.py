"""Run work that releases the GIL on every core."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


def thread_count() -> int:
    """The cores that this process may use; `OMP_NUM_THREADS` lowers it, as it does for PyTorch."""
    has_affinity = hasattr(os, "sched_getaffinity")  # only Linux says which cores are ours
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        return max(1, min(cores, int(limit)))
    return cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(thread_count(), initializer=lambda: setattr(_worker, "busy", True))


def thread_map(function: Callable[[T], R], items: Sequence[T], grain: int = 1) -> list[R]:
    """`[function(item) for item in items]`, handed to the threads `grain` items at a time."""
    in_worker = hasattr(_worker, "busy")  # a worker that waited for its own pool could wait for ever
    if len(items) <= grain or thread_count() == 1 or in_worker:
        return [function(item) for item in items]
    groups = [items[span] for span in spans(len(items), grain)]
    done = _pool(os.getpid()).map(lambda group: [function(item) for item in group], groups)
    return [result for group in done for result in group]


def spans(count: int, size: int) -> list[slice]:
    """Cut `count` items into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_rows(function: Callable[..., np.ndarray], *arrays: np.ndarray, rows: int) -> np.ndarray:
    """Apply `function` to `rows` rows of the arrays at a time, on every core, and join the results."""

    def apply(span: slice) -> np.ndarray:
        return function(*(array[span] for array in arrays))

    # Empty arrays still make one call, which gives the result its shape.
    pieces = spans(len(arrays[0]), rows) or [slice(0, 0)]
    return np.concatenate(thread_map(apply, pieces))
