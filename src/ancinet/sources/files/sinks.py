"""Write one array to a container, box by box."""

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files.layout import Box

SUFFIXES = {".npy": "npy", ".npz": "npz", ".mat": "mat", ".h5": "h5", ".hdf5": "h5", ".pt": "pt", ".pth": "pt"}
MAT_V5_BYTES = 2**30  # above this, v7.3, which streams

Pieces = Iterable[tuple[Box, np.ndarray]]


@dataclass(frozen=True)
class Target:
    """The array to write. `axes`, if given, is stored beside it where the container allows."""

    kind: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str | None = None
    in_order: bool = True  # whether the pieces arrive in the order of the array's memory

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def container_kind(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise AncinetError(f"cannot tell a format from the name {path}: end it with one of {', '.join(SUFFIXES)}")
    return SUFFIXES[path.suffix.lower()]


def write_array(path: Path, target: Target, pieces: Pieces) -> None:
    if target.kind == "npy":
        head, described = io.BytesIO(), np.lib.format.dtype_to_descr(target.dtype)
        np.lib.format.write_array_header_1_0(head, {"descr": described, "fortran_order": False, "shape": target.shape})
        _write_raw(path, head.getvalue(), head.tell(), target, pieces, "C")
    elif target.kind in ("h5", "mat73") or (target.kind == "mat" and target.size > MAT_V5_BYTES):
        matlab = target.kind != "h5"
        _write_raw(path, *_hdf5_head(target, matlab), target, pieces, "F" if matlab else "C")
    else:
        _write_whole(path, target, pieces)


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
        for start in range(0, target.size, 2**24):
            file.write(bytes(min(2**24, target.size - start)))
    array = np.memmap(path, target.dtype, "r+", offset, target.shape, order)
    for box, piece in pieces:
        array[box] = piece
    array.flush()


def _hdf5_head(target: Target, matlab: bool) -> tuple[bytes, int]:
    """An HDF5 file up to its one contiguous array, and where that starts.

    It is made in memory, because the HDF5 library cannot close a file on a full disk.
    """
    import h5py

    head, part = io.BytesIO(), np.finfo(target.dtype).dtype
    stored = np.dtype([("real", part), ("imag", part)]) if matlab and target.dtype.kind == "c" else target.dtype
    with h5py.File(head, "w", userblock_size=512 if matlab else None) as file:
        dataset = file.create_dataset(target.key, target.shape[:: -1 if matlab else 1], stored, fill_time="never")
        if matlab:
            dataset.attrs["MATLAB_class"] = np.bytes_("double" if part == np.float64 else "single")
        if target.axes:
            file.attrs["axes"] = target.axes
        dataset[(0,) * dataset.ndim] = np.zeros((), stored)  # the first write places the array, after all else
        offset = dataset.id.get_offset()
    if matlab:
        head.seek(0)
        head.write(b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM")
    return head.getvalue(), offset


def _write_whole(path: Path, target: Target, pieces: Pieces) -> None:
    array = np.empty(target.shape, target.dtype)
    for box, piece in pieces:
        array[box] = piece
    content = {target.key: array} | ({"axes": np.array(target.axes)} if target.axes else {})
    with path.open("wb") as file:
        if target.kind == "npz":
            np.savez(file, allow_pickle=False, **content)
        elif target.kind == "mat":
            from scipy.io import savemat

            savemat(file, content)
        else:
            import torch

            tensor = torch.from_numpy(array)
            torch.save(tensor if target.key in ("array", "channels") else {target.key: tensor}, file)
