"""Open a MAT, NumPy, HDF5 or PyTorch file and list its arrays. Nothing in a file is ever run."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.core.arrays import as_numpy
from ancinet.core.errors import AncinetError, blame
from ancinet.sources.files.containers import UNNAMED, Container, MatlabObject, holding
from ancinet.sources.files.variables import Box, Slot, Variable, is_numeric

MAX_LOADED_BYTES = 2**35  # for containers that cannot stream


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
            from ancinet.sources.files.hdf5 import open_hdf5  # loads h5py

            return open_hdf5(path, has_matlab_header=head.startswith(b"MATLAB"))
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
    return holding("memory", Variable.of(array), (UNNAMED,))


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

    return holding("npy", Variable(array.shape, array.dtype, read), (UNNAMED,))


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
    return holding("npz", _loaded_node(arrays))


def _open_pt(path: Path) -> Container:
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise _pickled(path) from error
    return holding("pt", _loaded_node(content), () if isinstance(content, dict) else (UNNAMED,))


def _tensor_values(tensor: Any) -> np.ndarray:
    import torch

    types_that_numpy_lacks = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return as_numpy(tensor.to(types_that_numpy_lacks.get(tensor.dtype, tensor.dtype)))


def _open_mat(path: Path) -> Container:
    from scipy.io import loadmat

    with path.open("rb") as file:
        content = loadmat(file)
    return holding("mat", _loaded_node({name: value for name, value in content.items() if not name.startswith("__")}))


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
