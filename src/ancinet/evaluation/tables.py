"""A table of any cells, as plain text, CSV or LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from ancinet.evaluation.latex import escaped

GAP = "  "  # between the columns of plain text


class Best(str):
    """A cell that is set in bold."""


@dataclass(frozen=True)
class Table:
    """Rows of cells, each as long as the header. `notes` go under it, and a rule above each row in `breaks`."""

    header: list[str]
    rows: list[list[Any]]
    notes: Sequence[str] = ()
    breaks: Sequence[int] = ()

    def csv(self) -> str:
        """Comma-separated text that is safe to open in a spreadsheet. Notes are in the first row of a last column."""
        rows = [self.header, *self.rows]
        if self.notes:
            notes = chain(["note", "; ".join(self.notes)], repeat(""))
            rows = [[*row, note] for row, note in zip(rows, notes, strict=False)]
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        for row in rows:
            writer.writerow(map(_inert, row))
        return out.getvalue()

    def latex(self) -> str:
        """A `tabular` that needs the booktabs package, and then a paragraph of its notes."""
        alignment = "l" + "r" * (len(self.header) - 1)
        lines = [r"\begin{tabular}{" + alignment + "}", r"\toprule", _latex_row(self.header)]
        for index, row in enumerate(self.rows):
            if index == 0 or index in self.breaks:
                lines.append(r"\midrule")
            lines.append(_latex_row(row))
        lines += [r"\bottomrule", r"\end{tabular}"]
        if self.notes:
            lines.append(r"\par\smallskip{\footnotesize " + escaped("; ".join(self.notes)) + r".\par}")
        return "\n".join([*lines, ""])

    def text(self) -> str:
        """Aligned plain text, with a star for bold."""
        rows = [[_starred(cell) for cell in row] for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for index, (first, *others) in enumerate(rows, start=-1):
            if index == 0 or index in self.breaks:
                lines.append("-" * (sum(widths) + len(GAP) * (len(widths) - 1)))
            lines.append(GAP.join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip())
        return "\n".join([*lines, *self.notes])


def _starred(cell: Any) -> str:
    return f"{cell}*" if isinstance(cell, Best) else f"{cell} "


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from taking a model's name for a formula, or one such as 1/16 for a date."""
    if not isinstance(cell, str) or re.fullmatch(r"-[\d.]+", cell):
        return cell
    is_formula = cell.startswith(tuple("\t\r")) or cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if is_formula or re.fullmatch(r"\d+[/-]\d+", cell) else cell


def _latex_row(row: list[Any]) -> str:
    cells = [r"\textbf{\boldmath " + escaped(cell) + "}" if isinstance(cell, Best) else escaped(cell) for cell in row]
    return " & ".join(cells) + r" \\"


def count(value: int | None) -> str:
    """12,345,678 as 12.3M."""
    if value is None:
        return "varies"
    if value >= 999_500:  # which would round to 1000k
        return f"{value / 1e6:.3g}M"
    if value >= 1000:
        return f"{value / 1e3:.3g}k"
    return str(value)
