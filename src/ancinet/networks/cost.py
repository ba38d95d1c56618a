"""Count a module's parameters and arithmetic.

Multiply-adds are counted on the few operators that PyTorch breaks every layer and function down to, so one way serves
any module, however it is written. As in the papers, work on single entries is left out: biases, activations, gates,
normalisation and softmax.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

REALS_IN_COMPLEX_PRODUCT = 4


def count_parameters(module: nn.Module) -> int:
    """How many numbers the module learns. Running statistics are not among them."""
    return sum(parameter.numel() for parameter in module.parameters())


def count_multiply_adds(module: nn.Module, sample_shape: tuple[int, ...]) -> int:
    """The real multiply-adds of the module's convolutions, matrix products, attention and FFTs, for one sample.

    `sample_shape` is (2, delay, angle) for planes, and (size,) for a codeword. A layer counts each time that it runs.
    """
    # In inference mode, operators would arrive before they are broken down.
    with torch.inference_mode(False), torch.no_grad(), _unfused_transformers():
        module = copy.deepcopy(module).cpu().eval()
        with _Counter() as counter:
            module(torch.zeros(1, *sample_shape))
    return counter.total


@contextmanager
def _unfused_transformers() -> Iterator[None]:
    """PyTorch would run a whole transformer layer as one operator, which hides its products."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


class _Counter(TorchDispatchMode):
    """Adds up the multiply-adds of the operators that run inside it."""

    total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would load its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__.strip("_")
        if name in _RULES:
            self.total += _RULES[name](result, *args)
        return result


# Each rule takes an operator's result, and then its arguments.


def _in_reals(products: int, factor: Tensor) -> int:
    return REALS_IN_COMPLEX_PRODUCT * products if factor.is_complex() else products


def _product(result: Tensor, left: Tensor, right: Tensor, *_: Any) -> int:
    columns = right.shape[-1] if right.ndim > 1 else 1
    return _in_reals(left.numel() * columns, left)


def _added_product(result: Tensor, addend: Tensor, left: Tensor, right: Tensor, *_: Any) -> int:
    return _product(result, left, right)


def _convolution(result: Tensor, inputs: Tensor, weight: Tensor, *settings: Any) -> int:
    _bias, _stride, _padding, _dilation, is_transposed, *_ = settings
    # An output gathers one filter's taps. In a transposed convolution, an input spreads over them.
    entries = inputs if is_transposed else result
    return entries.numel() * math.prod(weight.shape[1:])


def _attention(result: Any, queries: Tensor, keys: Tensor, values: Tensor, *_: Any) -> int:
    """All three are [..., token, width]. Each pair of a query and a key makes a score, and weighs a value."""
    pairs = math.prod(queries.shape[:-1]) * keys.shape[-2]
    return pairs * (queries.shape[-1] + values.shape[-1])


def _recurrent_layer(result: Any, inputs: Tensor, input_weight: Tensor, hidden_weight: Tensor, *_: Any) -> int:
    """One direction of one layer, which meets each weight once a step."""
    steps = math.prod(inputs.shape[:-1])
    return steps * (input_weight.numel() + hidden_weight.numel())


def _bilinear(result: Tensor, first: Tensor, weight: Tensor, second: Tensor, *_: Any) -> int:
    return result.numel() * (first.shape[-1] + 1) * second.shape[-1]


def _distances(result: Tensor, points: Tensor, *_: Any) -> int:
    return result.numel() * points.shape[-1]


def _fourier_transform(result: Tensor, inputs: Tensor, axes: list[int], *_: Any) -> int:
    """At radix 2, n points take (n/2) log2 n complex products. Real ones take half as many."""
    signal = inputs if result.is_complex() else result
    points = math.prod(signal.shape[axis] for axis in axes)
    products = signal.numel() / 2 * math.log2(points)
    if not signal.is_complex():
        products /= 2
    return round(REALS_IN_COMPLEX_PRODUCT * products)


# By the operator's name, without the underscores at its ends.
_RULES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot"], _product),
    **dict.fromkeys(["addmm", "baddbmm", "addbmm", "addmv"], _added_product),
    **dict.fromkeys(["cdist_forward", "euclidean_dist"], _distances),
    **dict.fromkeys(["fft_c2c", "fft_r2c", "fft_c2r"], _fourier_transform),
    "convolution": _convolution,
    "scaled_dot_product_flash_attention_for_cpu": _attention,
    "mkldnn_rnn_layer": _recurrent_layer,
    "trilinear": _bilinear,
}
