"""Each figure and table of the report: the models that it needs, and how it is drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

from matplotlib.figure import Figure

from ancinet.core.streams import Purpose, Stream
from ancinet.csi.noise import NOISE_KINDS
from ancinet.evaluation import figures
from ancinet.evaluation.scores import NOISY_INPUT, PERFECT, Score
from ancinet.evaluation.sweep import evaluate
from ancinet.evaluation.tables import Table, by_cnr_table, count, pivot
from ancinet.reproduction.study import TRAINING_CNR_DB, Entry, Study, csinet, two_stage
from ancinet.sources.files.reader import Reading
from ancinet.sources.scenarios import open_source

ETYPE2_BITS = 62, 91, 111, 168, 225, 279
PRECODER_CNR_DB = 0


@dataclass(frozen=True)
class Result:
    figure: Figure | None = None
    table: Table | None = None
    scores: list[Score] | None = None
    note: str = ""


@dataclass(frozen=True)
class Experiment:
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
    source = open_source(
        settings.test or settings.train, Reading(**settings.reading), Stream.of(settings.seed, Purpose.TEST), 3
    )
    return Result(
        figures.channel_figure({f"test channel {n}": h for n, h in enumerate(source.read(0, min(len(source), 3)))})
    )


def _parameters(study: Study, entries: list[Entry]) -> Result:
    rows = []
    for entry in entries:
        handset, station = study.model(entry).costs()
        total = f"{handset.parameters + station.parameters:,}"
        rows.append(
            [entry.label, f"1/{entry.ratio}", total, count(handset.multiply_adds), count(station.multiply_adds)]
        )
    return Result(
        table=Table(["model", "ratio", "parameters", "handset multiply-adds", "base station multiply-adds"], rows)
    )


def _loss_curves(study: Study, entries: list[Entry]) -> Result:
    figure, all_axes = figures.panels(len(entries))
    rows = []
    for axes, entry in zip(all_axes, entries, strict=True):
        history, curves, before = study.model(entry).record["history"], {}, 0.0
        for stage in dict.fromkeys(point["stage"] for point in history):
            points = [point for point in history if point["stage"] == stage and point["training_nmse_db"] is not None]
            for part in "training", "validation":
                curves[f"{stage}, {part}"] = (
                    [before + p["epoch"] for p in points],
                    [p[f"{part}_nmse_db"] for p in points],
                )
            best, last = min(points, key=lambda point: point["validation_nmse_db"]), points[-1]
            values = best["validation_nmse_db"], last["validation_nmse_db"], last["training_nmse_db"]
            rows.append(
                [entry.label, stage, f"{best['epoch']:.0f} of {last['epoch']:.0f}", *(f"{v:.2f}" for v in values)]
            )
            before += last["epoch"]
        figures.draw_curves(axes, curves, "epoch", "NMSE (dB)")
        axes.set_title(entry.label, fontsize=10)
        axes.sharey(all_axes[0])
    all_axes[0].autoscale()
    header = ["training", "stage", "best epoch", "best validation (dB)", "last validation (dB)", "last training (dB)"]
    shrunk = f"The training set is shrunk to {study.budget.curve_samples} samples, from the paper's 100,000."
    return Result(figure, Table(header, rows), note=shrunk if study.budget.minutes else "")


def _by_ratio(study: Study, entries: list[Entry]) -> Result:
    return replace(_by_cnr(study, [entry.called(f"{entry.label}, 1/{entry.ratio}") for entry in entries]), figure=None)


def _by_noise(study: Study, entries: list[Entry]) -> Result:
    scores = [score for kind in NOISE_KINDS for score in study.score(entries, cnr=TRAINING_CNR_DB, noise=kind)]
    return Result(table=pivot(scores, "NMSE (dB)", lambda s: s.model, lambda s: s.noise or ""), scores=scores)


def _by_bits(study: Study, entries: list[Entry]) -> Result:
    scores = study.score(entries, cnr=TRAINING_CNR_DB, bits=study.budget.bits, rate=True)
    coded = [score for score in scores if score.bits]
    return Result(
        figures.score_figure(scores), pivot(coded, "NMSE (dB)", lambda s: s.model, lambda s: f"{s.bits} bits"), scores
    )


def _precoders(study: Study, entries: list[Entry]) -> Result:
    if find_spec("sionna") is None or study.settings.budget == "smoke":
        return Result(note="Left out: it needs Sionna (pip install 'ancinet[3gpp]'), and a budget above smoke.")
    (figure, all_axes), scores = figures.panels(2), []
    options = {
        "cnr": ["inf", PRECODER_CNR_DB],
        "bits": ETYPE2_BITS,
        "samples": min(study.budget.test_samples // 2, 2000),
    }
    for axes, scenario in zip(all_axes, ("uma", "umi"), strict=True):
        found = evaluate({"paths": "precoder-uma", "eType II": "etype2"}, scenario, seed=study.settings.seed, **options)  # type: ignore[arg-type]
        found = [score for score in found if score.model not in (NOISY_INPUT, PERFECT)]
        named = [
            replace(s, model=f"{s.model}, {f'CNR {s.cnr_db:g} dB' if s.noise else 'clean'}", cnr_db=None) for s in found
        ]
        figures.draw_scores(axes, named, "bits", "sgcs")
        axes.set_title(scenario, fontsize=10)
        scores += [replace(score, model=f"{scenario}: {score.model}") for score in named]
    return Result(figure, pivot(scores, "SGCS", lambda s: s.model, lambda s: f"{s.bits} bits", "sgcs"), scores)


def experiments(study: Study) -> list[Experiment]:
    own = [Entry("your network", "custom")] if study.settings.network else []
    end_to_end = Entry("AnciNet, end to end", "ancinet", 4, "end-to-end", {"end_to_end": True})
    rivals = [csinet(4), Entry("CsiNet+", "csinet-plus"), Entry("CRNet", "crnet"), *own]
    curves = [replace(end_to_end, variant="curve-end-to-end"), replace(two_stage(4), variant="curve")]
    by_ratio = [entry for ratio in study.budget.ratios for entry in (csinet(ratio), two_stage(ratio))]
    ablations = [
        two_stage(16).called("AnciNet"),
        Entry("without the denoiser", "ancinet-no-denoiser", 16),
        Entry("with plain 3×3 blocks", "ancinet-plain-blocks", 16),
    ]
    training_cnrs = [
        two_stage(4).called("AnciNet, trained at 10 dB"),
        Entry("AnciNet, trained at -5 to 30 dB", "ancinet", 4, "range", {"cnr": "-5:30"}),
        csinet(4).called("CsiNet, trained at 10 dB"),
        Entry("CsiNet, trained without noise", "csinet", 4, "noise-free", {"cnr": "inf"}),
    ]
    in_bits = [
        Entry("paths", "paths", 16),
        two_stage(16).called("AnciNet, 1/16"),
        csinet(16).called("CsiNet, 1/16"),
        *(entry.called(f"{entry.label}, 1/4") for entry in rivals[1:]),
        Entry("KLT, 1/4", "klt"),
        Entry("top-k, 1/4", "topk"),
    ]
    at_quarter = [two_stage(4), end_to_end, *rivals, Entry("KLT", "klt"), Entry("top-k", "topk")]
    counted = [entry.called(entry.label.split(",")[0]) for entry in [*by_ratio, *rivals[1:]]]
    return [
        Experiment("fig3", "Fig. 3: channels", "Magnitudes in the angular-delay domain.", [], _channel),
        Experiment(
            "table1",
            "Table I: parameters",
            "Trainable parameters, and multiply-adds for one sample.",
            counted,
            _parameters,
        ),
        Experiment(
            "fig4", "Fig. 4: NMSE against CNR", "Ratio 1/4. Every model is trained at CNR 10 dB.", at_quarter, _by_cnr
        ),
        Experiment(
            "fig5",
            "Fig. 5: loss by epoch",
            "Ratio 1/4, on a fixed training set whose noise is drawn once.",
            curves,
            _loss_curves,
        ),
        Experiment(
            "table2", "Table II: NMSE by ratio and CNR", "Every model is trained at CNR 10 dB.", by_ratio, _by_ratio
        ),
        Experiment(
            "noise",
            "Noise of another kind",
            "Ratio 1/4 at CNR 10 dB, trained on Gaussian noise.",
            at_quarter[:-1],
            _by_noise,
        ),
        Experiment("training-cnr", "One CNR against a range", "Ratio 1/4.", training_cnrs, _by_cnr),
        Experiment(
            "ablations", "The denoiser and the Anci-block", "Ratio 1/16, trained at CNR 10 dB.", ablations, _by_cnr
        ),
        Experiment(
            "rate-distortion",
            "NMSE and rate against bits",
            "CNR 10 dB. The scale is inside the budget.",
            in_bits,
            _by_bits,
        ),
        Experiment(
            "precoders",
            "Precoders against eType II",
            "TR 38.901 v16.1, with the shipped model trained on uma.",
            [],
            _precoders,
        ),
    ]
