"""Compiled kernels on disk, each in a file that is named after all that went into it.

Numba's own cache looks at one source file only, so it runs old code after a change to any other.
"""

import logging
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from ancinet.core import compiler
from ancinet.core.cache import cache_path, read_cached, write_cached
from ancinet.core.source_digest import source_digest

SUFFIX = ".kernel"
# Those of Numba's settings that change the code that it writes.
SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML"

log = logging.getLogger("ancinet.kernels")


class KernelCache(NullCache):
    """What Numba asks before it compiles `function`, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__name__}"
        # Read now: by the first call, an upgrade may have replaced the sources that this process runs.
        self.sources = source_digest(function.__module__)
        self.compiler = source_digest(compiler.__name__)

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        path = self._path(signature, context.codegen())
        content = read_cached(path) if path else None
        if content is None:
            _announce_compiling()
            return None
        # Finished code needs only Numba's runtime. `context.refresh()` would load its whole compiler, and SciPy.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.codegen)
        if path is None or compiled.library.has_dynamic_globals:  # those are addresses in this process
            return
        write_cached(path, serialize.dumps(compiled._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        if self.sources is None:
            return None
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(config, name, None) for name in SETTINGS]
        processor = codegen.magic_tuple()
        return cache_path(self.name, (self.sources, self.compiler, signature, versions, settings, processor), SUFFIX)


@cache  # so that a process says it once
def _announce_compiling() -> None:
    log.warning("ancinet: compiling kernels for their first use, which can take a minute")
