"""The ways in which functions are compiled. Kernels release the GIL, so threads run them side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import config, njit
from numba.core.registry import cpu_target

from ancinet.core.compiler import KernelCompiler
from ancinet.core.kernel_cache import KernelCache
from ancinet.core.threads import interruptibly

# Numba compiles a function again for each literal integer that it is called with. These are not literals.
ZERO: Any = np.int64(0)
ONE: Any = np.int64(1)

_COMMON: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy", "pipeline_class": KernelCompiler}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on its first call, and keep the result on disk."""
    compiled: Any = njit(nogil=True, **_COMMON)(function)
    if not config.DISABLE_JIT:  # type: ignore[attr-defined]
        compiled._cache = KernelCache(function)
        compiled._compile_for_args = partial(interruptibly, compiled._compile_for_args)
    return compiled


def processor_features() -> set[str]:
    """The instruction sets that kernels are compiled for, by LLVM's names, such as "avx2"."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


# The rest are called only by other compiled code. Without wrappers for Python they compile in half the time.
_INNER: dict[str, Any] = {**_COMMON, "no_cpython_wrapper": True, "fastmath": {"contract", "reassoc", "nsz"}}

# Counting references to arrays takes a third of a small function's time, so only those that make arrays do it.
inner: Any = njit(_nrt=False, **_INNER)  # type: ignore[call-overload]
allocating: Any = njit(_nrt=True, **_INNER)  # type: ignore[call-overload]

# A step of a longer function, pasted into it. It takes that function's options, and is compiled at each call.
inlined: Any = njit(inline="always")
