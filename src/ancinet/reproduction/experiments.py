"""Each figure and table of the report: the models that it needs, and how it is drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from matplotlib.figure import Figure

from ancinet.core.streams import Purpose, Stream
from ancinet.csi.noise import NOISE_KINDS
from ancinet.evaluation import figures
from ancinet.evaluation.channel_figures import channel_figure
from ancinet.evaluation.score_tables import by_cnr_table, pivot
from ancinet.evaluation.scores import NOISY_INPUT, PERFECT, Score
from ancinet.evaluation.sweep import evaluate
from ancinet.evaluation.tables import Table, count
from ancinet.reproduction.moving import moving_figure, moving_panels, moving_scores, moving_table
from ancinet.reproduction.study import TRAINING_CNR_DB, Entry, Study, csinet, two_stage
from ancinet.sources.scenarios import open_source

ETYPE2_BITS = 62, 91, 111, 168, 225, 279
PRECODER_CNR_DB = 0

END_TO_END = Entry("AnciNet, end to end", "ancinet", 4, "end-to-end", {"end_to_end": True})
KLT = Entry("KLT", "klt")
TOP_K = Entry("top-k", "topk")


@dataclass(frozen=True)
class Result:
    """What an experiment puts in the report. `note` follows its caption."""

    figure: Figure | None = None
    table: Table | None = None
    scores: list[Score] | None = None
    note: str = ""


@dataclass(frozen=True)
class Experiment:
    """One section of the report. `run` makes it from the models of `entries`."""

    name: str  # of its files
    title: str
    caption: str
    entries: list[Entry]
    run: Callable[[Study, list[Entry]], Result]


def _by_cnr(study: Study, entries: list[Entry]) -> Result:
    scores = study.score(entries, cnr=study.budget.cnrs)
    return Result(figures.score_figure(scores), by_cnr_table(scores), scores)


def _channel(study: Study, entries: list[Entry]) -> Result:
    settings = study.settings
    source = open_source(settings.test or settings.train, settings.reading, Stream.of(settings.seed, Purpose.TEST), 3)
    channels = source.read(0, min(len(source), 3)).plain[:3]
    titled = {f"test channel {index}": channel for index, channel in enumerate(channels)}
    return Result(channel_figure(titled))


def _parameters(study: Study, entries: list[Entry]) -> Result:
    rows = []
    for entry in entries:
        handset, station = study.model(entry).costs()
        total = f"{handset.parameters + station.parameters:,}"
        multiply_adds = count(handset.multiply_adds), count(station.multiply_adds)
        rows.append([entry.label, f"1/{entry.ratio}", total, *multiply_adds])
    header = ["model", "ratio", "parameters", "handset multiply-adds", "base station multiply-adds"]
    return Result(table=Table(header, rows))


History = list[dict[str, Any]]  # a point for each validation


def _by_stage(history: History) -> dict[str, History]:
    """Each stage's points, without the one from before its first step."""
    stages: dict[str, History] = {}
    for point in history:
        if point["training_nmse_db"] is not None:
            stages.setdefault(point["stage"], []).append(point)
    return stages


def _stage_curves(stages: dict[str, History]) -> figures.Curves:
    """NMSE against the epoch, which counts on from one stage to the next."""
    curves = {}
    earlier_epochs = 0.0
    for stage, points in stages.items():
        epochs = [earlier_epochs + point["epoch"] for point in points]
        for part in "training", "validation":
            curves[f"{stage}, {part}"] = epochs, [point[f"{part}_nmse_db"] for point in points]
        earlier_epochs = epochs[-1]
    return curves


def _stage_summary(points: History) -> list[str]:
    best = min(points, key=lambda point: point["validation_nmse_db"])
    last = points[-1]
    return [
        f"{best['epoch']:.0f} of {last['epoch']:.0f}",
        f"{best['validation_nmse_db']:.2f}",
        f"{last['validation_nmse_db']:.2f}",
        f"{last['training_nmse_db']:.2f}",
    ]


def _loss_curves(study: Study, entries: list[Entry]) -> Result:
    figure, all_axes = figures.panels(len(entries))
    rows = []
    for axes, entry in zip(all_axes, entries, strict=True):
        stages = _by_stage(study.model(entry).record["history"])
        for stage, points in stages.items():
            rows.append([entry.label, stage, *_stage_summary(points)])
        figures.draw_curves(axes, _stage_curves(stages), "epoch", "NMSE (dB)")
        axes.set_title(entry.label, fontsize=10)
        axes.sharey(all_axes[0])
    all_axes[0].autoscale()
    header = ["training", "stage", "best epoch", "best validation (dB)", "last validation (dB)", "last training (dB)"]
    shrunk = f"The training set is shrunk to {study.budget.curve_samples} samples, from the paper's 100,000."
    return Result(figure, Table(header, rows), note=shrunk if study.budget.minutes else "")


def _with_ratio(entry: Entry) -> Entry:
    return entry.called(f"{entry.label}, 1/{entry.ratio}")


def _by_ratio(study: Study, entries: list[Entry]) -> Result:
    scores = study.score([_with_ratio(entry) for entry in entries], cnr=study.budget.cnrs)
    return Result(table=by_cnr_table(scores), scores=scores)


def _by_noise(study: Study, entries: list[Entry]) -> Result:
    scores = [score for kind in NOISE_KINDS for score in study.score(entries, cnr=TRAINING_CNR_DB, noise=kind)]
    table = pivot(scores, "NMSE (dB)", row=lambda score: score.model, column=lambda score: score.noise or "")
    return Result(table=table, scores=scores)


def _bits_table(scores: list[Score], corner: str, value: str) -> Table:
    return pivot(scores, corner, row=lambda score: score.model, column=lambda score: f"{score.bits} bits", value=value)


def _by_bits(study: Study, entries: list[Entry]) -> Result:
    scores = study.score(entries, cnr=TRAINING_CNR_DB, bits=study.budget.bits, rate=True)
    coded = [score for score in scores if score.bits]
    return Result(figures.score_figure(scores), _bits_table(coded, "NMSE (dB)", "nmse_db"), scores)


def _precoder_scores(study: Study, scenario: str) -> list[Score]:
    """Clean and noisy, with the CNR moved into each model's name."""
    scores = evaluate(
        {"paths": "precoder-uma", "eType II": "etype2"},
        scenario,
        cnr=["inf", PRECODER_CNR_DB],
        bits=ETYPE2_BITS,
        samples=min(study.budget.test_samples // 2, 2000),
        seed=study.settings.seed,
    )
    named = []
    for score in scores:
        if score.model not in (NOISY_INPUT, PERFECT):
            condition = f"CNR {score.cnr_db:g} dB" if score.noise else "clean"
            named.append(replace(score, model=f"{score.model}, {condition}", cnr_db=None))
    return named


def _precoders(study: Study, entries: list[Entry]) -> Result:
    if find_spec("sionna") is None or study.settings.budget == "smoke":
        return Result(note="Left out: it needs Sionna (pip install 'ancinet[3gpp]'), and a budget above smoke.")
    figure, all_axes = figures.panels(2)
    scores = []
    for axes, scenario in zip(all_axes, ("uma", "umi"), strict=True):
        named = _precoder_scores(study, scenario)
        figures.draw_scores(axes, named, "bits", "sgcs")
        axes.set_title(scenario, fontsize=10)
        scores += [replace(score, model=f"{scenario}: {score.model}") for score in named]
    return Result(figure, _bits_table(scores, "SGCS", "sgcs"), scores)


def _moving_users(study: Study, entries: list[Entry]) -> Result:
    if find_spec("sionna") is None:
        return Result(note="Left out: it needs Sionna (pip install 'ancinet[3gpp]').")
    panels = moving_panels(study)
    scores = moving_scores(panels)
    size = study.budget.moving
    note = f"{size.users} users, from report {size.warm_up + 1} of {size.steps}. Bars are 95% intervals."
    return Result(moving_figure(panels), moving_table(scores), scores, note)


def experiments(study: Study) -> list[Experiment]:
    """All of them, in the report's order."""
    rivals = [Entry("CsiNet+", "csinet-plus"), Entry("CRNet", "crnet")]
    if study.settings.network:
        rivals.append(Entry("your network", "custom"))
    return [*_of_the_paper(study, rivals), *_beyond_the_paper(rivals)]


def _of_the_paper(study: Study, rivals: list[Entry]) -> list[Experiment]:
    by_ratio = [entry for ratio in study.budget.ratios for entry in (csinet(ratio), two_stage(ratio))]
    return [
        Experiment(
            name="fig3",
            title="Fig. 3: channels",
            caption="Magnitudes in the angular-delay domain.",
            entries=[],
            run=_channel,
        ),
        Experiment(
            name="table1",
            title="Table I: parameters",
            caption="Trainable parameters, and multiply-adds for one sample.",
            entries=[entry.called(entry.label.split(",")[0]) for entry in [*by_ratio, *rivals]],
            run=_parameters,
        ),
        Experiment(
            name="fig4",
            title="Fig. 4: NMSE against CNR",
            caption="Ratio 1/4. Every model is trained at CNR 10 dB.",
            entries=[two_stage(4), END_TO_END, csinet(4), *rivals, KLT, TOP_K],
            run=_by_cnr,
        ),
        Experiment(
            name="fig5",
            title="Fig. 5: loss by epoch",
            caption="Ratio 1/4, on a fixed training set whose noise is drawn once.",
            entries=[replace(END_TO_END, variant="curve-end-to-end"), replace(two_stage(4), variant="curve")],
            run=_loss_curves,
        ),
        Experiment(
            name="table2",
            title="Table II: NMSE by ratio and CNR",
            caption="Every model is trained at CNR 10 dB.",
            entries=by_ratio,
            run=_by_ratio,
        ),
    ]


def _beyond_the_paper(rivals: list[Entry]) -> list[Experiment]:
    return [
        Experiment(
            name="noise",
            title="Noise of another kind",
            caption="Ratio 1/4 at CNR 10 dB, trained on Gaussian noise.",
            entries=[two_stage(4), END_TO_END, csinet(4), *rivals, KLT],
            run=_by_noise,
        ),
        Experiment(
            name="training-cnr",
            title="One CNR against a range",
            caption="Ratio 1/4.",
            entries=[
                two_stage(4).called("AnciNet, trained at 10 dB"),
                Entry("AnciNet, trained at -5 to 30 dB", "ancinet", 4, "range", {"cnr": "-5:30"}),
                csinet(4).called("CsiNet, trained at 10 dB"),
                Entry("CsiNet, trained without noise", "csinet", 4, "noise-free", {"cnr": "inf"}),
            ],
            run=_by_cnr,
        ),
        Experiment(
            name="ablations",
            title="The denoiser and the Anci-block",
            caption="Ratio 1/16, trained at CNR 10 dB.",
            entries=[
                two_stage(16).called("AnciNet"),
                Entry("without the denoiser", "ancinet-no-denoiser", 16),
                Entry("with plain 3×3 blocks", "ancinet-plain-blocks", 16),
            ],
            run=_by_cnr,
        ),
        Experiment(
            name="rate-distortion",
            title="NMSE and rate against bits",
            caption="CNR 10 dB. The scale is inside the budget.",
            entries=[
                Entry("paths", "paths", 16),
                two_stage(16).called("AnciNet, 1/16"),
                *map(_with_ratio, [csinet(16), *rivals, KLT, TOP_K]),
            ],
            run=_by_bits,
        ),
        Experiment(
            name="precoders",
            title="Precoders against eType II",
            caption="TR 38.901 v16.1, with the shipped model trained on uma.",
            entries=[],
            run=_precoders,
        ),
        Experiment(
            name="moving",
            title="Moving users",
            caption=(
                "Rank 1 on uma, with the shipped model and a report every 5 ms. The usual mix is 80% indoors at 3 km/h "
                "and 20% outdoors at 30 km/h. Channels are clean unless a CNR is given. Each ray keeps one Doppler "
                "shift for ever, which flatters memory and prediction."
            ),
            entries=[],
            run=_moving_users,
        ),
    ]
