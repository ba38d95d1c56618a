"""Scores as tables: rounded to be read, whole for CSV and JSON, or one field by two others."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import fields

from ancinet.evaluation.scores import SERIES_FIELDS, TIME_FIELDS, Score
from ancinet.evaluation.tables import Table, count


def _costs(parameters: int | None, multiply_adds: int | None) -> str | None:
    return None if parameters is None else f"{count(parameters)} / {count(multiply_adds)}"


def _number(value: float | None, digits: int) -> str | None:
    return None if value is None else f"{value:.{digits}f}"


def _margin(mean: float | None, high: float | None, digits: int) -> str | None:
    return None if mean is None or high is None else f"{mean:.{digits}f} ± {high - mean:.{digits}f}"


def _feedback(score: Score) -> str | None:
    if score.bits:
        return f"{score.bits} bits"
    if score.codeword_size:
        return f"{score.codeword_size} floats"
    return None


def _percentiles(score: Score) -> str | None:
    if score.nmse_db is None:
        return None
    return f"{score.nmse_p5_db:.1f} / {score.nmse_p50_db:.1f} / {score.nmse_p95_db:.1f}"


def _layers(score: Score) -> str | None:
    return " / ".join(f"{sgcs:.3f}" for sgcs in score.sgcs_by_layer) if len(score.sgcs_by_layer) > 1 else None


def _gain(score: Score) -> str | None:
    percent = _margin(score.gain_percent, score.gain_high_percent, 1)
    if percent and score.baseline_bits not in (None, score.bits):
        return f"{percent} (over {score.baseline_bits} bits)"
    return percent


def _loss(score: Score) -> str | None:
    if score.loss is None:
        return None
    return f"{100 * score.loss:g}%" if score.told else f"{100 * score.loss:g}%, untold"


_COLUMNS: dict[str, Callable[[Score], str | None]] = {
    "model": lambda s: s.model,
    "CNR dB": lambda s: None if s.cnr_db is None else f"{s.cnr_db:g}",
    "SNR dB": lambda s: None if s.snr_db is None else f"{s.snr_db:g}",
    "km/h": lambda s: None if s.speed_kmh is None else f"{s.speed_kmh:g}",
    "feedback": _feedback,
    "ahead": lambda s: _number(s.ahead, 0),
    "age": lambda s: _number(s.age, 0),
    "lost": _loss,
    "rank": lambda s: None if s.rank is None else f"{s.rank:.3g}",
    "NMSE dB": lambda s: _margin(s.nmse_db, s.nmse_high_db, 2),
    "5 / 50 / 95%": _percentiles,
    "ρ": lambda s: _number(s.rho, 3),
    "SGCS": lambda s: _margin(s.sgcs, s.sgcs_high, 3),
    "by layer": _layers,
    "throughput": lambda s: _margin(s.throughput, s.throughput_high, 2),
    "sum throughput": lambda s: _margin(s.sum_throughput, s.sum_throughput_high, 2),
    "gain %": _gain,
    "rate": lambda s: _number(s.rate, 2) if s.throughput is None else None,
    "sum rate": lambda s: _number(s.sum_rate, 2),
    "handset par. / MAC": lambda s: _costs(s.handset_parameters, s.handset_multiply_adds),
    "base station par. / MAC": lambda s: _costs(s.base_station_parameters, s.base_station_multiply_adds),
}


def readable_table(scores: Sequence[Score]) -> Table:
    """Rounded, with only the columns that apply."""
    columns = {name: [cell(score) for score in scores] for name, cell in _COLUMNS.items()}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    if all(score.rank in (None, 1) for score in scores):
        columns.pop("rank", None)
    rows = [[cell or "" for cell in row] for row in zip(*columns.values(), strict=True)]
    return Table(list(columns), rows, notes_of(scores))


def notes_of(scores: Sequence[Score]) -> list[str]:
    """What makes a table of `scores` unfair, if anything does."""
    return list(dict.fromkeys(score.note for score in scores if score.note))


def _field_names(scores: Sequence[Score]) -> list[str]:
    """All of them, less the note and those about time if none of `scores` has them."""
    unused = {name for name in (*TIME_FIELDS, "note") if all(getattr(score, name) is None for score in scores)}
    return [field.name for field in fields(Score) if field.name not in unused]


def full_table(scores: Sequence[Score]) -> Table:
    """Every field of every score that fits in a cell, unrounded."""
    names = [name for name in _field_names(scores) if name not in SERIES_FIELDS]
    return Table(names, [[getattr(score, name) for name in names] for score in scores])


def pivot(
    scores: Sequence[Score],
    corner: str,
    row: Callable[[Score], str],
    column: Callable[[Score], str],
    value: str = "nmse_db",
) -> Table:
    """One field of the scores, by two of their properties."""
    digits = 3 if value == "sgcs" else 2
    columns = list(dict.fromkeys(map(column, scores)))
    by_row: dict[str, dict[str, str | None]] = {}
    for score in scores:
        cells = by_row.setdefault(row(score), {})
        cells[column(score)] = _number(getattr(score, value), digits)
    rows = [[name, *(cells.get(each) or "" for each in columns)] for name, cells in by_row.items()]
    return Table([corner, *columns], rows, notes_of(scores))


def by_cnr_table(scores: Sequence[Score]) -> Table:
    """NMSE in dB, with a row for each model and a column for each CNR."""
    return pivot(scores, "NMSE (dB)", lambda score: score.model, lambda score: f"CNR {score.cnr_db:g} dB")


def as_json(scores: Sequence[Score]) -> str:
    """A list of rows. JSON has no infinity, so a noise-free CNR is the string "inf"."""
    names = _field_names(scores)
    rows = [{name: getattr(score, name) for name in names} for score in scores]
    for row in rows:
        if row["cnr_db"] == math.inf:
            row["cnr_db"] = "inf"
    return json.dumps(rows, indent=2, allow_nan=False)
