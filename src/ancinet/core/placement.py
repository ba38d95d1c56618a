"""Where data lies, and in which form a result goes back. Nothing here loads PyTorch unless a tensor is wanted."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from ancinet.core import numpy_ops
from ancinet.core.errors import AncinetError

Array = Any  # a NumPy array, or a PyTorch tensor on any device


def is_tensor(values: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)


def is_on_accelerator(values: Any) -> bool:
    return is_tensor(values) and values.device.type != "cpu"


def are_device_samples(values: Any) -> bool:
    """Whether `values` is complex64 [sample, row, column] on an accelerator, and not empty."""
    if not is_on_accelerator(values):
        return False
    return values.dtype == sys.modules["torch"].complex64 and values.ndim == 3 and values.numel() > 0


def on_host(values: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    return values.numpy(force=True) if is_tensor(values) else values


def ops_for(values: Array) -> ModuleType:
    """The operations of the library that `values` belongs to, under the same names in both."""
    if not is_tensor(values):
        return numpy_ops
    from ancinet.core import tensor_ops

    return tensor_ops


def handed_back(result: Any, source: Any, as_tensor: bool | None, device: Any = None) -> Any:
    """`result` as a tensor or not, as asked; by default as one if `source` lies on an accelerator.

    The tensor lies on that accelerator, or else on `device`, or else on the host.
    """
    if is_on_accelerator(source):
        device = source.device
    if as_tensor is None:
        as_tensor = is_on_accelerator(source) and (is_tensor(result) or isinstance(result, np.ndarray))
    if not as_tensor:
        return on_host(result)
    if is_tensor(result):
        return result
    if not isinstance(result, np.ndarray):
        raise AncinetError("as_tensor is for plain arrays, and this result is a Csi: take its `values` or `images`")
    from ancinet.core import tensor_ops

    return tensor_ops.from_host(result, device)
