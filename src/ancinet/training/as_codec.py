"""Make a codec of a module that the user has trained."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from ancinet.backends.devices import choose_device
from ancinet.backends.runner import Runner
from ancinet.bitstream.quantiser import Quantiser
from ancinet.codecs.base import Codec
from ancinet.codecs.building import host_copy, wrap
from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.outside import full_name, parse_network_settings
from ancinet.codecs.registry import CUSTOM
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import takes
from ancinet.csi.metrics import nmse_db
from ancinet.networks.autoencoder import Autoencoder
from ancinet.training.batches import Batch, as_tensor
from ancinet.training.dataset import GROUPS, ChannelSupply, PlaneDataset, Supply, open_supply
from ancinet.training.neural import fit_quantiser
from ancinet.training.train import finish

QUANTISER_SAMPLES = 16384
TRIAL_SAMPLES = 8
ROUNDING = 1e-4  # of their energy: the most by which two ways to the same outputs may differ


@takes(*GROUPS)
def as_codec(module: Any, data: Any, *, network_settings: Any = None, device: Any = None, **options: Any) -> Codec:
    """A codec of a trained `module`, with real bits, costs, saving and export. It holds a copy of the module.

    module: Its `encoder` takes planes [sample, 2, delay, angle] to codewords [sample, size], and its `decoder` takes
        them back. A `denoiser` may come before the encoder.
    data: The `dataset` that it was trained on; or that dataset's data, with its options.
    network_settings: The keywords of the module's class after (shape, size), so that `load` can build it again.
    device: Where the codec runs: cpu, cuda, cuda:N or mps. By default a CUDA GPU, if there is one.
    """
    if not isinstance(module, nn.Module):
        raise AncinetError(f"as_codec takes a trained torch.nn.Module, not a {type(module).__name__}")
    supply = _supply_of(data, options)
    held_out = supply.validation()
    copied = host_copy(module)
    network = _checked_parts(copied, as_tensor(held_out.inputs[:TRIAL_SAMPLES]).contiguous())
    assert isinstance(supply, ChannelSupply)
    codec = _channel_codec(network, full_name(copied), supply, held_out, choose_device(device))
    codec.network_settings = codec.decoder_network_settings = parse_network_settings(network_settings)
    codec.record |= {"made_by": "a loop outside ancinet", "start": "outside"}
    finish(codec.to(device), supply.pairs)
    return codec


def _supply_of(data: Any, options: dict[str, Any]) -> Supply:
    while isinstance(data, DataLoader | Subset):
        data = data.dataset
    if not isinstance(data, PlaneDataset):
        return open_supply(data, options)
    for name in options:
        raise AncinetError(f"a dataset has its own options: leave out {name}")
    return data.supply


def _channel_codec(
    network: Autoencoder, class_name: str, supply: ChannelSupply, held_out: Batch, device: torch.device
) -> NeuralCodec:
    shape = supply.shape
    size = network.handset(torch.zeros(1, 2, *shape)).shape[1]
    codec = NeuralCodec(CUSTOM, shape, size, network, class_name)
    codec.site = supply.site
    codec.white_noise = supply.pairs.options.has_white_noise
    codec.quantiser = fit_quantiser(Quantiser, network.handset, supply.data, QUANTISER_SAMPLES, device)

    def error_db(part: nn.Module) -> float:
        return nmse_db(Runner(part, shape, device)(held_out.inputs), held_out.targets)

    # Trained end to end, a denoiser's output need not look like a channel.
    codec.denoises = network.denoiser is not None and error_db(network.denoiser) < error_db(nn.Identity())
    codec.record["validation_nmse_db"] = error_db(network)
    return codec


@torch.no_grad()
def _checked_parts(module: Any, planes: Tensor) -> Autoencoder:
    """The parts of `module`, if as a codec they will do to `planes` [sample, 2, rows, columns] what it does."""
    for name in "encoder", "decoder":
        if not isinstance(getattr(module, name, None), nn.Module):
            raise AncinetError(f"the network has no module `{name}`: it needs an `encoder` and a `decoder`")
    shape = planes.shape[2], planes.shape[3]
    with blame(f"the network's handset cannot take this data's planes {list(planes.shape)}"):
        handset = Autoencoder(module.encoder, module.decoder, getattr(module, "denoiser", None)).handset
        size = handset(planes.clone())[0].numel()
    network = wrap(module, shape, size)
    for name, tensor in network.state_dict().items():
        if not tensor.isfinite().all():
            raise AncinetError(f"the network's {name.replace('.module', '', 1)} holds a NaN or an infinite value")
    outputs = network(planes.clone())  # a module may write over its input
    if not outputs.isfinite().all():
        raise AncinetError("the network gives a NaN or an infinite value on this data")
    with blame("the network cannot take one sample alone"):
        alone = torch.cat([network(sample) for sample in planes.clone().split(1)])
    if _differ(alone, outputs):
        raise AncinetError(
            "the network's output for a sample is random, or depends on the rest of its batch, which no handset has"
        )
    if _differ(_own_outputs(module, planes), outputs):
        raise AncinetError(
            "the network's `forward` differs from its decoder of its encoder: move what else it does into them"
        )
    return network


def _own_outputs(module: nn.Module, planes: Tensor) -> Any:
    """What the module itself makes of `planes`. It need not have a `forward` that takes them."""
    try:
        return module(planes.clone())
    except Exception:
        return None


def _differ(others: Any, outputs: Tensor) -> bool:
    """Whether `others` are planes like `outputs`, but other ones."""
    if not isinstance(others, Tensor) or others.shape != outputs.shape:
        return False
    return bool((others - outputs).square().sum() > ROUNDING * outputs.square().sum())
