"""Find the array that `--key` names, or the only plausible one, in a file, a folder or memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files import pairs
from ancinet.sources.files.containers import SUFFIXES, Container
from ancinet.sources.files.formats import in_memory, open_container
from ancinet.sources.files.keys import Part, filled_cells, find_part, has_key, key_for
from ancinet.sources.files.variables import Box, Slot, Variable, joined, stacked

CSINET_KEY = "HT"
MAX_AXES = 16

QUADRIGA = (
    "it holds MATLAB objects, or path coefficients and delays, as QuaDRiGa saves them. "
    "Those are not channels yet: save the frequency response, H = c.fr(bandwidth, subcarriers)"
)


@dataclass(frozen=True)
class Selection:
    """The array that holds the data, and where it came from."""

    label: str  # for messages
    container: Container  # in a folder, the first file's
    variable: Variable
    parts: list[Part]
    files: int | None = None  # in a folder

    @property
    def key(self) -> str:
        return ",".join(part.name for part in self.parts)


@contextmanager
def about(label: str) -> Iterator[None]:
    """Say which data the errors raised inside are about."""
    try:
        yield
    except AncinetError as error:
        if str(error).startswith(label):
            raise
        raise AncinetError(f"{label}: {error}") from error


def has_variables(data: Any) -> bool:
    """Whether `data` is a path in which `--key` could name something, as it cannot in an array or a .npy file."""
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() != ".npy"


def select(data: Any, key: str | None, is_key_optional: bool = False) -> Selection:
    """Open a path, a folder, an array or a tensor. An optional key is passed over where there is no such variable."""
    if not isinstance(data, str | os.PathLike):
        return _select_in("the array", in_memory(data), None)
    path = Path(data)
    if path.is_dir():
        return _select_in_folder(path, key, is_key_optional)
    container = open_container(path)
    if container.kind == "npy" or (is_key_optional and not has_key(container, key)):
        key = None
    return _select_in(str(path), container, key)


def _select_in(label: str, container: Container, key: str | None) -> Selection:
    with about(label):
        if key is None or key in container.arrays:
            name = _only_plausible(container) if key is None else key
            parts = [Part(filled_cells(container, list(container.arrays[name])))]
        else:
            parts = [find_part(container, term) for term in key.split(",")]
        _refuse_path_coefficients(container, parts[0].name)
        variables = [_gather(container, part) for part in parts]
        if any(0 in each.shape or len(each.shape) > MAX_AXES for each in variables):
            raise AncinetError(f"it holds no samples: its array has shape {list(variables[0].shape)}")
        if len(parts) == 1 and parts[0].role is None:
            return Selection(label, container, variables[0], parts)
        roles = _roles(parts, variables)
        variable = pairs.combined(dict(zip(roles, variables, strict=True)))
    parts = [Part(part.addresses, role) for part, role in zip(parts, roles, strict=True)]
    return Selection(label, container, variable, parts)


def _roles(parts: list[Part], variables: list[Variable]) -> list[str]:
    roles = [part.role or "" for part in parts]
    if len(parts) == 2 and not any(roles):
        return pairs.infer_roles([part.name for part in parts], variables)
    if not pairs.is_pair(roles):
        raise AncinetError("--key takes one variable, or two: real:A,imag:B or abs:A,radians:B or abs:A,degrees:B")
    return roles


def _gather(container: Container, part: Part) -> Variable:
    arrays = container.arrays[part.name]
    items = [arrays[address] for address in part.addresses]
    if len(items) == 1 and not any(isinstance(step, Slot) for step in part.addresses[0]):
        return items[0]
    for position, item in enumerate(items):
        if item.shape != items[0].shape:
            raise AncinetError(
                f"'{part.name}' holds arrays of shape {list(items[0].shape)} and {list(item.shape)}: "
                f"pick cells of one shape, as in --key '{key_for(part.addresses[:position])}'"
            )
    return stacked(items)


def shapes_in(container: Container) -> dict[str, list[int]]:
    """Each name's shape, with the number of cells first if it lies in several."""
    shapes = {}
    for name, arrays in container.arrays.items():
        largest = max((variable.shape for variable in arrays.values()), key=np.prod)
        shapes[name] = [len(arrays), *largest] if len(arrays) > 1 else list(largest)
    return shapes


def _only_plausible(container: Container) -> str:
    if CSINET_KEY in container.arrays:
        return CSINET_KEY
    shapes = shapes_in(container)
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) >= 2]
    complex_ones = [name for name in matrices if any(each.is_complex for each in container.arrays[name].values())]
    with_parts = [name for name in matrices if len(shapes[name]) > 2 and 2 in shapes[name] and name not in complex_ones]
    candidates = complex_ones + with_parts or matrices or list(shapes)
    if not candidates and container.has_objects:
        raise AncinetError(QUADRIGA)
    if not candidates:
        raise AncinetError("it holds no numeric array")
    if len(complex_ones) == 1:
        _refuse_path_coefficients(container, complex_ones[0])
    if len(candidates) == 1:
        return candidates[0]
    listing = ", ".join(f"{name} {shapes[name]}" for name in candidates[:8])
    for first, second in combinations(candidates[:8], 2):
        roles = [pairs.role_in_name(first), pairs.role_in_name(second)]
        if shapes[first] == shapes[second] and pairs.is_pair(roles):
            key = f"{first},{second}" if tuple(roles) in pairs.PAIRS else f"{second},{first}"
            raise AncinetError(f"it holds several arrays ({listing}): read two as one with --key {key}")
    raise AncinetError(f"it holds several arrays ({listing}): pick one with --key")


def _refuse_path_coefficients(container: Container, name: str) -> None:
    if name.endswith("coeff") and name.removesuffix("coeff") + "delay" in container.arrays:
        raise AncinetError(QUADRIGA)


def _natural_order(path: Path) -> tuple[list[Any], str]:
    """Sorts sample_2 before sample_10."""
    pieces = re.split(r"(\d+)", path.name.lower())
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], path.name


def _select_in_folder(folder: Path, key: str | None, is_key_optional: bool) -> Selection:
    paths = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    paths = sorted(filter(Path.is_file, paths), key=_natural_order)
    if not paths:
        raise AncinetError(f"the folder {folder} holds no MAT, .npy, .npz, HDF5 or .pt file")

    @lru_cache(maxsize=1)  # one file at a time stays open, or in memory
    def opened(path: Path) -> Selection:
        return select(path, key, is_key_optional)

    def reopening(path: Path) -> Variable:
        def read(box: Box) -> np.ndarray:
            return opened(path).variable.read(box)

        if opened(path).container.notes != first.container.notes:
            raise AncinetError(f"{path} and {paths[0]} were saved with different axes or links")
        return replace(opened(path).variable, read=read)

    first = opened(paths[0])
    items = [reopening(path) for path in paths]
    return replace(first, label=str(folder), variable=_one_after_another(items, paths), files=len(paths))


def _one_after_another(items: list[Variable], paths: list[Path]) -> Variable:
    """Matrices are samples, to be stacked. Files of many samples each may differ in how many they hold."""
    shape = items[0].shape
    uneven_axes: set[int] = set()
    for item, path in zip(items, paths, strict=True):
        uneven_axes |= {
            axis for axis, (size, other) in enumerate(zip(shape, item.shape, strict=False)) if size != other
        }
        if len(item.shape) != len(shape) or len(uneven_axes) > 1:
            raise AncinetError(f"{path} has shape {list(item.shape)}, but {paths[0]} has {list(shape)}")
    if uneven_axes:
        return joined(items, uneven_axes.pop())
    return joined(items, 0) if items[0].is_list else stacked(items)
