"""Named numbers and arrays, as files that C and MATLAB read. Every array is of integers or of reals."""

import io
import textwrap
from typing import Any

import numpy as np
from scipy.io import savemat

Arrays = dict[str, Any]

C_PREFIX = "path_"
C_NUMBERS_A_LINE = 12


def text(groups: dict[str, Arrays]) -> bytes:
    """For `fscanf`: each group's name and size, then each array's name, type, axes and numbers."""
    lines = []
    for group, arrays in groups.items():
        lines.append(f"{group} {len(arrays)}")
        for name, value in arrays.items():
            array = _plain(value)
            kind = "real" if array.dtype.kind == "f" else "int"
            lines.append(" ".join(map(str, [name, kind, array.ndim, *array.shape])))
            if array.size:
                rows = np.atleast_1d(array).reshape(-1, array.shape[-1] if array.ndim else 1)
                lines += [" ".join(map(str, row)) for row in rows]
    return "\n".join([*lines, ""]).encode()


def c_header(arrays: Arrays, title: str) -> bytes:
    """Single integers as macros, and arrays as constants with their own axes."""
    lines = [f"/* {title}. See docs/path-payload.md of ancinet. */", "#pragma once", "#include <stdint.h>", ""]
    for name, value in arrays.items():
        array = _plain(value)
        if array.ndim == 0:
            lines.append(f"#define {(C_PREFIX + name).upper()} ({array})")
            continue
        kind = "float" if array.dtype.kind == "f" else "int32_t"
        axes = "".join(f"[{size}]" for size in array.shape)
        lines.append(f"static const {kind} {C_PREFIX}{name}{axes} = {_braced(array)};")
    return "\n".join([*lines, ""]).encode()


def matlab(arrays: Arrays) -> bytes:
    """A MAT-file of version 5, with a struct for each group of arrays."""
    file = io.BytesIO()
    savemat(file, _for_matlab(arrays), do_compression=True, oned_as="column")
    return file.getvalue()


def _plain(value: Any) -> np.ndarray:
    """Truths and integers as int64. Reals keep their precision, so that they print no needless digits."""
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else array.astype(np.int64)


def _braced(array: np.ndarray) -> str:
    if array.ndim > 1:
        return "{\n" + textwrap.indent(",\n".join(map(_braced, array)), " ") + "\n}"
    starts = range(0, len(array), C_NUMBERS_A_LINE)
    return "{" + ",\n ".join(", ".join(map(str, array[start : start + C_NUMBERS_A_LINE])) for start in starts) + "}"


def _for_matlab(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _for_matlab(each) for name, each in value.items()}
    array = _plain(value)
    return array.astype(np.float64) if array.dtype.kind == "f" else array
