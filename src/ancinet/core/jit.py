"""The ways in which functions are compiled. Kernels release the GIL, so threads run them side by side."""

from typing import Any

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")

# The rest are called only by other compiled code. Without wrappers for Python they compile in half the time.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_INNER["fastmath"] = {"contract", "reassoc", "nsz"}

# Counting references to arrays takes a third of a small function's time, so only those that make arrays do it.
inner: Any = njit(_nrt=False, **_INNER)  # type: ignore[call-overload]
allocating: Any = njit(_nrt=True, **_INNER)  # type: ignore[call-overload]
