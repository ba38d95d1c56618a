"""Train a neural codec: plan its stages, start and run each, and make the codec."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ancinet.backends.cuda.graph import working_on
from ancinet.backends.devices import choose_device, device_memory
from ancinet.backends.runner import Runner
from ancinet.bitstream.quantiser import Quantiser
from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.building import load_weights
from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.options import NeuralOptions
from ancinet.codecs.registry import CUSTOM
from ancinet.core.archive import under
from ancinet.core.arrays import chunk_rows
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import flag
from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.layers import Encoder
from ancinet.sources.pairs import Pairs
from ancinet.training import ranks, rate_search, starting
from ancinet.training.assembly import Assembly, named_models
from ancinet.training.batches import as_tensor, prepare
from ancinet.training.checkpoint import RunState, load_checkpoint
from ancinet.training.codewords import first_outputs, fit_quantiser
from ancinet.training.data import TrainingData
from ancinet.training.loop import Budget, Trainer
from ancinet.training.losses import chosen_loss
from ancinet.training.outcome import learned_nothing, outcome
from ancinet.training.rates import lacks_rate, recipe_of
from ancinet.training.recipes import Recipe
from ancinet.training.rounding import EntropyRounding
from ancinet.training.run import Run, plain
from ancinet.training.step import Stage

DEFAULT_MINUTES = 10.0
STAGE_SHARES = {"denoiser": 1.0, "imitation": 1.5, "codec": 4.0, "end-to-end": 4.0, "quantised": 1.5}
DENOISER_ORDER = 0.2
CODEC_ORDER = 0.75
FIRST_LOOK = 16  # samples


def train_network(pairs: Pairs, options: NeuralOptions, run: Run | None) -> NeuralCodec:
    """What `NeuralCodec.fit` does."""
    name = options.codec or (CUSTOM if options.network else "ancinet")
    device = choose_device(options.device)
    models = named_models(options, pairs)
    if options.loss == "sgcs":
        raise AncinetError("--loss sgcs scores precoders: add --rank")
    if options.bits is not None:
        whole_number(options.bits, "--bits", NeuralCodec.min_bits, MAX_BITS)
    site, images = NeuralCodec.frame(pairs, next(iter(models.values()), None))
    for role, model in models.items():
        if model.shape != images.shape:
            raise AncinetError(f"the {flag(role)} model takes samples of another size than the others")
    sizes = [model.codeword_size for role, model in models.items() if role != "denoiser"]
    size = sizes[0] if sizes and options.ratio is None else options.codeword_size(images.shape)
    data = TrainingData(images, recipe_of(options, name))
    codec = NeuralTraining(options, name, size, data, models, device).run(run or Run())
    codec.site = site
    return codec


class NeuralTraining:
    codec_class = NeuralCodec
    quantiser_class: Any = Quantiser
    _trained_quantiser: Any = None  # the one that was in the loop, which suits the network better than a new fit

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
        self.loss = chosen_loss(options.loss)
        self.pair_options = data.source.options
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
        """The trained codec, on the device that the options name."""
        on_gpu = working_on(self.device, self.pair_options.seed) if self.device.type == "cuda" else nullcontext()
        with device_memory(), on_gpu:
            codec = self._run_stages(run)
        return codec.to(self.options.device)

    def _run_stages(self, run: Run) -> NeuralCodec:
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
        if not self.assembly.untrained:
            return starting.CONTINUED
        return starting.start_kind(self.network, self.options.start if self.data.recipe.tuned else starting.RANDOM)

    def _train(self, trainer: Trainer, stage: Stage, budget: Budget, later_stages: float) -> None:
        state = trainer.state
        if state.samples == 0:
            searches = lacks_rate(self.options, self.name) and rate_search.can_search(budget, self.data.recipe.batch)
            state.rate = rate_search.search_rate(trainer, stage, budget, later_stages) if searches else None
        if state.rate is not None:
            self.data.recipe = self.data.recipe.at_rate(state.rate)
            budget = budget.share(1 - rate_search.SEARCH_SHARE)
        trainer.run(stage, budget, later_stages)

    def _budget(self, share: float) -> Budget:
        return Budget(seconds=60 * self.minutes * share) if self.minutes else Budget(samples=self.epoch_samples)

    def _affordable(self, fraction: int, least: int, most: int) -> int:
        """One in `fraction` of the samples that training will see, within limits."""
        if self.data.recipe.tuned:
            most = min(most, 8 * chunk_rows(self.data.shape))
        return min(max(self.effort // fraction, least), most)

    def _assemble(self) -> Any:
        self.assembly = Assembly(self.options, self.name, self.size, self.data, self.models, self._already_works)
        self.assembly.borrow(self._affordable(20, 256, 4096), self.device)
        return self.assembly.network

    def _already_works(self, network: Autoencoder) -> bool:
        """Whether its class has loaded trained weights, which a start would spoil."""
        batch = prepare(self.data.pairs(0, FIRST_LOOK))
        return starting.already_works(network, as_tensor(batch.inputs), as_tensor(batch.targets))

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

    @torch.no_grad()
    def _initialise(self, stage: str, state: RunState) -> None:
        network = self.network.cpu()
        if not self.data.recipe.tuned:
            return
        few = self._affordable(50, 32, 128)
        if "denoiser" in self.assembly.untrained and stage in ("denoiser", "end-to-end"):
            starting.start_denoiser(network, self._start_kind(), as_tensor(prepare(self.data.pairs(0, few)).inputs))
        if "encoder" in self.assembly.untrained and stage != "denoiser" and stage == self._first_codec_stage():
            batch = prepare(self.data.pairs(0, self._affordable(4, 512, 4096)))
            inputs = Runner(network.denoiser or nn.Identity(), self.data.shape, self.device)(batch.inputs[:few])
            lending_model = self.models.get("decoder") or self.models.get("teacher")
            lender = lending_model.network.handset if lending_model else None
            targets = as_tensor(batch.targets)
            state.start = starting.start_codec(network, self._start_kind(), as_tensor(inputs), targets, lender)
            teacher = self.models["teacher"].network.encoder if "teacher" in self.models else None
            student = network.encoder
            if isinstance(teacher, Encoder) and isinstance(student, Encoder) and student.shape == teacher.shape:
                student.dense.load_state_dict(teacher.dense.state_dict())

    def _first_codec_stage(self) -> str:
        return next((name for name in self._stage_names() if name != "denoiser"), "codec")

    def _stage(self, name: str) -> Stage:
        stage = self._plain_stage(name)
        planes = 2, *self.data.shape
        input_shapes = {"denoiser": planes, "encoder": planes, "decoder": (self.size,)}
        for part_name, input_shape in input_shapes.items():
            part = getattr(self.network, part_name)
            if part in stage.module.modules():
                stage.carriers.update(starting.carriers(part, input_shape))
        return stage

    def _plain_stage(self, name: str) -> Stage:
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
            layers.insert(-1, self._rounding())
        at_output = of_denoiser + of_decoder
        return Stage(name, nn.Sequential(*layers), CODEC_ORDER, front, output_parameters=at_output, loss=self.loss)

    def _rounding(self) -> EntropyRounding:
        """The last stage's quantiser. That of an `--init` model has seen more codewords than a short run can afford."""
        start = None if "decoder" in self.models else self.models.get("init")
        if start and type(start.quantiser) is self.quantiser_class and start.codeword_size == self.size:
            self._trained_quantiser = start.quantiser
        self._trained_quantiser = self._quantiser()
        examples = first_outputs(self.network.handset, self.data, self._affordable(16, 512, 4096), self.device)
        return EntropyRounding(self._trained_quantiser, int(self.options.bits or 0), examples)

    def _quantiser(self) -> Quantiser:
        if self._trained_quantiser is not None:
            return self._trained_quantiser
        if "decoder" in self.models:
            return self.models["decoder"].quantiser
        count = 256 if self.options.denoiser_only else self._affordable(16, 256, 16384)
        return fit_quantiser(self.quantiser_class, self.network.handset, self.data, count, self.device)

    def _finish(self, state: RunState) -> NeuralCodec:
        own_class = plain(self.options.network) if CUSTOM in (self.name, self.assembly.decoder_name) else None
        codec = self.codec_class(self.name, self.data.shape, self.size, self.network, own_class)
        codec.decoder_name = self.assembly.decoder_name
        codec.network_settings = self.assembly.settings
        codec.decoder_network_settings = self.assembly.decoder_settings
        codec.quantiser = self._quantiser()
        codec.denoises = not self.options.end_to_end
        codec.white_noise = self.pair_options.has_white_noise
        if "denoiser" in self.models:
            codec.white_noise = self.models["denoiser"].white_noise
        codec.record = outcome(state) | self._footing(state)
        return codec

    def _footing(self, state: RunState) -> dict[str, Any]:
        """What a fair comparison needs to know of the run."""
        budget = {"minutes": self.minutes}
        if not self.minutes:
            budget = {"epochs": self.options.epochs or self.data.recipe.epochs}
        began_untrained = bool(self.assembly.untrained) and not self.models and not self.options.bits
        return {
            "learned_nothing": not self.pair_options.noisy_only and learned_nothing(state, began_untrained),
            "start": state.start,
            "budget": budget,
            "samples_seen": state.drawn,
            "learning_rate": self.options.learning_rate if self.options.optimiser else self.data.recipe.adam_rate,
        }
