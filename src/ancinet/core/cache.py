"""The folder that keeps what is slow to derive. Any of its files may be missing or damaged, and is then made again."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from ancinet.core.atomic import write_bytes
from ancinet.core.errors import AncinetError

MAX_BYTES = 2**28  # of each kind of file; beyond this, those that have gone unused longest are removed
CHECKSUM_BYTES = 32


def cache_folder() -> Path | None:
    """None for a user who has no home, as in some containers."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "ancinet")
    with suppress(RuntimeError):
        folder = platformdirs.user_cache_path("ancinet", appauthor=False)
        if folder.is_absolute():
            return folder
    return None


def cache_path(name: str, key: object, suffix: str) -> Path | None:
    """The file for `name`, where the `repr` of `key` says all that goes into it."""
    folder = cache_folder()
    if folder is None:
        return None
    return folder / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}{suffix}"


def read_cached(path: Path) -> bytes | None:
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


def write_cached(path: Path, content: bytes) -> None:
    """Where nothing can be written, each process derives it for itself."""
    with suppress(OSError, AncinetError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, hashlib.sha256(content).digest() + content, force=True)
        _remove_unused(path.parent, path.suffix)


def _remove_unused(folder: Path, suffix: str) -> None:
    files = {path: path.stat() for path in folder.glob(f"*{suffix}")}
    total = 0
    for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
        total += files[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
