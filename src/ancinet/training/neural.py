"""Train a neural codec: assemble its network, plan the stages, run them, and fit its quantiser."""

import copy
import logging
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.cuda.graph import working_on
from ancinet.backends.devices import choose_device, device_memory
from ancinet.backends.runner import Runner
from ancinet.bitstream.quantiser import Quantiser
from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.building import build_network, check_samples_apart, load_weights, network_class
from ancinet.codecs.model_file import load
from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.options import MODEL_ROLES, NeuralOptions
from ancinet.codecs.outside import imported
from ancinet.codecs.registry import CUSTOM
from ancinet.core.archive import under
from ancinet.core.arrays import chunk_rows
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import flag
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.networks import starts
from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.layers import Decoder, Encoder
from ancinet.sources.pairs import Pairs
from ancinet.training import ranks, rate_search, starting
from ancinet.training.batches import as_tensor, prepare
from ancinet.training.checkpoint import RunState, load_checkpoint
from ancinet.training.data import TrainingData
from ancinet.training.loop import Budget, Trainer
from ancinet.training.losses import chosen_loss
from ancinet.training.recipes import FAST, MIN_BATCH, Recipe, recipe_for
from ancinet.training.run import Run, plain
from ancinet.training.step import Stage

DEFAULT_MINUTES = 10.0
STAGE_SHARES = {"denoiser": 1.0, "imitation": 1.5, "codec": 4.0, "end-to-end": 4.0, "quantised": 1.5}
DENOISER_ORDER = 0.2
CODEC_ORDER = 0.75
USELESS_DB = -0.5  # an output of zeros has an NMSE of 0 dB
LEAST_GAIN_DB = 0.01

log = logging.getLogger("ancinet")


def train_network(pairs: Pairs, options: NeuralOptions, run: Run | None) -> NeuralCodec:
    """What `NeuralCodec.fit` does."""
    name = options.codec or (CUSTOM if options.network else "ancinet")
    device = choose_device(options.device)
    if options.batch is not None:
        whole_number(options.batch, "--batch", MIN_BATCH)
    models = _named_models(options, pairs)
    if options.bits is not None:
        whole_number(options.bits, "--bits", NeuralCodec.min_bits, MAX_BITS)
    site, images = NeuralCodec.frame(pairs, next(iter(models.values()), None))
    for role, model in models.items():
        if model.shape != images.shape:
            raise AncinetError(f"the {flag(role)} model takes samples of another size than the others")
    sizes = [model.codeword_size for role, model in models.items() if role != "denoiser"]
    size = sizes[0] if sizes and options.ratio is None else options.codeword_size(images.shape)
    data = TrainingData(images, _recipe(options, name))
    with device_memory(), working_on(device, pairs.options.seed) if device.type == "cuda" else nullcontext():
        codec = NeuralTraining(options, name, size, data, models, device).run(run or Run())
    codec.site = site
    return codec.to(options.device)


def _tuning(options: NeuralOptions, name: str) -> Tuning | None:
    """The network's own rates, if it has any. They suit its own start alone."""
    tuning = getattr(network_class(name, options.network), "tuning", None)
    return tuning if isinstance(tuning, Tuning) and options.start != starting.RANDOM else None


def _recipe(options: NeuralOptions, name: str) -> Recipe:
    recipe = recipe_for(options.recipe, _tuning(options, name), options.learning_rate)
    if options.optimiser is None:
        return recipe
    optimiser = imported(options.optimiser, "optimiser")
    return replace(
        recipe, optimiser=partial(optimiser, lr=options.learning_rate) if options.learning_rate else optimiser
    )


def _named_models(options: NeuralOptions, pairs: Pairs) -> dict[str, NeuralCodec]:
    models = {}
    for role in MODEL_ROLES:
        if getattr(options, role) is not None:
            model = load(getattr(options, role), options.network)
            if not isinstance(model, NeuralCodec):
                raise AncinetError(f"{flag(role)} needs a neural model, not a {model.name} model")
            model.coded_link(pairs.link, pairs.source.name)
            model.check_rows(pairs.reading.delay_rows)
            models[role] = model
    return models


class _Quantised(nn.Module):
    """Quantises codewords on the way forward, and lets gradients straight through."""

    def __init__(self, quantiser: Quantiser, bits: int) -> None:
        super().__init__()
        self.quantiser = quantiser
        self.bits = bits

    def forward(self, codewords: Tensor) -> Tensor:
        values = codewords.float().nan_to_num().numpy(force=True)
        payloads = self.quantiser.pack(values, np.ones(len(values)), self.bits)
        rounded, _ = self.quantiser.unpack(payloads, self.bits)
        return codewords + torch.from_numpy(rounded - values).to(codewords)


class NeuralTraining:
    def __init__(
        self,
        options: NeuralOptions,
        name: str,
        size: int,
        data: TrainingData,
        models: dict[str, NeuralCodec],
        device: torch.device,
    ) -> None:
        self.device = device
        self.options = options
        self.name = name
        self.size = size
        self.data = data
        self.models = models
        self.settings = models["init"].network_settings if "init" in models else options.network_settings or {}
        self.loss = chosen_loss(options.loss)
        self.pair_options = data.images.pairs.options
        epochs = options.epochs or data.recipe.epochs
        self.minutes = options.minutes or (None if epochs else DEFAULT_MINUTES)
        self.epoch_samples = max(1, round((epochs or 0) * data.count))
        # Setting up and finishing take samples too, in proportion to the budget.
        self.effort = int(self.minutes * 20_000) if self.minutes else self.epoch_samples
        data.recipe = self._with_batch(data.recipe)

    def _with_batch(self, recipe: Recipe) -> Recipe:
        if self.options.batch:
            return replace(recipe, batch=self.options.batch)
        if self.device.type == "cpu" or isinstance(self.options.recipe, Recipe):
            return recipe
        return recipe.on_gpu(None if self.minutes else self.epoch_samples)

    def run(self, run: Run) -> NeuralCodec:
        device = self.device
        recipe = self.data.recipe
        state, tensors = load_checkpoint(run)
        with torch.random.fork_rng(devices=[]), ranks.team(device):
            torch.default_generator.manual_seed(self.pair_options.seed)
            self.network = self._assemble()
            state.start = state.start or self._start_kind()
            if tensors:
                load_weights(self.network, under("network", tensors))
            limit = self._affordable(50, 64, recipe.validation_samples) if recipe.tuned else recipe.validation_samples
            trainer = Trainer(self.network, self.data, self.data.validation(limit), device, state, tensors, run)
            names = self._stage_names()
            shares = [STAGE_SHARES[name] if self.minutes and recipe.tuned else 1.0 for name in names]
            for index in range(state.stage, len(names)):
                if state.samples == 0:
                    self._initialise(names[index], state)
                ranks.share_weights(self.network.to(device))
                later_stages = sum(shares[index + 1 :]) / shares[index]
                self._train(trainer, self._stage(names[index]), self._budget(shares[index] / sum(shares)), later_stages)
            if self.options.denoiser_only:
                self._initialise("codec", state)
            return self._finish(state)

    def _start_kind(self) -> str:
        if not self.untrained:
            return starting.CONTINUED
        return starting.start_kind(self.network, self.options.start if self.data.recipe.tuned else starting.RANDOM)

    def _train(self, trainer: Trainer, stage: Stage, budget: Budget, later_stages: float) -> None:
        state = trainer.state
        if state.samples == 0:
            searches = self._lacks_rate() and rate_search.can_search(budget, self.data.recipe.batch)
            state.rate = rate_search.search_rate(trainer, stage, budget, later_stages) if searches else None
        if state.rate is not None:
            self.data.recipe = self.data.recipe.at_rate(state.rate)
            budget = budget.share(1 - rate_search.SEARCH_SHARE)
        trainer.run(stage, budget, later_stages)

    def _lacks_rate(self) -> bool:
        """Whether neither the user nor the network's class has chosen one."""
        options = self.options
        is_chosen = options.learning_rate or options.optimiser or options.recipe != FAST.name
        return not is_chosen and _tuning(options, self.name) is None

    def _budget(self, share: float) -> Budget:
        return Budget(seconds=60 * self.minutes * share) if self.minutes else Budget(samples=self.epoch_samples)

    def _affordable(self, fraction: int, least: int, most: int) -> int:
        """One in `fraction` of the samples that training will see, within limits."""
        if self.data.recipe.tuned:
            most = min(most, 8 * chunk_rows(self.data.shape))
        return min(max(self.effort // fraction, least), most)

    def _assemble(self) -> Any:
        network = build_network(self.name, self.data.shape, self.size, self.options.network, self.settings)
        check_samples_apart(network, self.data.shape)
        self.untrained = {part for part in ("denoiser", "encoder", "decoder") if getattr(network, part) is not None}
        if self.name == CUSTOM and self._already_works(network):
            self.untrained = set()
        self.decoder_name = self.name
        self.decoder_settings = self.settings
        if "init" in self.models:
            network = self._start_from(self.models["init"])
            self.untrained = set()
            self.decoder_name = self.models["init"].decoder_name
            self.decoder_settings = self.models["init"].decoder_network_settings
        elif "teacher" in self.models:
            self._borrow_decoder(network, "teacher")
        if "teacher" in self.models:
            self._check_size("teacher")
        if "decoder" in self.models:
            self._borrow_decoder(network, "decoder")
        if "denoiser" in self.models:
            if network.denoiser is None or not self.models["denoiser"].can_denoise:
                raise AncinetError("--denoiser needs a model that has a denoiser, and a codec that takes one")
            network.denoiser = copy.deepcopy(self.models["denoiser"].network.denoiser).requires_grad_(False)  # type: ignore[union-attr]
            self.untrained.discard("denoiser")
        if self.options.denoiser_only and network.denoiser is None:
            raise AncinetError(f"--denoiser-only needs a codec with a denoiser, and {self.name} has none")
        return network

    def _already_works(self, network: Autoencoder) -> bool:
        batch = prepare(self.data.pairs(0, 16))
        return starting.already_works(network, as_tensor(batch.inputs), as_tensor(batch.targets))

    def _check_size(self, role: str) -> None:
        size = self.models[role].codeword_size
        if size != self.size:
            raise AncinetError(f"the {flag(role)} model has codewords of {size}, not {self.size}")

    def _borrow_decoder(self, network: Any, role: str) -> None:
        """A teacher's goes on learning; that of `--decoder` is frozen."""
        self._check_size(role)
        network.decoder = copy.deepcopy(self.models[role].network.decoder).requires_grad_(role == "teacher")
        self.decoder_name = self.models[role].decoder_name
        self.decoder_settings = self.models[role].decoder_network_settings
        self.untrained.discard("decoder")

    def _start_from(self, model: NeuralCodec) -> Any:
        if model.name != self.name:
            raise AncinetError(f"--init is a {model.name} model, so it cannot start a {self.name} one")
        network = copy.deepcopy(model.network).requires_grad_(True)
        encoder, decoder = network.encoder, network.decoder
        if self.size < model.codeword_size and isinstance(encoder, Encoder) and isinstance(decoder, Decoder):
            codewords = self._through(network.handset, self._affordable(20, 256, 4096))
            starts.shorten_codeword(encoder, decoder, torch.from_numpy(codewords), self.size)
        elif self.size != model.codeword_size:
            raise AncinetError(f"--init has codewords of {model.codeword_size}, which cannot become {self.size}")
        return network

    def _stage_names(self) -> list[str]:
        options = self.options
        if options.denoiser_only:
            return ["denoiser"]
        names = ["end-to-end" if options.end_to_end else "codec"]
        if "teacher" in self.models:
            names.insert(0, "imitation")
        if self.network.denoiser is not None and not options.end_to_end and "denoiser" not in self.models:
            names.insert(0, "denoiser")
        if options.bits:
            return ["quantised"] if "init" in self.models else [*names, "quantised"]
        return names

    def _through(self, module: nn.Module | None, count: int) -> np.ndarray:
        """The first `count` training inputs, passed through `module`."""
        runner = Runner(module or nn.Identity(), self.data.shape, self.device)
        pieces = spans(count, chunk_rows(self.data.shape))
        return np.concatenate([runner(prepare(self.data.pairs(span.start, span.stop)).inputs) for span in pieces])

    @torch.no_grad()
    def _initialise(self, stage: str, state: RunState) -> None:
        network = self.network.cpu()
        if not self.data.recipe.tuned:
            return
        few = self._affordable(50, 32, 128)
        if "denoiser" in self.untrained and stage in ("denoiser", "end-to-end"):
            starting.start_denoiser(network, self._start_kind(), as_tensor(self._through(None, few)))
        if "encoder" in self.untrained and stage != "denoiser" and stage == self._first_codec_stage():
            batch = prepare(self.data.pairs(0, self._affordable(4, 512, 4096)))
            inputs = Runner(network.denoiser or nn.Identity(), self.data.shape, self.device)(batch.inputs[:few])
            lending_model = self.models.get("decoder") or self.models.get("teacher")
            lender = lending_model.network.handset if lending_model else None
            targets = as_tensor(batch.targets)
            state.start = starting.start_codec(network, self._start_kind(), as_tensor(inputs), targets, lender)
            teacher = self.models["teacher"].network.encoder if "teacher" in self.models else None
            if isinstance(teacher, Encoder) and isinstance(network.encoder, Encoder):
                network.encoder.dense.load_state_dict(teacher.dense.state_dict())

    def _first_codec_stage(self) -> str:
        return next((name for name in self._stage_names() if name != "denoiser"), "codec")

    def _stage(self, name: str) -> Stage:
        network = self.network
        of_denoiser = starting.output_parameters(network, network.denoiser, (2, *self.data.shape))
        of_decoder = starting.output_parameters(network, network.decoder, (self.size,))
        if name == "denoiser":
            return Stage(name, network.denoiser, DENOISER_ORDER, output_parameters=of_denoiser, loss=self.loss)
        layers = [network.encoder, network.decoder]
        front = None
        if network.denoiser is not None and self.options.end_to_end:
            layers.insert(0, network.denoiser)
        elif network.denoiser is not None:
            front = network.denoiser
        if name == "imitation":
            teacher = self.models["teacher"].network.handset
            return Stage(name, nn.Sequential(*layers[:-1]), CODEC_ORDER, front, teacher, of_denoiser)
        if name == "quantised":
            layers.insert(-1, _Quantised(self._quantiser(), int(self.options.bits or 0)))
        at_output = of_denoiser + of_decoder
        return Stage(name, nn.Sequential(*layers), CODEC_ORDER, front, output_parameters=at_output, loss=self.loss)

    def _quantiser(self) -> Quantiser:
        if "decoder" in self.models:
            return self.models["decoder"].quantiser
        count = 256 if self.options.denoiser_only else self._affordable(16, 256, 16384)
        codewords = self._through(self.network.handset, count)
        return Quantiser.fit(codewords, Stream.of(self.pair_options.seed, Purpose.FIT).generator())

    def _finish(self, state: RunState) -> NeuralCodec:
        own_class = plain(self.options.network) if CUSTOM in (self.name, self.decoder_name) else None
        codec = NeuralCodec(self.name, self.data.shape, self.size, self.network, own_class)
        codec.decoder_name = self.decoder_name
        codec.network_settings = self.settings
        codec.decoder_network_settings = self.decoder_settings
        codec.quantiser = self._quantiser()
        codec.denoises = not self.options.end_to_end
        codec.white_noise = self.pair_options.noise == "gaussian" and self.pair_options.noisy is None
        if "denoiser" in self.models:
            codec.white_noise = self.models["denoiser"].white_noise
        last = [entry["validation_nmse_db"] for entry in state.history if entry["stage"] == state.history[-1]["stage"]]
        kept_db = min(last) if state.best_nmse_db is None else state.best_nmse_db  # version 1 checkpoints lack it
        codec.record = {"validation_nmse_db": kept_db, "diverged": state.diverged, "history": state.history}
        codec.record |= self._footing(state) | {"learned_nothing": self._learned_nothing(last)}
        return codec

    def _footing(self, state: RunState) -> dict[str, Any]:
        """What a fair comparison needs to know of the run."""
        budget = (
            {"minutes": self.minutes} if self.minutes else {"epochs": self.options.epochs or self.data.recipe.epochs}
        )
        return {
            "start": state.start,
            "budget": budget,
            "samples_seen": state.drawn,
            "learning_rate": self.options.learning_rate if self.options.optimiser else self.data.recipe.adam_rate,
        }

    def _learned_nothing(self, scores: list[float]) -> bool:
        """Judge the last stage by its validation `scores` in dB, and warn. Noisy targets give no such score."""
        if self.pair_options.noisy_only:
            return False
        best = min(scores)
        if best > USELESS_DB:
            outcome = f"{best:.2f} dB is no better than sending nothing"
        elif best > scores[0] - LEAST_GAIN_DB and self.untrained and not self.models and not self.options.bits:
            outcome = f"{best:.2f} dB is the score of its start"
        else:
            return False
        log.warning(f"the network has learned nothing: {outcome}. Try a longer budget, or another --learning-rate")
        return True
