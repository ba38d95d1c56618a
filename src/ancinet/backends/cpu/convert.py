"""A PyTorch module, rebuilt from the processor's kernels."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cpu.frozen import Frozen
from ancinet.backends.cpu.outline import TO_CODEWORDS, TO_IMAGES, Layer, Step
from ancinet.backends.cpu.tracing import has_kernel, outline_of
from ancinet.backends.rebuild import rebuild
from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.layers import Decoder, Encoder


class OnTensors(nn.Module):
    """Frozen layers among PyTorch's own."""

    def __init__(self, frozen: Frozen) -> None:
        super().__init__()
        self.frozen_kernels = frozen

    def forward(self, inputs: Tensor) -> Tensor:
        """Run on images [sample, channel, row, column] or on codewords [sample, size]."""
        if inputs.ndim == 4:
            inputs = inputs.permute(0, 2, 3, 1)
        outputs = self.frozen_kernels(inputs.numpy())
        if outputs.ndim == 4:
            outputs = outputs.transpose(0, 3, 1, 2)
        return torch.from_numpy(outputs)


def with_frozen_kernels(module: nn.Module) -> nn.Module:
    """An inference copy of `module` on the processor, which uses the kernels wherever there is one."""
    whole = _frozen(module)
    if whole is not None:
        return whole
    plain = copy.deepcopy(module).cpu().eval().requires_grad_(False)
    layers = nn.Sequential(*_in_sequence(plain))
    return rebuild(layers, lambda layer: has_kernel(layer) or type(layer) is nn.Tanh, _frozen_run, join_runs=True)


def _frozen(*layers: nn.Module) -> OnTensors | None:
    """Consecutive `layers`, if the kernels can do all that they do."""
    sequence = nn.Sequential(*layers)
    outline = outline_of(sequence, sequence)
    return None if outline is None else OnTensors(Frozen(outline, _weights(sequence)))


def _frozen_run(*layers: nn.Module) -> nn.Module:
    return _frozen(*layers) or nn.Sequential(*layers)


def _frozen_dense(kind: str, half: Encoder | Decoder) -> OnTensors:
    step = Step(kind, sources=(0,), layers=(Layer("0"),), shape=half.shape)
    return OnTensors(Frozen([[step]], _weights(nn.Sequential(half.dense))))


def _weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.float().numpy(force=True) for name, tensor in module.state_dict().items()}


def _in_sequence(module: nn.Module) -> list[nn.Module]:
    """The layers that `module` runs one after another, with its dense layers frozen."""
    if type(module) is Encoder and type(module.dense) is nn.Linear:
        return [*_in_sequence(module.features), _frozen_dense(TO_CODEWORDS, module)]
    if type(module) is Decoder and type(module.dense) is nn.Linear:
        return [_frozen_dense(TO_IMAGES, module), *_in_sequence(module.refine)]
    if isinstance(module, Autoencoder):
        return [*_in_sequence(module.handset), *_in_sequence(module.decoder)]
    if type(module) is nn.Sequential:
        return [layer for child in module for layer in _in_sequence(child)]
    return [module]
