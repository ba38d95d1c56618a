"""What the standard's codebooks share as codecs: no weights, reports of fixed length, and indices."""

import struct
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ancinet.bitstream.reports import Reports, payload_bytes
from ancinet.codecs.base import Codec, Cost
from ancinet.codecs.loops import State
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi
from ancinet.csi.link import MAX_RANK, Band, Link, Panel
from ancinet.csi.precoders import USUAL_PANEL, precoding_panel

Indices = dict[str, np.ndarray]  # by the standard's names, one row a report

# A codebook has no weights to hash, so in place of a digest its feedback spells out its configuration:
# its tag, N1, N2, polarisations, subbands, and the two numbers of its variant.
CONFIGURATION = struct.Struct("6s6B20x")


class Variant(NamedTuple):
    """Which of a codec's books on a link is meant. Each codec gives the two numbers its own meaning."""

    major: int
    minor: int


class Book(Protocol):
    """A codebook at one configuration, on one link."""

    @property
    def variant(self) -> Variant: ...


B = TypeVar("B", bound=Book)


class CodebookCodec(Codec, Generic[B]):
    """It takes the rank and the subbands from each link. `array` is the panel where the data names none."""

    task = "precoder"

    def __init__(self, array: Any, subbands: int) -> None:
        self.panel = USUAL_PANEL if array is None else Panel.parse(array)
        super().__init__((subbands, self.panel.ports))
        self.configure()

    @abstractmethod
    def offered(self, link: Link) -> Sequence[B]:
        """The books that the standard and the settings allow on `link`, the best first. It refuses if there is none."""

    @abstractmethod
    def readable(self, link: Link, variant: Variant) -> Sequence[B]:
        """The books that feedback of this `variant` may be of, whatever the settings."""

    @abstractmethod
    def length(self, book: B) -> int:
        """The bits of a report or, if it covers several steps, their mean a step, rounded up."""

    @abstractmethod
    def check_encodable(self, link: Link) -> None:
        """Refuse a link on which no new report may be made."""

    @abstractmethod
    def write(self, book: B, precoders: np.ndarray) -> np.ndarray:
        """The payloads [sample, byte] of the best reports for `precoders` [sample, layer, subband, port]."""

    @abstractmethod
    def read_precoders(self, book: B, payloads: np.ndarray) -> np.ndarray:
        """What `payloads` [sample, byte] stand for: unit vectors [sample, layer, subband, port]."""

    @abstractmethod
    def read_indices(self, book: B, payloads: np.ndarray) -> Indices:
        """The standard's indices in `payloads` [sample, byte]."""

    @property
    def tag(self) -> bytes:
        """Names the codebook in its feedback, in at most six bytes."""
        return self.name.encode()

    def period(self, book: B) -> int:
        """The steps that one report covers."""
        return 1

    def usual_book(self, link: Link) -> B:
        """The book when no budget is given."""
        return self.offered(link)[0]

    def configure(self, **settings: Any) -> None:
        super().configure(**settings)
        self.min_bits = self.least_bits(self.bare_link())
        self.default_bits = self.usual_bits(self.bare_link())

    def accept(self, link: Link, source: str) -> Link:
        if link.receivers > MAX_RANK:
            raise AncinetError(f"{self.name} codes at most {MAX_RANK} layers, and {source} has {link.receivers}")
        return replace(link, panel=precoding_panel(link.panel, self.panel))

    def least_bits(self, link: Link) -> int:
        return min(map(self.length, self.offered(link)))

    def usual_bits(self, link: Link) -> int:
        return self.length(self.usual_book(link))

    def payload_bits(self, bits: int | None, link: Link | None = None) -> int:
        return self.length(self._book(link or self.bare_link(), bits))

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        book = self._book(link, bits)
        configuration = CONFIGURATION.pack(self.tag, *link.panel.sizes, link.band.subcarriers, *book.variant)
        rows = np.empty((0, 1, self._row_bytes(book)), np.uint8)
        return Reports(rows, configuration.hex(), self.length(book), link, period=self.period(book))

    def checked(self, reports: Reports) -> Reports:
        return replace(reports, link=self._named(reports)[0])

    def encode_step(self, csi: Csi, bits: int | None, state: State = None) -> tuple[Reports, State]:
        self.check_encodable(csi.link)
        book = self._book(csi.link, bits)
        rows = map_rows(lambda some: self.write(book, some), csi.values[:, 0], rows=32)
        return replace(self.empty_reports(csi.link, bits), rows=rows[:, None]), state

    def decode_step(self, reports: Reports, state: State = None) -> tuple[Csi, State]:
        link, book = self._named(reports)
        return Csi.of_values(self.read_precoders(book, reports.rows[:, 0]), link), state

    def indices(self, reports: Reports) -> list[dict[str, Any]]:
        """Each report as the indices of TS 38.214, such as "i1,1", in the order of user and time.

        The values are integers and lists of them. The manual's page on the codebooks gives their axes.
        """
        if not isinstance(reports, Reports):
            raise AncinetError(f"indices takes what `encode` gives, not a {type(reports).__name__}")
        _, book = self._named(reports)
        payloads = reports.rows[:, :: reports.period].reshape(-1, reports.rows.shape[2])
        indices = self.read_indices(book, payloads)
        return [{name: values[row].tolist() for name, values in indices.items()} for row in range(len(payloads))]

    def costs(self) -> tuple[Cost, Cost]:
        return Cost(0, None), Cost(0, None)

    def _book(self, link: Link, bits: int | None) -> B:
        """The best book that fits in `bits` bits."""
        if bits is None:
            return self.usual_book(link)
        budget = super().payload_bits(bits, link) or 0
        return next(book for book in self.offered(link) if self.length(book) <= budget)

    def _row_bytes(self, book: B) -> int:
        return payload_bytes(self.period(book) * self.length(book))

    def _named(self, reports: Reports) -> tuple[Link, B]:
        """The link and the book that `reports` spell out."""
        name, *array, subbands, major, minor = CONFIGURATION.unpack(bytes.fromhex(reports.decoder))
        if name.rstrip(b"\0") != self.tag:
            raise AncinetError(f"this feedback was made for another model: it names decoder {reports.decoder[:12]}")
        link = reports.link or Link(Panel(*array), Band(subbands), holds_precoders=True)
        if not link.holds_precoders:
            raise AncinetError(f"the feedback's link is one of channels, and {self.name} codes precoders")
        link = self.accept(link, "the feedback")
        for book in self.readable(link, Variant(major, minor)):
            form = self.length(book), self.period(book), self._row_bytes(book)
            if form == (reports.bits, reports.period, reports.rows.shape[2]):
                return link, book
        raise AncinetError(f"no configuration of {self.name} has reports of {reports.bits} bits on this link")
