"""The scores of a comparison, run by run and as means over seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ancinet.codecs.base import Codec
from ancinet.evaluation.labels import ratio_text
from ancinet.evaluation.scores import Score


@dataclass(frozen=True)
class Run:
    """One model at one CNR and budget of bits. A ready model has no `seed`."""

    method: str
    ratio: float | None
    bits: int | None  # the budget of a report; `score.bits` is what was written
    seed: int | None
    score: Score
    codec: Codec = field(repr=False)
    file: str | None  # in the folder's models/


class Cell(NamedTuple):
    """The runs of one method, ratio, budget and CNR. `mean` and `deviation` are over seeds, in the score's unit."""

    method: str
    ratio: float | None
    bits: int | None
    cnr_db: float | None
    mean: float
    deviation: float | None  # the sample's standard deviation; None for one run
    runs: tuple[Run, ...]

    @property
    def bits_written(self) -> int | None:
        """For a report, or None for float codewords."""
        written = [run.score.bits for run in self.runs if run.score.bits]
        return round(statistics.fmean(written)) if written else None


def measure_of(runs: Sequence[Run]) -> str:
    """The field of `Score` that is compared: nmse_db, or sgcs for precoders."""
    return "nmse_db" if runs[0].score.sgcs is None else "sgcs"


def cells_of(runs: Sequence[Run]) -> list[Cell]:
    """The means over seeds, in the order of `runs`."""
    groups: dict[tuple[str, float | None, int | None, float | None], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.method, run.ratio, run.bits, run.score.cnr_db), []).append(run)
    cells = []
    for place, seeds in groups.items():
        values = [getattr(run.score, measure_of(runs)) for run in seeds]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        cells.append(Cell(*place, statistics.fmean(values), deviation, tuple(seeds)))
    return cells


def row_label(cell: Cell, cells: Sequence[Cell]) -> str:
    """The cell's method. Where bits go across, it gets its ratio too, if the ratios differ."""
    if cell.bits and cell.ratio and len({each.ratio for each in cells} - {None}) > 1:
        return f"{cell.method}, {ratio_text(cell.ratio)}"
    return cell.method
