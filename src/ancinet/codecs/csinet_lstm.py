"""CsiNet-LSTM as a codec with memory: a long codeword opens each group of reports, and short ones follow."""

import math
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.backends.runner import Runner, one_torch_thread, to_channels, to_planes
from ancinet.bitstream import scaling
from ancinet.bitstream.quantiser import Quantiser
from ancinet.bitstream.reports import Reports
from ancinet.codecs.base import Cost
from ancinet.codecs.building import build_network
from ancinet.codecs.image import ImageCodec
from ancinet.codecs.lstm_options import LstmOptions
from ancinet.codecs.row_layout import RowLayout
from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.core.errors import AncinetError, whole_number
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.nulls import filled
from ancinet.networks.cost import count_multiply_adds, count_parameters
from ancinet.networks.csinet_lstm import Cells, CsiNetLstm, Sizes, joined
from ancinet.sources.pairs import Pairs

TRAINER = "ancinet.training.csinet_lstm:train_csinet_lstm"  # it loads only when it is used


class Half(NamedTuple):
    """One CsiNet, ready to run."""

    handset: Runner
    decoder: Runner


class Handsets(NamedTuple):
    """What the handsets carry through a group."""

    frames: int  # sent so far
    starts: np.ndarray  # [user], of the delay window that the first frame chose


class BaseStation(NamedTuple):
    """What the base station carries through a group."""

    frames: int  # received so far
    codewords: Tensor  # [sample, size], of the first frame
    scales: Tensor  # [sample], of the first frame
    cells: Cells | None


class CsiNetLstmCodec(ImageCodec):
    """Float rows have room for a first frame's codeword. Zeros, which are not feedback, fill out the later ones."""

    name = "csinet-lstm"
    Options: ClassVar[type] = LstmOptions
    unused_pair_options = ("noisy", "noisy_only")
    survives_losses = False  # a later frame cannot be decoded without all before it in its group

    def __init__(self, network: CsiNetLstm, quantisers: dict[str, Quantiser], denoiser_name: str | None) -> None:
        """`quantisers` are for the "first" codewords and the "later". `denoiser_name` is the network that lent it."""
        super().__init__(network.shape)
        self._network = network.eval()
        self.sizes = network.sizes
        self.quantisers = quantisers
        self.denoiser_name = denoiser_name
        self.codeword_size = self.mean_codeword_size(self.sizes.group)

    @classmethod
    def fit(cls, pairs: Pairs, options: LstmOptions, run: Any = None) -> Self:
        """`run` is a `training.run.Run`, for checkpoints and progress."""
        return resolve_name(TRAINER)(pairs, options, run)

    def __getstate__(self) -> dict[str, Any]:
        """Without the tuned copies, which hold addresses."""
        return {name: value for name, value in vars(self).items() if name != "_halves"}

    def to(self, device: Any) -> Self:
        if device is not None and str(device) != "cpu":
            raise AncinetError(f"{self.name} runs only on the cpu: leave out --device")
        return self

    @cached_property
    def _halves(self) -> dict[str, Half]:
        def runner(module: nn.Module) -> Runner:
            return Runner(module, self.shape, "cpu")

        decoders = self._network.decoder.named_children()
        return {kind: Half(runner(handset(self._network, kind)), runner(decoder)) for kind, decoder in decoders}

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        form = super().empty_reports(link, bits)
        if form.bits is not None:
            return form
        width = form.side_floats + link.receivers * (self.sizes.first + 1)
        return replace(form, rows=np.empty((0, 1, width), np.float32))

    def encode_step(self, csi: Csi, bits: int | None, state: Handsets | None = None) -> tuple[Reports, Handsets]:
        form = self.empty_reports(csi.link, bits)
        layout = RowLayout(self.window(csi.link), csi.link.receivers, form.bits)
        whole = filled(csi)
        if state is None or state.frames == self.sizes.group:
            state = Handsets(0, layout.window.place(whole))
        kind = "later" if state.frames else "first"
        images = layout.window.cut(whole, state.starts, self.shape[0])
        rows = layout.join(state.starts, self._encode(kind, images, layout.share))
        return replace(form, rows=rows[:, None]), state._replace(frames=state.frames + 1)

    def decode_step(self, reports: Reports, state: BaseStation | None = None) -> tuple[Csi, BaseStation]:
        link = reports.link or self.bare_link()
        layout = RowLayout(self.window(link), link.receivers, reports.bits)
        starts, by_antenna = layout.split(reports.rows[:, 0])
        images, state = self._decode(by_antenna, layout.share, state)
        return layout.window.restore(images, starts, link), state

    def encode_images(self, noisy: Channels, bits: int | None, noise_powers: np.ndarray | None = None) -> np.ndarray:
        """An image without a past opens a group."""
        return self._encode("first", noisy, bits)

    def decode_images(self, rows: np.ndarray, bits: int | None) -> Channels:
        return self._decode(rows, bits, None)[0]

    def _encode(self, kind: str, noisy: Channels, bits: int | None) -> np.ndarray:
        scales = scaling.peak_scales(noisy)
        codewords = self._halves[kind].handset(scaling.divide(noisy, scales))
        if bits is not None:
            return self.quantisers[kind].pack(codewords, scales, bits)
        padding = np.zeros((len(codewords), self.sizes.first - codewords.shape[1]), np.float32)
        return np.column_stack([codewords, padding, scales])

    def _unpack(self, kind: str, rows: np.ndarray, bits: int | None) -> tuple[Tensor, Tensor]:
        """Codewords [sample, size] and their scales [sample]."""
        quantiser = self.quantisers[kind]
        codewords, scales = (rows[:, : quantiser.size], rows[:, -1]) if bits is None else quantiser.unpack(rows, bits)
        return torch.tensor(codewords), torch.tensor(scales)

    def _decode(self, rows: np.ndarray, bits: int | None, state: BaseStation | None) -> tuple[Channels, BaseStation]:
        if state is None or state.frames == self.sizes.group:
            codewords, scales = self._unpack("first", rows, bits)
            state = BaseStation(0, codewords, scales, None)
            frames = self._halves["first"].decoder(codewords.numpy())
        else:
            codewords, scales = self._unpack("later", rows, bits)
            frames = self._halves["later"].decoder(joined(state.codewords, state.scales, codewords, scales).numpy())
        if not len(frames):  # an empty tensor cannot be viewed as complex
            return frames, state._replace(frames=state.frames + 1)
        with torch.inference_mode(), one_torch_thread():
            corrected, cells = self._network.recurrence(to_planes(frames)[:, None], state.cells)
        images = scaling.multiply(to_channels(corrected[:, 0]), scales.numpy())
        return images, state._replace(frames=state.frames + 1, cells=cells)

    def _mean(self, of_first: int, of_later: int, steps: int) -> int:
        """Over a user's first `steps` reports, rounded up."""
        firsts = math.ceil(steps / self.sizes.group)
        return math.ceil((firsts * of_first + (steps - firsts) * of_later) / steps)

    def mean_codeword_size(self, steps: int) -> int:
        """The numbers of one antenna in a report, over `steps` reports. `codeword_size` is that of whole groups."""
        return self._mean(self.sizes.first, self.sizes.later, steps)

    def costs(self, steps: int | None = None) -> tuple[Cost, Cost]:
        """Multiply-adds are the mean over `steps` reports, by default a whole group."""
        network = self._network
        sizes = self.sizes
        steps = steps or sizes.group
        planes = (2, *self.shape)
        encoding = self._mean(
            count_multiply_adds(handset(network, "first"), planes),
            count_multiply_adds(handset(network, "later"), planes),
            steps,
        )
        decoding = self._mean(
            count_multiply_adds(network.decoder.first, (sizes.first,)),
            count_multiply_adds(network.decoder.later, (sizes.first + sizes.later,)),
            steps,
        )
        at_base_station = count_parameters(network.decoder) + count_parameters(network.recurrence)
        return (
            Cost(count_parameters(network) - at_base_station, encoding),
            Cost(at_base_station, decoding + network.recurrence.multiply_adds),
        )

    def decoder_settings(self) -> Any:
        return [self.name, *self.sizes]

    def state(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {name: tensor.numpy(force=True) for name, tensor in self._network.state_dict().items()}
        for kind, quantiser in self.quantisers.items():
            tensors |= prefixed(f"quantiser.{kind}", quantiser.tensors())
        return self.sizes._asdict() | {"denoiser": self.denoiser_name}, tensors

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        sizes = Sizes(*(whole_number(settings[size], f"the model's size '{size}'", 1) for size in Sizes._fields))
        quantisers = {kind: Quantiser(**under(f"quantiser.{kind}", tensors)) for kind in ("first", "later")}
        if (quantisers["first"].size, quantisers["later"].size) != (sizes.first, sizes.later):
            raise AncinetError("the model's quantisers do not fit its codewords")
        if sizes.later > sizes.first:
            raise AncinetError("the model's later codewords are longer than its first")
        denoiser_name = settings["denoiser"]
        with torch.device("meta"):  # the file's own tensors are all the memory that it takes, whatever it claims
            denoiser = None if denoiser_name is None else build_network(denoiser_name, shape, 1).denoiser
            network = CsiNetLstm(shape, sizes, denoiser)
        weights = {key: torch.tensor(value) for key, value in tensors.items() if not key.startswith("quantiser.")}
        network.load_state_dict(weights, assign=True)
        return cls(network.float(), quantisers, denoiser_name)


def handset(network: CsiNetLstm, kind: str) -> nn.Module:
    """The denoiser, if there is one, and the "first" encoder or the "later"."""
    encoder = network.encoder.get_submodule(kind)
    return encoder if network.denoiser is None else nn.Sequential(network.denoiser, encoder)
