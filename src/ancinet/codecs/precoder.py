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
from ancinet.csi.link import Link, Panel
from ancinet.csi.precoders import precoders_of, precoding_panel
from ancinet.multipath.precoder_coder import PrecoderCoder
from ancinet.sources.pairs import Pairs

TRAINING_USERS = 4000


class PrecoderCodec(Codec):
    """Each layer is coded alone, with an equal share of the bits."""

    name = "precoder"
    task = "precoder"
    unused_pair_options: ClassVar[tuple[str, ...]] = "cnr", "noise", "fixed_noise", "noisy", "noisy_only"
    default_bits: int = 168

    def __init__(self, subbands: int, panel: Panel, coder: PrecoderCoder) -> None:
        super().__init__((subbands, panel.ports))
        self.panel = panel
        self.coder = coder

    @classmethod
    def fit(cls, pairs: Pairs, options: Any) -> Self:
        panel = precoding_panel(pairs.link.panel)
        examples = precoders_of(pairs.training(pairs.options.samples or TRAINING_USERS).best)
        samples = examples.plain[energies(examples.plain) > 0]
        codec = cls(examples.link.band.subcarriers, panel, PrecoderCoder.learn(samples, panel.sizes))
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
        half = Cost(self.coder.parameters, None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.panel.sizes)}, self.coder.tensors()

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        panel = Panel.parse(settings["array"])
        if panel.ports != shape[1]:
            raise AncinetError("the model's array does not have its number of ports")
        return cls(shape[0], panel, PrecoderCoder.from_tensors(shape[0], panel.sizes, tensors))
