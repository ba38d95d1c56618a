"""Release 18's eType II codebook for predicted precoders, as a codec: one report for several steps to come."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from ancinet.bitstream.reports import Reports
from ancinet.codecs.codebooks.base import Variant
from ancinet.codecs.codebooks.etype2 import EType2Codec, why_impossible
from ancinet.codecs.codebooks.etype2_book import INTERVALS, Codebook, DopplerBook
from ancinet.codecs.following import latest
from ancinet.codecs.loops import State
from ancinet.codecs.suitability import Suitability
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi
from ancinet.csi.link import Link

BEST_FIRST = 7, 9, 8, 6, 5, 4, 3, 2, 1  # by SGCS on urban macro channels: more bits are not always better
REPORTS_AT_ONCE = 8


class Heard(NamedTuple):
    """The handsets' state."""

    estimates: Csi  # the latest few
    steps: int  # so far


@cache
def _books(link: Link, precoders_a_subband: int, intervals: int) -> list[Codebook]:
    sizes = link.panel.columns, link.panel.rows, link.band.subcarriers, link.receivers
    return [DopplerBook(*sizes, combination, precoders_a_subband, intervals) for combination in BEST_FIRST]


class DopplerCodec(EType2Codec):
    """Every `intervals` steps it predicts the channel at as many, from `ahead` on, and reports their precoders.

    Its budgets and lengths are means a step, so that it compares with other codecs at equal bits a second.
    """

    name = "etype2-doppler"
    settings = (*EType2Codec.settings, "intervals")
    predicts_for_itself = True
    intervals = 4  # N4
    usual_combination = 5

    @property
    def tag(self) -> bytes:
        return b"et2dop"

    def every_book(self, link: Link, precoders_a_subband: int) -> list[Codebook]:
        if not isinstance(self.intervals, int | np.integer) or self.intervals not in INTERVALS:
            raise AncinetError(f"--intervals must be 1, 2, 4 or 8, got {self.intervals}")
        return _books(link, precoders_a_subband, int(self.intervals))

    def readable(self, link: Link, variant: Variant) -> list[Codebook]:
        intervals, extra_precoders = divmod(variant.minor, 2)
        books = _books(link, 1 + extra_precoders, intervals) if intervals in INTERVALS else []
        return [book for book in books if book.variant == variant and not why_impossible(book)]

    def period(self, book: Codebook) -> int:
        return book.intervals

    def length(self, book: Codebook) -> int:
        return -(-super().length(book) // book.intervals)

    def encode_predicted(self, precoders: Csi, bits: int | None = None) -> Reports:
        """Report `precoders` [user, time, layer, subband, port] that are already predicted, or channels' precoders.

        Each run of `intervals` times makes one report. `bits` is the budget a step, as for `encode`.
        """
        if not isinstance(precoders, Csi) or precoders.steps % self.intervals:
            raise AncinetError(f"encode_predicted takes a Csi with a multiple of {self.intervals} times")
        link = self.coded_link(precoders.link)
        self.check_encodable(link)
        book = self._book(link, bits)
        values = self.task_on(precoders.link).target(precoders).values
        runs = values.reshape(-1, book.intervals, book.rank, *link.shape).swapaxes(1, 2)
        by_unit = runs.reshape(len(runs), book.rank, book.units, link.panel.ports)
        payloads = map_rows(lambda some: self.write(book, some), by_unit, rows=REPORTS_AT_ONCE)
        rows = np.zeros((len(precoders), precoders.steps, payloads.shape[1]), np.uint8)
        rows[:, :: book.intervals] = payloads.reshape(rows[:, :: book.intervals].shape)
        return replace(self.empty_reports(link, bits), rows=rows, is_plain=False)

    def encode_step(self, csi: Csi, bits: int | None, state: State = None) -> tuple[Reports, State]:
        from ancinet.prediction.predictor import Predictor  # loads Numba

        predictor = Predictor()
        if state is None:
            heard = Heard(csi, 0)
        else:
            heard = state._replace(estimates=latest(state.estimates, csi, predictor.depth))
        form = self.empty_reports(self.coded_link(csi.link), bits)
        if heard.steps % self.intervals:
            rows = np.zeros((len(csi), 1, form.rows.shape[2]), np.uint8)
        else:
            first = self.ahead or 0
            predicted = predictor.ahead_of(heard.estimates, range(first, first + self.intervals))
            rows = self.encode_predicted(predicted, bits).rows[:, :1]
        return replace(form, rows=rows), heard._replace(steps=heard.steps + 1)

    def decode_step(self, reports: Reports, state: State = None) -> tuple[Csi, State]:
        """The state is what is left of the latest report: a precoder for each step until the next."""
        if not state:
            link, book = self._named(reports)
            by_unit = self.read_precoders(book, reports.rows[:, 0])
            values = by_unit.reshape(len(reports), book.rank, book.intervals, *link.shape)
            state = [Csi.of_values(values[:, :, interval].copy(), link) for interval in range(book.intervals)]
        return state[0], state[1:]

    def _suitability(self, csi: Csi, reports: Reports) -> Suitability | None:
        """None: the reports stand for channels that the handset has yet to see."""
        return None

    def state(self) -> tuple[dict[str, Any], Tensors]:
        settings, tensors = super().state()
        return settings | {"intervals": int(self.intervals)}, tensors

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        codec = super().from_state(name, shape, settings, tensors)
        codec.configure(intervals=settings["intervals"])
        return codec
