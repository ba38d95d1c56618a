"""Record a function's kernels once, and replay them without Python. Only a CUDA GPU runs `capture` and `working_on`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

WARM_UP_CALLS = 3
MAX_COMPILED_STACKS = 64  # of one process; PyTorch's own limit of 8 is reached by the second network


class CaptureError(Exception):
    """The function runs, but its kernels cannot be recorded."""


@contextmanager
def working_on(device: torch.device, seed: int) -> Iterator[None]:
    """Make `device` the current GPU, with its random numbers seeded and cuDNN choosing its kernels by trial."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        with torch.cuda.device(device), torch.random.fork_rng(devices=[device]):
            torch.cuda.manual_seed(seed)
            yield
    finally:
        torch.backends.cudnn.benchmark = before


def capture(function: Callable[[], None]) -> Callable[[], None]:
    """What replays `function` on the current GPU. It is first called a few times, and the caller undoes their effects.

    A replay reads and writes the very tensors that the recorded call did.
    """
    current = torch.cuda.current_stream()
    side = torch.cuda.Stream()
    side.wait_stream(current)
    with torch.random.fork_rng(devices=[current.device]), torch.cuda.stream(side):
        for _ in range(WARM_UP_CALLS):
            function()
    current.wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    try:
        # A capture that fails does not leave its stream, so the outer context does. NCCL's own thread may go on.
        with torch.cuda.stream(current), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            function()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise CaptureError(str(error).splitlines()[0]) from error
    return graph.replay
