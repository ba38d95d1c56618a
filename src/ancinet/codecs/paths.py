"""The path codec: one model for channels and for precoders, on any link."""

import copy
from typing import Any, Self

import numpy as np

from ancinet.bitstream.reports import Reports
from ancinet.codecs.base import Cost
from ancinet.codecs.memory import Memory
from ancinet.codecs.options import RatioOptions
from ancinet.codecs.path_channels import ChannelPathCodec
from ancinet.codecs.path_site import PathSite
from ancinet.codecs.precoder import PrecoderCodec
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.link import Link, Panel
from ancinet.csi.precoders import SUBBANDS, USUAL_PANEL
from ancinet.multipath.effort import USUAL_EFFORT
from ancinet.multipath.geometry import make_space
from ancinet.multipath.model import PathModel
from ancinet.sources.pairs import Pairs


class PathCodec(ChannelPathCodec):
    """It codes channels itself, and hands every link of precoders to `for_precoders`, which shares its model."""

    name = "paths"
    Options = RatioOptions

    def __init__(self, shape: Shape, model: PathModel, trained: PathSite | None = None) -> None:
        super().__init__(shape, model, trained)
        self.settings = PrecoderCodec.settings if model.serves(relative=True) else ("effort", "alone")
        self.for_precoders = PrecoderCodec(SUBBANDS, USUAL_PANEL, model, USUAL_EFFORT)

    @classmethod
    def fit(cls, pairs: Pairs, options: RatioOptions) -> Self:
        from ancinet.codecs.path_training import train_paths

        return train_paths(cls, pairs, options)

    def configure(self, **settings: Any) -> None:
        super().configure(**settings)
        self.for_precoders = copy.copy(self.for_precoders)
        self.for_precoders.configure(effort=self.effort)

    def on_array(self, panel: Panel) -> Self:
        codec = copy.copy(self)
        codec.panel = panel
        codec.for_precoders = self.for_precoders.on_array(panel)
        return codec

    def _serving(self, link: Link) -> Any:
        """What codes reports on `link`."""
        return self.for_precoders if link.holds_precoders else super()

    def accept(self, link: Link, source: str) -> Link:
        return self._serving(link).accept(link, source)

    def least_bits(self, link: Link) -> int:
        return self._serving(link).least_bits(link)

    def usual_bits(self, link: Link) -> int:
        return self._serving(link).usual_bits(link)

    def memory_on(self, link: Link) -> Memory:
        return self._serving(link).memory_on(link)

    def encode_reports(self, csi: Csi, bits: Any) -> np.ndarray:
        return self._serving(csi.link).encode_reports(csi, bits)

    def decode_reports(self, rows: np.ndarray, bits: Any, link: Link) -> Csi:
        return self._serving(link).decode_reports(rows, bits, link)

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        # Precoders have no noise floor, so all of a budget is worth sending.
        return super().empty_reports(link, self.usual_bits(link) if bits is None and link.holds_precoders else bits)

    def costs(self) -> tuple[Cost, Cost]:
        linear = self.trained.linear.costs()[0].parameters if self.trained else 0
        half = Cost(linear + self.model.parameters, None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        settings, tensors = self.trained.state() if self.trained else ({}, {})
        if not self.model.is_first_format:
            settings["homes"] = self.model.homes()
        return settings, tensors | self.model.tensors()

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        trained = PathSite.from_state(shape, settings, tensors) if "flag_bits" in settings else None
        if "homes" in settings:
            model = PathModel.from_state(settings["homes"], tensors)
        else:
            space = make_space(shape[0], int(settings["subcarriers"]), shape[1])
            model = PathModel.of_first_format(space, tensors, relative=False)
        if not model.serves(relative=False):
            raise AncinetError("the model has no tables for channels")
        return cls(shape, model, trained)
