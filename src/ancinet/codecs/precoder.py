"""The path codec for precoders: one model for every budget, rank, array and number of subbands."""

import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from ancinet.codecs.base import Cost
from ancinet.codecs.following import FollowingCodec
from ancinet.codecs.precoder_memory import PrecoderMemory
from ancinet.codecs.site import Site
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.recent import RecentValues
from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.precoders import precoders_of, precoding_panel
from ancinet.multipath.effort import effort_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.model import PathModel, Prior
from ancinet.multipath.precoder_coder import BREADTHS, PrecoderCoder
from ancinet.multipath.priors import guessed_tables
from ancinet.multipath.syntax import LAYERS
from ancinet.sources.pairs import Pairs

TRAINING_USERS = 4000
BATCH = 16  # reports that a thread takes at a time
MAX_SUBBANDS = 550


class PrecoderCodec(FollowingCodec):
    """`panel` is the array where the data names none."""

    name = "precoder"
    task = "precoder"
    settings = ("effort", "alone", "rank", "subbands")
    unused_pair_options: ClassVar[tuple[str, ...]] = "cnr", "noise", "fixed_noise", "noisy", "noisy_only"
    default_bits: int = 168

    def __init__(self, subbands: int, panel: Panel, model: PathModel, effort: int = len(BREADTHS)) -> None:
        super().__init__((subbands, panel.ports))
        self.panel = panel
        self.model = model
        self.effort = effort
        self._coders: RecentValues[PrecoderCoder] = RecentValues()

    @classmethod
    def fit(cls, pairs: Pairs, options: Any) -> Self:
        examples = precoders_of(pairs.training(pairs.options.samples or TRAINING_USERS).best)
        link = replace(examples.link, panel=precoding_panel(pairs.link.panel))
        _check(link)
        codec = cls(link.band.subcarriers, link.panel, PathModel((learn_prior(examples, link),)))
        codec.site = Site(link)
        return codec

    def configure(self, **settings: Any) -> None:
        super().configure(**settings)
        effort_of(self.effort)

    def on_array(self, panel: Panel) -> Self:
        codec = copy.copy(self)
        codec.panel = panel
        return codec

    def accept(self, link: Link, source: str) -> Link:
        link = replace(link, panel=precoding_panel(link.panel, self.panel))
        _check(link)
        return link

    def least_bits(self, link: Link) -> int:
        return self.min_bits + 12 * (link.receivers - 1)

    def usual_bits(self, link: Link) -> int:
        return min(link.receivers, 2) * self.default_bits

    def coder_on(self, link: Link) -> PrecoderCoder:
        def make() -> PrecoderCoder:
            frame = _frame(link)
            return PrecoderCoder(frame, self.model.tables_for(frame.space, relative=True), BREADTHS[self.effort - 1])

        return self._coders.get((link, self.effort), make)

    def memory_on(self, link: Link) -> PrecoderMemory:
        return PrecoderMemory(self.coder_on(link))

    def encode_reports(self, csi: Csi, bits: Any) -> np.ndarray:
        coder = self.coder_on(csi.link)
        return map_rows(lambda some: coder.code(some, bits).payloads, csi.values[:, 0], rows=BATCH)

    def decode_reports(self, rows: np.ndarray, bits: Any, link: Link) -> Csi:
        coder = self.coder_on(link)
        return Csi.of_values(map_rows(lambda some: coder.decode(some, bits), rows, rows=16 * BATCH), link)

    def costs(self) -> tuple[Cost, Cost]:
        half = Cost(self.model.parameters, None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        homes = {} if self.model.is_first_format else {"homes": self.model.homes()}
        return {"array": list(self.panel.sizes)} | homes, self.model.tensors()

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        panel = Panel.parse(settings["array"])
        if panel.ports != shape[1]:
            raise AncinetError("the model's array does not have its number of ports")
        if "homes" in settings:
            model = PathModel.from_state(settings["homes"], tensors)
        else:
            model = PathModel.of_first_format(_frame(Link(panel, Band(shape[0]))).space, tensors, relative=True)
        if not model.serves(relative=True):
            raise AncinetError("the model has no tables for precoders")
        return cls(shape[0], panel, model)


def learn_prior(precoders: Csi, link: Link, **learning: int) -> Prior:
    """The tables for `precoders` on `link`."""
    frame = _frame(link)
    reports = precoders.values[precoders.energies() > 0]
    untrained = PrecoderCoder(frame, guessed_tables(frame.space, relative=True))
    return Prior(frame.space, untrained.learned(reports, **learning))


def _frame(link: Link) -> Frame:
    return Frame(link, link.band.subcarriers)


def _check(link: Link) -> None:
    if link.receivers > min(LAYERS, link.panel.ports) or link.band.subcarriers > MAX_SUBBANDS:
        raise AncinetError(f"paths code up to {LAYERS} layers, no more than the ports, and {MAX_SUBBANDS} subbands")
    _frame(link).space  # noqa: B018 - it refuses what is past the limits
