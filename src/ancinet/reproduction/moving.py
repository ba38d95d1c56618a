"""Moving users of UMa at rank 1: what memory gains, and what speed, lost reports and delay cost."""

from dataclasses import replace
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from ancinet.codecs.model_file import load
from ancinet.evaluation import figures
from ancinet.evaluation.score_tables import readable_table
from ancinet.evaluation.scores import PERFECT, Score
from ancinet.evaluation.sweep import evaluate
from ancinet.evaluation.tables import Table
from ancinet.reproduction.study import Study

MODELS = {"paths": "paths", "eType II": "etype2"}
FEW_BITS = 62
MANY_BITS = 168
LOSS = 0.1
FAST_KMH = 30
FAST_CNR_DB = 10
COLUMNS = "model", "CNR dB", "km/h", "feedback", "ahead", "SGCS"


class Panel(NamedTuple):
    title: str
    x: str  # the field of `Score` that it is drawn against
    scores: list[Score]


def moving_panels(study: Study) -> list[Panel]:
    """The four comparisons."""
    size = study.budget.moving

    def score(models: Any = MODELS, cnr: Any = "inf", **options: Any) -> list[Score]:
        options |= {"samples": size.users, "steps": size.steps, "warm_up": size.warm_up, "seed": study.settings.seed}
        scores = evaluate(models, "uma", rank=1, cnr=cnr, **options)
        return [each for each in scores if each.model != PERFECT]

    by_bits = score(bits=size.bits, also_alone=True)
    by_speed = score(bits=FEW_BITS, speed=size.speeds_kmh, also_alone=True)
    lossless = [each for each in by_bits if each.model in MODELS]
    told = score(bits=size.bits, loss=LOSS)
    untold = score({"paths": "paths"}, bits=size.bits, loss=LOSS, untold=True)
    with_losses = [*_named(lossless, "none lost"), *_named(told, "told"), *_named(untold, "untold")]
    # One interval a report is where the Doppler codebook does best at this speed.
    rivals = MODELS | {"eType II Doppler": load("etype2-doppler", intervals=1)}
    predicted = score(rivals, cnr=FAST_CNR_DB, bits=MANY_BITS, speed=FAST_KMH, ahead=size.aheads)
    return [
        Panel("the usual mix", "bits", by_bits),
        Panel(f"one speed, {FEW_BITS} bits", "speed_kmh", by_speed),
        Panel(f"the usual mix, {LOSS:.0%} lost", "bits", with_losses),
        Panel(f"{FAST_KMH} km/h, CNR {FAST_CNR_DB} dB, {MANY_BITS} bits", "ahead", predicted),
    ]


def _named(scores: list[Score], condition: str) -> list[Score]:
    return [replace(score, model=f"{score.model}, {condition}") for score in scores]


def moving_figure(panels: list[Panel]) -> Figure:
    figure, all_axes = figures.panels(2, rows=2)
    for axes, panel in zip(all_axes, panels, strict=True):
        figures.draw_scores(axes, panel.scores, panel.x, "sgcs")
        axes.set_title(panel.title, fontsize=10)
    return figure


def moving_scores(panels: list[Panel]) -> list[Score]:
    """Every panel's, with its title in each model's name."""
    return [replace(score, model=f"{panel.title}: {score.model}") for panel in panels for score in panel.scores]


def moving_table(scores: list[Score]) -> Table:
    table = readable_table(scores)
    kept = [table.header.index(name) for name in COLUMNS]
    return Table(list(COLUMNS), [[row[index] for index in kept] for row in table.rows])
