"""The user's own network, as an `Autoencoder`."""

from typing import Any

from torch import Tensor, nn

from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.layers import Foreign, Unit

PARTS = "denoiser", "encoder", "decoder"


class Wrapped(Autoencoder):
    """The parts of any `module` that has an `encoder` and a `decoder`, and perhaps a `denoiser`.

    Parts that are made of this package's layers get its kernels and its start, just as its own networks do.
    """

    def __init__(self, module: Any) -> None:
        parts = {name: getattr(module, name) for name in PARTS if getattr(module, name, None) is not None}
        start = getattr(type(module), "start_codec", Autoencoder.start_codec)
        declares_start = start is not Autoencoder.start_codec
        is_ours = all(map(_has_known_layers if declares_start else _is_made_of_units, parts.values()))
        super().__init__(**(parts if is_ours else {name: Foreign(part) for name, part in parts.items()}))
        self.has_own_start = declares_start or is_ours
        self._declared = [module] if declares_start else []  # in a list, so that its weights are not saved twice

    def start_denoiser(self, noisy: Tensor) -> None:
        self._method("start_denoiser")(noisy)

    def start_codec(self, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
        if self._declared:
            self._declared[0].decoder = _unwrapped(self.decoder)  # it may be another model's by now
        self._method("start_codec")(inputs, targets, keep_decoder)

    def output_parameters(self, part: nn.Module | None) -> list[Tensor]:
        return self._method("output_parameters")(_unwrapped(part) if self._declared else part)

    def _method(self, name: str) -> Any:
        """The user's, if they have written one."""
        usual = getattr(super(), name)
        return getattr(self._declared[0], name, usual) if self._declared else usual


def _unwrapped(part: nn.Module | None) -> nn.Module | None:
    return part.module if isinstance(part, Foreign) else part


def _is_our_layer(layer: nn.Module) -> bool:
    return type(layer).__module__.startswith("ancinet.networks")


def _has_known_layers(part: nn.Module) -> bool:
    """None of these relies on contiguous tensors, which the kernels do not give."""
    return all(_is_our_layer(layer) or type(layer).__module__.startswith("torch.nn") for layer in part.modules())


def _is_made_of_units(part: nn.Module) -> bool:
    """Whether the usual start can pass a signal through `part`."""
    if not (_has_known_layers(part) and (_is_our_layer(part) or type(part) is nn.Sequential)):
        return False
    for stack in part.modules():
        if type(stack) is nn.Sequential:
            members = list(stack)
            if list(map(type, members[-2:])) == [nn.Conv2d, nn.Tanh]:  # an output layer
                del members[-2:]
            if not all(_is_our_layer(layer) or type(layer) in (nn.Sequential, nn.Tanh) for layer in members):
                return False
    return any(isinstance(layer, Unit) for layer in part.modules())
