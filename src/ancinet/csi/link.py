"""What data knows about the radio link that it came from. What is not known is None."""

import math
import sys
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

from ancinet.core.errors import AncinetError, blame

MAX_RANK = 4  # layers to one user
MAX_SUBBANDS = 275  # one for each resource block of the widest band
MAX_REPORT_ENTRIES = 2**24  # antennas × subcarriers × ports; above 4 × 4,096 × 256


def _check_counts(what: str, *counts: Any) -> None:
    if not all(isinstance(count, Integral) and not isinstance(count, bool) and int(count) >= 1 for count in counts):
        raise AncinetError(f"{what} must be whole numbers from 1 up, got {', '.join(map(str, counts))}")


def _check_measure(what: str, value: Any) -> None:
    if value is not None and not (isinstance(value, Real) and value < sys.float_info.max and float(value) > 0):
        raise AncinetError(f"{what} must be a positive number, got {value}")


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's, which go into JSON and never overflow."""
    return value.item() if isinstance(value, Real) and hasattr(value, "item") else value


def _hold_plain_numbers(frozen: Any) -> None:
    vars(frozen).update({name: _plain(value) for name, value in vars(frozen).items()})


@dataclass(frozen=True)
class Panel:
    """The base station's array. Its ports go by polarisation, then column, then row, which runs fastest."""

    columns: int  # N1
    rows: int = 1  # N2
    polarisations: int = 1
    spacing: float | None = None  # in wavelengths
    is_declared: bool = True  # if not, only the number of ports is known, and they stand here as one line

    def __post_init__(self) -> None:
        _hold_plain_numbers(self)
        _check_counts("an array's columns, rows and polarisations", *self.sizes)
        _check_measure("the spacing of antennas", self.spacing)
        if not isinstance(self.is_declared, bool):
            raise AncinetError(f"is_declared must be True or False, got {self.is_declared!r}")
        if self.polarisations > 2:
            raise AncinetError(f"an array has 1 or 2 polarisations, got {self}")

    def __str__(self) -> str:
        return ",".join(map(str, self.sizes))

    @classmethod
    def undeclared(cls, ports: int) -> "Panel":
        """`ports` ports whose arrangement nobody has stated."""
        return cls(ports, is_declared=False)

    @classmethod
    def parse(cls, array: Any) -> "Panel":
        """From a panel, three numbers, or the text "N1,N2,P"."""
        if isinstance(array, Panel):
            return array
        try:
            columns, rows, polarisations = map(int, array.split(",")) if isinstance(array, str) else array
        except (TypeError, ValueError):
            raise AncinetError(f"--array must be N1,N2,P: columns, rows and polarisations, got {array}") from None
        _check_counts("an array's columns, rows and polarisations", columns, rows, polarisations)
        return cls(int(columns), int(rows), int(polarisations))

    @property
    def sizes(self) -> tuple[int, int, int]:
        """N1, N2 and P, as `--array` takes them."""
        return self.columns, self.rows, self.polarisations

    @property
    def ports(self) -> int:
        return math.prod(self.sizes)


@dataclass(frozen=True)
class Band:
    """The frequency axis: `subcarriers` evenly spaced points, from the lowest up. For precoders they are subbands.

    Data that was cut to a few delay rows has one point for each row, and `uncut` says how many there were.
    """

    subcarriers: int
    nulls: tuple[int, ...] = ()  # the sorted indices of those that hold no channel
    spacing_hz: float | None = None  # between neighbouring points
    carrier_hz: float | None = None
    uncut: int | None = None  # equals `subcarriers` for data over frequency; None for delay rows of unknown origin
    first_row: int = 0  # of the uncut delay rows, where the kept ones begin

    def __post_init__(self) -> None:
        _hold_plain_numbers(self)
        _check_counts("the number of subcarriers", self.subcarriers)
        _check_measure("the spacing of subcarriers", self.spacing_hz)
        _check_measure("the carrier", self.carrier_hz)
        with blame("null subcarriers must be a sequence of indices"):
            object.__setattr__(self, "nulls", tuple(map(_plain, self.nulls)))  # a link is hashed
        in_range = all(isinstance(index, Integral) and 0 <= index < self.subcarriers for index in self.nulls)
        if not in_range or list(self.nulls) != sorted(set(self.nulls)):
            raise AncinetError(f"null subcarriers must be distinct indices from 0 to {self.subcarriers - 1}, in order")
        if len(self.nulls) == self.subcarriers:
            raise AncinetError("every subcarrier is null")
        whole = self.subcarriers if self.uncut is None else self.uncut
        are_integers = isinstance(whole, Integral) and isinstance(self.first_row, Integral)
        if not (are_integers and self.subcarriers <= whole <= MAX_REPORT_ENTRIES and 0 <= self.first_row < whole):
            raise AncinetError(f"cannot keep {self.subcarriers} delay rows of {whole} from row {self.first_row}")

    @property
    def is_cut(self) -> bool:
        return self.uncut is not None and self.uncut > self.subcarriers


@dataclass(frozen=True)
class Link:
    """What both ends know before any report is sent."""

    panel: Panel
    band: Band
    receivers: int = 1  # a user's antennas, or the layers of its precoders
    interval_s: float | None = None  # between reports
    holds_precoders: bool = False

    def __post_init__(self) -> None:
        _hold_plain_numbers(self)
        _check_counts("a user's antennas or layers", self.receivers)
        if not (isinstance(self.panel, Panel) and isinstance(self.band, Band)):
            raise AncinetError("a link is made of a Panel and a Band")
        if not isinstance(self.holds_precoders, bool):
            raise AncinetError(f"holds_precoders must be True or False, got {self.holds_precoders!r}")
        _check_measure("the interval between reports", self.interval_s)
        if self.entries > MAX_REPORT_ENTRIES:
            raise AncinetError(f"a report of {self.entries:,} entries is over the limit of {MAX_REPORT_ENTRIES:,}")

    def __str__(self) -> str:
        panel = f"a {self.panel} array" if self.panel.is_declared else f"{self.panel.ports} ports"
        band = self.band
        if self.holds_precoders:
            return f"{panel}, {band.subcarriers} subbands, rank {self.receivers}"
        if band.uncut == band.subcarriers:
            points = f"{band.subcarriers} subcarriers" + (f" ({len(band.nulls)} null)" if band.nulls else "")
        else:
            points = f"{band.subcarriers} delay rows" + (f" of {band.uncut}" if band.uncut else "")
        return f"{panel}, {points}, {self.receivers} rx"

    @classmethod
    @lru_cache(16)
    def bare(cls, shape: tuple[int, ...], holds_precoders: bool = False) -> "Link":
        """All that a plain array's samples say: [delay, angle], or [subband, port]."""
        return cls(Panel.undeclared(shape[1]), Band(shape[0]), holds_precoders=holds_precoders)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Link":
        """Undo `as_dict`."""
        band = Band(**fields["band"] | {"nulls": tuple(fields["band"]["nulls"])})
        parts: dict[str, Any] = {"panel": Panel(**fields["panel"]), "band": band}
        return cls(**fields | parts)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)

    def with_band(self, **changes: Any) -> "Link":
        return replace(self, band=replace(self.band, **changes))

    @property
    def shape(self) -> tuple[int, int]:
        """Of one antenna's or layer's part of a report: frequency × port, which is also delay × angle."""
        return self.band.subcarriers, self.panel.ports

    @property
    def entries(self) -> int:
        """The complex numbers in one report."""
        return self.receivers * self.band.subcarriers * self.panel.ports

    @property
    def live_entries(self) -> int:
        """Those of them that are not on null subcarriers."""
        return self.receivers * (self.band.subcarriers - len(self.band.nulls)) * self.panel.ports
