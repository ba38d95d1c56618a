"""Put together the network that a run trains, from a class and from the models that lend it parts."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from ancinet.codecs.building import build_network, check_samples_apart
from ancinet.codecs.model_file import load
from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.options import MODEL_ROLES, NeuralOptions
from ancinet.codecs.registry import CUSTOM
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag
from ancinet.networks import starts
from ancinet.networks.layers import Decoder, Encoder
from ancinet.networks.wrapped import PARTS
from ancinet.sources.pairs import Pairs
from ancinet.training.codewords import first_outputs
from ancinet.training.data import TrainingData


def named_models(options: NeuralOptions, pairs: Pairs, task: str = "channel") -> dict[str, NeuralCodec]:
    models = {}
    for role in MODEL_ROLES:
        if getattr(options, role) is not None:
            model = load(getattr(options, role), options.network)
            if not isinstance(model, NeuralCodec):
                raise AncinetError(f"{flag(role)} needs a neural model, not a {model.name} model")
            if model.task != task:
                raise AncinetError(f"the {flag(role)} model codes {model.task}s, and this run is on {task}s")
            model.coded_link(pairs.link, pairs.source.name)
            model.check_rows(pairs.reading.delay_rows)
            models[role] = model
    return models


class Assembly:
    """`network`, the names of its `untrained` parts, and what it takes to build it again."""

    def __init__(
        self,
        options: NeuralOptions,
        name: str,
        size: int,
        data: TrainingData,
        models: dict[str, NeuralCodec],
        already_works: Callable[[Any], bool],
    ) -> None:
        self.name = name
        self.size = size
        self.data = data
        self.models = models
        self.settings = models["init"].network_settings if "init" in models else options.network_settings or {}
        self.decoder_name = name
        self.decoder_settings = self.settings
        self.network: Any = build_network(name, data.shape, size, options.network, self.settings)
        check_samples_apart(self.network, data.shape)
        self.untrained = {part for part in PARTS if getattr(self.network, part) is not None}
        if name == CUSTOM and already_works(self.network):
            self.untrained = set()
        if options.denoiser_only and self.network.denoiser is None:
            raise AncinetError(f"--denoiser-only needs a codec with a denoiser, and {name} has none")

    def borrow(self, samples: int, device: torch.device) -> None:
        """Take the parts of the named models. A codeword is shortened on the evidence of that many `samples`."""
        if "init" in self.models:
            self._continue(self.models["init"], samples, device)
        elif "teacher" in self.models:
            self._borrow_decoder("teacher")
        if "teacher" in self.models:
            self._check_size("teacher")
        if "decoder" in self.models:
            self._borrow_decoder("decoder")
        if "denoiser" in self.models:
            self._borrow_denoiser(self.models["denoiser"])

    def _check_size(self, role: str) -> None:
        size = self.models[role].codeword_size
        if size != self.size:
            raise AncinetError(f"the {flag(role)} model has codewords of {size}, not {self.size}")

    def _borrow_decoder(self, role: str) -> None:
        """A teacher's goes on learning; that of `--decoder` is frozen."""
        self._check_size(role)
        model = self.models[role]
        self.network.decoder = copy.deepcopy(model.network.decoder).requires_grad_(role == "teacher")
        self._take_decoder_kind(model)
        self.untrained.discard("decoder")

    def _take_decoder_kind(self, model: NeuralCodec) -> None:
        self.decoder_name = model.decoder_name
        self.decoder_settings = model.decoder_network_settings

    def _borrow_denoiser(self, model: NeuralCodec) -> None:
        denoiser = model.network.denoiser
        if self.network.denoiser is None or denoiser is None or not model.can_denoise:
            raise AncinetError("--denoiser needs a model that has a denoiser, and a codec that takes one")
        self.network.denoiser = copy.deepcopy(denoiser).requires_grad_(False)
        self.untrained.discard("denoiser")

    def _continue(self, model: NeuralCodec, samples: int, device: torch.device) -> None:
        if model.name != self.name:
            raise AncinetError(f"--init is a {model.name} model, so it cannot start a {self.name} one")
        self.network = copy.deepcopy(model.network).requires_grad_(True)
        self._take_decoder_kind(model)
        self.untrained = set()
        encoder = self.network.encoder
        decoder = self.network.decoder
        if self.size < model.codeword_size and isinstance(encoder, Encoder) and isinstance(decoder, Decoder):
            codewords = first_outputs(self.network.handset, self.data, samples, device)
            starts.shorten_codeword(encoder, decoder, torch.from_numpy(codewords), self.size)
        elif self.size != model.codeword_size:
            raise AncinetError(f"--init has codewords of {model.codeword_size}, which cannot become {self.size}")
