"""The precoder codec: one model for every payload."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from ancinet.bitstream import sharing
from ancinet.codecs.base import Codec, Cost
from ancinet.codecs.site import Site
from ancinet.core.arrays import Shape, Tensors, energies
from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.precoders import precoders_of, precoding_panel
from ancinet.multipath.frames import Frame
from ancinet.multipath.model import PathModel, Prior
from ancinet.multipath.precoder_coder import PrecoderCoder
from ancinet.multipath.priors import guessed_tables
from ancinet.sources.pairs import Pairs

TRAINING_USERS = 4000


class PrecoderCodec(Codec):
    """Each layer is coded alone, with an equal share of the bits."""

    name = "precoder"
    task = "precoder"
    settings = ("rank", "subbands")
    unused_pair_options: ClassVar[tuple[str, ...]] = "cnr", "noise", "fixed_noise", "noisy", "noisy_only"
    default_bits: int = 168

    def __init__(self, subbands: int, panel: Panel, model: PathModel) -> None:
        super().__init__((subbands, panel.ports))
        self.panel = panel
        self.model = model
        frame = _frame(subbands, panel)
        self.coder = PrecoderCoder(frame, model.tables_for(frame.space, relative=True))

    @classmethod
    def fit(cls, pairs: Pairs, options: Any) -> Self:
        panel = precoding_panel(pairs.link.panel)
        examples = precoders_of(pairs.training(pairs.options.samples or TRAINING_USERS).best)
        samples = examples.plain[energies(examples.plain) > 0]
        frame = _frame(examples.link.band.subcarriers, panel)
        tables = PrecoderCoder(frame, guessed_tables(frame.space, relative=True)).learned(samples)
        codec = cls(examples.link.band.subcarriers, panel, PathModel((Prior(frame.space, tables),), True))
        codec.site = Site(replace(examples.link, panel=panel))
        return codec

    def accept(self, link: Link, source: str) -> Link:
        super().accept(link, source)
        panel = precoding_panel(link.panel, self.panel)
        if panel.sizes != self.panel.sizes:
            raise AncinetError(
                f"this model is for a {self.panel} array, but {source} has {panel}: train one with --codec precoder"
            )
        return replace(link, panel=panel)

    def least_bits(self, link: Link) -> int:
        return link.receivers * self.min_bits

    def usual_bits(self, link: Link) -> int:
        return link.receivers * self.default_bits

    def encode_reports(self, csi: Csi, bits: Any) -> np.ndarray:
        layers = csi.link.receivers
        payloads = self.coder.encode(csi.plain, sharing.share_of(bits, 0, layers))
        return sharing.join_payloads(np.zeros(len(csi), np.int64), 0, payloads, layers, bits)

    def decode_reports(self, rows: np.ndarray, bits: Any, link: Link) -> Csi:
        _, payloads = sharing.split_payloads(rows, 0, link.receivers, bits)
        return Csi.of_values(self.coder.decode(payloads, sharing.share_of(bits, 0, link.receivers)), link)

    def costs(self) -> tuple[Cost, Cost]:
        half = Cost(self.model.parameters, None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.panel.sizes)}, self.model.tensors()

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        panel = Panel.parse(settings["array"])
        if panel.ports != shape[1]:
            raise AncinetError("the model's array does not have its number of ports")
        return cls(shape[0], panel, PathModel.of_first_format(_frame(shape[0], panel).space, tensors, True))


def _frame(subbands, panel):
    return Frame(Link(panel, Band(subbands)), subbands)
