"""Build a network from its name or from the user's class, and its settings."""

import copy
import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.codecs.blueprint import Blueprint
from ancinet.codecs.outside import imported
from ancinet.codecs.registry import CUSTOM, NETWORKS
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError, blame
from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.layers import Foreign, Rescaled
from ancinet.networks.wrapped import PARTS, Wrapped

CONTRACT = "the network must be built from (shape, size), and have `encoder` and `decoder` modules"


def network_class(name: str, network: Any = None) -> Any:
    """The class of a registered network, or the user's `network`."""
    return imported(network) if name == CUSTOM else resolve_name(NETWORKS[name])


def build_network(
    name: str, shape: Shape, size: int, network: Any = None, settings: dict[str, Any] | None = None
) -> Autoencoder:
    """A new network of a registered kind, or of the user's class, which is called with (shape, size, **settings).

    In place of such a class, a module that is already built will do, and so will a class without those two.
    """
    kind = network_class(name, network)
    if isinstance(kind, nn.Module):
        return wrap(host_copy(kind), shape, size)
    settings = settings or {}
    with blame(CONTRACT):
        signature = inspect.signature(kind)
    sizes = (shape, size) if _takes_sizes(signature) else ()
    if settings:
        with blame("--network-settings do not suit the network"):
            signature.bind(*sizes, **settings)
    with blame(CONTRACT if name == CUSTOM else f"cannot build {name}"):
        built = kind(*sizes, **settings)
    return wrap(built, shape, size) if name == CUSTOM else built


def build_stored(blueprint: Blueprint, weights: Tensors, network: Any = None) -> Autoencoder:
    """The network of a model file, with its weights. `network` is the user's class, if it needs one."""
    shape = blueprint.shape
    size = blueprint.size
    with torch.random.fork_rng(devices=[]):  # building a network draws random weights
        built = build_network(blueprint.name, shape, size, network, blueprint.settings)
        if (blueprint.decoder_name, blueprint.decoder_settings) != (blueprint.name, blueprint.settings):
            other = build_network(blueprint.decoder_name, shape, size, network, blueprint.decoder_settings)
            built.decoder = other.decoder
    load_weights(built, as_tensors(weights))
    return built


def as_tensors(weights: Tensors) -> dict[str, Tensor]:
    """They share the arrays' memory."""
    return {name: torch.from_numpy(weight) for name, weight in weights.items()}


def _takes_sizes(signature: inspect.Signature) -> bool:
    try:
        signature.bind_partial("shape", "size")
    except TypeError:
        return False
    return True


def unwrapped(module: nn.Module) -> nn.Module:
    """Without what `torch.compile` and data parallelism put around a module."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return module if compiled is None else unwrapped(compiled)


def host_copy(module: nn.Module) -> nn.Module:
    """A plain copy of the user's `module`: on the host, in single precision and in evaluation mode."""
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        raise AncinetError("the network holds TorchScript: pass the module that this was made from")
    with blame("cannot copy the network"):
        copied = copy.deepcopy(unwrapped(module))
    for name, part in list(copied.named_children()):
        setattr(copied, name, unwrapped(part))
    return copied.cpu().float().eval()


def wrap(module: Any, shape: Shape, size: int) -> Autoencoder:
    """The parts of the user's `module`, once they have given codewords of `size` and planes of `shape`."""
    with blame(CONTRACT):
        parts = Wrapped(module).eval()
        codewords = parts.handset(torch.zeros(2, 2, *shape))
        shapes = list(codewords.shape), list(parts.decoder(codewords).shape)
    if shapes != ([2, size], [2, 2, *shape]):
        raise AncinetError(f"for 2 samples the network must give {[2, size]} then {[2, 2, *shape]}, but gives {shapes}")
    return parts


def load_weights(network: Autoencoder, weights: Mapping[str, Tensor]) -> None:
    """Load a model's or a checkpoint's weights. Their names tell which parts were foreign, and which rescaled."""
    for name in PARTS:
        part = getattr(network, name)
        if part is None:
            continue
        if isinstance(part, Rescaled):
            part = part.inner
        is_rescaled = f"{name}.input_gain" in weights
        inside = f"{name}.inner." if is_rescaled else f"{name}."
        was_foreign = any(key.startswith(f"{inside}module.") for key in weights)
        if was_foreign and not isinstance(part, Foreign):
            part = Foreign(part)
        setattr(network, name, Rescaled(part, len(weights[f"{name}.offset"])) if is_rescaled else part)
    with blame("the stored weights do not fit the network's layers"):
        network.load_state_dict(weights)


@torch.no_grad()
def check_samples_apart(network: Autoencoder, shape: Shape) -> None:
    """Refuse a network that looks across a batch: a handset has only its own channel."""
    inputs = torch.randn(3, 2, *shape, generator=torch.Generator().manual_seed(0))
    for half in network.handset, network.decoder:
        results = []
        for batch in inputs[[0, 1]], inputs[[0, 2]]:
            with torch.random.fork_rng(devices=[]):  # a module that draws noise draws the same both times
                results.append(half.eval()(batch))
        beside_one, beside_another = results
        if (beside_one[0] - beside_another[0]).norm() > 1e-4 * beside_one[0].norm():
            raise AncinetError(
                "the network's output for one sample depends on the others in its batch, which no handset has: "
                "attention needs batch_first=True, and batch normalisation its running statistics"
            )
        inputs = torch.cat([beside_one, beside_another[1:]])
