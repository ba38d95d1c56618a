"""Remember a function's latest arrays, up to a number of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np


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
