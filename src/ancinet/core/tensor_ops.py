"""The operations of `numpy_ops`, on tensors. Only `are_finite` reads a value back from the device.

All is in single precision, since Apple's GPUs have no other. So samples must be scaled to a peak near 1 first.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

column_stack = torch.column_stack
diff = torch.diff
exp = torch.exp
log = torch.log
maximum = torch.clamp_min
minimum = torch.clamp_max
ones_like = torch.ones_like
sqrt = torch.sqrt
where = torch.where


def energies(images: Tensor) -> Tensor:
    return images.abs().square().sum((1, 2))


def sort(values: Tensor) -> Tensor:
    return values.sort().values


def single(values: Tensor) -> Tensor:
    return values


def widened(values: Tensor) -> Tensor:
    return values


def largest(values: Tensor) -> Tensor:
    return values.flatten(1).amax(1)


def upper_median(values: Tensor) -> Tensor:
    return sort(values)[:, values.shape[1] // 2]


def line_means(images: Tensor) -> tuple[Tensor, Tensor]:
    return images.mean(2), images.mean(1)


def group_means(values: Tensor, edges: np.ndarray) -> Tensor:
    return torch.column_stack([values[:, start:stop].mean(1) for start, stop in pairwise(edges.tolist())])


def wrapped_means(images: Tensor, height: int, width: int) -> Tensor:
    margins = width // 2, (width - 1) // 2, height // 2, (height - 1) // 2
    padded = nn.functional.pad(images[:, None], margins, mode="circular")
    return nn.functional.avg_pool2d(padded, (height, width), stride=1)[:, 0]


def by_case(condition: Tensor, if_true: Callable[[Any], Tensor], if_false: Callable[[Any], Tensor]) -> Tensor:
    """Both functions get every sample: to pick some out, the host would have to count them."""
    return torch.where(condition[:, None], if_true(slice(None)), if_false(slice(None)))


def in_cache(function: Callable[..., Tensor], images: Tensor, *others: Tensor) -> Tensor:
    return function(images, *others)


# What follows has no counterpart for NumPy.


def from_host(values: np.ndarray, device: torch.device | str | None) -> Tensor:
    return torch.as_tensor(np.require(values, requirements=["C", "W"]), device=device)


def divided(images: Tensor, scales: Tensor) -> Tensor:
    """Complex [sample, row, column] over real [sample]; a sample with a scale of 0 stays as it is."""
    divisors = torch.where(scales > 0, scales, 1)
    # By parts, since complex division squares the divisor, which may underflow.
    return torch.view_as_complex(torch.view_as_real(images.resolve_conj()) / divisors[:, None, None, None])


def are_finite(*tensors: Tensor) -> bool:
    """One value is read back, however many tensors there are."""
    return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())
