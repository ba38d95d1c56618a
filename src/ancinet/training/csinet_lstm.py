"""Train CsiNet-LSTM: the CsiNet of first frames, then that of later ones, then everything together."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.runner import Runner
from ancinet.bitstream.quantiser import Quantiser
from ancinet.bitstream.scaling import HEADROOM
from ancinet.codecs.csinet_lstm import CsiNetLstmCodec, handset
from ancinet.codecs.lstm_options import LstmOptions
from ancinet.codecs.model_file import load
from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.registry import NETWORKS
from ancinet.core.archive import under
from ancinet.core.arrays import chunk_rows
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.networks import starts
from ancinet.networks.autoencoder import Autoencoder
from ancinet.networks.csinet import CsiNet
from ancinet.networks.csinet_lstm import LAYERS, CsiNetLstm, Sizes, joined
from ancinet.networks.layers import Decoder, Encoder
from ancinet.sources.base import GeneratedSource
from ancinet.sources.images import Images
from ancinet.sources.motion import Motion
from ancinet.sources.pairs import Pairs
from ancinet.training import ranks
from ancinet.training.batches import Batch, as_tensor, prepare
from ancinet.training.checkpoint import RunState, load_checkpoint
from ancinet.training.data import TrainingData
from ancinet.training.groups import Groups
from ancinet.training.loop import Budget, Trainer
from ancinet.training.neural import CODEC_ORDER, DEFAULT_MINUTES
from ancinet.training.recipes import recipe_for
from ancinet.training.run import Run
from ancinet.training.step import Stage

CPU = torch.device("cpu")
STAGE_SHARES = {"first": 0.6, "later": 0.15, "together": 0.25}  # of the time
GROUP_BATCH = 8
GROUP_RATE = 0.25  # of CsiNet's: these stages refine a good start, and a batch holds few users
CELL_GAIN = 4.0  # undoes an LSTM layer's two half-open gates


def train_csinet_lstm(pairs: Pairs, options: LstmOptions, run: Run | None) -> CsiNetLstmCodec:
    """What `CsiNetLstmCodec.fit` does."""
    group = options.group_for(pairs.source.steps, pairs.source.name)
    lender = _denoising_model(options, pairs)
    site, frames = CsiNetLstmCodec.frame(pairs, lender)
    sizes = Sizes(group, *options.codeword_sizes(frames.shape, group), options.width_for(frames.shape))
    codec = LstmTraining(options, sizes, frames, lender).run(run or Run())
    codec.site = site
    return codec


def _denoising_model(options: LstmOptions, pairs: Pairs) -> NeuralCodec | None:
    if options.denoiser is None:
        return None
    model = load(options.denoiser)
    if not (isinstance(model, NeuralCodec) and model.name in NETWORKS and model.can_denoise):
        raise AncinetError(f"--denoiser needs one of our networks that has a denoiser, not this {model.name} model")
    model.coded_link(pairs.link, pairs.source.name)
    model.check_rows(pairs.reading.delay_rows)
    return model


class WholeGroups(nn.Module):
    """What the codec does frame by frame, on noisy planes [sample, 2, group × delay, angle] at once."""

    def __init__(self, network: CsiNetLstm, is_recurrent: bool) -> None:
        super().__init__()
        self.network = network
        self.is_recurrent = is_recurrent

    def forward(self, groups: Tensor) -> Tensor:
        network = self.network
        frames, scales = self.scaled_frames(groups)
        first = network.encoder.first(frames[:, 0])
        both = self.joined_codewords(first, frames, scales)
        later_frames = network.decoder.later(both.flatten(0, 1)).unflatten(0, both.shape[:2])
        recovered = torch.cat([network.decoder.first(first)[:, None], later_frames], dim=1)
        if self.is_recurrent:
            recovered, _ = network.recurrence(recovered)
        return (recovered * scales[:, :, None, None, None]).transpose(1, 2).flatten(2, 3)

    def scaled_frames(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """What the encoders see, [sample, time, 2, delay, angle], and each frame's own scale [sample, time]."""
        frames = self.frames(groups)
        scales = HEADROOM * torch.hypot(*frames.unbind(dim=2)).amax(dim=(2, 3))
        frames = frames / torch.where(scales > 0, scales, 1)[:, :, None, None, None]
        if self.network.denoiser is not None:
            frames = self.network.denoiser(frames.flatten(0, 1)).unflatten(0, scales.shape)
        return frames, scales

    def frames(self, groups: Tensor) -> Tensor:
        """[sample, time, 2, delay, angle]"""
        return groups.unflatten(2, (self.network.sizes.group, -1)).transpose(1, 2)

    def joined_codewords(self, first: Tensor, frames: Tensor, scales: Tensor) -> Tensor:
        """What the later decoder takes, [sample, time − 1, size], given the `first` codewords [sample, size]."""
        later = self.network.encoder.later(frames[:, 1:].flatten(0, 1)).unflatten(0, (len(frames), -1))
        return joined(first[:, None], scales[:, :1], later, scales[:, 1:])


class LstmTraining:
    def __init__(self, options: LstmOptions, sizes: Sizes, frames: Images, lender: NeuralCodec | None) -> None:
        """`lender` is the model whose denoiser goes in front."""
        self.sizes = sizes
        self.lender = lender
        self.seed = frames.pairs.options.seed
        self.epochs = options.epochs or 0
        self.minutes = None if options.epochs else options.minutes or DEFAULT_MINUTES
        recipe = recipe_for("fast", CsiNet.tuning, options.learning_rate)
        gentle = replace(recipe.at_rate(GROUP_RATE * recipe.adam_rate), batch=GROUP_BATCH)
        self.frames = TrainingData(_independent(frames), recipe)
        self.groups = TrainingData(Groups(frames, sizes.group), gentle)
        # Setting up and finishing take frames too, in proportion to the budget.
        self.effort = int(self.minutes * 20_000 if self.minutes else self.epochs * frames.count)

    def run(self, run: Run) -> CsiNetLstmCodec:
        state, tensors = load_checkpoint(run)
        with torch.random.fork_rng(devices=[]), ranks.team(CPU):
            torch.default_generator.manual_seed(self.seed)
            denoiser = None if self.lender is None else copy.deepcopy(self.lender.network.denoiser)
            self.network = CsiNetLstm(self.frames.shape, self.sizes, denoiser).eval()
            if tensors:
                self.network.load_state_dict(under("network", tensors))
            names = list(STAGE_SHARES)
            for index in range(state.stage, len(names)):
                name = names[index]
                if state.samples == 0:
                    torch.default_generator.manual_seed(self.seed + index)  # the same start for a resumed run
                    self._initialise(name)
                ranks.share_weights(self.network)
                data = self.frames if name == "first" else self.groups
                validation = data.validation(self._affordable(data, 50, 64, 500))
                trainer = Trainer(self.network, data, validation, CPU, state, tensors, run)
                later_stages = sum(STAGE_SHARES[later] for later in names[index + 1 :]) / STAGE_SHARES[name]
                trainer.run(self._stage(name), self._budget(name, data), later_stages)
                tensors = {}  # they belong to the stage that was interrupted
            return self._finish(state)

    def _budget(self, stage: str, data: TrainingData) -> Budget:
        if self.minutes:
            return Budget(seconds=60 * self.minutes * STAGE_SHARES[stage])
        return Budget(samples=max(1, round(self.epochs * data.count)))

    def _affordable(self, data: TrainingData, fraction: int, least: int, most: int) -> int:
        """A number of samples of `data`: about one in `fraction` of what training will see, within limits."""
        effort = self.effort if data is self.frames else self.effort // self.sizes.group
        return min(max(effort // fraction, least), most, 8 * chunk_rows(data.shape))

    def _examples(self, data: TrainingData, count: int) -> Batch:
        return prepare(data.pairs(0, count))

    def _codewords(self, kind: str) -> np.ndarray:
        """[sample, size], of some training frames."""
        runner = Runner(handset(self.network, kind), self.frames.shape, CPU)
        pieces = spans(self._affordable(self.frames, 16, 256, 16384), chunk_rows(self.frames.shape))
        return np.concatenate([runner(prepare(self.frames.pairs(span.start, span.stop)).inputs) for span in pieces])

    def _stage(self, name: str) -> Stage:
        network = self.network
        network.requires_grad_(False)
        first = nn.Sequential(network.encoder.first, network.decoder.first)
        later = nn.Sequential(network.encoder.later, network.decoder.later)
        at_output = starts.output_parameters(first[1]) + starts.output_parameters(later[1])
        at_output += network.recurrence.read_out.parameters()
        if name == "first":
            return Stage(name, first.requires_grad_(), CODEC_ORDER, network.denoiser, output_parameters=at_output)
        later.requires_grad_()
        if name == "together":
            first.requires_grad_()
            network.recurrence.requires_grad_()
        module = WholeGroups(network, is_recurrent=name == "together")
        return Stage(name, module, CODEC_ORDER, output_parameters=at_output)

    @torch.no_grad()
    def _initialise(self, stage: str) -> None:
        if stage == "first":
            self._start_first()
        elif stage == "later":
            self._start_later()
        else:
            _open_lstm(self.network.recurrence.lstm)

    def _start_first(self) -> None:
        """As any CsiNet starts."""
        network = self.network
        batch = self._examples(self.frames, self._affordable(self.frames, 4, 512, 4096))
        inputs = Runner(network.denoiser or nn.Identity(), self.frames.shape, CPU)(batch.inputs[:128])
        first = Autoencoder(network.encoder.first, network.decoder.first)
        first.start_codec(as_tensor(inputs), as_tensor(batch.targets), keep_decoder=False)

    def _start_later(self) -> None:
        """As the first CsiNet cut to its most useful directions, with the first frame standing in for the others."""
        network = self.network
        first_decoder = network.decoder.first
        encoder = copy.deepcopy(network.encoder.first)
        decoder = copy.deepcopy(first_decoder)
        assert isinstance(encoder, Encoder) and isinstance(decoder, Decoder) and isinstance(first_decoder, Decoder)
        codewords = torch.from_numpy(self._codewords("first"))
        starts.shorten_codeword(encoder, decoder, codewords, self.sizes.later)
        network.encoder.later = encoder

        # Three ways to turn the joined codewords into an image, each a matrix [image, joined].
        held = nn.functional.pad(first_decoder.dense.weight, (0, self.sizes.later))
        renewed = nn.functional.pad(decoder.dense.weight, (self.sizes.first, 0))
        axes = torch.linalg.qr(decoder.dense.weight).Q
        outdated = axes @ (axes.T @ held)
        matrices = torch.stack([held - outdated, outdated, renewed])

        # How far to trust each depends on the users' speed and the noise, so it is fitted.
        inputs, wanted = self._later_examples(first_decoder)
        mean_input = inputs.mean(dim=0)
        mean_wanted = wanted.mean(dim=0)
        images = ((inputs - mean_input) @ matrices.mT).flatten(1)
        trusts = torch.linalg.pinv(images @ images.T, rtol=1e-5) @ images @ (wanted - mean_wanted).flatten()
        decoder.dense = nn.Linear(inputs.shape[1], wanted.shape[1])
        decoder.dense.weight.copy_(torch.tensordot(trusts, matrices, dims=1))
        decoder.dense.bias.copy_(mean_wanted - decoder.dense.weight @ mean_input)
        network.decoder.later = decoder

    def _later_examples(self, first_decoder: Decoder) -> tuple[Tensor, Tensor]:
        """Joined codewords [frame, size], and what the first CsiNet's dense layers make of each clean frame."""
        batch = self._examples(self.groups, self._affordable(self.groups, 50, 16, 128))
        whole = WholeGroups(self.network, is_recurrent=False)
        encoder = self.network.encoder.first
        frames, scales = whole.scaled_frames(as_tensor(batch.inputs))
        inputs = whole.joined_codewords(encoder(frames[:, 0]), frames, scales)
        clean = whole.frames(as_tensor(batch.targets)) / torch.where(scales > 0, scales, 1)[:, :, None, None, None]
        return inputs.flatten(0, 1), first_decoder.dense(encoder(clean[:, 1:].flatten(0, 1)))

    def _finish(self, state: RunState) -> CsiNetLstmCodec:
        rng = Stream.of(self.seed, Purpose.FIT).generator()
        quantisers = {kind: Quantiser.fit(self._codewords(kind), rng) for kind in ("first", "later")}
        self.network.zero_grad()
        codec = CsiNetLstmCodec(self.network, quantisers, self.lender.name if self.lender else None)
        last = [entry["validation_nmse_db"] for entry in state.history if entry["stage"] == "together"]
        codec.record = {"validation_nmse_db": min(last), "diverged": state.diverged, "history": state.history}
        return codec


def _independent(frames: Images) -> Images:
    """`frames` or, where a scenario draws without end, its still users: as cheap as a frame, and all different."""
    scenario = frames.pairs.scenario
    if not (frames.is_endless and isinstance(scenario, Motion)):
        return frames
    pairs = copy.copy(frames.pairs)
    pairs.source = GeneratedSource(replace(scenario, steps=None, interval=None, speed=None), pairs.stream, pairs.users)
    return Images(pairs, frames.window)


def _open_lstm(lstm: nn.LSTM) -> None:
    """Let a frame reach the top layer. From PyTorch's own start it fades in each, and the biases drown it."""
    width = lstm.hidden_size
    into_cell = slice(2 * width, 3 * width)  # of the rows, which are in the order input, forget, cell, output
    for name, parameter in lstm.named_parameters():
        if name.startswith("bias"):
            parameter.zero_()
    lstm.get_parameter("weight_ih_l0")[into_cell] *= CELL_GAIN
    for layer in range(1, LAYERS):
        lstm.get_parameter(f"weight_ih_l{layer}")[into_cell] = CELL_GAIN / 2 * torch.eye(width)
