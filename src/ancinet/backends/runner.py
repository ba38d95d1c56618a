"""Run a network on many samples, in batches that stay in cache, on every core or on the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from ancinet.backends.cpu.limits import BATCH_PIXELS, uses_kernels
from ancinet.backends.devices import choose_device, device_memory
from ancinet.backends.folding import folded
from ancinet.core.threads import map_rows

GPU_BATCH_PIXELS = 1024 * 32 * 32


def for_inference(module: nn.Module, device: torch.device, kernels: bool) -> nn.Module:
    """A frozen copy of `module`, safe to call from many threads. `kernels` picks the processor's own."""
    if kernels:
        from ancinet.backends.cpu.convert import with_frozen_kernels  # loads Numba

        return with_frozen_kernels(module)
    return folded(module).to(device)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keep PyTorch off the other cores while our threads each run their own batch."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def to_planes(channels: np.ndarray) -> torch.Tensor:
    """Complex [sample, delay, angle] as real [sample, 2, delay, angle], channels last, sharing its memory."""
    writable = np.require(channels, requirements=["C", "W"])
    return torch.view_as_real(torch.from_numpy(writable)).permute(0, 3, 1, 2)


def to_channels(planes: torch.Tensor) -> np.ndarray:
    """Undo `to_planes`."""
    return torch.view_as_complex(planes.permute(0, 2, 3, 1).contiguous()).numpy(force=True)


class Runner:
    """A frozen copy of a module, from arrays to arrays. Planes come and go as complex channels."""

    def __init__(self, module: nn.Module, shape: tuple[int, int], device: str | torch.device | None = None) -> None:
        self.device = choose_device(device)
        with device_memory():
            self.module = for_inference(module, self.device, uses_kernels(self.device, shape))
        self.shape = shape
        # Where every layer has a kernel, leaving PyTorch out saves a quarter of one sample's time.
        self.frozen = getattr(self.module, "frozen_kernels", None)
        pixels = BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS
        self.batch = max(1, pixels // (shape[0] * shape[1]))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Take and return either complex64 channels [sample, delay, angle] or float32 codewords [sample, size]."""
        if len(inputs) == 0:  # one sample of zeros gives the result its shape
            return self(np.zeros((1, *inputs.shape[1:]), inputs.dtype))[:0]
        if self.frozen is not None:
            return self.frozen.run(inputs, self.shape)
        with one_torch_thread():
            return map_rows(self._with_torch, inputs, rows=self.batch)

    def _with_torch(self, inputs: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), device_memory():
            tensor = to_planes(inputs) if inputs.dtype.kind == "c" else torch.tensor(inputs)
            outputs = self.module(tensor.to(self.device))
            return to_channels(outputs) if outputs.ndim == 4 else outputs.numpy(force=True)
