"""Open a MAT, NumPy, HDF5 or PyTorch file and list its arrays. Nothing in a file is ever run."""

import math
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.core.errors import AncinetError, blame

MAX_LOADED_BYTES = 2**35  # for containers that cannot stream
MAX_COMPRESSION = 2000  # deflate stops near 1000

QUADRIGA = (
    "{path} holds MATLAB objects, or path coefficients and delays, as QuaDRiGa saves them. "
    "Those are not channels yet: save the frequency response, H = c.fr(bandwidth, subcarriers)"
)


@dataclass(frozen=True)
class Variable:
    """A numeric array in a file, with its axes in the order that the tool that saved it shows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[slice, ...]], np.ndarray]
    is_list: bool = False  # a cell array or list of samples, stacked along the first axis

    @classmethod
    def of(cls, array: Any, is_list: bool = False) -> "Variable":
        return cls(tuple(array.shape), array.dtype, array.__getitem__, is_list)


@dataclass(frozen=True)
class Container:
    kind: str  # npy, npz, mat, mat73, h5 or pt
    variables: dict[str, Variable]
    axes: str | None = None  # our own files name their axes
    has_objects: bool = False


def open_container(path: Path) -> Container:
    """Recognise a file by its first bytes, whatever its name."""
    with path.open("rb") as file:
        head = file.read(520)
    if not head:
        raise AncinetError(f"{path} is empty")
    with blame(f"{path} is damaged or cut short"), warnings.catch_warnings(action="ignore"):
        if head.startswith(b"\x93NUMPY"):
            return _open_npy(path, head)
        if head.startswith(b"\x89HDF") or head[512:516] == b"\x89HDF":
            return _open_hdf5(path, matlab=head.startswith(b"MATLAB"))
        if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
            return _open_mat(path)
        if head.startswith(b"PK"):
            return _open_zip(path)
        if head.startswith(b"\x80\x02\x8a\nl\xfc\x9cF\xf9"):  # PyTorch's format before it used zip files
            return _open_pt(path)
    if head.startswith(b"\x80"):
        raise _pickled(path)
    raise AncinetError(f"{path} is not a MAT, .npy, .npz, HDF5 or .pt file")


def _pickled(path: Path) -> AncinetError:
    return AncinetError(f"{path} holds pickled objects, which could run code and are never loaded: save a plain array")


def _open_npy(path: Path, head: bytes) -> Container:
    if b"'|O'" in head:
        raise _pickled(path)
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OverflowError) as error:
        raise AncinetError(f"{path} is cut short, or its header claims more data than it holds") from error
    order = "F" if np.isfortran(array) else "C"
    mapping = {"dtype": array.dtype, "mode": "r", "offset": array.offset, "shape": array.shape, "order": order}

    def read(index: tuple[slice, ...]) -> np.ndarray:
        # Mapped anew each time, so that the pages already read do not count as this process's memory.
        return np.asarray(np.memmap(path, **mapping)[index])

    return Container("npy", {"array": Variable(array.shape, array.dtype, read)} if _is_numeric(array) else {})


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
    return Container("npz", dict(_flatten("", arrays)), _text(arrays.get("axes")))


def _open_pt(path: Path) -> Container:
    import torch

    def to_numpy(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(name): to_numpy(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [to_numpy(item) for item in value]
        if isinstance(value, torch.Tensor):
            wider = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
            return value.to(wider.get(value.dtype, value.dtype)).numpy(force=True)
        return None

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise _pickled(path) from error
    return Container("pt", dict(_flatten("" if isinstance(content, dict) else "array", to_numpy(content))))


def _open_mat(path: Path) -> Container:
    from scipy.io import loadmat, matlab

    with path.open("rb") as file:
        content = {name: value for name, value in loadmat(file).items() if not name.startswith("__")}
    objects = [name for name, value in content.items() if isinstance(value, matlab.MatlabOpaque | matlab.MatlabObject)]
    arrays = {name: value for name, value in content.items() if name not in objects}
    return Container("mat", dict(_flatten("", arrays)), _text(content.get("axes")), bool(objects))


def _text(value: Any) -> str | None:
    return str(value.item()) if isinstance(value, np.ndarray) and value.dtype.kind == "U" and value.size == 1 else None


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    """The numeric arrays inside nested structures, under dotted names."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list):
        if len(value) == 1 and not _is_numeric(value[0]):
            yield from _flatten(name, value[0])
        elif value and all(_is_numeric(item) and item.shape == value[0].shape for item in value):
            yield name, Variable.of(np.stack(value), is_list=True)
    elif _is_numeric(value):
        yield name, Variable.of(value)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        for field in value.dtype.names:
            cells = value[field]
            yield from _flatten(f"{name}.{field}", cells.item() if cells.size == 1 else cells)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from _flatten(name, list(value.ravel(order="F")))


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fciu"


def _open_hdf5(path: Path, matlab: bool) -> Container:
    import h5py

    file, variables, objects = h5py.File(path, "r"), dict[str, Variable](), []

    def visit(name: str, node: Any) -> None:
        if "MATLAB_object_decode" in node.attrs:
            objects.append(name)
        elif not isinstance(node, h5py.Dataset) or name.startswith("#") or not node.shape or node.external:
            return
        elif matlab and node.dtype == object:
            cells = [file[reference] for reference in node[()].ravel()]
            found = [_dataset(path, cell, matlab) if isinstance(cell, h5py.Dataset) else None for cell in cells]
            variables.update(_flatten(name.replace("/", "."), [cell and cell.read(()) for cell in found]))
        elif variable := _dataset(path, node, matlab):
            variables[name.replace("/", ".") if matlab else name] = variable

    file.visititems(visit)
    return Container("mat73" if matlab else "h5", variables, file.attrs.get("axes"), bool(objects))


def _dataset(path: Path, dataset: Any, matlab: bool) -> Variable | None:
    parts = dataset.dtype.names
    is_pair = parts is not None and [part[0].lower() for part in parts] == ["r", "i"]
    if not (is_pair or dataset.dtype.kind in "fciu") or dataset.attrs.get("MATLAB_class") in (b"char", b"logical"):
        return None
    claimed = math.prod(dataset.shape) * dataset.dtype.itemsize
    if claimed > MAX_COMPRESSION * dataset.id.get_storage_size() + 2**24 and not dataset.is_virtual:
        raise AncinetError(f"{path}: '{dataset.name}' claims shape {list(dataset.shape)} but holds almost no data")
    order = -1 if matlab else 1  # HDF5 shows MATLAB's axes reversed

    def read(index: tuple[slice, ...]) -> np.ndarray:
        values = dataset[index[::order]]
        if is_pair:
            values = values[parts[0]] + 1j * values[parts[1]]
        return values.T if matlab else values

    dtype = np.result_type(dataset.dtype[0], np.complex64) if is_pair else dataset.dtype
    return Variable(tuple(dataset.shape[::order]), dtype, read)


def pick_variable(path: Path, container: Container, key: str | None) -> str:
    """The name of the variable that holds the channels: `key`, or the only plausible one."""
    variables = container.variables
    if key is not None and container.kind != "npy":
        key = key.strip("/")
        if key not in variables:
            raise AncinetError(f"{path} has no numeric array '{key}': it holds {', '.join(variables) or 'none'}")
        candidates = [key]
    elif "HT" in variables:
        candidates = ["HT"]
    else:
        arrays = [name for name, array in variables.items() if sum(size > 1 for size in array.shape) >= 2]
        plausible = [
            name
            for name in arrays
            if variables[name].dtype.kind == "c" or (len(variables[name].shape) > 2 and 2 in variables[name].shape)
        ]
        candidates = plausible or arrays or list(variables)
    if len(candidates) > 1:
        listing = ", ".join(f"{name} {list(variables[name].shape)}" for name in candidates[:8])
        raise AncinetError(f"{path} holds several arrays ({listing}): pick one with --key")
    is_paths = candidates and candidates[0].endswith("coeff") and f"{candidates[0][:-5]}delay" in variables
    if is_paths or (container.has_objects and not candidates):
        raise AncinetError(QUADRIGA.format(path=path))
    if not candidates:
        raise AncinetError(f"{path} holds no numeric array, nor a cell array or list of equal-shaped ones")
    return candidates[0]
