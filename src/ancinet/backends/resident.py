"""Run a network on tensors where they lie, in half precision."""

import threading
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from ancinet.backends.devices import device_memory
from ancinet.backends.folding import folded
from ancinet.backends.replay import Replayed
from ancinet.backends.runner import GPU_BATCH_PIXELS
from ancinet.core import tensor_ops
from ancinet.networks.layers import Foreign

Network = Callable[[Tensor], Tensor]


def has_known_layers(module: nn.Module) -> bool:
    """Someone else's layers may need single precision, or wait for the host, which no graph can do."""
    kinds = {type(layer) for layer in module.modules()}
    return Foreign not in kinds and all(kind.__module__.startswith(("torch.nn.", "ancinet.")) for kind in kinds)


class Resident:
    """`work(network, *inputs)` on `device`, where `network` is a frozen copy of `module`.

    The network takes and gives complex64 [sample, delay, angle] of `shape`, or float32 codewords [sample, size].
    """

    def __init__(
        self, module: nn.Module, shape: tuple[int, int], device: torch.device, work: Callable[..., Tensor]
    ) -> None:
        is_known = has_known_layers(module)
        dtype = torch.float16 if is_known else torch.float32  # bfloat16 would cost the denoiser 0.35 dB
        with device_memory(), torch.inference_mode(False):
            frozen = folded(module).to(device)
            if is_known:
                frozen = frozen.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def network(values: Tensor) -> Tensor:
            if values.is_complex():
                values = torch.view_as_real(values).permute(0, 3, 1, 2)
            outputs = frozen(values.to(dtype)).float()
            return torch.view_as_complex(outputs.permute(0, 2, 3, 1).contiguous()) if outputs.ndim == 4 else outputs

        def run(*inputs: Tensor) -> Tensor:
            return work(network, *inputs)

        self.run: Callable[..., Tensor] = Replayed(run) if is_known and device.type == "cuda" else run
        self.batch = max(1, GPU_BATCH_PIXELS // (shape[0] * shape[1]))
        self.lock = threading.Lock()  # a graph has one set of inputs

    def __call__(self, *inputs: Tensor) -> Tensor | None:
        """The result for inputs [sample, ...], or None if it is not finite. That check alone waits for the device."""
        kind = inputs[0].device.type
        # The caller's own modes must neither change the precision nor mark the tensors that a graph keeps.
        no_autocast = torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()
        with self.lock, device_memory(), torch.inference_mode(False), torch.no_grad(), no_autocast:
            batches = zip(*(each.detach().split(self.batch) for each in inputs), strict=True)
            results = [self.run(*batch) for batch in batches]
            result = results[0] if len(results) == 1 else torch.cat(results)
            return result if tensor_ops.are_finite(result) else None
