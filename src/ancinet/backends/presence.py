"""Whether a network will run on the processor, told without loading PyTorch wherever that can be done."""

import ctypes
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

GPU_LIBRARIES = "*torch_cuda*", "*torch_hip*"  # which only PyTorch's builds for a GPU have
NVIDIA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
AMD_DEVICE = "/dev/kfd"  # PyTorch calls AMD's GPUs cuda too


def device_name(device: object) -> str:
    """The full name of the device that `choose_device` gives."""
    if str(device) == "cpu" or (device is None and "torch" not in sys.modules and not may_have_gpu()):
        return "cpu"
    from ancinet.backends.devices import choose_device  # loads PyTorch

    return str(choose_device(None if device is None else str(device)))


@cache
def may_have_gpu() -> bool:
    """False only where PyTorch would surely find no CUDA GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and not _is_cpu_build() and _has_driver()


def _is_cpu_build() -> bool:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    libraries = Path(spec.origin).parent / "lib"
    is_usual_layout = any(libraries.glob("*torch_cpu*"))
    return is_usual_layout and not any(any(libraries.glob(pattern)) for pattern in GPU_LIBRARIES)


def _has_driver() -> bool:
    try:
        ctypes.CDLL(NVIDIA_DRIVER)
    except OSError:
        return os.path.exists(AMD_DEVICE)
    return True
