"""A codec's network: plain weights, until something needs PyTorch's modules. Only then is PyTorch imported."""

import zlib
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from ancinet.backends.cpu.limits import uses_kernels
from ancinet.backends.presence import device_name
from ancinet.codecs.base import Cost
from ancinet.codecs.blueprint import Blueprint, Summary, layout_of, read_summary, summary_path, write_summary
from ancinet.core.arrays import Shape, Tensors

if TYPE_CHECKING:
    from ancinet.networks.autoencoder import Autoencoder

LARGEST_HALF = 6e4  # a little under the range of float16


def as_stored(weights: Tensors) -> Tensors:
    """As a model file holds them: matrices and kernels in half precision, where they fit."""
    return {name: _as_stored(weight) for name, weight in weights.items()}


def _as_stored(weight: np.ndarray) -> np.ndarray:
    if weight.ndim < 2 or weight.dtype.kind != "f":
        return weight
    single = weight.astype(np.float32, copy=False)
    if not np.abs(single).max(initial=0) < LARGEST_HALF:
        return single
    return weight if weight.dtype == np.float16 else single.astype(np.float16)


class HeldNetwork:
    """A network that is there as modules. Once it is lent, a caller may edit it at any time."""

    def __init__(self, modules: "Autoencoder", is_lent: bool = False) -> None:
        self.modules = modules
        self.is_lent = is_lent

    @classmethod
    def rounded(cls, modules: "Autoencoder") -> Self:
        """With the weights that its file would hold, so that a model scores the same before and after it is saved."""
        from ancinet.codecs.building import as_tensors

        held = cls(modules.cpu().eval())
        modules.load_state_dict(as_tensors(held.weights()))
        return held

    def lend(self) -> "Autoencoder":
        self.is_lent = True
        return self.modules

    def checksum(self) -> int | None:
        """Of a lent network's layers and weights. PyTorch's version counters miss edits through `.data` or NumPy."""
        if not self.is_lent:
            return None
        checksum = zlib.crc32(repr(self.modules).encode())
        for tensor in self.modules.state_dict().values():
            checksum = zlib.crc32(tensor.numpy(force=True).ravel(), checksum)
        return checksum

    def weights(self) -> Tensors:
        """As a model file holds them."""
        return as_stored({name: tensor.numpy(force=True) for name, tensor in self.modules.state_dict().items()})

    def has_denoiser(self) -> bool:
        return self.modules.denoiser is not None

    def costs(self, shape: Shape, size: int) -> tuple[Cost, Cost]:
        """For the handset, then for the base station."""
        from ancinet.networks.cost import count_multiply_adds, count_parameters

        handset = self.modules.handset
        decoder = self.modules.decoder
        return (
            Cost(count_parameters(handset), count_multiply_adds(handset, (2, *shape))),
            Cost(count_parameters(decoder), count_multiply_adds(decoder, (size,))),
        )

    def runner(self, part: str, shape: Shape, device: str | None) -> Callable[[np.ndarray], np.ndarray]:
        """A tuned copy of the handset, the decoder or the denoiser, from arrays to arrays."""
        from torch import nn

        from ancinet.backends.runner import Runner

        return Runner(getattr(self.modules, part) or nn.Identity(), shape, device)

    def summary(self, shape: Shape, size: int) -> Summary:
        from ancinet.backends.cpu.tracing import outline_of

        outlines = {}
        for name in "handset", "decoder", "denoiser":
            part = getattr(self.modules, name)
            if part is not None and (outline := outline_of(part, self.modules)) is not None:
                outlines[name] = outline
        return Summary(outlines, self.has_denoiser(), self.costs(shape, size))


class StoredNetwork(HeldNetwork):
    """A network that is there as a file's weights and their summary. These answer for it until it is lent."""

    def __init__(self, blueprint: Blueprint, weights: Tensors, summary: Summary) -> None:
        self.blueprint = blueprint
        self.stored_weights = weights
        self.stored_summary = summary
        self.is_lent = False

    @cached_property
    def modules(self) -> "Autoencoder":  # type: ignore[override]
        import torch

        from ancinet.codecs.building import build_stored

        with torch.inference_mode(False):  # the first caller's mode must not mark weights that others may train
            return build_stored(self.blueprint, self.stored_weights).eval()

    def weights(self) -> Tensors:
        return super().weights() if self.is_lent else dict(self.stored_weights)

    def has_denoiser(self) -> bool:
        return super().has_denoiser() if self.is_lent else self.stored_summary.has_denoiser

    def costs(self, shape: Shape, size: int) -> tuple[Cost, Cost]:
        return super().costs(shape, size) if self.is_lent else self.stored_summary.costs

    def runner(self, part: str, shape: Shape, device: str | None) -> Callable[[np.ndarray], np.ndarray]:
        outline = self.stored_summary.outlines.get(part)
        if self.is_lent or outline is None or not uses_kernels(device_name(device), shape):
            return super().runner(part, shape, device)
        from ancinet.backends.cpu.frozen import Frozen  # loads Numba

        return partial(Frozen(outline, self.stored_weights).run, shape=shape)


def network_of_file(blueprint: Blueprint, weights: Tensors, own_class: object = None) -> HeldNetwork:
    """The first file of its kind is built and summarised, which also checks that its weights fit."""
    weights = as_stored(weights)
    path = summary_path(blueprint, weights)
    if path and (summary := read_summary(path)):
        return StoredNetwork(blueprint, weights, summary)
    from ancinet.codecs.building import build_stored  # loads PyTorch

    held = HeldNetwork.rounded(build_stored(blueprint, weights, own_class))
    if path and layout_of(held.weights()) == layout_of(weights):  # or PyTorch has converted or filled in some
        write_summary(path, held.summary(blueprint.shape, blueprint.size))
    return held
