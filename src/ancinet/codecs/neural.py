"""Any encoder and decoder network, as a codec."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ancinet.backends.presence import device_name
from ancinet.bitstream import scaling
from ancinet.bitstream.quantiser import Quantiser
from ancinet.bitstream.reports import Reports
from ancinet.codecs.base import Cost
from ancinet.codecs.blueprint import Blueprint
from ancinet.codecs.held_network import HeldNetwork, network_of_file
from ancinet.codecs.options import NeuralOptions
from ancinet.codecs.outside import network_for
from ancinet.codecs.registry import CUSTOM
from ancinet.codecs.vector import VectorCodec
from ancinet.core import placement
from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.csi.noise import checked_noise_powers, shares_of_noisy
from ancinet.sources.pairs import Pairs

if TYPE_CHECKING:
    from ancinet.networks.autoencoder import Autoencoder

TRAINER = "ancinet.training.neural:train_network"  # it loads only when it is used, as codecs do


class NeuralCodec(VectorCodec):
    """`network` holds the plain modules; encoding and decoding run tuned copies, which follow edits to them."""

    Options: ClassVar[type] = NeuralOptions
    trainer = TRAINER

    def __init__(
        self, name: str, shape: Shape, size: int, network: "Autoencoder | HeldNetwork", class_name: str | None = None
    ) -> None:
        super().__init__(shape)
        self.name = name
        self.codeword_size = size
        self.class_name = class_name  # of the user's own network
        self.network_settings: dict[str, Any] = {}  # the keywords that its class was built with
        self.decoder_network_settings: dict[str, Any] = {}
        self.denoises = True  # trained end to end, the first module's output need not look like a channel
        self.white_noise = False  # whether that is the noise it was trained on
        self.decoder_name = name  # differs where the encoder was trained for another network's decoder
        self._held = network if isinstance(network, HeldNetwork) else HeldNetwork.rounded(network)
        self._device: str | None = None  # where the tuned copies run; None leaves the choice open
        self._derived: dict[str, Any] = {}  # from the network: its tuned copies, and the decoder's digest
        self._checksum: int | None = None  # of the network that `_derived` belongs to

    @classmethod
    def fit(cls, pairs: Pairs, options: NeuralOptions, run: Any = None) -> Self:
        """`run` is a `training.checkpoint.Run`, for checkpoints and progress."""
        return resolve_name(cls.trainer)(pairs, options, run)

    def __getstate__(self) -> dict[str, Any]:
        """Without the tuned copies, which hold addresses, so that a used codec can be sent to other processes."""
        return vars(self) | {"_derived": {}}

    def to(self, device: Any) -> Self:
        """Run on cpu, cuda, cuda:N or mps from here on; None is a GPU if there is one. `network` stays on the host."""
        self._device = None if device is None else device_name(device)
        self._derived = {}
        return self

    @property
    def network(self) -> "Autoencoder":
        return self._held.lend()

    @network.setter
    def network(self, network: "Autoencoder") -> None:
        self._held = HeldNetwork(network, is_lent=True)

    def _current(self, name: str, derive: Callable[[], Any]) -> Any:
        """What `derive` makes of the network, kept until that changes."""
        if (checksum := self._held.checksum()) != self._checksum:
            self._derived = {}
            self._checksum = checksum
        if name not in self._derived:
            self._derived[name] = derive()
        return self._derived[name]

    def _run(self, part: str, inputs: np.ndarray) -> np.ndarray:
        return self._current(part, lambda: self._held.runner(part, self.shape, self._device))(inputs)

    @property
    def decoder_digest(self) -> str:
        return self._current("digest", lambda: VectorCodec.decoder_digest.func(self))  # type: ignore[attr-defined]

    def compress(self, scaled: Channels, noise_powers: np.ndarray | None = None) -> np.ndarray:
        return self._run("handset", scaled)

    def expand(self, codewords: np.ndarray) -> Channels:
        return self._run("decoder", codewords)

    @property
    def can_denoise(self) -> bool:
        return self._held.has_denoiser() and self.denoises

    @property
    def has_white_noise(self) -> bool:  # type: ignore[override]
        return self.white_noise

    def denoise_images(self, noisy: Channels, noise_powers: np.ndarray | None = None) -> Channels:
        scales = scaling.peak_scales(noisy)
        return scaling.multiply(self._run("denoiser", scaling.divide(noisy, scales)), scales)

    def _is_runnable(self, values: Any) -> bool:
        """Whether `values` lie on an accelerator that this codec may use, and need no delay window."""
        if not placement.is_on_accelerator(values) or self.site.aligns:
            return False
        return self._device in (None, str(values.device))

    def _are_own_samples(self, noisy: Any) -> bool:
        return self._is_runnable(noisy) and placement.are_device_samples(noisy) and noisy.shape[1:] == self.shape

    def _run_on_device(self, part: str, work: Callable[..., Any], *inputs: Any, **settings: Any) -> Any:
        """`work` with that `part` of the network, where `inputs` lie. It is None if the result is not finite."""
        from ancinet.backends.resident import Resident

        device = inputs[0].device

        def build() -> Resident:
            return Resident(getattr(self._held.modules, part), self.shape, device, partial(work, **settings))

        return self._current(f"{work.__name__} on {device} with {settings}", build)(*inputs)

    def encode_on_device(self, noisy: Any) -> Reports | None:
        if not self._are_own_samples(noisy):
            return None
        from ancinet.codecs import on_device

        rows = self._run_on_device("handset", on_device.encode, noisy)
        return None if rows is None else Reports(rows[:, None], self.decoder_digest, link=self.bare_link())

    def decode_on_device(self, reports: Reports) -> Any:
        rows: Any = reports.rows
        if not (self._is_runnable(rows) and len(rows) and reports.is_plain):
            return None
        import torch

        from ancinet.codecs import on_device

        has_own_form = rows.dtype == torch.float32 and rows.shape[1:] == (1, self.codeword_size + 1)
        is_own = (reports.decoder, reports.link, reports.bits) == (self.decoder_digest, self.bare_link(), None)
        return self._run_on_device("decoder", on_device.decode, rows[:, 0]) if has_own_form and is_own else None

    def denoise_on_device(self, noisy: Any, noise_power: Any, cnr: Any) -> Any:
        if not self._are_own_samples(noisy) or (noise_power is not None and cnr is not None):
            return None
        from ancinet.codecs import on_device
        from ancinet.core import tensor_ops

        if cnr is not None:
            shares = tensor_ops.from_host(shares_of_noisy(cnr, len(noisy)).astype(np.float32), noisy.device)
            return self._run_on_device("denoiser", on_device.denoise_by_share, noisy, shares)
        if noise_power is not None:
            powers = checked_noise_powers(noise_power, len(noisy))[:, 0]
            deviations = tensor_ops.from_host(np.sqrt(powers).astype(np.float32), noisy.device)
            return self._run_on_device("denoiser", on_device.denoise_by_deviation, noisy, deviations)
        own_floors = self.site.own_floors if self.has_white_noise else None
        return self._run_on_device("denoiser", on_device.denoise_blindly, noisy, own_floors=own_floors)

    def costs(self) -> tuple[Cost, Cost]:
        return self._held.costs(self.shape, self.codeword_size)

    def decoder_settings(self) -> Any:
        return (
            [self.decoder_name, self.decoder_network_settings] if self.decoder_network_settings else [self.decoder_name]
        )

    def state(self) -> tuple[dict[str, Any], Tensors]:
        settings = {"size": self.codeword_size, "decoder": self.decoder_name}
        settings |= {"denoises": self.denoises, "white_noise": self.white_noise}
        if self.class_name:
            settings["class"] = self.class_name
        if self.network_settings or self.decoder_network_settings:
            settings |= {"network": self.network_settings, "decoder_network": self.decoder_network_settings}
        return settings, self._held.weights() | prefixed("quantiser", self.quantiser.tensors())

    @classmethod
    def quantiser_class(cls, settings: dict[str, Any]) -> Any:
        """That of a model whose file has these `settings`."""
        return Quantiser

    @classmethod
    def from_state(
        cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors, network: Any = None
    ) -> Self:
        if CUSTOM in (name, settings["decoder"]):
            network = network_for(settings.get("class", ""), network)
        own_settings = settings.get("network", {})
        decoder_settings = settings.get("decoder_network", {})
        quantiser = cls.quantiser_class(settings)(**under("quantiser", tensors))
        if quantiser.size != settings["size"]:
            raise AncinetError("the model's quantiser does not fit its codewords")
        blueprint = Blueprint(name, own_settings, settings["decoder"], decoder_settings, shape, quantiser.size)
        weights = {key: value for key, value in tensors.items() if not key.startswith("quantiser.")}
        codec = cls(name, shape, quantiser.size, network_of_file(blueprint, weights, network), settings.get("class"))
        codec.quantiser = quantiser
        codec.decoder_name = settings["decoder"]
        codec.network_settings = own_settings
        codec.decoder_network_settings = decoder_settings
        codec.denoises = bool(settings["denoises"])
        codec.white_noise = bool(settings["white_noise"])
        return codec
