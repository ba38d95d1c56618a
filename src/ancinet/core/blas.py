"""Keep BLAS off the other cores while our threads each have their own."""

import sys
import threading
from functools import lru_cache
from typing import Any


@lru_cache(1)
def _libraries(modules: int) -> Any:
    """The loaded BLAS libraries. Finding them takes milliseconds, so it is repeated only as `modules` grows."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class OneBlasThread:
    """A context that many threads may be in. The limit is the process's, so the last to leave lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limit: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit = _libraries(len(sys.modules)).limit(limits=1)
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.restore_original_limits()
