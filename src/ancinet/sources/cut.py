"""Keep a few delay rows of a source: the same window for all its users."""

import logging
from numbers import Integral

import numpy as np

from ancinet.core.arrays import collect, describe_shape
from ancinet.core.errors import AncinetError
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.transforms import power_profile, window_rows
from ancinet.sources.base import Source

PROBE_USERS = 512
NEARLY_ALL = 0.99

# A path near delay 0 leaks a few per cent into the last rows. That is no timing offset, and moves no window.
NATURAL_SHARE = 0.92
MOVED_SHARE = 0.997

log = logging.getLogger("ancinet")


def choose_window(profile: np.ndarray, rows: int) -> int:
    """The first of `rows` delay rows to keep, from each row's share of the energy: 0, unless that loses much."""
    total = len(profile)
    wrapped = np.concatenate([profile, profile[: rows - 1]])
    kept = np.lib.stride_tricks.sliding_window_view(wrapped, rows).sum(axis=1)
    if kept[0] >= NATURAL_SHARE * kept.max():
        return 0
    # The latest start that loses nothing puts the first arrival at the top, where it would be with no offset.
    start = int(kept.argmax())
    while kept[(start + 1) % total] >= MOVED_SHARE * kept.max():
        start = (start + 1) % total
    return start


class CutSource(Source):
    """`rows` delay rows of `source` from its row `start`, which hold `kept_share` of a typical sample's energy."""

    def __init__(self, source: Source, rows: int) -> None:
        band = source.link.band
        total = band.subcarriers
        profile = power_profile(source.spread(PROBE_USERS).plain, axis=1)
        if band.is_cut:
            # Its last row is no neighbour of its first, so the window cannot wrap around.
            self.start = min(choose_window(np.pad(profile, (0, rows)), rows), total - rows)
        else:
            self.start = choose_window(profile, rows)
        self._rows = window_rows(self.start, rows, total)
        self.kept_share = float(profile[self._rows].sum()) if profile.any() else 1.0
        self.source = source
        self.name = source.name
        self.users = source.users
        self.steps = source.steps
        uncut = band.uncut or total
        self.link = source.link.with_band(
            subcarriers=rows,
            nulls=(),
            spacing_hz=band.spacing_hz and band.spacing_hz * total / rows,
            uncut=uncut,
            first_row=(band.first_row + self.start) % uncut,
        )

    def read(self, start: int, stop: int) -> Csi:
        # The uncut users are larger, so they are read a few at a time.
        pieces = spans(stop - start, self.source.chunk_users)
        uncut = (self.source.read(start + piece.start, start + piece.stop) for piece in pieces)
        kept = (chunk.images.take(self._rows, axis=-2) for chunk in uncut)
        return Csi.of_images(collect(kept, stop - start), self.link, self.steps)


def check_rows(rows: int | None) -> None:
    """Refuse a value of `--delay-rows` that no data could give."""
    if rows is not None and not (isinstance(rows, Integral) and rows >= 1):
        raise AncinetError(f"--delay-rows must be a whole number, at least 1, got {rows}")


def cut_rows(source: Source, rows: int | None) -> Source:
    """`source` with only `rows` delay rows, and a notice of what that loses. Precoders are never cut."""
    check_rows(rows)
    total = source.link.band.subcarriers
    if rows is None or rows == total or source.link.holds_precoders:
        return source
    if rows > total:
        size = describe_shape(source.link.shape)
        raise AncinetError(f"{source.name} has samples of {size}, too small to give {rows} delay rows")
    cut = CutSource(source, int(rows))
    if cut.kept_share < NEARLY_ALL or cut.start:
        log.warning(
            f"{source.name}: keeping {rows} of {total} delay rows from row {cut.start}, "
            f"which hold {cut.kept_share:.1%} of the energy and lose {1 - cut.kept_share:.1%}"
        )
    return cut
