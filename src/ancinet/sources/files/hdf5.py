"""List the arrays of an HDF5 file: a plain one, MATLAB's v7.3 or Octave's."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files.containers import MATLAB_KINDS, NOTES, Children, Container, MatlabObject, holding
from ancinet.sources.files.variables import Box, Slot, Variable, from_parts

MAX_COMPRESSION = 2000  # deflate stops near 1000


def open_hdf5(path: Path, has_matlab_header: bool) -> Container:
    """Its arrays are read only when they are asked for."""
    with h5py.File(path, "r") as file:
        return _hdf5_container(path, file, has_matlab_header)


def _hdf5_container(path: Path, file: Any, has_matlab_header: bool) -> Container:
    members = [member for _, member in _members(file)]
    if has_matlab_header or any("MATLAB_class" in member.attrs for member in members):
        container = holding("mat73", _hdf5_node(path, file, "mat73"))
    elif any(map(_is_octave_variable, members)):
        container = holding("octave", _hdf5_node(path, file, "octave"))
    else:
        container = Container("h5")

        def visit(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset):
                container.add(tuple(name.split("/")), _hdf5_node(path, node, "h5"))

        file.visititems(visit)  # which comes to each object once, however its groups are linked
    container.notes = {name: file.attrs[name] for name in NOTES if isinstance(file.attrs.get(name), str)}
    return container


def _members(group: Any) -> Iterator[tuple[str, Any]]:
    """A group's own datasets and groups: no links that lead elsewhere, and not MATLAB's store of cell contents."""
    for name in group:
        if not name.startswith("#") and isinstance(group.get(name, getlink=True), h5py.HardLink):
            yield name, group[name]


def _is_octave_variable(node: Any) -> bool:
    """Octave saves each variable as a group of its `type` and its `value`."""
    return hasattr(node, "keys") and set(node) == {"type", "value"} and getattr(node["type"], "shape", None) == ()


def _hdf5_node(path: Path, node: Any, kind: str) -> Any:
    if "MATLAB_object_decode" in node.attrs:
        return MatlabObject()
    if isinstance(node, h5py.Group):
        return _octave_node(path, node) if _is_octave_variable(node) else _group_children(path, node, kind)
    if not isinstance(node, h5py.Dataset) or not node.shape or node.external or "MATLAB_empty" in node.attrs:
        return None
    if kind == "mat73" and _holds_references(node):
        cells = enumerate(_referred_nodes(path, node))
        return ((Slot(position, node.shape[::-1]), cell) for position, cell in cells)
    return _dataset(path, node, is_reversed=kind in MATLAB_KINDS)


def _holds_references(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None


def _referred_nodes(path: Path, references: Any) -> Iterator[Any]:
    file = references.file
    return (_hdf5_node(path, file[reference], "mat73") for reference in references[()].ravel())


def _group_children(path: Path, group: Any, kind: str) -> Children:
    for name, member in _members(group):
        is_field_of_struct_array = kind == "mat73" and _holds_references(member) and "MATLAB_class" not in member.attrs
        if is_field_of_struct_array:
            for position, item in enumerate(_referred_nodes(path, member)):
                yield Slot(position, member.shape[::-1], in_struct_array=True), iter([(name, item)])
        else:
            yield name, _hdf5_node(path, member, kind)


def _octave_node(path: Path, variable: Any) -> Any:
    parts = dict(_members(variable))
    value = parts["value"]
    type_name = bytes(parts["type"][()]).rstrip(b"\0")
    if type_name == b"cell":
        cells = sorted((int(name[1:]), cell) for name, cell in _members(value) if name != "dims")
        return ((Slot(position, (1, len(cells))), _hdf5_node(path, cell, "octave")) for position, cell in cells)
    if b"string" in type_name or b"bool" in type_name or "OCTAVE_EMPTY_MATRIX" in value.attrs:
        return None
    return _hdf5_node(path, value, "octave")


def _dataset(path: Path, dataset: Any, is_reversed: bool) -> Variable | None:
    """MATLAB and Octave store their arrays column by column, so HDF5 shows their axes reversed."""
    parts = dataset.dtype.names
    is_pair = parts is not None and [part[0].lower() for part in parts] == ["r", "i"]
    if not (is_pair or dataset.dtype.kind in "fciu") or dataset.attrs.get("MATLAB_class") in (b"char", b"logical"):
        return None
    claimed = math.prod(dataset.shape) * dataset.dtype.itemsize
    if claimed > MAX_COMPRESSION * dataset.id.get_storage_size() + 2**24 and not dataset.is_virtual:
        raise AncinetError(f"{path}: '{dataset.name}' claims shape {list(dataset.shape)} but holds almost no data")
    direction = -1 if is_reversed else 1
    dtype = np.result_type(dataset.dtype[0], np.complex64) if is_pair else dataset.dtype
    reference = dataset.ref
    place = path.absolute()

    def read(box: Box) -> np.ndarray:
        # Opened anew each time, because Windows cannot replace a file that is open.
        with h5py.File(place, "r") as file:
            values = file[reference][box[::direction]]
        if is_pair:
            values = from_parts(values[parts[0]], values[parts[1]])
        return values.T if is_reversed else values

    return Variable(tuple(dataset.shape[::direction]), dtype, read)
