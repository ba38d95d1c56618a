"""Write one array to a container, box by box."""

import io
import math
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files import pairs
from ancinet.sources.files.containers import MATLAB_KINDS, SUFFIXES, UNNAMED
from ancinet.sources.files.keys import Part
from ancinet.sources.files.variables import Address, Box, Slot, name_of

MAT_V5_BYTES = 2**30  # above this, v7.3, which streams
MAT_73_HEADER = b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"
MATLAB_NAME_LENGTH = 63
MATLAB_KEYWORDS = (
    "break|case|catch|classdef|continue|else|elseif|end|for|function|global|if|otherwise|parfor|persistent|return|"
    "spmd|switch|try|while"
)
ZEROS_AT_ONCE = 2**24

Pieces = Iterable[tuple[Box, np.ndarray]]


@dataclass(frozen=True)
class Target:
    """The array to write, and where it goes. `notes` are stored beside it where the container allows."""

    kind: str
    parts: list[Part]
    shape: tuple[int, ...]
    dtype: np.dtype
    notes: dict[str, str] = field(default_factory=dict)
    in_order: bool = True  # whether the pieces arrive in the order of the array's memory
    is_list: bool = False  # whether each item along the first axis has an address of its own

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtype.itemsize


def container_kind(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise AncinetError(f"cannot tell a format from the name {path}: end it with one of {', '.join(SUFFIXES)}")
    return SUFFIXES[path.suffix.lower()]


def matlab_name(name: str) -> str:
    """The nearest name that MATLAB can load."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not name[:1].isalpha() or re.fullmatch(MATLAB_KEYWORDS, name):
        name = "x" + name
    return name[:MATLAB_NAME_LENGTH]


def assemble(shape: tuple[int, ...], dtype: np.dtype, pieces: Pieces) -> np.ndarray:
    """The whole array, in memory."""
    array = np.empty(shape, dtype)
    for box, piece in pieces:
        array[box] = piece
    return array


def write_array(path: Path, target: Target, pieces: Pieces) -> None:
    """One array streams into .npy and HDF5, which MAT v7.3 is too. All else is put together in memory."""
    kind = target.kind
    if kind == "mat" and target.size > MAT_V5_BYTES:
        kind = "mat73"
    if kind == "mat73" and target.is_list:
        kind = "mat"  # SciPy writes cells, and MATLAB loads both versions alike
    if kind == "npy":
        head = _npy_head(target)
        _write_raw(path, head, len(head), target, pieces, "C")
    elif kind in ("h5", "mat73", "octave") and len(target.parts) == 1:
        head, offset = _hdf5_head(target, kind)
        _write_raw(path, head, offset, target, pieces, "F" if kind in MATLAB_KINDS else "C")
    else:
        arrays = _by_address(target, assemble(target.shape, target.dtype, pieces))
        with path.open("wb") as file:
            if kind == "npz":
                _write_npz(file, arrays, target.notes)
            elif kind == "mat":
                _write_mat(file, arrays, target.notes)
            elif kind == "pt":
                _write_pt(file, arrays, target.notes)
            else:
                file.write(_whole_hdf5(arrays, target.notes, kind))


def _npy_head(target: Target) -> bytes:
    head = io.BytesIO()
    described = np.lib.format.dtype_to_descr(target.dtype)
    np.lib.format.write_array_header_1_0(head, {"descr": described, "fortran_order": False, "shape": target.shape})
    return head.getvalue()


def _write_raw(path: Path, head: bytes, offset: int, target: Target, pieces: Pieces, order: Literal["C", "F"]) -> None:
    """Write `head`, and the array's bytes from `offset`."""
    with path.open("wb") as file:
        file.write(head)
        file.seek(offset)
        if target.in_order and order == "C":
            for _, piece in pieces:
                file.write(np.ascontiguousarray(piece, target.dtype).data)
            return
        # Claim the space first: a full disk under a memory map kills the process instead of raising.
        for start in range(0, target.size, ZEROS_AT_ONCE):
            file.write(bytes(min(ZEROS_AT_ONCE, target.size - start)))
    array = np.memmap(path, target.dtype, "r+", offset, target.shape, order)
    for box, piece in pieces:
        array[box] = piece
    array.flush()


def _new_hdf5(content: io.BytesIO, kind: str, notes: dict[str, str]) -> Any:
    """HDF5 files are made in memory, because the library cannot close a file on a full disk."""
    import h5py

    file = h5py.File(content, "w", userblock_size=512 if kind == "mat73" else None)
    file.attrs.update(notes)
    return file


def _finished_hdf5(content: io.BytesIO, kind: str) -> bytes:
    if kind == "mat73":
        content.seek(0)
        content.write(MAT_73_HEADER)
    return content.getvalue()


def _hdf5_head(target: Target, kind: str) -> tuple[bytes, int]:
    """An HDF5 file up to its one contiguous array, and where that starts."""
    content = io.BytesIO()
    with _new_hdf5(content, kind, target.notes) as file:
        dataset = _new_dataset(file, kind, target.parts[0].addresses[0], target.shape, target.dtype)
        dataset[(0,) * dataset.ndim] = np.zeros((), dataset.dtype)  # the first write places the array, after all else
        offset = dataset.id.get_offset()
    return _finished_hdf5(content, kind), offset


def _whole_hdf5(arrays: dict[Address, np.ndarray], notes: dict[str, str], kind: str) -> bytes:
    content = io.BytesIO()
    with _new_hdf5(content, kind, notes) as file:
        for address, array in arrays.items():
            dataset = _new_dataset(file, kind, address, array.shape, array.dtype)
            dataset[...] = array.T if kind in MATLAB_KINDS else array
    return _finished_hdf5(content, kind)


def _new_dataset(file: Any, kind: str, address: Address, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """An empty dataset at `address`, marked as the tool that reads this kind of file needs it."""
    names = [step for step in address if isinstance(step, str)]
    if kind == "h5":
        return file.create_dataset("/".join(names), shape, dtype, fill_time="never")
    *structs, name = map(matlab_name, names)
    part = np.finfo(dtype).dtype
    stored = np.dtype([("real", part), ("imag", part)]) if dtype.kind == "c" else dtype
    group = file
    if kind == "octave":
        for struct in structs:
            group = _octave_variable(group, struct, "scalar struct").require_group("value")
        precision = "float " if part == np.float32 else ""
        group = _octave_variable(group, name, precision + ("complex matrix" if dtype.kind == "c" else "matrix"))
        return group.create_dataset("value", shape[::-1], stored, fill_time="never")
    for struct in structs:
        group = group.require_group(struct)
        group.attrs["MATLAB_class"] = np.bytes_("struct")
    dataset = group.create_dataset(name, shape[::-1], stored, fill_time="never")
    dataset.attrs["MATLAB_class"] = np.bytes_("double" if part == np.float64 else "single")
    return dataset


def _octave_variable(parent: Any, name: str, type_name: str) -> Any:
    if name not in parent:
        group = parent.create_group(name)
        group.attrs["OCTAVE_NEW_FORMAT"] = np.uint8(1)
        group["type"] = np.array(type_name, f"S{len(type_name) + 1}")
    return parent[name]


def _by_address(target: Target, array: np.ndarray) -> dict[Address, np.ndarray]:
    arrays: dict[Address, np.ndarray] = {}
    for part in target.parts:
        values = np.ascontiguousarray(pairs.part_of(array, part.role))
        arrays.update(zip(part.addresses, values if target.is_list else [values], strict=True))
    return arrays


def _tree(arrays: dict[Address, Any]) -> dict[Any, Any]:
    """Nested dictionaries, whose keys are the steps of the addresses."""
    root: dict[Any, Any] = {}
    for address, array in arrays.items():
        node = root
        for step in address[:-1]:
            node = node.setdefault(step, {})
        node[address[-1]] = array
    return root


def _write_npz(file: Any, arrays: dict[Address, np.ndarray], notes: dict[str, str]) -> None:
    # Not `np.savez`, which takes some names for its own arguments.
    content = notes | {name_of(address): array for address, array in arrays.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in content.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


def _write_mat(file: Any, arrays: dict[Address, np.ndarray], notes: dict[str, str]) -> None:
    from scipy.io import matlab, savemat

    try:
        savemat(file, notes | _matlab_value(_tree(arrays)), long_field_names=True)
    except matlab.MatWriteError as error:
        raise AncinetError("these cells are too large for a MAT file: write HDF5 or .npy") from error


def _matlab_value(node: Any) -> Any:
    """A node of `_tree` as the struct, cell array or struct array that `savemat` takes."""
    if not isinstance(node, dict):
        return node
    first = next(iter(node))
    if not isinstance(first, Slot):
        return {matlab_name(name): _matlab_value(child) for name, child in node.items()}
    items = {slot.position: _matlab_value(child) for slot, child in node.items()}
    empty = np.empty((0, 0))
    if first.in_struct_array:
        fields = list(items[first.position])
        cells = np.empty(math.prod(first.shape), [(name, object) for name in fields])
        for position in range(len(cells)):
            cells[position] = tuple(items.get(position, {}).get(name, empty) for name in fields)
    else:
        cells = np.empty(math.prod(first.shape), object)
        for position in range(len(cells)):
            cells[position] = items.get(position, empty)
    return cells.reshape(first.shape, order="F")


def _write_pt(file: Any, arrays: dict[Address, np.ndarray], notes: dict[str, str]) -> None:
    import torch

    content = notes | _python_value(_tree({address: torch.from_numpy(array) for address, array in arrays.items()}))
    torch.save(content[UNNAMED] if list(content) == [UNNAMED] else content, file)


def _python_value(node: Any) -> Any:
    """A node of `_tree` as dictionaries and lists."""
    if not isinstance(node, dict):
        return node
    first = next(iter(node))
    if not isinstance(first, Slot):
        return {name: _python_value(child) for name, child in node.items()}
    items = {slot.position: _python_value(child) for slot, child in node.items()}
    return [items.get(position) for position in range(math.prod(first.shape))]
