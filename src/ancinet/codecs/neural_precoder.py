"""Any encoder and decoder network, as a codec of precoders."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from ancinet.backends.runner import one_torch_thread, to_planes
from ancinet.bitstream import sharing
from ancinet.bitstream.precoder_quantisers import ENTROPY, LEVEL_BITS, QUANTISERS, TWO_BIT, ScalarQuantiser
from ancinet.codecs.base import Cost
from ancinet.codecs.neural import NeuralCodec
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.core.errors import AncinetError, whole_number
from ancinet.csi.data import Csi
from ancinet.csi.link import MAX_RANK, Link, Panel
from ancinet.csi.precoders import precoding_panel
from ancinet.networks.orientation import Orientation

TRAINER = "ancinet.training.precoders:train_precoder_network"
LEAST_CODEWORD_BITS = 16  # the entropy coder's own header takes up to 13


def _as_complex(planes: torch.Tensor) -> Channels:
    """[sample, subband, port]. Unlike a view of the planes, it serves for no samples too."""
    return torch.complex(planes[:, 0], planes[:, 1]).contiguous().numpy()


class NeuralPrecoderCodec(NeuralCodec):
    """One network codes each layer alone, in an equal share of the bits: its orientation, then its codeword.

    With float codewords, the orientation's code stands where a channel's scale does.
    """

    task = "precoder"
    settings = ("rank", "subbands")
    trainer = TRAINER

    panel: Panel
    orientation: Orientation
    trained_rank: int

    def set_link(self, panel: Panel, rank: int) -> None:
        """Keep the array and the rank of training, once the codec has its quantiser."""
        if panel.ports != self.shape[1]:
            raise AncinetError("the model's array does not have its number of ports")
        self.panel = panel
        self.orientation = Orientation(*panel.sizes)
        self.trained_rank = whole_number(rank, "the model's rank", 1, MAX_RANK)
        self.rank = rank if rank > 1 else None
        self.min_bits = self.orientation.bits + LEAST_CODEWORD_BITS
        if self.quantiser_name == TWO_BIT:
            self.min_bits = self.orientation.bits + LEVEL_BITS * self.quantiser.size
            self.default_bits = self.min_bits

    @property
    def quantiser_name(self) -> str:
        return TWO_BIT if isinstance(self.quantiser, ScalarQuantiser) else ENTROPY

    @property
    def can_denoise(self) -> bool:
        return False

    def _is_runnable(self, values: Any) -> bool:
        return False  # orientations are found on the host

    def accept(self, link: Link, source: str) -> Link:
        if link.shape != self.shape:
            raise self.wrong_shape(link, source)
        panel = precoding_panel(link.panel, self.panel)
        if panel.sizes != self.panel.sizes:
            raise AncinetError(f"the model takes a {self.panel} array, but {source} has a {panel} one")
        return replace(link, panel=panel)

    def payload_bits(self, bits: int | None, link: Link | None = None) -> int | None:
        """Two bits a number give one length, however large the budget."""
        length = super().payload_bits(bits, link)
        return self.usual_bits(link or self.bare_link()) or length

    def encode_reports(self, csi: Csi, bits: int | None) -> np.ndarray:
        layers = csi.link.receivers
        with torch.inference_mode(), one_torch_thread():
            oriented, codes = self.orientation(to_planes(csi.plain))
        codewords = self.compress(_as_complex(oriented))
        if bits is None:
            floats = np.column_stack([codewords, codes.float().numpy()])
            return floats.reshape(len(csi), layers * floats.shape[1])
        payloads = self.pack_layers(codewords, codes.numpy(), bits // layers)
        return sharing.join_payloads(np.zeros(len(csi)), 0, payloads, layers, bits)

    def decode_reports(self, rows: np.ndarray, bits: int | None, link: Link) -> Csi:
        layers = link.receivers
        if bits is None:
            floats = rows.reshape(-1, rows.shape[1] // layers)
            codewords = np.ascontiguousarray(floats[:, :-1])
            codes = floats[:, -1].clip(0, 2**self.orientation.bits - 1).astype(np.int64)
        else:
            _, payloads = sharing.split_payloads(rows, 0, layers, bits)
            codewords, codes = self.unpack_layers(payloads, bits // layers)
        oriented = to_planes(self.expand(codewords))
        with torch.inference_mode(), one_torch_thread():
            precoders = self.orientation.restored(oriented, torch.from_numpy(codes))
        return Csi.of_values(_as_complex(precoders), link)

    def pack_layers(self, codewords: np.ndarray, codes: np.ndarray, bits: int) -> np.ndarray:
        """Payloads of `bits` bits, uint8 [layer, byte], of `codewords` [layer, size] and orientations [layer]."""
        payloads = self.quantiser.pack(codewords, np.zeros(len(codes)), bits - self.orientation.bits)
        return sharing.join_payloads(codes, self.orientation.bits, payloads, 1, bits)

    def unpack_layers(self, payloads: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """Undo `pack_layers`."""
        codes, rest = sharing.split_payloads(payloads, self.orientation.bits, 1, bits)
        codewords, _ = self.quantiser.unpack(rest, bits - self.orientation.bits)
        return codewords, codes

    def costs(self) -> tuple[Cost, Cost]:
        """For one layer, with the work of orienting it."""
        handset, station = (
            Cost(cost.parameters, (cost.multiply_adds or 0) + extra)
            for cost, extra in zip(super().costs(), self.orientation.multiply_adds(self.shape[0]), strict=True)
        )
        return handset, station

    def decoder_settings(self) -> Any:
        return [*super().decoder_settings(), self.panel.sizes, self.quantiser_name]

    def state(self) -> tuple[dict[str, Any], Tensors]:
        settings, tensors = super().state()
        settings |= {"task": self.task, "array": list(self.panel.sizes), "rank": self.trained_rank}
        return settings | {"quantiser": self.quantiser_name}, tensors

    @classmethod
    def quantiser_class(cls, settings: dict[str, Any]) -> Any:
        return QUANTISERS[settings["quantiser"]]

    @classmethod
    def from_state(
        cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors, network: Any = None
    ) -> Self:
        codec = super().from_state(name, shape, settings, tensors, network)
        codec.set_link(Panel.parse(settings["array"]), settings["rank"])
        return codec
