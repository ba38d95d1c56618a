"""A comparison's means over seeds, against whatever varies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

from ancinet.comparison.runs import Cell, row_label
from ancinet.evaluation import figures
from ancinet.evaluation.scores import Score

PANELS_A_ROW = 3


def comparison_figure(cells: Sequence[Cell], measure: str, title: str | None) -> Figure:
    """Against bits or ratio, with a panel for each CNR. Where neither varies, against the CNR or else the method."""
    x = _axis(cells)
    seeds = max(len(cell.runs) for cell in cells)
    by_panel: dict[float | None, list[Score]] = {}
    for cell in cells:
        point = _point(cell, _label(cell, cells, x), measure, seeds)
        by_panel.setdefault(None if x == "cnr_db" else cell.cnr_db, []).append(point)
    rows = -(-len(by_panel) // PANELS_A_ROW)
    figure, all_axes = figures.panels(-(-len(by_panel) // rows), rows=rows)
    for axes, (cnr_db, points) in zip(all_axes, by_panel.items(), strict=False):
        figures.draw_scores(axes, points if x == "bits" else _without_bits(points), x, measure)
        if len(by_panel) > 1:
            axes.set_title(f"CNR {cnr_db:g} dB".replace("inf", "∞"), fontsize=10)
            axes.sharey(all_axes[0])
    all_axes[0].autoscale(axis="y", enable=x != figures.MODEL)
    for unused in all_axes[len(by_panel) :]:
        unused.remove()
    figures.move_legend_aside(figure)
    bars = f"one standard deviation over {seeds} seeds" if seeds > 1 else "95% intervals over the test users"
    figures.add_captions(figure, title, f"Bars are {bars}.")
    return figure


def _axis(cells: Sequence[Cell]) -> str:
    for name in "bits", "ratio", "cnr_db":
        if len({getattr(cell, name) for cell in cells} - {None}) > 1:
            return name
    return figures.MODEL


def _label(cell: Cell, cells: Sequence[Cell], x: str) -> str:
    if cell.bits is None and cell.bits_written:
        # Its length may vary with the CNR, and its curve must keep one name.
        return cell.method if x == "cnr_db" else f"{cell.method}, {cell.bits_written} bits"
    return cell.method if x == "ratio" else row_label(cell, cells)


def _without_bits(points: list[Score]) -> list[Score]:
    return [replace(point, bits=None) for point in points]


def _point(cell: Cell, label: str, measure: str, seeds: int) -> Score:
    """The cell as one score. With one seed, it keeps that run's interval over users."""
    fields: dict[str, Any] = {"model": label, "ratio": cell.ratio, "bits": cell.bits_written, measure: cell.mean}
    if seeds > 1:
        low, high = figures.INTERVALS[measure]
        deviation = cell.deviation or 0
        fields |= {low: cell.mean - deviation, high: cell.mean + deviation}
    return replace(cell.runs[0].score, **fields)
