"""Score every model of a comparison on the same noisy test users, and say how that was done."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ancinet.codecs.base import Codec
from ancinet.comparison.data import Split
from ancinet.comparison.options import CompareOptions
from ancinet.comparison.plan import Entrant
from ancinet.comparison.runs import Cell, Run, cells_of
from ancinet.comparison.silence import silenced
from ancinet.evaluation import fairness
from ancinet.evaluation.labels import families, ratio_text
from ancinet.evaluation.scores import Score
from ancinet.evaluation.sweep import evaluate
from ancinet.evaluation.tally import ratio_of
from ancinet.training.run import plain


def scores_of(
    entrants: Sequence[Entrant],
    codecs: Mapping[str, Codec],
    data: Split,
    options: CompareOptions,
    on_progress: Callable[[float, str], None] | None = None,
) -> list[Score]:
    """What `evaluate` gives for the entrants' `codecs`, by name. Its note is silenced: it knows nothing of seeds."""
    task = {name: getattr(options, name) for name in ("cnr", "noise", "samples", "seed", "rank", "subbands")}
    if any(codec.task == "precoder" for codec in codecs.values()):
        task["precoders"] = True  # for those too that are scored apart from such a codec
    by_budgets: dict[tuple[int | None, ...], dict[str, Codec]] = {}
    for entrant in entrants:
        by_budgets.setdefault(entrant.budgets, {})[entrant.name] = codecs[entrant.name]
    scores = []
    for index, (budgets, models) in enumerate(by_budgets.items()):

        def report(done: float, index: int = index) -> None:
            if on_progress:
                on_progress((index + done) / len(by_budgets), "scoring")

        with silenced(fairness.log):
            scores += evaluate(models, data.test, bits=budgets, on_progress=report, **task)
    return scores


def runs_of(entrants: Sequence[Entrant], codecs: Mapping[str, Codec], scores: Sequence[Score]) -> list[Run]:
    """Each entrant's `scores`, under its method's label. Ready models that differ only in ratio share one."""
    ratios = [_ratio(entrant, codecs[entrant.name]) for entrant in entrants]
    shared = families((each.method.label, ratio) for each, ratio in zip(entrants, ratios, strict=True))
    note = fairness.fairness_note((shared[each.method.label], codecs[each.name]) for each in entrants)
    runs = []
    for entrant, ratio in zip(entrants, ratios, strict=True):
        label = shared[entrant.method.label]
        file = f"{entrant.name}.safetensors" if entrant.job else None
        own = [replace(score, model=label, note=note) for score in scores if score.model == entrant.name]
        for cnr_db in dict.fromkeys(score.cnr_db for score in own):
            for bits in entrant.budgets:
                score = _within(bits, [score for score in own if score.cnr_db == cnr_db])
                runs.append(Run(label, ratio, bits, entrant.seed, score, codecs[entrant.name], file))
    return runs


def _ratio(entrant: Entrant, codec: Codec) -> float | None:
    """As it was asked for, or else a model's own. One whose length is counted in bits has none."""
    if entrant.size.ratio:
        return float(entrant.size.ratio)
    return None if entrant.size.bits or codec.default_bits else ratio_of(codec, codec.codeword_size)


def _within(bits: int | None, scores: list[Score]) -> Score:
    """The score of a budget. A codebook writes the longest report that fits, so two budgets may share one."""
    fitting = [score for score in scores if bits is None or (score.bits or 0) <= bits]
    return max(fitting, key=lambda score: score.bits or 0)


def notes_on(runs: Sequence[Run], data: Split, options: CompareOptions) -> list[str]:
    """What a reader of the table must know. What makes it unfair, if anything does, comes last."""
    first = runs[0].score
    cells = cells_of(runs)
    notes = [f"{first.samples:,} test users {data.test_users}{_conditions(cells, options)}"]
    if any(cell.deviation is not None for cell in cells):
        notes.append(f"mean ± standard deviation over {options.seeds} seeds")
    trained = [run.codec for run in runs if run.file and fairness.is_trained_network(run.codec)]
    budgets = {fairness.budget_of(codec.record) for codec in trained}
    if len(budgets) == 1:
        start = " from a random start" if all(codec.record.get("start") == "random" for codec in trained) else ""
        notes.append(f"the networks trained here had {budgets.pop()} each{start}")
    if options.train_cnr is not None and any(run.file for run in runs):
        notes.append(f"trained at CNR {plain(options.train_cnr)} dB")
    short = [cell for cell in cells if cell.bits and cell.bits_written != cell.bits]
    notes += dict.fromkeys(f"{cell.method} writes {cell.bits_written} of {cell.bits} bits" for cell in short)
    return [*notes, first.note] if first.note else notes


def _conditions(cells: Sequence[Cell], options: CompareOptions) -> str:
    """Whatever all cells share, and so may have no row or column."""
    conditions = []
    cnrs = {cell.cnr_db for cell in cells}
    if len(cnrs) == 1:
        conditions.append(f"CNR {cnrs.pop():g} dB" if cells[0].runs[0].score.noise else "no noise")
    if options.noise != "gaussian":
        conditions.append(f"{options.noise} noise")
    if options.rank:
        conditions.append(f"rank {options.rank}")
    ratios = {cell.ratio for cell in cells if cell.ratio}
    budgets = {cell.bits for cell in cells if cell.bits}
    has_several_cnrs = len({cell.cnr_db for cell in cells}) > 1
    if len(ratios) == 1 and (budgets or has_several_cnrs):
        methods = ", ".join(dict.fromkeys(cell.method for cell in cells if cell.ratio))
        whose = "" if all(cell.ratio for cell in cells) else f" ({methods})"
        conditions.append(f"ratio {ratio_text(ratios.pop())}{whose}")
    if len(budgets) == 1 and has_several_cnrs:
        conditions.append(f"{budgets.pop()} bits")
    return "".join(f", {condition}" for condition in conditions)
