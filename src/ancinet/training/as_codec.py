"""Make a codec of a module that the user has trained."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from ancinet.backends.devices import choose_device
from ancinet.bitstream.precoder_quantisers import ENTROPY, QUANTISERS
from ancinet.bitstream.quantiser import Quantiser
from ancinet.codecs.base import Codec
from ancinet.codecs.building import check_samples_apart, host_copy, wrap
from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.neural_precoder import NeuralPrecoderCodec
from ancinet.codecs.outside import full_name, parse_network_settings
from ancinet.codecs.registry import CUSTOM
from ancinet.core.errors import AncinetError, blame, choose
from ancinet.core.options import takes
from ancinet.csi.metrics import nmse_db, sgcs
from ancinet.networks.autoencoder import Autoencoder
from ancinet.training.batches import Batch, as_tensor
from ancinet.training.codewords import fit_quantiser
from ancinet.training.dataset import PlaneDataset
from ancinet.training.finishing import finish
from ancinet.training.supply import GROUPS, PrecoderSupply, Supply, open_supply

QUANTISER_SAMPLES = 16384
TRIAL_SAMPLES = 8
ROUNDING = 1e-4  # of their energy: the most by which two ways to the same outputs may differ


@takes(*GROUPS)
def as_codec(
    module: Any,
    data: Any,
    *,
    network_settings: Any = None,
    quantiser: str | None = None,
    device: Any = None,
    **options: Any,
) -> Codec:
    """A codec of a trained `module`, with real bits, costs, saving and export. It holds a copy of the module.

    module: Its `encoder` takes a `dataset`'s planes [sample, 2, rows, columns] to codewords [sample, size], and its
        `decoder` takes them back. A `denoiser` may come before the encoder.
    data: The `dataset` that it was trained on; or that dataset's data, with its options.
    network_settings: The keywords of the module's class after (shape, size), so that `load` can build it again.
    quantiser: Of precoders: entropy, for any budget, or 3GPP's 2-bit. By default entropy.
    device: Where the codec runs: cpu, cuda, cuda:N or mps. By default a CUDA GPU, if there is one.
    """
    if not isinstance(module, nn.Module):
        raise AncinetError(f"as_codec takes a trained torch.nn.Module, not a {type(module).__name__}")
    settings = parse_network_settings(network_settings)
    supply = _supply_of(data, options)
    codec_class, quantiser_class = _classes_for(supply, quantiser)
    held_out = supply.validation()
    copied = host_copy(module)
    network = _checked_parts(copied, as_tensor(held_out.inputs[:TRIAL_SAMPLES]).contiguous())

    working_device = choose_device(device)
    fitted = fit_quantiser(quantiser_class, network.handset, supply.data, QUANTISER_SAMPLES, working_device)
    codec = codec_class(CUSTOM, supply.shape, fitted.size, network, full_name(copied)).to(device)
    codec.quantiser = fitted
    codec.site = supply.site
    codec.network_settings = codec.decoder_network_settings = settings
    codec.record = {"made_by": "a loop outside ancinet", "start": "outside"}

    recovered = codec.expand(codec.compress(held_out.inputs))
    if isinstance(supply, PrecoderSupply):
        codec.set_link(supply.link.panel, supply.link.receivers)
        codec.record["validation_sgcs"] = sgcs(recovered, held_out.targets)
    else:
        codec.white_noise = supply.pairs.options.has_white_noise
        codec.denoises = codec.can_denoise and _removes_noise(codec, held_out)
        codec.record["validation_nmse_db"] = nmse_db(recovered, held_out.targets)
    finish(codec, supply.pairs)
    return codec


def _supply_of(data: Any, options: dict[str, Any]) -> Supply:
    while isinstance(data, DataLoader | Subset):
        data = data.dataset
    if not isinstance(data, PlaneDataset):
        return open_supply(data, options)
    for name in options:
        raise AncinetError(f"a dataset has its own options: leave out {name}")
    return data.supply


def _classes_for(supply: Supply, quantiser: str | None) -> tuple[Any, Any]:
    """Of the codec, and of its quantiser."""
    if isinstance(supply, PrecoderSupply):
        return NeuralPrecoderCodec, choose(QUANTISERS, quantiser or ENTROPY, "quantiser")
    if quantiser is not None:
        raise AncinetError("a quantiser is chosen for precoders alone, and this data has no rank")
    return NeuralCodec, Quantiser


def _removes_noise(codec: NeuralCodec, held_out: Batch) -> bool:
    """Trained end to end, a denoiser's output need not look like a channel."""
    denoised = codec.denoise_images(held_out.inputs)
    return nmse_db(denoised, held_out.targets) < nmse_db(held_out.inputs, held_out.targets)


@torch.no_grad()
def _checked_parts(module: Any, planes: Tensor) -> Autoencoder:
    """The parts of `module`, if as a codec they will do to `planes` [sample, 2, rows, columns] what it does."""
    for name in "encoder", "decoder":
        if not isinstance(getattr(module, name, None), nn.Module):
            raise AncinetError(f"the network has no module `{name}`: it needs an `encoder` and a `decoder`")
    shape = planes.shape[2], planes.shape[3]
    with blame(f"the network's handset cannot take this data's planes {list(planes.shape)}"):
        handset = Autoencoder(module.encoder, module.decoder, getattr(module, "denoiser", None)).handset
        size = _outputs(handset, planes)[0].numel()
    network = wrap(module, shape, size)
    for name, tensor in network.state_dict().items():
        if not tensor.isfinite().all():
            raise AncinetError(f"the network's {name.replace('.module', '', 1)} holds a NaN or an infinite value")
    check_samples_apart(network, shape)
    outputs = _outputs(network, planes)
    if not outputs.isfinite().all():
        raise AncinetError("the network gives a NaN or an infinite value on this data")
    if _forward_differs(module, planes, outputs):
        raise AncinetError(
            "the network's `forward` differs from its decoder of its encoder: move what else it does into them"
        )
    return network


def _outputs(module: nn.Module, planes: Tensor) -> Any:
    """A module may write over its input, and one that draws noise draws the same each time."""
    with torch.random.fork_rng(devices=[]):
        return module(planes.clone())


def _forward_differs(module: nn.Module, planes: Tensor, outputs: Tensor) -> bool:
    """Whether the module itself makes planes of `planes`, but others than `outputs`."""
    try:
        own = _outputs(module, planes)
    except Exception:
        return False  # it need not have a `forward` that takes them
    if not isinstance(own, Tensor) or own.shape != outputs.shape:
        return False
    return bool((own - outputs).square().sum() > ROUNDING * outputs.square().sum())
