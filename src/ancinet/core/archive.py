"""Settings and arrays in one safetensors file, with a format version and a digest."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ancinet.core.arrays import Tensors
from ancinet.core.atomic import PathLike, write_bytes
from ancinet.core.errors import AncinetError, blame

METADATA_KEY = "ancinet"
VERSION = 2  # of models and checkpoints; every earlier one is read too
MAX_BYTES = 2**33


def write_archive(path: PathLike, kind: str, content: dict[str, Any], tensors: Tensors, force: bool) -> None:
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    header = json.loads(json.dumps({"kind": kind, "version": VERSION, **content}))
    text = json.dumps({**header, "digest": digest(header, tensors)}, sort_keys=True)
    write_bytes(path, safetensors.numpy.save(tensors, {METADATA_KEY: text}), force)


def read_archive(path: PathLike, kind: str) -> tuple[dict[str, Any], Tensors]:
    if Path(path).stat().st_size > MAX_BYTES:
        raise AncinetError(f"{path} is not an ancinet {kind} file: it is over {MAX_BYTES >> 30} GB")
    with blame(f"{path} is damaged, or is not an ancinet {kind} file"), safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(METADATA_KEY)
        if text is None:
            raise AncinetError(f"{path} is not an ancinet {kind} file")
        header = json.loads(text)
        if header["kind"] != kind:
            raise AncinetError(f"{path} is not an ancinet {kind} file: it holds a {header['kind']!r}")
        if header["version"] not in range(1, VERSION + 1):
            raise AncinetError(
                f"{path} has format version {header['version']!r}, and this release reads up to {VERSION}"
            )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dictionary)
        if header.pop("digest") != digest(header, tensors):
            raise AncinetError(f"{path} is damaged: its contents do not match its digest")
    return header, tensors


def digest(settings: Any, tensors: Tensors) -> str:
    """SHA-256 of JSON settings and arrays, whatever order they come in."""
    names = sorted(tensors)
    described = [settings, [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]]
    hashed = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name in names:
        hashed.update(tensors[name].astype(tensors[name].dtype.newbyteorder("<"), copy=False).tobytes())
    return hashed.hexdigest()


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    """Undo `prefixed`, leaving out the rest."""
    return {name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")}
