"""Figures that are fit for a paper, and readable in grey: every curve has its own marker and dashes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ancinet.core.atomic import PathLike, atomic_output, check_output
from ancinet.core.errors import AncinetError, choose
from ancinet.evaluation.labels import families, ratio_text
from ancinet.evaluation.scores import PERFECT, Score

COLOURS = "#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777"
MARKERS = "os^Dv<P*X"
DASHES = "-", "--", "-.", ":"
FORMATS = ".png", ".pdf", ".svg"
SCORE_FIELDS = "nmse_db", "sgcs", "rate", "sum_rate", "throughput", "sum_throughput"
SWEPT = {
    "bits": "{:g} bits",
    "cnr_db": "{:g} dB",
    "snr_db": "SNR {:g} dB",
    "speed_kmh": "{:g} km/h",
    "ahead": "{:g} ahead",
    "age": "age {:g}",
}
TIME = "by_time"
MODEL = "model"
AGAINST = {  # the field for each name that users give
    "time": TIME,
    "age": "age",
    "ahead": "ahead",
    "speed": "speed_kmh",
    "bits": "bits",
    "cnr": "cnr_db",
    "snr": "snr_db",
    "ratio": "ratio",
    "model": MODEL,
}
INTERVALS = {
    "nmse_db": ("nmse_low_db", "nmse_high_db"),
    "sgcs": ("sgcs_low", "sgcs_high"),
    "throughput": ("throughput_low", "throughput_high"),
    "sum_throughput": ("sum_throughput_low", "sum_throughput_high"),
}
MOST_TICKS = 9
LEGEND_STYLE: dict[str, Any] = {"fontsize": 7.5, "handlelength": 3}
CROWDED = 6  # curves, above which a legend leaves its panel
AXIS_LABELS = {
    "cnr_db": "CNR (dB)",
    "bits": "bits a report",
    "ratio": "compression ratio",
    "nmse_db": "NMSE (dB)",
    "sgcs": "SGCS",
    "rate": "rate, one user (bit/s/Hz)",
    "sum_rate": "sum rate, four users (bit/s/Hz)",
    "snr_db": "SNR (dB)",
    "throughput": "throughput, one user (bit/s/Hz)",
    "sum_throughput": "sum throughput of a group (bit/s/Hz)",
    "speed_kmh": "speed (km/h)",
    "ahead": "predicted ahead (reports)",
    "age": "age (reports)",
    TIME: "report",
}

Curves = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # by label: the values of x, and those of y


def check_figure_path(path: PathLike, force: bool) -> None:
    """Refuse, before any work, a path where a figure could not be saved."""
    if Path(path).suffix.lower() not in FORMATS:
        raise AncinetError(f"a figure's name must end with one of {', '.join(FORMATS)}, got {path}")
    check_output(path, force)


def save_figure(figure: Figure, path: PathLike, force: bool = False) -> None:
    """Write PNG, PDF or SVG, as the path's suffix says."""
    import matplotlib

    check_figure_path(path, force)
    with atomic_output(path, force) as scratch, matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse type 3
        figure.savefig(scratch, dpi=130)


def panels(count: int, width: float = 4.8, rows: int = 1) -> tuple[Figure, list[Any]]:
    """A figure of `count` panels in each of `rows`, each `width` inches wide, and their axes."""
    figure = Figure((width * count, 3.9 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, count, squeeze=False).flat)


def _literal(text: str) -> str:
    """Matplotlib would take dollars for mathematics."""
    return text.replace("$", r"\$")


def _in_legend(label: str) -> str:
    """Matplotlib would hide a label that starts with an underscore."""
    return " " + _literal(label)


def add_captions(figure: Figure, title: str | None, footnote: str | None = None) -> None:
    """Put a `title` above all panels, and a small `footnote` below them."""
    if title:
        figure.suptitle(_literal(title), fontsize=11, wrap=True)
    if footnote:
        figure.supxlabel(_literal(footnote), fontsize=7.5, color="0.3", wrap=True)


def move_legend_aside(figure: Figure) -> None:
    """Where all panels have the same curves, put one legend beside them, in place of those that may hide a curve."""
    labels = [axes.get_legend_handles_labels()[1] for axes in figure.axes]
    if labels[0] and all(each == labels[0] for each in labels):
        for axes in figure.axes:
            axes.get_legend().remove()  # type: ignore[union-attr]
        handles = figure.axes[0].get_legend_handles_labels()[0]
        legend = figure.legend(handles=handles, loc="outside right center", frameon=False, **LEGEND_STYLE)
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)


def draw_curves(axes: Any, curves: Curves, x_label: str, y_label: str) -> None:
    """Draw labelled curves, with a grid and a legend."""
    for label, colour, marker, dashes in zip(curves, cycle(COLOURS), cycle(MARKERS), cycle(DASHES)):
        x, y = curves[label]
        style = {"color": colour, "marker": marker, "linestyle": dashes, "markersize": 4.5, "linewidth": 1.3}
        axes.plot(x, y, label=_in_legend(label), markevery=max(1, len(x) // 10), **style)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.88", linewidth=0.6)
    axes.legend(**LEGEND_STYLE)


def _label(score: Score, scores: Sequence[Score], x: str) -> str:
    """The model, and whatever else but `x` was swept."""
    label = score.model
    for name, form in SWEPT.items():
        values = {getattr(each, name) for each in scores} - {None}
        if name != x and len(values) > 1 and getattr(score, name) is not None:
            label += ", " + form.format(getattr(score, name)).replace("inf", "∞")
    return label


def _by_curve(scores: Sequence[Score], x: str, y: str) -> dict[str, list[Score]]:
    """The points of each curve in order, by its label."""
    by_label: dict[str, list[Score]] = {}
    for score in scores:
        by_label.setdefault(_label(score, scores, x), []).append(score)
    return {label: sorted(points, key=attrgetter(x, y)) for label, points in by_label.items()}


def _values(scores: Sequence[Score], name: str) -> list[float]:
    return [getattr(score, name) for score in scores]


def draw_scores(axes: Any, scores: Sequence[Score], x: str, y: str) -> None:
    """Field `y` against field `x`, with its intervals as bars: a curve for each model and value of what else varies."""
    scored = [score for score in scores if getattr(score, y) is not None]
    if x == MODEL:
        _draw_by_model(axes, scored, y)
        return
    drawn = [score for score in scored if getattr(score, x) is not None]
    if not drawn:
        raise AncinetError(f"there is nothing to plot against {AXIS_LABELS[x]}: none of these scores has a value of it")
    # Any codec without a ratio is a level to compare with. On the other axes, only perfect knowledge is.
    levels = [score for score in scored if getattr(score, x) is None and (x == "ratio" or score.model == PERFECT)]
    for score, dashes in zip(levels, cycle(DASHES)):
        label = _in_legend(_label(score, scores, x))
        axes.axhline(getattr(score, y), color="0.5", linewidth=1, linestyle=dashes, label=label)
    if x == "ratio":
        shared = families((score.model, score.ratio) for score in drawn)
        drawn = [replace(score, model=shared[score.model]) for score in drawn]
    places = _places(_values(drawn, x))
    curves = {}
    for (label, points), colour in zip(_by_curve(drawn, x, y).items(), cycle(COLOURS)):
        along = [places[value] for value in _values(points, x)]
        curves[label] = along, _values(points, y)
        if y in INTERVALS:
            low, high = (_values(points, end) for end in INTERVALS[y])
            axes.vlines(along, low, high, colour, linewidth=1, alpha=0.6)
    draw_curves(axes, curves, AXIS_LABELS[x], AXIS_LABELS[y])
    _set_ticks(axes, x, places)


def _places(values: Sequence[float]) -> dict[float, float]:
    """Where each value lies on its axis, in order. Infinity lies a step beyond the others."""
    finite = sorted(set(values) - {math.inf})
    places = {value: value for value in finite}
    if math.inf in values:
        step = (finite[-1] - finite[0]) / min(len(finite) - 1, 4) if len(finite) > 1 else 10
        places[math.inf] = max(finite, default=0) + step
    return places


def _set_ticks(axes: Any, x: str, places: dict[float, float]) -> None:
    if x == "ratio":
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(places), map(ratio_text, places))
        axes.minorticks_off()
    elif math.inf in places:
        finite = list(places)[:-1]
        ticked = finite[:: 1 + len(finite) // MOST_TICKS]
        axes.set_xticks([*ticked, places[math.inf]], [*(f"{value:g}".replace("-", "−") for value in ticked), "∞"])
    elif x == "bits" and max(places) >= 12 * min(places):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    elif x in ("age", "ahead", "bits"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_by_model(axes: Any, scores: Sequence[Score], y: str) -> None:
    """A line of the chart for each score, where there is no sweep to draw it along."""
    lines = range(len(scores))
    if y in INTERVALS:
        low, high = (_values(scores, end) for end in INTERVALS[y])
        axes.hlines(lines, low, high, COLOURS[1], linewidth=1.3)
    axes.plot(_values(scores, y), lines, "o", color=COLOURS[1], markersize=4.5)
    axes.set_yticks(lines, [_literal(_label(score, scores, MODEL)) for score in scores], fontsize=8.5)
    axes.set(xlabel=AXIS_LABELS[y], ylim=(len(scores) - 0.5, -0.5))
    axes.grid(color="0.88", linewidth=0.6)


def draw_over_time(axes: Any, scores: Sequence[Score]) -> None:
    """Each score's SGCS or NMSE at every report, in the band of its interval. The warm-up is shaded."""
    drawn = [score for score in _at_one_snr(scores) if score.by_time]
    if not drawn:
        raise AncinetError("there is nothing to plot against time: the data has no time axis")
    if drawn[0].warm_up:
        axes.axvspan(0.5, drawn[0].warm_up + 0.5, color="0.93", linewidth=0, label=" warm-up")
    curves = {}
    for score, colour in zip(drawn, cycle(COLOURS)):
        mean, low, high = np.array([score.by_time, score.by_time_low, score.by_time_high], float)
        reports = range(1, len(mean) + 1)
        axes.fill_between(reports, low, high, color=colour, alpha=0.13, linewidth=0)
        curves[_label(score, drawn, TIME)] = reports, mean
    draw_curves(axes, curves, AXIS_LABELS[TIME], AXIS_LABELS["nmse_db" if drawn[0].sgcs is None else "sgcs"])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _sweeps_bits(scores: Sequence[Score]) -> bool:
    """Whether some model was scored at more than one budget."""
    budgets: dict[str, set[int]] = {}
    for score in scores:
        if score.bits:
            budgets.setdefault(score.model, set()).add(score.bits)
    return any(len(of_model) > 1 for of_model in budgets.values())


def _varies(scores: Sequence[Score], name: str) -> bool:
    return len(set(_values(scores, name)) - {None}) > 1


def _swept(scores: Sequence[Score]) -> str:
    for name in "speed_kmh", "age", "ahead":
        if _varies(scores, name):
            return name
    if _sweeps_bits(scores):
        return "bits"
    for name in "snr_db", "cnr_db":
        if _varies(scores, name):
            return name
    if any(score.by_time for score in scores):
        return TIME
    return "ratio" if _varies(scores, "ratio") else MODEL


def _at_one_snr(scores: Sequence[Score]) -> Sequence[Score]:
    """The scores at the first SNR, if the others only repeat their SGCS, as they do at a fixed rank."""
    first = [score for score in scores if score.snr_db == scores[0].snr_db]
    return first if {score.sgcs for score in first} == {score.sgcs for score in scores} else scores


def score_figure(scores: Sequence[Score], against: str | None = None, title: str | None = None) -> Figure:
    """A panel for each kind of score, `against` one of `AGAINST`.

    By default that is the first to vary of speed, age, ahead, bits, SNR, CNR, time and ratio, and otherwise the model.
    """
    x = _swept(scores) if against is None else choose(AGAINST, against, "axis for --against")
    if x == TIME:
        figure, (axes,) = panels(1, width=6.4)
        draw_over_time(axes, scores)
    else:
        fields = [name for name in SCORE_FIELDS if any(getattr(score, name) is not None for score in scores)]
        if "throughput" in fields:
            fields.remove("rate")
        figure, all_axes = panels(len(fields))
        for axes, name in zip(all_axes, fields, strict=True):
            draw_scores(axes, _at_one_snr(scores) if name == "sgcs" and x != "snr_db" else scores, x, name)
    if len(figure.axes[0].lines) > CROWDED:
        move_legend_aside(figure)
    add_captions(figure, title)
    return figure
