"""The eType II codebook of TS 38.214 Release 16 as a codec: rank 1, with real payload bits."""

import math
from typing import Any, Self

import numpy as np

from ancinet.bitstream.bit_fields import pack_fields, unpack_fields
from ancinet.bitstream.reports import Feedback
from ancinet.codecs.base import Codec, Cost
from ancinet.codecs.codebooks.etype2_search import COMBINATIONS, PHASES, REFERENCES, Codebook, Report
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows
from ancinet.csi.precoders import SUBBANDS, Array, antenna_array
from ancinet.sources.base import Source

MAX_SUBBANDS = 19
DEFAULT_COMBINATION = 4
BEST_FIRST = 6, 8, 7, 5, 4, 3, 2, 1  # by SGCS on urban macro channels: more bits are not always better


def _index_bits(choices: int) -> int:
    return (choices - 1).bit_length()


def field_widths(book: Codebook) -> list[int]:
    """Rotation, beams, taps, bitmap, strongest coefficient, reference amplitude, then amplitudes and phases."""
    beams, taps, kept = book.sizes
    choices = len(book.bases), math.comb(book.columns * book.rows, beams), math.comb(book.subbands - 1, taps - 1)
    return [*map(_index_bits, choices), *[1] * (2 * beams * taps), _index_bits(kept), 4, *[7] * (kept - 1)]


def _binomials(most: int, size: int) -> np.ndarray:
    return np.array([[math.comb(n, k + 1) for n in range(most)] for k in range(size)], np.int64).reshape(size, most)


def _rank(subsets: np.ndarray, most: int) -> np.ndarray:
    """The index of each sorted subset of range(most) in the combinatorial number system."""
    return _binomials(most, subsets.shape[1])[np.arange(subsets.shape[1]), subsets].sum(axis=1)


def _unrank(ranks: np.ndarray, most: int, size: int) -> np.ndarray:
    subsets = np.empty((len(ranks), size), np.int64)
    for place, binomials in reversed(list(enumerate(_binomials(most, size)))):
        subsets[:, place] = np.searchsorted(binomials, ranks, side="right") - 1
        ranks = ranks - binomials[subsets[:, place]]
    return subsets


def _others(kept: np.ndarray, strongest: np.ndarray, most: int) -> np.ndarray:
    """The places of the kept coefficients but the strongest, in order, followed by unused places."""
    order = np.where(np.arange(kept.shape[1]) == strongest[:, None], 2, ~kept)
    return np.argsort(order, kind="stable")[:, : most - 1]


def write_report(book: Codebook, report: Report) -> np.ndarray:
    others, widths = _others(report.kept, report.strongest, book.sizes[2]), field_widths(book)
    coefficients = np.take_along_axis((report.amplitudes * PHASES + report.phases) * report.kept, others, axis=1)
    strongest = (report.kept & (np.arange(report.kept.shape[1]) < report.strongest[:, None])).sum(axis=1)
    choices = _rank(report.beams, book.columns * book.rows), _rank(report.taps[:, 1:] - 1, book.subbands - 1)
    fields = np.column_stack([report.rotation, *choices, report.kept, strongest, report.reference, coefficients])
    return pack_fields(fields, widths, sum(widths))


def read_report(book: Codebook, payloads: np.ndarray) -> Report:
    (beams, taps, most), fields = book.sizes, unpack_fields(payloads, field_widths(book))
    end = 3 + 2 * beams * taps
    kept, coefficients = fields[:, 3:end] > 0, np.zeros((len(fields), end - 3), np.int64)
    strongest = (kept.cumsum(axis=1) > fields[:, end, None]).argmax(axis=1)
    np.put_along_axis(coefficients, _others(kept, strongest, most), fields[:, end + 2 :], axis=1)
    chosen_taps = np.pad(_unrank(fields[:, 2], book.subbands - 1, taps - 1) + 1, ((0, 0), (1, 0)))
    chosen_beams, reference = (
        _unrank(fields[:, 1], book.columns * book.rows, beams),
        fields[:, end + 1].clip(max=REFERENCES - 1),
    )
    return Report(fields[:, 0], chosen_beams, chosen_taps, kept, strongest, reference, *np.divmod(coefficients, PHASES))


class EType2Codec(Codec):
    """It takes any array and number of subbands, so it adapts to its input and its feedback names both."""

    name = "etype2"
    task = "precoder"

    def __init__(self, array: Array | None = None, combination: int | None = None, subbands: int = SUBBANDS) -> None:
        columns, rows, polarisations = self.array = antenna_array(array, math.prod(array or (32,)))
        super().__init__((subbands, columns * rows * polarisations))
        if polarisations != 2 or not 2 <= columns * rows <= 128 or not 1 <= subbands <= MAX_SUBBANDS:
            raise AncinetError(f"etype2 needs two polarisations, 4 to 256 ports and at most {MAX_SUBBANDS} subbands")
        usable = [number for number in BEST_FIRST if COMBINATIONS[number][0] <= columns * rows]
        if combination not in (None, *usable):
            raise AncinetError(f"the combination must be one of {sorted(usable)} for this array, got {combination}")
        self.combination = combination
        books = [Codebook(columns, rows, subbands, number) for number in usable]
        self.books = {sum(field_widths(book)): book for book in reversed(books)}
        self.offered = [
            bits for book in books if combination in (None, book.combination) and (bits := sum(field_widths(book)))
        ]
        self.min_bits = min(self.offered)
        usual = [bits for bits in self.offered if self.books[bits].combination <= DEFAULT_COMBINATION]
        self.default_bits = (usual or self.offered)[0]

    def payload_bits(self, bits: int | None) -> int | None:
        budget = super().payload_bits(bits) or 0
        return next(length for length in self.offered if length <= budget)

    def for_source(self, source: Source, as_precoders: bool = False) -> Codec:
        return self._for_shape(source.shape[0] if source.holds_precoders else self.shape[0], source.shape[1])

    def _for_shape(self, subbands: int, ports: int) -> "EType2Codec":
        array = antenna_array(self.array if ports == self.shape[1] or self.shape[1] != 32 else None, ports)
        return self if subbands == self.shape[0] else EType2Codec(array, self.combination, subbands)

    def encode(self, noisy: Any, bits: int | None = None) -> Feedback:
        fitting = self._for_shape(*noisy.shape[1:]) if len(getattr(noisy, "shape", ())) == 3 else self
        return Codec.encode(fitting, noisy, bits)

    def decode(self, feedback: Any, bits: int | None = None) -> Channels:
        return Codec.decode(self.for_feedback(feedback) if isinstance(feedback, Feedback) else self, feedback, bits)

    @property
    def decoder_digest(self) -> str:  # type: ignore[override]
        """A codebook has no weights to hash, so this spells out its configuration."""
        return (b"etype2" + bytes([*self.array, self.shape[0]])).ljust(32, b"\0").hex()

    def for_feedback(self, feedback: Feedback) -> Codec:
        named = bytes.fromhex(feedback.decoder)
        codec = EType2Codec((named[6], named[7], named[8]), None, named[9]) if named.startswith(b"etype2") else self
        if feedback.bits in codec.books:  # its length says which combination wrote it
            codec = EType2Codec(codec.array, codec.books[feedback.bits].combination, codec.shape[0])
        return Codec.for_feedback(codec, feedback)

    def _encode(self, noisy: Channels, bits: Any) -> np.ndarray:
        return map_rows(lambda some: write_report(self.books[bits], self.books[bits].search(some)), noisy, rows=32)

    def _decode(self, rows: np.ndarray, bits: Any) -> Channels:
        return self.books[bits].precoders(read_report(self.books[bits], rows))

    def costs(self) -> tuple[Cost, Cost]:
        return Cost(0, None), Cost(0, None)

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.array), "combination": self.combination}, {}

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        return cls(settings["array"], settings["combination"], shape[0])
