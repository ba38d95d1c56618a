"""Output that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ancinet.core.errors import AncinetError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, force: bool) -> Path:
    """Refuse now, before any work, an output path that could not or must not be written."""
    path = Path(path)
    if path.is_dir():
        raise AncinetError(f"{path} is a folder: name a file to write")
    if path.exists() and not path.is_file():
        raise AncinetError(f"{path} is not a regular file")
    if path.exists() and not force:
        raise AncinetError(f"{path} already exists: pass --force to overwrite it")
    if not path.parent.is_dir():
        raise AncinetError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise AncinetError(f"cannot write {path}: no permission to write in {path.parent}")
    return path


def check_distinct(outputs: Mapping[str, PathLike | None]) -> None:
    """Refuse two outputs, keyed by their options, of which one would overwrite the other."""
    options: dict[str, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        place = os.path.normcase(os.path.realpath(path))
        if place in options:
            raise AncinetError(f"{options[place]} and {option} both name {path}: give each its own file")
        options[place] = option


@contextmanager
def atomic_output(path: PathLike, force: bool) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block ends without an error."""
    target = check_output(path, force).resolve()
    # A folder, so that the file keeps its suffix and gets ordinary permissions.
    with tempfile.TemporaryDirectory(prefix=".ancinet-", dir=target.parent, ignore_cleanup_errors=True) as folder:
        scratch = Path(folder) / Path(path).name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        check_output(path, force)  # again, in case the file has appeared meanwhile
        if target.exists():
            shutil.copymode(target, scratch)  # a private file stays private
        scratch.replace(target)


def write_bytes(path: PathLike, content: bytes, force: bool) -> None:
    """Write `content` atomically."""
    with atomic_output(path, force) as scratch:
        scratch.write_bytes(content)


@contextmanager
def output_folder(path: PathLike) -> Iterator[Path]:
    """Yield a folder, made if it is missing, and then removed again if an error leaves it empty."""
    folder = Path(path)
    if folder.exists() and not folder.is_dir():
        raise AncinetError(f"{folder} is a file: name a folder to write into")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
