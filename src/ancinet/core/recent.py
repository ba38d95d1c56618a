"""Remember the latest results, up to a number of them or of their bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")

KEPT_VALUES = 8


class RecentValues(Generic[T]):
    """A few values that one object has worked out. Unlike `functools.lru_cache`, it can be pickled with its owner."""

    def __init__(self) -> None:
        self.held: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value for `key`, from `make` if it is not held."""
        value = self.held.get(key)
        if value is None:
            value = make()
            if len(self.held) >= KEPT_VALUES:
                self.held.clear()  # one step, so threads need no lock
            self.held[key] = value
        return value


class RecentArrays:
    """Calls `function`, as `functools.lru_cache` would, but bounded by size and not by count."""

    def __init__(self, function: Callable[..., np.ndarray], max_bytes: int) -> None:
        self.function = function
        self.max_bytes = max_bytes
        self.held: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self.lock = threading.Lock()

    def __call__(self, *arguments: Hashable) -> np.ndarray:
        with self.lock:
            if arguments in self.held:
                self.held.move_to_end(arguments)
                return self.held[arguments]
        result = self.function(*arguments)
        with self.lock:
            self.held[arguments] = result
            excess = sum(array.nbytes for array in self.held.values()) - self.max_bytes
            while excess > 0:
                _, oldest = self.held.popitem(last=False)
                excess -= oldest.nbytes
        return result

    def cache_clear(self) -> None:
        with self.lock:
            self.held.clear()
