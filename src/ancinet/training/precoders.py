"""Train a network on precoders: the training of channels, with other samples, SGCS and another quantiser."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.devices import choose_device
from ancinet.bitstream.precoder_quantisers import (
    ENTROPY,
    TWO_BIT,
    ScalarQuantiser,
    UnscaledQuantiser,
)
from ancinet.codecs.neural_precoder import NeuralPrecoderCodec
from ancinet.codecs.options import NeuralOptions
from ancinet.codecs.registry import CUSTOM
from ancinet.codecs.site import Site
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, given
from ancinet.csi.metrics import sgcs_of_error_db
from ancinet.csi.precoders import precoding_panel
from ancinet.networks.autoencoder import Autoencoder
from ancinet.sources.pairs import SLOW_SCENARIO_USERS, Pairs
from ancinet.training.assembly import named_models
from ancinet.training.batches import as_tensor
from ancinet.training.checkpoint import RunState
from ancinet.training.loop import Progress
from ancinet.training.losses import sample_sgcs
from ancinet.training.neural import DEFAULT_MINUTES, FIRST_LOOK, NeuralTraining
from ancinet.training.precoder_codeword import choose_codeword
from ancinet.training.precoder_data import PrecoderData
from ancinet.training.rates import recipe_of
from ancinet.training.rounding import TwoBitRounding
from ancinet.training.run import Run
from ancinet.training.step import SampleErrors, Stage

# A scenario's users are drawn before the clock starts, which takes about a tenth as long again.
USERS_A_MINUTE = 600
FEWEST_USERS = 1000
MOST_USERS = 50_000


def train_precoder_network(pairs: Pairs, options: NeuralOptions, run: Run | None) -> NeuralPrecoderCodec:
    """What `NeuralPrecoderCodec.fit` does."""
    for option in given(options).keys() & {"denoiser", "denoiser_only"}:
        raise AncinetError(f"{flag(option)} does not apply to precoders")
    name = options.codec or CUSTOM
    device = choose_device(options.device)
    models: dict[str, Any] = named_models(options, pairs, "precoder")
    model = next(iter(models.values()), None)
    assert pairs.task is not None
    link = pairs.task.link(pairs.link)
    if model:
        link = model.accept(link, pairs.source.name)
    link = replace(link, panel=precoding_panel(link.panel))

    codeword = choose_codeword(options, link, models)
    data = PrecoderData(pairs, link, _users(pairs, options), recipe_of(options, name))
    # A denoiser's output need not look like a precoder, so it learns as a part of the encoder.
    options = replace(options, end_to_end=True, bits=codeword.bits if codeword.quantiser == ENTROPY else None)
    kind = TwoBitTraining if codeword.quantiser == TWO_BIT else PrecoderTraining
    run = run or Run()
    if run.on_progress:
        run = replace(run, on_progress=partial(_report_sgcs, run.on_progress))
    codec = kind(options, name, codeword.size, data, models, device).run(run)
    assert isinstance(codec, NeuralPrecoderCodec)
    codec.set_link(link.panel, link.receivers)
    codec.site = Site(link)
    codec.record["validation_sgcs"] = sgcs_of_error_db(codec.record.pop("validation_nmse_db"))
    return codec


def _users(pairs: Pairs, options: NeuralOptions) -> int:
    if not pairs.scenario or pairs.options.samples:
        return pairs.users
    if options.epochs:
        return SLOW_SCENARIO_USERS
    return int(np.clip(USERS_A_MINUTE * (options.minutes or DEFAULT_MINUTES), FEWEST_USERS, MOST_USERS))


@dataclass(frozen=True)
class PrecoderProgress(Progress):
    """Its `validation_nmse_db` is 1 − SGCS in dB."""

    validation_sgcs: float


def _report_sgcs(on_progress: Callable[[Progress], None], progress: Progress) -> None:
    on_progress(PrecoderProgress(**vars(progress), validation_sgcs=sgcs_of_error_db(progress.validation_nmse_db)))


def missed_shares(outputs: Tensor, targets: Tensor) -> SampleErrors:
    """1 − SGCS of planes [sample, 2, subband, port], as errors beside energies of 1."""
    missed = (1 - sample_sgcs(outputs, targets)).clamp(min=0)
    return SampleErrors(missed, torch.ones_like(missed))


class PrecoderTraining(NeuralTraining):
    codec_class = NeuralPrecoderCodec
    quantiser_class: Any = UnscaledQuantiser

    @torch.no_grad()
    def _already_works(self, network: Autoencoder) -> bool:
        """Whether its class has loaded trained weights: those give over half of what chance leaves."""
        pairs = self.data.pairs(0, FIRST_LOOK)
        found = sample_sgcs(network.eval()(as_tensor(pairs.noisy)), as_tensor(pairs.best)).mean()
        chance = 1 / self.data.shape[1]
        return bool(found > (1 + chance) / 2)

    def _stage(self, name: str) -> Stage:
        stage = super()._stage(name)
        if name == "imitation":
            return stage
        return replace(stage, measure=missed_shares, order=1.0)


class TwoBitTraining(PrecoderTraining):
    """The quantiser is in the loop from the first step. Until the end it lies in the network, and so in checkpoints."""

    quantiser_class = ScalarQuantiser

    def _assemble(self) -> Any:
        network = super()._assemble()
        network.rounding = TwoBitRounding(self.size)
        return network

    def _initialise(self, stage: str, state: RunState) -> None:
        super()._initialise(stage, state)
        # A decoder that was trained already keeps the levels that it knows.
        lender = self.models.get("decoder") or self.models.get("init") or self.models.get("teacher")
        quantiser: Any = lender and lender.quantiser
        if not (isinstance(quantiser, ScalarQuantiser) and quantiser.size == self.size):
            quantiser = self._quantiser()
        self.network.rounding.load_state_dict({key: torch.tensor(value) for key, value in quantiser.tensors().items()})

    def _stage(self, name: str) -> Stage:
        stage = super()._stage(name)
        if name == "imitation":
            return stage
        *handset, decoder = stage.module.children()
        return replace(stage, module=nn.Sequential(*handset, self.network.rounding, decoder))

    def _finish(self, state: RunState) -> Any:
        tensors = self.network.rounding.state_dict()
        self._trained_quantiser = ScalarQuantiser(**{key: value.numpy(force=True) for key, value in tensors.items()})
        del self.network.rounding
        return super()._finish(state)
