"""Find out, without a GPU, whether a recording of a network's kernels can stand in for the network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

PASSES = 3


class _Calls(TorchFunctionMode):
    """Notes each call to PyTorch, with the plain numbers among its arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.uses_host = False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        values = [*arguments, *keywords.values()]
        self.calls.append((function, [value for value in values if isinstance(value, int | float)]))
        if function is torch.tensor or any(isinstance(value, Tensor) and not value.is_meta for value in values):
            self.uses_host = True
        return function(*arguments, **keywords)


def needs_host(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether `module`, on inputs of `shape`, exchanges values with the host or changes its calls from pass to pass."""
    passes = [_Calls() for _ in range(PASSES)]
    inputs = torch.empty(shape, device="meta")
    try:
        # Tensors on the meta device have no values, so that reading one fails.
        hollow = copy.deepcopy(module).to("meta").train()
        for calls in passes:
            with calls:
                hollow(inputs)
    except Exception:  # a user's code may fail in any way; a real fault shows again when it runs eagerly
        return True
    return any(each.uses_host or each.calls != passes[0].calls for each in passes)
