"""Write one array to a container, box by box."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ancinet.channels.files.layout import Box
from ancinet.core.errors import AncinetError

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
        _write_npy(path, target, pieces)
    elif target.kind in ("h5", "mat73") or (target.kind == "mat" and target.size > MAT_V5_BYTES):
        _write_hdf5(path, target, pieces, matlab=target.kind != "h5")
    else:
        _write_whole(path, target, pieces)


def _write_npy(path: Path, target: Target, pieces: Pieces) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(target.dtype), "fortran_order": False, "shape": target.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        if target.in_order:
            for _, piece in pieces:
                file.write(np.ascontiguousarray(piece, target.dtype).data)
            return
        # Claim the space first: a full disk under a memory map kills the process instead of raising.
        for start in range(0, target.size, 2**24):
            file.write(bytes(min(2**24, target.size - start)))
    array = np.load(path, mmap_mode="r+")
    for box, piece in pieces:
        array[box] = piece
    array.flush()


def _write_hdf5(path: Path, target: Target, pieces: Pieces, matlab: bool) -> None:
    import h5py

    order, part = -1 if matlab else 1, np.finfo(target.dtype).dtype
    stored = np.dtype([("real", part), ("imag", part)]) if matlab and target.dtype.kind == "c" else target.dtype
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("wb+", buffering=0) as raw:
        with h5py.File(raw, "w", userblock_size=512 if matlab else None) as file:
            dataset = file.create_dataset(target.key, target.shape[::order], stored)
            if matlab:
                dataset.attrs["MATLAB_class"] = np.bytes_("double" if part == np.float64 else "single")
            if target.axes:
                file.attrs["axes"] = target.axes
            for box, piece in pieces:
                dataset[box[::order]] = np.ascontiguousarray(piece.T if matlab else piece, target.dtype).view(stored)
        if matlab:
            raw.seek(0)
            raw.write(b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM")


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
