"""The ways in which functions are compiled. Kernels release the GIL, so threads run them side by side."""

from typing import Any

import numpy as np
from numba import njit

# Numba compiles a function again for each literal integer that it is called with. These are not literals.
ZERO: Any = np.int64(0)
ONE: Any = np.int64(1)

# Called from Python, and cached on disk.
kernel = njit(cache=True, nogil=True, error_model="numpy")

# The rest are called only by other compiled code. Without wrappers for Python they compile in half the time.
_INNER: dict[str, Any] = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}

# Counting references to arrays takes a third of a small function's time, so only those that make arrays do it.
inner: Any = njit(_nrt=False, **_INNER)  # type: ignore[call-overload]
allocating: Any = njit(_nrt=True, **_INNER)  # type: ignore[call-overload]

# A step of a longer function, pasted into it. As a function of its own, all that it calls would be optimised again.
inlined: Any = njit(inline="always")
