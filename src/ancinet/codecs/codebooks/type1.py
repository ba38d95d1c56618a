"""The Type I single-panel codebook of TS 38.214 as a codec: ranks 1 to 4, with real payload bits."""

from functools import cache
from typing import Any, Self

import numpy as np

from ancinet.bitstream.bit_fields import pack_groups, total_bits, unpack_groups
from ancinet.codecs.codebooks.base import CodebookCodec, Indices, Variant
from ancinet.codecs.codebooks.layouts import MAX_SUBBANDS, check_layout
from ancinet.codecs.codebooks.type1_books import RELEASE_19_PORTS, Book, FreeBeamBook, SharedPhaseBook
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.csi.link import Link
from ancinet.csi.precoders import SUBBANDS

MODES = "A", "B"


@cache
def _books(link: Link, mode: str | None) -> list[Book]:
    """With a phase for each subband, then with one for the whole band."""
    kind = FreeBeamBook if mode == "B" and link.panel.ports >= RELEASE_19_PORTS else SharedPhaseBook
    columns, rows = (1, 1) if link.panel.ports == 2 else (link.panel.columns, link.panel.rows)
    return [kind(columns, rows, link.band.subcarriers, link.receivers, is_wideband) for is_wideband in (False, True)]


class Type1Codec(CodebookCodec[Book]):
    """Mode 1 on 2 to 32 ports, and Release 19's modes A and B on 48 to 128."""

    name = "type1"
    settings = ("mode", "rank", "subbands")
    mode: str | None = None  # A, unless it is given

    def __init__(self, array: Any = None, subbands: int = SUBBANDS) -> None:
        super().__init__(array, subbands)

    def accept(self, link: Link, source: str) -> Link:
        if link.panel.ports != 2:  # two ports need no layout
            link = super().accept(link, source)
            check_layout(link.panel, self.name)
        elif link.receivers > 2:
            raise AncinetError(f"two ports carry at most 2 layers, and {source} has {link.receivers}")
        if link.band.subcarriers > MAX_SUBBANDS:
            raise AncinetError(f"type1 takes at most {MAX_SUBBANDS} subbands, and {source} has {link.band.subcarriers}")
        return link

    def check_encodable(self, link: Link) -> None:
        if self.mode and link.panel.ports < RELEASE_19_PORTS:
            raise AncinetError(f"modes A and B are for 48 ports or more, not {link.panel.ports}: leave out --mode")

    def offered(self, link: Link) -> list[Book]:
        if self.mode not in (None, *MODES):
            raise AncinetError(f"--mode must be A or B, got {self.mode}")
        return _books(self.accept(link, "the link"), self.mode)

    def readable(self, link: Link, variant: Variant) -> list[Book]:
        return [book for mode in MODES for book in _books(link, mode) if book.variant == variant]

    def length(self, book: Book) -> int:
        return total_bits(book.widths)

    def write(self, book: Book, precoders: np.ndarray) -> np.ndarray:
        return pack_groups(book.search(precoders), book.widths)

    def read_precoders(self, book: Book, payloads: np.ndarray) -> np.ndarray:
        return book.precoders(unpack_groups(payloads, book.widths))

    def read_indices(self, book: Book, payloads: np.ndarray) -> Indices:
        return book.indices(unpack_groups(payloads, book.widths))

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.panel.sizes)}, {}

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        return cls(settings["array"], shape[0])
