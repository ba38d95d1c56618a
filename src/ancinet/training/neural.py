"""Train a neural codec: assemble its network, plan the stages, run them, and fit its quantiser."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.runner import Runner, best_device
from ancinet.bitstream.quantiser import Quantiser
from ancinet.codecs.base import Codec
from ancinet.codecs.neural import NeuralCodec, build_network
from ancinet.codecs.registry import CUSTOM
from ancinet.core.archive import under
from ancinet.core.arrays import chunk_rows
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.networks.layers import Decoder, Encoder
from ancinet.training import initialise, ranks
from ancinet.training.checkpoint import RunState, load_checkpoint
from ancinet.training.data import TrainingData
from ancinet.training.job import Job, flag
from ancinet.training.loop import Budget, Progress, Trainer, as_tensor, prepare
from ancinet.training.step import Stage

DEFAULT_MINUTES = 10.0
STAGE_SHARES = {"denoiser": 1.0, "imitation": 1.5, "codec": 4.0, "end-to-end": 4.0, "quantised": 1.5}
DENOISER_ORDER, CODEC_ORDER = 0.2, 0.75


class _Quantised(nn.Module):
    """Quantises codewords on the way forward, and lets gradients straight through."""

    def __init__(self, quantiser: Quantiser, bits: int) -> None:
        super().__init__()
        self.quantiser, self.bits = quantiser, bits

    def forward(self, codewords: Tensor) -> Tensor:
        values = codewords.float().nan_to_num().numpy(force=True)
        rounded = self.quantiser.unpack(self.quantiser.pack(values, np.ones(len(values)), self.bits), self.bits)[0]
        return codewords + torch.from_numpy(rounded - values).to(codewords.device)


class NeuralTraining:
    def __init__(self, job: Job, name: str, size: int, data: TrainingData, models: dict[str, Codec]) -> None:
        self.job, self.name, self.size, self.data = job, name, size, data
        self.models = {role: model for role, model in models.items() if isinstance(model, NeuralCodec)}
        for role in models.keys() - self.models.keys():
            raise AncinetError(f"{flag(role)} needs a neural model, not a {models[role].name} model")
        self.minutes = job.minutes or (None if job.epochs or data.recipe.epochs else DEFAULT_MINUTES)
        self.epoch_samples = max(1, round((job.epochs or data.recipe.epochs or 0) * data.count))
        # Setting up and finishing take samples too, in proportion to the budget.
        self.effort = int(self.minutes * 20_000) if self.minutes else self.epoch_samples

    def run(self, checkpoint: Path | None, resume: bool, on_progress: Callable[[Progress], None] | None) -> NeuralCodec:
        device, options = best_device(), self.job.described()
        state, tensors = load_checkpoint(checkpoint, options) if checkpoint and resume else (RunState(), {})
        with torch.random.fork_rng(devices=[]), ranks.team(device):
            torch.default_generator.manual_seed(self.job.seed)
            self.network = self._assemble()
            if tensors:
                self.network.load_state_dict(under("network", tensors))
            names, recipe = self._stage_names(), self.data.recipe
            limit = self._affordable(50, 64, recipe.validation_samples) if recipe.tuned else recipe.validation_samples
            validation = self.data.validation(limit)
            trainer = Trainer(
                self.network, self.data, validation, device, state, tensors, checkpoint, options, on_progress
            )
            shares = [STAGE_SHARES[name] if self.minutes and recipe.tuned else 1.0 for name in names]
            for index in range(state.stage, len(names)):
                if state.samples == 0:
                    self._initialise(names[index])
                ranks.share_weights(self.network.to(device))
                seconds = self.minutes and 60 * self.minutes * shares[index] / sum(shares)
                budget = Budget(seconds=seconds) if seconds else Budget(samples=self.epoch_samples)
                trainer.run(self._stage(names[index]), budget, sum(shares[index + 1 :]) / shares[index])
            if self.job.denoiser_only:
                self._initialise("codec")
            return self._finish(state)

    def _affordable(self, fraction: int, least: int, most: int) -> int:
        return min(
            max(self.effort // fraction, least),
            most,
            8 * chunk_rows(self.data.shape) if self.data.recipe.tuned else most,
        )

    def _assemble(self) -> Any:
        network = build_network(self.name, self.data.shape, self.size, self.job.network)
        parts = {"denoiser": network.denoiser, "encoder": network.encoder, "decoder": network.decoder}
        self.untrained = {name for name, part in parts.items() if part is not None}
        if "init" in self.models:
            network, self.untrained = self._start_from(self.models["init"]), set()
        for role, part in ("teacher", "decoder"), ("decoder", "decoder"), ("denoiser", "denoiser"):
            if role not in self.models or (role == "teacher" and "init" in self.models):
                continue
            model = self.models[role]
            if part == "denoiser" and (network.denoiser is None or not model.can_denoise):
                raise AncinetError("--denoiser needs a model that has a denoiser, and a codec that takes one")
            if part == "decoder" and model.codeword_size != self.size:
                raise AncinetError(f"the {flag(role)} model has codewords of {model.codeword_size}, not {self.size}")
            setattr(network, part, copy.deepcopy(getattr(model.network, part)).requires_grad_(role == "teacher"))
            self.untrained.discard(part)
        if self.job.denoiser_only and network.denoiser is None:
            raise AncinetError(f"--denoiser-only needs a codec with a denoiser, and {self.name} has none")
        return network

    def _start_from(self, model: NeuralCodec) -> Any:
        if model.name != self.name:
            raise AncinetError(f"--init is a {model.name} model, so it cannot start a {self.name} one")
        network = copy.deepcopy(model.network).requires_grad_(True)
        encoder, decoder = network.encoder, network.decoder
        if self.size < model.codeword_size and isinstance(encoder, Encoder) and isinstance(decoder, Decoder):
            codewords = self._through(network.handset, self._affordable(20, 256, 4096))
            initialise.shorten_codeword(encoder, decoder, torch.from_numpy(codewords), self.size)
        elif self.size != model.codeword_size:
            raise AncinetError(f"--init has codewords of {model.codeword_size}, which cannot become {self.size}")
        return network

    def _stage_names(self) -> list[str]:
        job = self.job
        if job.denoiser_only:
            return ["denoiser"]
        names = ["end-to-end" if job.end_to_end else "codec"]
        if "teacher" in self.models:
            names.insert(0, "imitation")
        if self.network.denoiser is not None and not job.end_to_end and "denoiser" not in self.models:
            names.insert(0, "denoiser")
        if job.bits:
            return ["quantised"] if "init" in self.models else [*names, "quantised"]
        return names

    def _through(self, module: nn.Module | None, count: int) -> np.ndarray:
        """The first `count` training inputs, passed through `module`."""
        runner = Runner(module or nn.Identity(), self.data.shape)
        pieces = spans(count, chunk_rows(self.data.shape))
        return np.concatenate([runner(prepare(self.data.pairs(span.start, span.stop)).inputs) for span in pieces])

    def _initialise(self, stage: str) -> None:
        network = self.network.cpu()
        if not self.data.recipe.tuned:
            return
        if "denoiser" in self.untrained and stage in ("denoiser", "end-to-end"):
            initialise.initialise_denoiser(
                network.denoiser, as_tensor(self._through(None, self._affordable(50, 32, 128)))
            )
        if "encoder" in self.untrained and stage != "denoiser" and stage == self._first_codec_stage():
            batch = prepare(self.data.pairs(0, self._affordable(4, 512, 4096)))
            inputs = Runner(network.denoiser or nn.Identity(), self.data.shape)(
                batch.inputs[: self._affordable(50, 32, 128)]
            )
            keep = "decoder" not in self.untrained
            initialise.initialise_autoencoder(network, as_tensor(inputs), as_tensor(batch.targets), keep_decoder=keep)
            teacher = self.models["teacher"].network.encoder if "teacher" in self.models else None
            if isinstance(teacher, Encoder) and isinstance(network.encoder, Encoder):
                network.encoder.dense.load_state_dict(teacher.dense.state_dict())

    def _first_codec_stage(self) -> str:
        return next((name for name in self._stage_names() if name != "denoiser"), "codec")

    def _stage(self, name: str) -> Stage:
        network, shape = self.network, self.data.shape
        of_denoiser, of_decoder = map(initialise.output_parameters, (network.denoiser, network.decoder))
        if name == "denoiser":
            return Stage(name, network.denoiser, DENOISER_ORDER, output_parameters=of_denoiser)
        layers, front = [network.encoder, network.decoder], None
        if network.denoiser is not None and self.job.end_to_end:
            layers.insert(0, network.denoiser)
        elif network.denoiser is not None:
            front = Runner(network.denoiser, shape)
        if name == "imitation":
            return Stage(
                name, nn.Sequential(*layers[:-1]), CODEC_ORDER, front, self.models["teacher"].compress, of_denoiser
            )
        if name == "quantised":
            layers.insert(-1, _Quantised(self._quantiser(), self.job.bits or 0))
        return Stage(name, nn.Sequential(*layers), CODEC_ORDER, front, output_parameters=of_denoiser + of_decoder)

    def _quantiser(self) -> Quantiser:
        if "decoder" in self.models:
            return self.models["decoder"].quantiser
        codewords = self._through(
            self.network.handset, 256 if self.job.denoiser_only else self._affordable(16, 256, 16384)
        )
        return Quantiser.fit(codewords, Stream.of(self.job.seed, Purpose.FIT).generator())

    def _finish(self, state: RunState) -> NeuralCodec:
        job, frozen = self.job, self.models.get("decoder")
        own_class = job.described().get("network") if self.name == CUSTOM else None
        codec = NeuralCodec(self.name, self.data.shape, self.size, self.network, own_class)
        donor = frozen or self.models.get("teacher")
        codec.decoder_name = donor.decoder_name if donor else self.name
        codec.quantiser = self._quantiser()
        white_noise = job.noise == "gaussian" and job.noisy is None
        if "denoiser" in self.models:
            white_noise = self.models["denoiser"].record.get("white_noise", False)
        # Trained end to end, the first module's output need not look like a channel.
        codec.record = {"denoises": not job.end_to_end, "white_noise": white_noise}
        last = [entry["validation_nmse_db"] for entry in state.history if entry["stage"] == state.history[-1]["stage"]]
        codec.record |= {"validation_nmse_db": min(last), "diverged": state.diverged, "history": state.history}
        return codec
