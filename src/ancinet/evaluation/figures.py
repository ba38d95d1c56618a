"""Figures that are fit for a paper, and readable in grey: every curve has its own marker and dashes."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ancinet.core.atomic import PathLike, atomic_output, check_output
from ancinet.core.errors import AncinetError
from ancinet.csi.metrics import decibels
from ancinet.csi.transforms import power_profile
from ancinet.evaluation.scores import PERFECT, Score

COLOURS = "#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777"
MARKERS, DASHES = "os^Dv<P*X", ("-", "--", "-.", ":")
FORMATS = ".png", ".pdf", ".svg"
FLOOR_DB = -45
AXIS_LABELS = {
    "cnr_db": "CNR (dB)",
    "bits": "bits a sample",
    "nmse_db": "NMSE (dB)",
    "sgcs": "SGCS",
    "rate": "rate, one user (bit/s/Hz)",
    "sum_rate": "sum rate, four users (bit/s/Hz)",
}

Curves = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def check_figure_path(path: PathLike, force: bool) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise AncinetError(f"a figure's name must end with one of {', '.join(FORMATS)}, got {path}")
    check_output(path, force)


def save_figure(figure: Figure, path: PathLike, force: bool = False) -> None:
    import matplotlib

    check_figure_path(path, force)
    with atomic_output(path, force) as scratch, matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse type 3
        figure.savefig(scratch, dpi=130)


def panels(count: int, width: float = 4.8) -> tuple[Figure, list[Any]]:
    figure = Figure((width * count, 3.9), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def draw_curves(axes: Any, curves: Curves, x_label: str, y_label: str) -> None:
    for (label, (x, y)), colour, marker, dashes in zip(curves.items(), cycle(COLOURS), cycle(MARKERS), cycle(DASHES)):
        style = {"color": colour, "marker": marker, "linestyle": dashes, "markersize": 4.5, "linewidth": 1.3}
        axes.plot(x, y, label=" " + label.replace("$", r"\$"), markevery=max(1, len(x) // 10), **style)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.88", linewidth=0.6)
    axes.legend(fontsize=7.5, handlelength=3)


def draw_scores(axes: Any, scores: Sequence[Score], x: str, y: str) -> None:
    """Field `y` against `x`, which is cnr_db or bits: a curve for each model and value of the other."""
    other = "bits" if x == "cnr_db" else "cnr_db"
    drawn = [s for s in scores if getattr(s, y) is not None and getattr(s, x) not in (None, math.inf)]
    several = len({getattr(score, other) for score in drawn} - {None}) > 1
    points: dict[str, list[tuple[float, float]]] = {}
    for score in drawn:
        value = getattr(score, other)
        detail = f", {value:g} {'bits' if other == 'bits' else 'dB'}" if several and value is not None else ""
        points.setdefault(score.model + detail, []).append((getattr(score, x), getattr(score, y)))
    if not points:
        raise AncinetError("there is nothing to plot: sweep finite CNRs or budgets of bits")
    for score in scores:
        if score.model == PERFECT and getattr(score, y) is not None:
            axes.axhline(getattr(score, y), color="0.5", linewidth=1, label=f" {PERFECT}")
    curves = {label: ([p[0] for p in sorted(pairs)], [p[1] for p in sorted(pairs)]) for label, pairs in points.items()}
    draw_curves(axes, curves, AXIS_LABELS[x], AXIS_LABELS[y])
    budgets = [score.bits or 1 for score in drawn]
    if x == "bits" and max(budgets) >= 12 * min(budgets):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")


def score_figure(scores: Sequence[Score]) -> Figure:
    """A panel for each kind of score: against bits if several budgets were swept, and otherwise against CNR."""
    swept = any(a.model == b.model and a.bits and b.bits and a.bits != b.bits for a in scores for b in scores)
    swept = swept or all(score.cnr_db in (None, math.inf) for score in scores)
    fields = [
        name for name in ("nmse_db", "sgcs", "rate", "sum_rate") if any(getattr(s, name) is not None for s in scores)
    ]
    figure, all_axes = panels(len(fields))
    for axes, name in zip(all_axes, fields, strict=True):
        draw_scores(axes, scores, "bits" if swept else "cnr_db", name)
    return figure


def _draw_channels(figure: Any, channels: Mapping[str, np.ndarray], peak: float | None) -> None:
    all_axes = figure.subplots(1, len(channels), sharey=True, squeeze=False)[0]
    for axes, (title, channel) in zip(all_axes, channels.items(), strict=True):
        magnitude = np.abs(channel).astype(np.float64)
        image = axes.imshow(
            2 * decibels(magnitude / (peak or magnitude.max() or 1)), vmin=FLOOR_DB, vmax=0, aspect="auto"
        )
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("angle")
    all_axes[0].set_ylabel("delay")
    figure.colorbar(image, ax=all_axes, label="magnitude (dB)", pad=0.015)


def channel_figure(channels: Mapping[str, np.ndarray]) -> Figure:
    """Channels [delay, angle] side by side, on the first one's scale."""
    figure = Figure((2.7 * len(channels) + 1.1, 3.1), layout="constrained")
    _draw_channels(figure, channels, float(np.abs(next(iter(channels.values()))).max()))
    return figure


def data_figure(channels: np.ndarray) -> Figure:
    """The first samples, and the mean delay and angle profiles of all."""
    figure = Figure((11, 6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    _draw_channels(top, {f"sample {index}": channel for index, channel in enumerate(channels[:4])}, None)
    for axis, (axes, name) in enumerate(zip(bottom.subplots(1, 2), ("delay", "angle"), strict=True), start=1):
        axes.plot(np.maximum(decibels(power_profile(channels, axis)), -80), "k.-")
        axes.set(xlabel=name, ylabel="mean share of energy (dB)")
        axes.grid(color="0.88")
    return figure
