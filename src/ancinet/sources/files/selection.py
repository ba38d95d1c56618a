"""Find the array that `--key` names, or the only plausible one, in a file, a folder or memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files import pairs
from ancinet.sources.files.containers import SUFFIXES, UNNAMED, Container, in_memory, open_container
from ancinet.sources.files.variables import Address, Box, Slot, Variable, joined, name_of, stacked

CSINET_KEY = "HT"
MAX_AXES = 16
INDEX = re.compile(r"[{(]([^{}()]*)[})]|\[([^\[\]]*)\]")  # MATLAB's, or Python's

QUADRIGA = (
    "it holds MATLAB objects, or path coefficients and delays, as QuaDRiGa saves them. "
    "Those are not channels yet: save the frequency response, H = c.fr(bandwidth, subcarriers)"
)


class Part(NamedTuple):
    """Where the data lies, or one of its two parts."""

    addresses: list[Address]  # several, if it lies in cells
    role: str | None = None  # one of `pairs.ROLE_WORDS`

    @property
    def name(self) -> str:
        return name_of(self.addresses[0])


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
    if container.kind == "npy" or (is_key_optional and not _has_key(container, key)):
        key = None
    return _select_in(str(path), container, key)


def _select_in(label: str, container: Container, key: str | None) -> Selection:
    with about(label):
        if key is None or key in container.arrays:
            name = _only_plausible(container) if key is None else key
            parts = [Part(_filled(container, list(container.arrays[name])))]
        else:
            parts = [_find(container, term) for term in key.split(",")]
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


def _split_role(term: str) -> tuple[str | None, str]:
    role, colon, path = term.strip().partition(":")
    if colon and role in pairs.ROLE_WORDS:
        return role, path
    return None, term.strip()


def _dotted(path: str) -> str:
    return INDEX.sub("", path).strip("/").replace("/", ".")


def _name_in(container: Container, path: str) -> str | None:
    """The container's own name for `path`, which may have indices, and slashes for dots."""
    wanted = _dotted(path) or UNNAMED
    if container.kind == "octave":
        wanted = wanted.replace(".value", "")
    return next((name for name in container.arrays if _dotted(name) == wanted), None)


def _has_key(container: Container, key: str | None) -> bool:
    if key is None or key in container.arrays:
        return True
    return all(_name_in(container, _split_role(term)[1]) for term in key.split(","))


def _find(container: Container, term: str) -> Part:
    """The arrays along a path such as dataset{1}.user.channel. A cell array with no index gives all its cells."""
    role, path = _split_role(term)
    name = _name_in(container, path)
    if name is None:
        raise AncinetError(f"it has no numeric array '{path}': it holds {', '.join(container.arrays) or 'none'}")
    addresses = list(container.arrays[name])
    previous_owners: list[str] = []
    for index in INDEX.finditer(path):
        owner = _dotted(path[: index.start()]) or UNNAMED
        depth = previous_owners.count(owner)  # cells within cells
        previous_owners.append(owner)
        addresses = [address for address in addresses if _is_picked(address, owner, depth, index)]
    if not addresses:
        raise AncinetError(f"--key {path} picks no cell: {{}} and () count from 1, and [] from 0")
    return Part(_filled(container, addresses), role)


def _is_picked(address: Address, owner: str, depth: int, index: re.Match[str]) -> bool:
    is_matlab = index[1] is not None
    bounds = re.fullmatch(r"(\d*)(:(\d*|end))?", (index[1] if is_matlab else index[2]).strip())
    if bounds is None:
        raise AncinetError(f"an index in --key is a number, a range such as 1:100, or a colon, got {index[0]}")
    origin = 1 if is_matlab else 0
    start = int(bounds[1]) - origin if bounds[1] else 0
    slots = [step for at, step in enumerate(address) if isinstance(step, Slot) and name_of(address[:at]) == owner]
    if depth >= len(slots):
        # One struct is a struct array of one, but a numeric array has no cells to pick.
        return start == 0 and owner != name_of(address)
    position = slots[depth].position
    if bounds[1] and not bounds[2]:
        return position == start
    has_end = bounds[3] is not None and bounds[3].isdigit()
    return start <= position and (not has_end or position < int(bounds[3]))


def _filled(container: Container, addresses: list[Address]) -> list[Address]:
    """Leave out empty cells, as at the end of a trace that was allocated too long."""
    arrays = container.arrays[name_of(addresses[0])]
    return [address for address in addresses if 0 not in arrays[address].shape] or addresses[:1]


def _gather(container: Container, part: Part) -> Variable:
    arrays = container.arrays[part.name]
    items = [arrays[address] for address in part.addresses]
    if len(items) == 1 and not any(isinstance(step, Slot) for step in part.addresses[0]):
        return items[0]
    for position, item in enumerate(items):
        if item.shape != items[0].shape:
            raise AncinetError(
                f"'{part.name}' holds arrays of shape {list(items[0].shape)} and {list(item.shape)}: "
                f"pick cells of one shape, as in --key '{_key_for(part.addresses[:position])}'"
            )
    return stacked(items)


def _key_for(addresses: list[Address]) -> str:
    """A key that picks the first of `addresses`, and those that follow it in the same cell array."""
    first = addresses[0]
    last_slot = max(at for at, step in enumerate(first) if isinstance(step, Slot))
    last = [address for address in addresses if address[:last_slot] == first[:last_slot]][-1]
    key = ""
    for step, end in zip(first, last, strict=True):
        if isinstance(step, Slot) and isinstance(end, Slot):
            key += f"{{{step.position + 1}:{end.position + 1}}}"
        else:
            key += f".{step}"
    return key.lstrip(".")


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
