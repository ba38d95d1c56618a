"""Choose where PyTorch works, and say so clearly when that place is absent or full."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ancinet.core.errors import AncinetError

DEVICE_NAME = re.compile(r"cpu|mps(:0)?|cuda(:(?P<index>[0-9]+))?")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device called cpu, cuda, cuda:N or mps. None is this process's CUDA GPU, or without one the processor."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    match = DEVICE_NAME.fullmatch(str(name))
    if match is None:
        raise AncinetError(f"the device must be cpu, cuda, cuda:N or mps, not {str(name)!r}")
    if match[0] == "cpu":
        return torch.device("cpu")
    if match[0].startswith("mps"):
        if not torch.backends.mps.is_available():
            raise AncinetError("there is no device mps: PyTorch finds no Apple GPU")
        return torch.device("mps", 0)
    index = int(match["index"] or os.environ.get("LOCAL_RANK", 0))  # torchrun gives each process a GPU
    count = torch.cuda.device_count()
    if index >= count:
        raise AncinetError(f"there is no device cuda:{index}: PyTorch finds {count} CUDA GPU(s)")
    return torch.device("cuda", index)


@contextmanager
def device_memory() -> Iterator[None]:
    """Turn PyTorch's report of a full GPU into one line."""
    try:
        yield
    except RuntimeError as error:
        # Only CUDA's allocator has a class for this. Its driver and Apple's back end say it in words.
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise
        raise AncinetError("the GPU is out of memory: free some, take fewer samples at once, or use the cpu") from error
