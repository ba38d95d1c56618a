"""Choose how a network starts, and start it."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.core.errors import blame
from ancinet.networks import fitted_start, outside
from ancinet.networks.anatomy import dissect
from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.layers import Rescaled
from ancinet.training.losses import nmse_loss

OWN = "own"  # what the network's class provides
FITTED = "fitted"  # the general start of a network that provides none
RANDOM = "random"  # the weights that it was built with
CONTINUED = "continued"  # weights that were trained before
WORKING_NMSE = 0.8  # no network with random weights does as well

log = logging.getLogger("ancinet")


def start_kind(network: Autoencoder, wanted: str | None) -> str:
    """The start that `network` gets when `--start` is `wanted`."""
    if wanted == RANDOM:
        return RANDOM
    return OWN if network.has_own_start else FITTED


@torch.no_grad()
def already_works(network: Autoencoder, noisy: Tensor, targets: Tensor) -> bool:
    """Whether its class has loaded trained weights, which a start would spoil."""
    return bool(nmse_loss(network.eval()(noisy), targets) < WORKING_NMSE)


@torch.no_grad()
def start_denoiser(network: Any, kind: str, noisy: Tensor) -> None:
    """`noisy` are planes [sample, 2, delay, angle]."""
    if kind == OWN:
        with blame("the network's start_denoiser failed"):
            network.start_denoiser(noisy)
        return

    def start(fits: bool) -> None:
        network.denoiser = outside.started_denoiser(network.denoiser, noisy, fits)

    _start_generally(network.eval(), start, kind)


@torch.no_grad()
def start_codec(network: Any, kind: str, inputs: Tensor, targets: Tensor, lender: nn.Module | None) -> str:
    """Start from the planes that `Autoencoder.start_codec` takes, and return the kind of start that it came to.

    `lender` is the handset half of the model whose trained decoder the network has, if it has one.
    """
    if kind == OWN:
        with blame("the network's start_codec failed"):
            network.start_codec(inputs, targets, lender is not None)
        return kind

    def start(fits: bool) -> None:
        network.encoder = outside.started_encoder(network.encoder, inputs, targets, fits)
        if lender is None:
            network.decoder = outside.started_decoder(network.decoder, network.encoder, targets, fits)
        elif fits:
            fitted_start.imitate(network.encoder, lender, targets[: outside.MOST_SAMPLES // 2])

    return _start_generally(network.eval(), start, kind)


def _start_generally(network: Autoencoder, start: Callable[[bool], None], kind: str) -> str:
    """A module may do anything, so one that cannot be fitted still gets its scales."""
    if kind == FITTED:
        as_built = copy.deepcopy(dict(network.named_children()))
        try:
            start(True)
            return FITTED
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            log.warning(f"the network keeps its random weights, since no start could be fitted to it: {cause}")
            for name, part in as_built.items():
                setattr(network, name, part)
    with blame("the network's scales could not be calibrated"):
        start(False)
    return RANDOM


def output_parameters(network: Autoencoder, part: nn.Module | None, input_shape: tuple[int, ...]) -> list[Tensor]:
    """Those of the denoiser or the decoder, `part`, which its start has brought down to the scale of the output."""
    if not isinstance(part, Rescaled):
        return network.output_parameters(part)
    generator = torch.Generator().manual_seed(0)
    probes = torch.randn(4, *input_shape, generator=generator).to(part.input_gain) / part.input_gain
    return dissect(part.eval(), probes).output_parameters
