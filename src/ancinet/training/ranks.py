"""The processes of a run under `torchrun`. A lone process is a team of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn

from ancinet.core.errors import AncinetError
from ancinet.training.recipes import MIN_BATCH


def _has_joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    """This process's place in the team, from 0."""
    return distributed.get_rank() if _has_joined() else 0


def world_size() -> int:
    """How many processes the team has."""
    return distributed.get_world_size() if _has_joined() else 1


def own_share(batch: int) -> int:
    """This process's samples of a step that has `batch` over all processes."""
    return max(batch // world_size(), MIN_BATCH)


@contextmanager
def team(device: torch.device) -> Iterator[None]:
    """Join the other processes, if `torchrun` started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _has_joined():
        yield
        return
    if not distributed.is_available():
        raise AncinetError("this build of PyTorch has no torch.distributed: train in one process, without torchrun")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def average(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one message."""
    if world_size() > 1:
        flat = nn.utils.parameters_to_vector([tensor.contiguous() for tensor in tensors])
        distributed.all_reduce(flat)
        means = (flat / world_size()).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))


def agree(*values: float) -> list[float]:
    """The largest of each value over the processes, so that all take the same decisions."""
    if world_size() == 1:
        return list(values)
    largest = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(largest, distributed.ReduceOp.MAX)
    return largest.tolist()


def share_weights(module: nn.Module) -> None:
    """Give every process the first one's weights."""
    if world_size() > 1:
        for tensor in module.state_dict().values():
            distributed.broadcast(tensor, 0)
