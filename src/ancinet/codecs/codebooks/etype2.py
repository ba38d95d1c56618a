"""The eType II codebook of TS 38.214 as a codec: ranks 1 to 4, with real payload bits."""

from functools import cache
from typing import Any, Self

import numpy as np

from ancinet.bitstream.bit_fields import total_bits
from ancinet.codecs.codebooks.base import CodebookCodec, Indices, Variant
from ancinet.codecs.codebooks.etype2_book import Codebook
from ancinet.codecs.codebooks.etype2_fields import field_widths, read_report, standard_indices, write_report
from ancinet.codecs.codebooks.etype2_search import search
from ancinet.codecs.codebooks.layouts import MAX_SUBBANDS, check_layout
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.csi.link import Link
from ancinet.csi.precoders import SUBBANDS

BEST_FIRST = 6, 8, 7, 5, 4, 3, 2, 1  # by SGCS on urban macro channels: more bits are not always better
WIDE_BEAMS = 6


@cache
def _books(link: Link, precoders_a_subband: int) -> list[Codebook]:
    """Every combination, the best first."""
    sizes = link.panel.columns, link.panel.rows, link.band.subcarriers, link.receivers
    return [Codebook(*sizes, combination, precoders_a_subband) for combination in BEST_FIRST]


def why_impossible(book: Codebook) -> str | None:
    """Why no report of `book` can be written down, if none can."""
    if book.sizes.beams > book.columns * book.rows:
        return f"needs {book.sizes.beams} beams"
    if not book.sizes.taps:
        return "is for ranks 1 and 2"
    if book.sizes.kept < book.rank:
        return f"keeps {book.sizes.kept} coefficients for {book.rank} layers"
    if book.subbands > MAX_SUBBANDS * book.precoders_a_subband:
        return f"has at most {MAX_SUBBANDS * book.precoders_a_subband} precoders"
    return None


def _why_barred(book: Codebook) -> str | None:
    """Why the standard does not allow `book`, if it does not."""
    if book.sizes.beams == WIDE_BEAMS:
        if 2 * book.columns * book.rows < 32:
            return "needs 32 ports or more"
        if book.precoders_a_subband > 1:
            return f"needs one precoder a subband, and so at most {MAX_SUBBANDS}"
    return why_impossible(book)


class EType2Codec(CodebookCodec[Codebook]):
    """Release 16's codebook, on the arrays of Release 19 too."""

    name = "etype2"
    settings: tuple[str, ...] = ("combination", "precoders_a_subband", "rank", "subbands")
    precoders_a_subband: int | None = None  # R. By default, the least that the link allows
    usual_combination = 4

    def __init__(self, array: Any = None, combination: int | None = None, subbands: int = SUBBANDS) -> None:
        self.combination = combination
        super().__init__(array, subbands)

    def accept(self, link: Link, source: str) -> Link:
        link = super().accept(link, source)
        # Stored feedback may be for any such array, so only `check_encodable` holds to the standard's list.
        if link.panel.polarisations != 2 or not 4 <= link.panel.ports <= 256:
            check_layout(link.panel, self.name)
        if link.band.subcarriers > 2 * MAX_SUBBANDS:
            raise AncinetError(
                f"{self.name} takes at most {2 * MAX_SUBBANDS} precoders, two in each of {MAX_SUBBANDS} subbands, "
                f"and {source} has {link.band.subcarriers}"
            )
        return link

    def check_encodable(self, link: Link) -> None:
        check_layout(link.panel, self.name)

    def _precoders_a_subband(self, link: Link) -> int:
        least = 1 if link.band.subcarriers <= MAX_SUBBANDS else 2
        if self.precoders_a_subband is None:
            return least
        if self.precoders_a_subband not in (1, 2):
            raise AncinetError(f"--precoders-a-subband must be 1 or 2, got {self.precoders_a_subband}")
        if self.precoders_a_subband < least:
            raise AncinetError(
                f"the standard has at most {MAX_SUBBANDS} subbands, "
                f"so {link.band.subcarriers} precoders need --precoders-a-subband 2"
            )
        return self.precoders_a_subband

    def every_book(self, link: Link, precoders_a_subband: int) -> list[Codebook]:
        """One for each combination, allowed or not, the best first."""
        return _books(link, precoders_a_subband)

    def offered(self, link: Link) -> list[Codebook]:
        books = {book.combination: book for book in self.every_book(link, self._precoders_a_subband(link))}
        allowed = [number for number, book in books.items() if not _why_barred(book)]
        if not allowed:
            raise AncinetError(f"no combination of {self.name} serves {link}")
        if self.combination is None:
            return [books[number] for number in allowed]
        if self.combination in allowed:
            return [books[self.combination]]
        reason = _why_barred(books[self.combination]) if self.combination in books else "does not exist"
        raise AncinetError(f"combination {self.combination} {reason}: on {link} it must be one of {sorted(allowed)}")

    def usual_book(self, link: Link) -> Codebook:
        offered = self.offered(link)
        return next((book for book in offered if book.combination <= self.usual_combination), offered[0])

    def readable(self, link: Link, variant: Variant) -> list[Codebook]:
        combination, extra_precoders = variant
        books = _books(link, 2 if extra_precoders else 1)
        # Feedback of version 1 has 0 for the combination, which its length then tells.
        return [book for book in books if combination in (0, book.combination) and not why_impossible(book)]

    def length(self, book: Codebook) -> int:
        return total_bits(field_widths(book))

    def write(self, book: Codebook, precoders: np.ndarray) -> np.ndarray:
        return write_report(book, search(book, precoders))

    def read_precoders(self, book: Codebook, payloads: np.ndarray) -> np.ndarray:
        return book.precoders(read_report(book, payloads))

    def read_indices(self, book: Codebook, payloads: np.ndarray) -> Indices:
        return standard_indices(book, read_report(book, payloads))

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.panel.sizes), "combination": self.combination}, {}

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        return cls(settings["array"], settings["combination"], shape[0])
