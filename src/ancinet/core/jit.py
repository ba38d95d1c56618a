"""The two ways in which functions are compiled. Both release the GIL, so threads run them side by side."""

from typing import Any

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")

# Called only by other compiled code. Without wrappers for Python it compiles in half the time.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner = njit(error_model="numpy", fastmath={"contract", "reassoc", "nsz"}, **_NO_WRAPPERS)
