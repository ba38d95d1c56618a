"""The table that papers print: methods down, ratios or bits across, and a block of rows for each CNR."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ancinet.comparison.runs import Cell, Run, row_label
from ancinet.evaluation.fairness import budget_of, is_trained_network, start_of
from ancinet.evaluation.figures import AXIS_LABELS
from ancinet.evaluation.labels import ratio_text
from ancinet.evaluation.score_tables import full_table
from ancinet.evaluation.tables import Best, Table

DIGITS = {"nmse_db": 2, "sgcs": 3}
RECORDED = "samples_seen", "learning_rate", "learned_nothing"  # what runs.csv takes from a model's record


class _Grid(NamedTuple):
    columns: list[str]
    blocks: dict[str, dict[str, dict[str, Cell]]]  # by CNR, by row and by column


def _grid(cells: Sequence[Cell]) -> _Grid:
    """CNRs go across in place of a lone column."""
    columns = list(dict.fromkeys(_feedback(cell, cells) for cell in sorted(cells, key=_column_order)))
    cnrs = list(dict.fromkeys(f"CNR {cell.cnr_db:g} dB" for cell in cells))
    are_cnrs_across = len(columns) == 1 and len(cnrs) > 1
    blocks: dict[str, dict[str, dict[str, Cell]]] = {}
    for cell in cells:
        cnr = f"{cell.cnr_db:g}"
        block = blocks.setdefault("" if are_cnrs_across else cnr, {})
        column = f"CNR {cnr} dB" if are_cnrs_across else _feedback(cell, cells)
        block.setdefault(row_label(cell, cells), {})[column] = cell
    return _Grid(cnrs if are_cnrs_across else columns, blocks)


def _feedback(cell: Cell, cells: Sequence[Cell]) -> str:
    if cell.bits:
        return f"{cell.bits} bits"
    if cell.ratio:
        return f"ratio {ratio_text(cell.ratio)}"
    # It sends bits where the others send floats, so it has a column of its own. Their number may depend on the CNR.
    lengths = sorted({each.bits_written or 0 for each in cells if each.method == cell.method})
    return f"{lengths[0]} to {lengths[-1]} bits" if len(lengths) > 1 else f"{lengths[0]} bits"


def _column_order(cell: Cell) -> tuple[int, float]:
    if cell.ratio and not cell.bits:
        return 0, -cell.ratio
    return 1, cell.bits or cell.bits_written or 0


def paper_table(cells: Sequence[Cell], measure: str, notes: Sequence[str]) -> Table:
    """Rounded means ± deviations, with the best of each column in bold."""
    columns, blocks = _grid(cells)
    rows: list[list[str]] = []
    breaks = []
    for cnr, block in blocks.items():
        breaks.append(len(rows))
        for label, row in block.items():
            texts = []
            for column in columns:
                rivals = [other[column] for other in block.values() if column in other]
                texts.append(_text(row[column], rivals, measure) if column in row else "")
            rows.append([label, cnr, *texts] if len(blocks) > 1 else [label, *texts])
    header = [AXIS_LABELS[measure], "CNR (dB)"] if len(blocks) > 1 else [AXIS_LABELS[measure]]
    return Table([*header, *columns], rows, notes, breaks)


def _text(cell: Cell, rivals: list[Cell], measure: str) -> str:
    """Means that print alike are all the best. One without a rival is not."""
    digits = DIGITS[measure]
    text = f"{cell.mean:.{digits}f}" + ("" if cell.deviation is None else f" ± {cell.deviation:.{digits}f}")
    best = (max if measure == "sgcs" else min)(rival.mean for rival in rivals)
    return Best(text) if len(rivals) > 1 and round(cell.mean, digits) == round(best, digits) else text


def number_table(cells: Sequence[Cell], measure: str, notes: Sequence[str]) -> Table:
    """`paper_table` for a spreadsheet: unrounded numbers, with each deviation in a column of its own."""
    columns, blocks = _grid(cells)
    header = ["method", "cnr_db"] if len(blocks) > 1 else ["method"]
    for column in columns:
        header += [f"{measure} at {column}", f"deviation at {column}"]
    rows = []
    for cnr, block in blocks.items():
        for label, row in block.items():
            numbers: list[Any] = [label, float(cnr)] if len(blocks) > 1 else [label]
            for column in columns:
                numbers += [row[column].mean, row[column].deviation] if column in row else [None, None]
            rows.append(numbers)
    return Table(header, rows, notes)


def run_table(runs: Sequence[Run]) -> Table:
    """A row for each seed: how it was trained, and every field of its score."""
    scores = full_table([run.score for run in runs])
    header = ["seed", "bits_allowed", "file", "start", "budget", *RECORDED]
    rows = []
    for run, (method, *fields) in zip(runs, scores.rows, strict=True):
        record = run.codec.record
        budget = budget_of(record) if is_trained_network(run.codec) else None
        outcome = [record.get(name) for name in RECORDED]
        rows.append([method, run.seed, run.bits, run.file, start_of(record), budget, *outcome, *fields])
    return Table(["method", *header, *scores.header[1:]], rows)
