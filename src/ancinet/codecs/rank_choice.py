"""The handset's choice of rank, around any codec of precoders."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ancinet.bitstream import sharing
from ancinet.bitstream.reports import RankForm, Reports, payload_bytes
from ancinet.codecs.base import Codec, Cost
from ancinet.codecs.loops import State
from ancinet.codecs.options import AUTO
from ancinet.codecs.suitability import Suitability
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.link import Link, Panel
from ancinet.csi.precoders import highest_rank, precoders_of
from ancinet.csi.throughput import DEFAULT_SNR_DB, Downlink

RANK_BITS = 2


class RankChooser(Codec):
    """Sends rank − 1 in two bits, then `inner`'s payload at the rank that would carry most at `snr` dB.

    The handset judges on its own channel, and on what the decoder would recover. The link of the feedback has all the
    layers that the user could take, and those that are not sent decode as zeros. Each report is coded on its own.
    """

    task = "precoder"
    rank: Any = AUTO

    def __init__(self, inner: Codec, snr: float = DEFAULT_SNR_DB) -> None:
        super().__init__(inner.shape)
        self.inner = inner
        self.snr = snr
        self.name = inner.name
        self.settings = inner.settings
        self.subbands = inner.subbands
        self.site = inner.site
        self.record = inner.record

    @property
    def ahead(self) -> int | None:
        """That of `inner`, so that it lasts when the choice of rank is put on or taken off."""
        return self.inner.ahead

    @ahead.setter
    def ahead(self, ahead: int | None) -> None:
        self.inner = copy.copy(self.inner)
        self.inner.ahead = ahead

    def prepared(self, csi: Csi) -> Csi:
        """It stays channels, since precoders do not tell what a layer would carry."""
        csi = self._predicted(csi)
        check_channels(csi.link, "the input")
        return csi

    def on_array(self, panel: Panel) -> Self:
        codec = copy.copy(self)
        codec.inner = self.inner.on_array(panel)
        return codec

    def usual_subbands(self) -> int:
        return self.inner.usual_subbands()

    def coded_link(self, link: Link, source: str = "the input") -> Link:
        if link.holds_precoders:
            return link
        first_layer = self.inner.coded_link(link, source)
        return replace(first_layer, receivers=highest_rank(link))

    def bare_link(self) -> Link:
        raise AncinetError(f"bare payloads of --rank {AUTO} need their `link`")

    def _forms(self, link: Link, bits: int | None) -> tuple[RankForm, ...]:
        """One for each rank that the codec takes, and that fits beside the rank's own bits."""
        if bits is None:
            raise AncinetError(f"--rank {AUTO} compares the ranks within one budget: pass --bits")
        forms = []
        refusals = []
        for rank in range(1, link.receivers + 1):
            try:
                layers = self.inner.feedback_link(replace(link, receivers=rank), "the input")
                form = self.inner.empty_reports(layers, max(bits - RANK_BITS, 0))
            except AncinetError as refusal:
                refusals.append(refusal)
            else:
                assert form.bits is not None
                forms.append(RankForm(rank, form.bits, form.decoder))
        if not forms:
            raise AncinetError(f"no rank fits in {bits} bits, {RANK_BITS} of which name it: {refusals[0]}")
        return tuple(forms)

    def payload_bits(self, bits: int | None, link: Link | None = None) -> int | None:
        return self.empty_reports(link or self.bare_link(), bits).bits

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        link = self.coded_link(link)
        forms = self._forms(link, bits if bits is None else super().payload_bits(bits, link))
        length = RANK_BITS + max(form.bits for form in forms)
        rows = np.empty((0, 1, payload_bytes(length)), np.uint8)
        return Reports(rows, forms[0].decoder, length, link, ranks=forms)

    def least_bits(self, link: Link) -> int:
        return 0  # `_forms` says why a budget is too small

    def decoder_for(self, reports: Reports) -> Codec:
        return self.inner.decoder_for(reports)

    def checked(self, reports: Reports) -> Reports:
        link = reports.link
        if link is None or not link.holds_precoders or reports.trimmed or not reports.ranks:
            raise AncinetError("this feedback does not hold a choice of rank")
        for form in reports.ranks:
            if form.rank > link.receivers or RANK_BITS + form.bits > (reports.bits or 0):
                raise AncinetError(f"this feedback has no room for its reports of rank {form.rank}")
            self.inner.checked(_at_rank(reports[:0], form))
        return reports

    def encode_step(self, csi: Csi, bits: int | None, state: State = None) -> tuple[Reports, State]:
        empty = self.empty_reports(csi.link, bits)
        assert empty.link is not None
        subbands = empty.link.band.subcarriers
        precoders = precoders_of(csi, subbands, empty.ranks[-1].rank)
        rows = []
        recovered = []
        for form in empty.ranks:
            layers = self.inner.without_prediction().prepared(precoders_of(precoders, rank=form.rank))
            reports, _ = self.inner.encode_step(layers, form.bits)
            recovered.append(self.inner.decode_step(reports)[0])
            fields = np.full(len(csi), form.rank - 1)
            joined = sharing.join_payloads(fields, RANK_BITS, reports.rows[:, 0], 1, RANK_BITS + form.bits)
            rows.append(np.pad(joined, ((0, 0), (0, empty.rows.shape[2] - joined.shape[1]))))
        best = Downlink(csi, subbands).best_of(recovered, self.snr)[:, 0]
        return replace(empty, rows=np.stack(rows)[best, np.arange(len(csi)), None]), state

    def decode_step(self, reports: Reports, state: State = None) -> tuple[Csi, State]:
        link = reports.link
        assert link is not None
        fields, _ = sharing.split_payloads(reports.rows[:, 0], RANK_BITS, 1, RANK_BITS)
        ranks = fields + 1
        if not np.isin(ranks, [form.rank for form in reports.ranks]).all():
            raise AncinetError("a report names a rank that its budget does not allow")
        values = np.zeros((len(reports), 1, link.receivers, *link.shape), np.complex64)
        for form in reports.ranks:
            users = np.flatnonzero(ranks == form.rank)
            if len(users):
                values[users, :, : form.rank] = self.inner.recover(_at_rank(reports[users], form)).values
        return Csi.of_values(values, link), state

    def _suitability(self, csi: Csi, reports: Reports) -> Suitability | None:
        lowest = reports.ranks[0]
        precoders = precoders_of(csi, self.usual_subbands(), lowest.rank)
        return self.inner.without_prediction().suitability(precoders, lowest.bits)

    def save(self, path: PathLike, force: bool = False) -> None:
        self.inner.save(path, force)

    def costs(self) -> tuple[Cost, Cost]:
        handset, base_station = self.inner.costs()
        return replace(handset, multiply_adds=None), base_station

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return self.inner.state()

    def decoder_settings(self) -> Any:
        return self.inner.decoder_settings()

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        raise AncinetError(f"the choice of rank is in no model file: load the model with rank='{AUTO}'")


def check_channels(link: Link, source: str) -> None:
    if link.holds_precoders:
        raise AncinetError(f"--rank {AUTO} needs channels to judge the ranks on, and {source} holds precoders")


def _at_rank(reports: Reports, form: RankForm) -> Reports:
    """The inner codec's own reports, of those at one time that chose this rank."""
    assert reports.link is not None
    _, payloads = sharing.split_payloads(reports.rows[:, 0], RANK_BITS, 1, RANK_BITS + form.bits)
    return Reports(payloads[:, None], form.decoder, form.bits, replace(reports.link, receivers=form.rank))
