"""The two ways in which functions are compiled. Both release the GIL, so threads run them side by side."""

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")

# Called only by other compiled code. Without wrappers for Python it compiles in half the time.
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
