"""Scores as tables: for the terminal, JSON, CSV and LaTeX."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from ancinet.evaluation.scores import Score


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]

    def csv(self) -> str:
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows(
            [_inert(cell) for cell in row] for row in [self.header, *self.rows]
        )
        return out.getvalue()

    def latex(self) -> str:
        """A `tabular` that needs the booktabs package."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [self.header, *self.rows])
        begin = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from taking a model's name for a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if is_formula else cell


_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "ρ": r"$\rho$"}
_LATEX |= {"±": r"$\pm$", "×": r"$\times$", "<": "$<$", ">": "$>$", "[": "{[}"} | {c: "\\" + c for c in "&%$#_{}"}


def _latex(cell: Any) -> str:
    return re.sub(r"(?<![\w.])-(?=\d)", "$-$", "".join(_LATEX.get(c, c) for c in str(cell)))


def count(value: int | None) -> str:
    """12,345,678 as 12.3M."""
    if value is None:
        return "varies"
    return f"{value / 1e6:.3g}M" if value >= 999_500 else f"{value / 1e3:.3g}k" if value >= 1000 else str(value)


def _costs(parameters: int | None, multiply_adds: int | None) -> str | None:
    return None if parameters is None else f"{count(parameters)} / {count(multiply_adds)}"


def _number(value: float | None, digits: int) -> str | None:
    return None if value is None else f"{value:.{digits}f}"


def _margin(mean: float | None, high: float | None, digits: int) -> str | None:
    return None if mean is None or high is None else f"{mean:.{digits}f} ± {high - mean:.{digits}f}"


_COLUMNS: dict[str, Callable[[Score], str | None]] = {
    "model": lambda s: s.model,
    "CNR dB": lambda s: None if s.cnr_db is None else f"{s.cnr_db:g}",
    "feedback": lambda s: f"{s.bits} bits" if s.bits else f"{s.codeword_size} floats" if s.codeword_size else None,
    "NMSE dB": lambda s: _margin(s.nmse_db, s.nmse_high_db, 2),
    "5 / 50 / 95%": lambda s: (
        None if s.nmse_db is None else f"{s.nmse_p5_db:.1f} / {s.nmse_p50_db:.1f} / {s.nmse_p95_db:.1f}"
    ),
    "ρ": lambda s: _number(s.rho, 3),
    "SGCS": lambda s: _margin(s.sgcs, s.sgcs_high, 3),
    "rate": lambda s: _number(s.rate, 2),
    "sum rate": lambda s: _number(s.sum_rate, 2),
    "handset par. / MAC": lambda s: _costs(s.handset_parameters, s.handset_multiply_adds),
    "base station par. / MAC": lambda s: _costs(s.base_station_parameters, s.base_station_multiply_adds),
}


def readable_table(scores: Sequence[Score]) -> Table:
    """Rounded, with only the columns that apply."""
    columns = {name: [cell(score) for score in scores] for name, cell in _COLUMNS.items()}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(list(columns), [[cell or "" for cell in row] for row in zip(*columns.values(), strict=True)])


def full_table(scores: Sequence[Score]) -> Table:
    return Table([field.name for field in fields(Score)], [list(asdict(score).values()) for score in scores])


def pivot(
    scores: Sequence[Score],
    corner: str,
    row: Callable[[Score], str],
    column: Callable[[Score], str],
    value: str = "nmse_db",
) -> Table:
    """One field of the scores, by two of their properties."""
    cells = {
        (row(score), column(score)): _number(getattr(score, value), 3 if value == "sgcs" else 2) for score in scores
    }
    rows, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    return Table([corner, *columns], [[name, *(cells.get((name, each)) or "" for each in columns)] for name in rows])


def by_cnr_table(scores: Sequence[Score]) -> Table:
    return pivot(scores, "NMSE (dB)", lambda score: score.model, lambda score: f"CNR {score.cnr_db:g} dB")


def as_json(scores: Sequence[Score]) -> str:
    """A list of rows. JSON has no infinity, so a noise-free CNR is the string "inf"."""
    rows = [asdict(score) | ({"cnr_db": "inf"} if score.cnr_db == math.inf else {}) for score in scores]
    return json.dumps(rows, indent=2, allow_nan=False)
