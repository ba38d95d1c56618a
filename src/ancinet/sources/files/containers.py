"""Open a MAT, NumPy, HDF5 or PyTorch file and list its arrays. Nothing in a file is ever run."""

import math
import pickle
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.core.arrays import as_numpy
from ancinet.core.errors import AncinetError, blame
from ancinet.sources.files.variables import Address, Box, Slot, Variable, from_parts, is_numeric, name_of

MAX_LOADED_BYTES = 2**35  # for containers that cannot stream
MAX_COMPRESSION = 2000  # deflate stops near 1000

UNNAMED = "array"  # stands for the name of an array that has none
NOTES = ("axes", "link")  # the texts that our own files keep beside their array

SUFFIXES = {".npy": "npy", ".npz": "npz", ".mat": "mat", ".h5": "h5", ".hdf5": "h5", ".pt": "pt", ".pth": "pt"}
KINDS = {
    "npy": "a .npy file",
    "npz": "a .npz file",
    "mat": "a MAT v5 or v7 file",
    "mat73": "a MAT v7.3 file",
    "h5": "an HDF5 file",
    "octave": "an HDF5 file from Octave",
    "pt": "a PyTorch file",
    "memory": "memory",
}
MATLAB_KINDS = ("mat", "mat73", "octave")


@dataclass
class Container:
    """What a file holds. `arrays` goes by dotted name, and then by address: a path through cells has many."""

    kind: str  # one of KINDS
    arrays: dict[str, dict[Address, Variable]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    has_objects: bool = False  # MATLAB's, which cannot be read

    def add(self, address: Address, node: Any) -> None:
        """Take in all that lies at and under `address`."""
        if isinstance(node, MatlabObject):
            self.has_objects = True
        elif isinstance(node, str):
            if len(address) == 1 and address[0] in NOTES:
                self.notes[name_of(address)] = node
        elif isinstance(node, Variable):
            self.arrays.setdefault(name_of(address), {})[address] = node
        elif isinstance(node, Iterator):
            for step, child in node:
                self.add((*address, step), child)


class MatlabObject:
    """Stands for an instance of a MATLAB class."""


# Each format turns its values into nodes: a Variable, a text, a MatlabObject, these, or None for what is of no use.
Children = Iterator[tuple[str | Slot, Any]]


def open_container(path: Path) -> Container:
    """Recognise a file by its first bytes, whatever its name."""
    try:
        with path.open("rb") as file:
            head = file.read(520)
    except OSError as error:
        raise AncinetError(f"{path}: {error.strerror}") from error
    if not head:
        raise AncinetError(f"{path} is empty")
    with blame(f"{path} is damaged or cut short"), warnings.catch_warnings(action="ignore"):
        if head.startswith(b"\x93NUMPY"):
            return _open_npy(path, head)
        if head.startswith(b"\x89HDF") or head[512:516] == b"\x89HDF":
            return _open_hdf5(path, has_matlab_header=head.startswith(b"MATLAB"))
        if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
            return _open_mat(path)
        if head.startswith(b"PK"):
            return _open_zip(path)
        if head.startswith(b"\x80\x02\x8a\nl\xfc\x9cF\xf9"):  # PyTorch's format before it used zip files
            return _open_pt(path)
    if head.startswith(b"\x80"):
        raise _pickled(path)
    raise AncinetError(f"{path} is not a MAT, .npy, .npz, HDF5 or .pt file")


def in_memory(values: Any) -> Container:
    """An array or a tensor, as if it were a file."""
    with blame("the data is not a path, an array or a tensor"):
        array = _tensor_values(values) if hasattr(values, "detach") else np.asarray(values)
    if not is_numeric(array):
        raise AncinetError(f"the data must be a path, or a numeric array or tensor, got {type(values).__name__}")
    return _holding("memory", Variable.of(array), (UNNAMED,))


def _holding(kind: str, node: Any, address: Address = ()) -> Container:
    container = Container(kind)
    container.add(address, node)
    return container


def _pickled(path: Path) -> AncinetError:
    return AncinetError(f"{path} holds pickled objects, which could run code and are never loaded: save a plain array")


def _open_npy(path: Path, head: bytes) -> Container:
    if b"'|O'" in head:
        raise _pickled(path)
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OverflowError) as error:
        raise AncinetError(f"{path} is cut short, or its header claims more data than it holds") from error
    if not is_numeric(array):
        return Container("npy")
    order = "F" if np.isfortran(array) else "C"
    mapping = {"dtype": array.dtype, "mode": "r", "offset": array.offset, "shape": array.shape, "order": order}

    def read(box: Box) -> np.ndarray:
        # Mapped anew each time, so that the pages already read do not count as this process's memory.
        with path.open("rb") as file:
            return np.asarray(np.memmap(file, **mapping))[box]

    return _holding("npy", Variable(array.shape, array.dtype, read), (UNNAMED,))


def _open_zip(path: Path) -> Container:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if sum(member.file_size for member in members) > MAX_LOADED_BYTES:
        raise AncinetError(f"{path} unpacks to over {MAX_LOADED_BYTES >> 30} GB: save it as .npy or HDF5, which stream")
    if any(member.filename.endswith("data.pkl") for member in members):
        return _open_pt(path)
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive:
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                if "pickle" not in str(error):  # pickled notes beside the channels do no harm unread
                    raise
    if members and not arrays:
        raise _pickled(path)
    return _holding("npz", _loaded_node(arrays))


def _open_pt(path: Path) -> Container:
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise _pickled(path) from error
    return _holding("pt", _loaded_node(content), () if isinstance(content, dict) else (UNNAMED,))


def _tensor_values(tensor: Any) -> np.ndarray:
    import torch

    types_that_numpy_lacks = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return as_numpy(tensor.to(types_that_numpy_lacks.get(tensor.dtype, tensor.dtype)))


def _open_mat(path: Path) -> Container:
    from scipy.io import loadmat

    with path.open("rb") as file:
        content = loadmat(file)
    return _holding("mat", _loaded_node({name: value for name, value in content.items() if not name.startswith("__")}))


def _loaded_node(value: Any) -> Any:
    """The node for a value that NumPy, SciPy or PyTorch has loaded."""
    if isinstance(value, dict):
        return ((str(name), _loaded_node(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return ((Slot(position, (1, len(value))), _loaded_node(item)) for position, item in enumerate(value))
    if isinstance(value, str):
        return value
    if hasattr(value, "detach"):
        return Variable.of(_tensor_values(value))
    if not isinstance(value, np.ndarray):
        return None
    if type(value).__name__ in ("MatlabOpaque", "MatlabObject"):
        return MatlabObject()
    if is_numeric(value):
        return Variable.of(value)
    if value.dtype.kind == "U":
        return str(value.item()) if value.size == 1 else None
    items = value.ravel(order="F")
    if value.dtype.kind == "O":
        return ((Slot(position, value.shape), _loaded_node(item)) for position, item in enumerate(items))
    if not value.dtype.names:
        return None
    if value.size == 1 or not value.dtype.hasobject:  # one struct, or NumPy's records of numbers
        fields = items[0] if value.dtype.hasobject else value
        return _loaded_node({name: fields[name] for name in value.dtype.names})
    structs = [dict(zip(value.dtype.names, item, strict=True)) for item in items]
    return ((Slot(position, value.shape, True), _loaded_node(struct)) for position, struct in enumerate(structs))


def _open_hdf5(path: Path, has_matlab_header: bool) -> Container:
    import h5py

    with h5py.File(path, "r") as file:
        return _hdf5_container(path, file, has_matlab_header)


def _hdf5_container(path: Path, file: Any, has_matlab_header: bool) -> Container:
    import h5py

    members = [member for _, member in _members(file)]
    if has_matlab_header or any("MATLAB_class" in member.attrs for member in members):
        container = _holding("mat73", _hdf5_node(path, file, "mat73"))
    elif any(map(_is_octave_variable, members)):
        container = _holding("octave", _hdf5_node(path, file, "octave"))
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
    import h5py

    for name in group:
        if not name.startswith("#") and isinstance(group.get(name, getlink=True), h5py.HardLink):
            yield name, group[name]


def _is_octave_variable(node: Any) -> bool:
    """Octave saves each variable as a group of its `type` and its `value`."""
    return hasattr(node, "keys") and set(node) == {"type", "value"} and getattr(node["type"], "shape", None) == ()


def _hdf5_node(path: Path, node: Any, kind: str) -> Any:
    import h5py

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
    import h5py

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
    import h5py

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
