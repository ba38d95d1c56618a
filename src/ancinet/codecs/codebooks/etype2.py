"""The eType II codebook of TS 38.214 Release 16 as a codec: rank 1, with real payload bits."""

import struct
from dataclasses import replace
from functools import cache
from typing import Any, Self

from ancinet.bitstream.reports import Reports, payload_bytes
from ancinet.codecs.base import Codec, Cost, State
from ancinet.codecs.codebooks.etype2_fields import field_widths, read_report, write_report
from ancinet.codecs.codebooks.etype2_search import COMBINATIONS, Codebook
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.precoders import SUBBANDS, USUAL_PANEL, precoding_panel

MAX_SUBBANDS = 19
DEFAULT_COMBINATION = 4
BEST_FIRST = 6, 8, 7, 5, 4, 3, 2, 1  # by SGCS on urban macro channels: more bits are not always better
WIDE_COMBINATIONS = 7, 8  # the standard allows these from 32 ports

# A codebook has no weights to hash, so in place of a digest its feedback spells out its configuration:
# N1, N2, polarisations, subbands and the combination. Version 1 has 0 for the last.
CONFIGURATION = struct.Struct("6s5B21x")


def _length(book: Codebook) -> int:
    return sum(field_widths(book))


@cache
def _books(panel: tuple[int, int, int], subbands: int) -> list[Codebook]:
    """Every combination that has beams enough on this panel, the best first."""
    columns, rows, _ = panel
    usable = [number for number in BEST_FIRST if COMBINATIONS[number][0] <= columns * rows]
    return [Codebook(columns, rows, subbands, number) for number in usable]


class EType2Codec(Codec):
    """It takes any dual-polarised array and number of subbands. `array` is the panel where the data names none."""

    name = "etype2"
    task = "precoder"
    settings = ("combination", "rank", "subbands")

    def __init__(self, array: Any = None, combination: int | None = None, subbands: int = SUBBANDS) -> None:
        self.panel = USUAL_PANEL if array is None else Panel.parse(array)
        super().__init__((subbands, self.panel.ports))
        self.combination = combination
        self.configure()

    def configure(self, **settings: Any) -> None:
        super().configure(**settings)
        self.min_bits = self.least_bits(self.bare_link())
        self.default_bits = self.usual_bits(self.bare_link())

    def accept(self, link: Link, source: str) -> Link:
        panel = precoding_panel(link.panel, self.panel)
        if panel.polarisations != 2 or not 4 <= panel.ports <= 256 or link.band.subcarriers > MAX_SUBBANDS:
            raise AncinetError(f"etype2 needs two polarisations, 4 to 256 ports and at most {MAX_SUBBANDS} subbands")
        if link.receivers > 1:
            raise AncinetError(f"etype2 codes one layer, and {source} has {link.receivers}")
        return replace(link, panel=panel)

    def _offered(self, link: Link) -> list[Codebook]:
        books = _books(link.panel.sizes, link.band.subcarriers)
        allowed = [book for book in books if link.panel.ports >= 32 or book.combination not in WIDE_COMBINATIONS]
        offered = [book for book in allowed if self.combination in (None, book.combination)]
        if not offered:
            numbers = sorted(book.combination for book in allowed)
            raise AncinetError(f"the combination must be one of {numbers} for this array, got {self.combination}")
        return offered

    def _book(self, link: Link, bits: int | None) -> Codebook:
        """The best combination that fits in `bits` bits."""
        offered = self._offered(link)
        if bits is None:
            return next((book for book in offered if book.combination <= DEFAULT_COMBINATION), offered[0])
        budget = super().payload_bits(bits, link) or 0
        return next(book for book in offered if _length(book) <= budget)

    def least_bits(self, link: Link) -> int:
        return min(map(_length, self._offered(link)))

    def usual_bits(self, link: Link) -> int:
        return _length(self._book(link, None))

    def payload_bits(self, bits: int | None, link: Link | None = None) -> int:
        return _length(self._book(link or self.bare_link(), bits))

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        book = self._book(link, bits)
        configuration = CONFIGURATION.pack(b"etype2", *link.panel.sizes, book.subbands, book.combination)
        return replace(super().empty_reports(link, bits), decoder=configuration.hex())

    def _named(self, reports: Reports) -> tuple[Link, Codebook]:
        """The link and the codebook that `reports` spell out."""
        name, *array, subbands, combination = CONFIGURATION.unpack(bytes.fromhex(reports.decoder))
        if name != b"etype2":
            raise AncinetError(f"this feedback was made for another model: it names decoder {reports.decoder[:12]}")
        link = self.coded_link(
            reports.link or Link(Panel(*array), Band(subbands), holds_precoders=True), "the feedback"
        )
        for book in _books(link.panel.sizes, link.band.subcarriers):
            is_named = combination in (0, book.combination) and reports.bits == _length(book)
            if is_named and reports.rows.shape[2] == payload_bytes(_length(book)):
                return link, book
        raise AncinetError(f"no combination of etype2 has reports of {reports.bits} bits on this link")

    def checked(self, reports: Reports) -> Reports:
        return replace(reports, link=self._named(reports)[0])

    def encode_step(self, csi: Csi, bits: int | None, state: State = None) -> tuple[Reports, State]:
        book = self._book(csi.link, bits)
        rows = map_rows(lambda some: write_report(book, book.search(some)), csi.plain, rows=32)
        return replace(self.empty_reports(csi.link, bits), rows=rows[:, None]), state

    def decode_step(self, reports: Reports, state: State = None) -> tuple[Csi, State]:
        link, book = self._named(reports)
        return Csi.of_values(book.precoders(read_report(book, reports.rows[:, 0])), link), state

    def costs(self) -> tuple[Cost, Cost]:
        return Cost(0, None), Cost(0, None)

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.panel.sizes), "combination": self.combination}, {}

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        return cls(settings["array"], settings["combination"], shape[0])
