"""Digests of source code, which name what is derived from it."""

import hashlib
import os
import re
import sys
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

# Imports at the top level, which alone give a kernel its globals. Parsing the files would take far longer.
# The linter forbids relative imports, which this would miss.
_IMPORT = re.compile(r"\n(?:from ([\w.]+) )?import (\([^)]*\)|.*)")
_COMMENT = re.compile(r"#.*")
_NAME = re.compile(r"[\w.]+")

# Its options shape every kernel, but what it imports only stores them.
_LEAF = "ancinet.core.jit"


class _Source(NamedTuple):
    digest: str
    imports: set[str]  # dotted names, not all of which are modules


def source_digest(module: str) -> str | None:
    """SHA-256 of the loaded `module` and its imports, near and far. Paths, dates and line endings do not count.

    None if its source is not a file, as in a zipped or frozen application.
    """
    package = module.partition(".")[0]
    root = os.path.dirname(sys.modules[package].__path__[0])
    digests = {}
    seen = {module}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        source = _find(root, name)
        if source is None:
            continue
        digests[name] = source.digest
        if name != _LEAF:
            new = {other for other in source.imports - seen if other.partition(".")[0] == package}
            seen |= new
            waiting += new
    if module not in digests:
        return None
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@cache
def folders_digest(folders: tuple[str, ...]) -> str | None:
    """SHA-256 of the modules in these folders of the package, loaded or not. None if they are not files."""
    root = Path(__file__).parents[1]
    paths = sorted(path.relative_to(root).as_posix() for folder in folders for path in (root / folder).rglob("*.py"))
    digests = [(path, hashlib.sha256((root / path).read_text("utf-8").encode()).hexdigest()) for path in paths]
    return hashlib.sha256(repr(digests).encode()).hexdigest() if digests else None


def _find(root: str, name: str) -> _Source | None:
    if name not in sys.modules:  # a function or a constant
        return None
    stem = os.path.join(root, *name.split("."))
    for path in stem + ".py", os.path.join(stem, "__init__.py"):
        if os.path.isfile(path):
            return _read(path, os.stat(path).st_mtime_ns)
    return None


@lru_cache(256)
def _read(path: str, modified: int) -> _Source:
    """`modified` makes a process read a file again after an edit, since it may reload the module."""
    with open(path, encoding="utf-8") as file:
        text = file.read()
    imports = set()
    for parent, listed in _IMPORT.findall("\n" + text):
        names = _NAME.findall(_COMMENT.sub("", listed))
        if parent:
            imports |= {parent, *(f"{parent}.{name}" for name in names)}
        else:
            imports |= set(names)
    return _Source(hashlib.sha256(text.encode()).hexdigest(), imports)
