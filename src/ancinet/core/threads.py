"""Run work that releases the GIL on every core."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ancinet.core.blas import OneBlasThread

T = TypeVar("T")
R = TypeVar("R")

POLL_SECONDS = 0.1
BACKGROUND = "ancinet-background"  # the name of the threads that `interruptibly` starts

_worker = threading.local()  # in the pool's threads, `abandoned` is set once the caller has stopped waiting


class _Pool(NamedTuple):
    executor: ThreadPoolExecutor
    one_blas_thread: OneBlasThread


def thread_count() -> int:
    """The cores that this process may use; `OMP_NUM_THREADS` lowers it, as it does for PyTorch."""
    has_affinity = hasattr(os, "sched_getaffinity")  # only Linux says which cores are ours
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        return max(1, min(cores, int(limit)))
    return cores


@cache
def _pool() -> _Pool:
    return _Pool(ThreadPoolExecutor(thread_count()), OneBlasThread())


def _after_fork() -> None:
    """A forked child inherits pools without their threads, and would wait for those for ever."""
    _pool.cache_clear()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's pool cannot be started again


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_after_fork)


def has_spare_core() -> bool:
    """Whether this thread may hand work to others. A worker that waited for its own pool could wait for ever."""
    return not hasattr(_worker, "abandoned") and thread_count() > 1


def thread_map(function: Callable[[T], R], items: Sequence[T], grain: int = 1) -> list[R]:
    """`[function(item) for item in items]`, handed to the threads `grain` items at a time."""
    if len(items) <= grain or not has_spare_core():
        return [function(item) for item in items]
    groups = [items[span] for span in spans(len(items), grain)]
    abandoned = threading.Event()

    def run_group(group: Sequence[T]) -> list[R]:
        _worker.abandoned = abandoned
        return [function(item) for item in group]

    pool = _pool()
    try:
        with pool.one_blas_thread:
            return [result for group in pool.executor.map(run_group, groups) for result in group]
    finally:
        abandoned.set()


def interruptibly(function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` in the background, so that Ctrl-C ends the wait at once, in the pool's threads too.

    A compiler spends seconds in calls that no signal ends, and swallows those that arrive in its callbacks.
    """
    outcome: Future[R] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name=BACKGROUND, daemon=True).start()
    while not wait([outcome], POLL_SECONDS).done:
        if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
            raise KeyboardInterrupt
    return outcome.result()


def has_background_work() -> bool:
    """Whether a call that `interruptibly` began is still running."""
    return any(thread.name == BACKGROUND for thread in threading.enumerate())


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
