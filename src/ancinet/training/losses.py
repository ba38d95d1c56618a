"""Differentiable scores of planes [sample, 2, rows, columns], whose second axis is real then imaginary."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ancinet.codecs.outside import imported
from ancinet.core.errors import AncinetError, blame, choose

TINY = 1e-20  # keeps a ratio, and its gradient, finite where the output is all zeros


def nmse_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean over samples of ‖output − target‖² / ‖target‖², not in dB. All-zero targets count for nothing.

    Both are planes [sample, 2, delay, angle], or complex [sample, delay, angle].
    """
    _check_shapes(outputs, targets)
    errors = _energies(outputs - targets)
    energies = _energies(targets)
    is_live = energies > 0
    return _mean_where(errors / torch.where(is_live, energies, 1), is_live)


def sgcs_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """One less the mean SGCS over samples and subbands. All-zero targets count for nothing.

    Both are one layer's precoders: planes [sample, 2, subband, port], or complex [sample, subband, port].
    """
    _check_shapes(outputs, targets)
    return _mean_where(1 - sample_sgcs(outputs, targets), _energies(targets) > 0)


def sample_sgcs(outputs: Tensor, targets: Tensor) -> Tensor:
    """[sample]: the squared generalised cosine similarity, averaged over the subbands. See `sgcs_loss`."""
    output_real, output_imag = _parts(outputs)
    target_real, target_imag = _parts(targets)
    inner_real = (output_real * target_real + output_imag * target_imag).sum(dim=-1)
    inner_imag = (output_real * target_imag - output_imag * target_real).sum(dim=-1)
    output_energies = (output_real.square() + output_imag.square()).sum(dim=-1)
    target_energies = (target_real.square() + target_imag.square()).sum(dim=-1)
    similarities = (inner_real.square() + inner_imag.square()) / (output_energies * target_energies + TINY)
    return similarities.flatten(1).mean(dim=1)


LOSSES = {"nmse": nmse_loss, "mse": torch.nn.functional.mse_loss, "sgcs": sgcs_loss}


def chosen_loss(loss: Any) -> Callable[[Tensor, Tensor], Tensor] | None:
    """The function that `--loss` names or is."""
    if loss is None:
        return None
    is_ours = isinstance(loss, str) and ":" not in loss
    function: Any = choose(LOSSES, loss, "loss") if is_ours else imported(loss, "loss")
    if isinstance(function, type):  # such as torch.nn:L1Loss
        with blame("a loss that is a class must be made without arguments"):
            function = function()
    return partial(_checked_loss, function)


def _checked_loss(function: Callable[..., Any], outputs: Tensor, targets: Tensor) -> Tensor:
    with blame("the loss must be a function of (outputs, targets)"):
        value = function(outputs.contiguous(), targets.contiguous())
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad >= outputs.requires_grad):
        raise AncinetError("the loss must return one differentiable number, as a tensor")
    return value.reshape(())


def _check_shapes(outputs: Tensor, targets: Tensor) -> None:
    """Broadcasting would give a wrong loss in silence."""
    if outputs.shape != targets.shape:
        raise AncinetError(f"cannot score shape {list(outputs.shape)} against {list(targets.shape)}")


def _parts(values: Tensor) -> tuple[Tensor, Tensor]:
    if values.is_complex():
        return values.real, values.imag
    if values.ndim != 4 or values.shape[1] != 2:
        raise AncinetError(f"precoders are complex, or planes [sample, 2, subband, port], got {list(values.shape)}")
    return values[:, 0].float(), values[:, 1].float()


def _energies(values: Tensor) -> Tensor:
    real_numbers = torch.view_as_real(values) if values.is_complex() else values.float()
    return real_numbers.square().flatten(1).sum(dim=1)


def _mean_where(values: Tensor, is_counted: Tensor) -> Tensor:
    return torch.where(is_counted, values, 0).sum() / is_counted.sum().clamp(min=1)
