"""Compiled kernels on disk, each in a file that is named after all that went into it.

Numba's own cache looks at one source file only, so it runs old code after a change to any other.
"""

import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from ancinet.core import compiler
from ancinet.core.atomic import write_bytes
from ancinet.core.errors import AncinetError
from ancinet.core.source_digest import source_digest

MAX_BYTES = 2**28  # beyond this, the kernels that have gone unused longest are removed
SUFFIX = ".kernel"
CHECKSUM_BYTES = 32
# Those of Numba's settings that change the code that it writes.
SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML"

log = logging.getLogger("ancinet.kernels")


def cache_folder() -> Path | None:
    """Where kernels are kept. None for a user who has no home, as in some containers."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "ancinet")
    with suppress(RuntimeError):
        folder = platformdirs.user_cache_path("ancinet", appauthor=False)
        if folder.is_absolute():
            return folder
    return None


class KernelCache(NullCache):
    """What Numba asks before it compiles `function`, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__name__}"
        # Read now: by the first call, an upgrade may have replaced the sources that this process runs.
        self.sources = source_digest(function.__module__)
        self.compiler = source_digest(compiler.__name__)

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        path = self._path(signature, context.codegen())
        content = _read_checked(path) if path else None
        if content is None:
            _announce_compiling()
            return None
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.codegen)
        if path is None or compiled.library.has_dynamic_globals:  # those are addresses in this process
            return
        content = serialize.dumps(compiled._reduce())
        with suppress(OSError, AncinetError):  # where nothing can be written, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, hashlib.sha256(content).digest() + content, force=True)
            _remove_unused(path.parent)

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        folder = cache_folder()
        if folder is None or self.sources is None:
            return None
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(config, name, None) for name in SETTINGS]
        processor = codegen.magic_tuple()
        key = hashlib.sha256(repr((self.sources, self.compiler, signature, versions, settings, processor)).encode())
        return folder / f"{self.name}-{key.hexdigest()[:32]}{SUFFIX}"


def _read_checked(path: Path) -> bytes | None:
    """What was saved at `path`, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[CHECKSUM_BYTES:]
    if stored[:CHECKSUM_BYTES] != hashlib.sha256(content).digest():
        return None
    with suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return content


def _remove_unused(folder: Path) -> None:
    files = {path: path.stat() for path in folder.glob(f"*{SUFFIX}")}
    total = 0
    for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
        total += files[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


@cache  # so that a process says it once
def _announce_compiling() -> None:
    log.warning("ancinet: compiling kernels for their first use, which can take a minute")
