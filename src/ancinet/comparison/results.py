"""What a comparison gives back, and the files that it writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from ancinet.comparison import tables
from ancinet.comparison.figure import comparison_figure
from ancinet.comparison.runs import Cell, Run, cells_of, measure_of
from ancinet.core.atomic import write_bytes
from ancinet.evaluation.figures import save_figure
from ancinet.evaluation.tables import Table


@dataclass(frozen=True, repr=False)
class Comparison:
    """It prints as its table. `notes` say how the scores were made, and what was unfair."""

    runs: Sequence[Run]
    notes: Sequence[str]
    title: str | None = None

    @property
    def measure(self) -> str:
        """The field of `Score` that is compared: nmse_db, or sgcs for precoders."""
        return measure_of(self.runs)

    @property
    def cells(self) -> list[Cell]:
        """The mean and deviation over seeds, for each method, ratio, budget of bits and CNR."""
        return cells_of(self.runs)

    def table(self) -> Table:
        """Methods down, and ratios or bits across. It has `latex()` and `text()`."""
        return tables.paper_table(self.cells, self.measure, self.notes)

    def figure(self) -> Figure:
        """The table as curves."""
        return comparison_figure(self.cells, self.measure, self.title)

    def __repr__(self) -> str:
        return self.table().text()


def write_results(comparison: Comparison, folder: Path) -> None:
    """The tables and the figure, in place of any earlier ones."""
    texts = {
        "table.tex": comparison.table().latex(),
        "table.csv": tables.number_table(comparison.cells, comparison.measure, comparison.notes).csv(),
        "runs.csv": tables.run_table(comparison.runs).csv(),
    }
    for name, text in texts.items():
        write_bytes(folder / name, text.encode(), force=True)
    figure = comparison.figure()
    for name in "figure.pdf", "figure.png":
        save_figure(figure, folder / name, force=True)
