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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(thread_count(), initializer=lambda: setattr(_worker, "busy", True))


def thread_map(function: Callable[[T], R], items: Sequence[T], grain: int = 1) -> list[R]:
    """`[function(item) for item in items]`, handed to the threads `grain` items at a time."""
    if len(items) <= grain or thread_count() == 1 or hasattr(_worker, "busy"):
        return [function(item) for item in items]
    groups = [items[span] for span in spans(len(items), grain)]
    done = _pool(os.getpid()).map(lambda group: [function(item) for item in group], groups)
    return [result for group in done for result in group]


def spans(count: int, size: int) -> list[slice]:
    """Cut `count` items into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_rows(function: Callable[..., np.ndarray], *arrays: np.ndarray, rows: int) -> np.ndarray:
    """Apply `function` to `rows` rows of the arrays at a time, on every core, and join the results."""
    pieces = spans(len(arrays[0]), rows) or [slice(0, 0)]
    return np.concatenate(thread_map(lambda span: function(*(array[span] for array in arrays)), pieces))
