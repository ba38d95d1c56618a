"""Train what is missing, run every experiment, and write the report."""

import json
import logging
import platform
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ancinet.backends.runner import best_device
from ancinet.codecs.neural import network_class
from ancinet.core.arrays import describe_shape
from ancinet.core.atomic import PathLike, output_folder, write_bytes
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Stream
from ancinet.core.threads import thread_count
from ancinet.evaluation.figures import save_figure
from ancinet.evaluation.tables import Table, full_table
from ancinet.reproduction import report
from ancinet.reproduction.experiments import Experiment, Result, experiments
from ancinet.reproduction.study import Entry, Settings, Study
from ancinet.sources.files.reader import Reading
from ancinet.sources.scenarios import SCENARIOS, open_source
from ancinet.training.recipes import PAPER
from ancinet.training.train import train

log = logging.getLogger("ancinet")


def reproduce(
    folder: PathLike, settings: Settings, force: bool = False, on_progress: Callable[[float, str], None] | None = None
) -> Path:
    """Fill `folder`, and return the path of its report. Models that are already there are not trained again."""
    _check_inputs(settings)
    update = on_progress or (lambda done, text: None)
    with output_folder(folder) as root:
        _claim(root, settings, force)
        waiting: list[Entry] = []

        def on_training(entry: Entry, progress: Any) -> None:
            text = f"{entry.name}: {progress.stage} stage, validation NMSE {progress.validation_nmse_db:.2f} dB"
            update(waiting.index(entry) / len(waiting), text)

        study = Study(settings, root / "models", on_training)
        planned = experiments(study)
        entries = list({entry.name: entry for experiment in planned for entry in experiment.entries}.values())
        waiting += [entry for entry in entries if not study.path(entry).exists()]
        log.warning(f"{len(waiting)} of {len(entries)} models to train, in about {_estimate(study, waiting)}")
        for entry in waiting:
            study.model(entry)
        sections = []
        for index, experiment in enumerate(planned):
            update(index / len(planned), f"scoring {experiment.name}")
            sections.append(_write(root, experiment, experiment.run(study, experiment.entries)))
        page = report.page_html(_introduction(study), [*sections, _provenance(study, entries)])
        write_bytes(root / "report.html", page.encode(), force=True)
    return root / "report.html"


def _check_inputs(settings: Settings) -> None:
    """Find a bad test file or class now, not after an hour of training."""
    names = filter(None, (settings.train, settings.val, settings.test))
    shapes = {name: open_source(name, Reading(**settings.reading), Stream.of(0), 1).shape for name in names}
    if len(set(shapes.values())) > 1:
        raise AncinetError(
            "the samples differ in shape: " + ", ".join(f"{n} has {describe_shape(s)}" for n, s in shapes.items())
        )
    network_class(settings.network)


def _claim(root: Path, settings: Settings, force: bool) -> None:
    """Make sure that whatever the folder holds was made with these settings, so that it may be reused or replaced."""
    wanted = {name: value for name, value in asdict(settings).items() if name != "network"}
    for name in "train", "val", "test":
        if wanted[name] and wanted[name] not in SCENARIOS:
            wanted[name] = [Path(wanted[name]).name, Path(wanted[name]).stat().st_size]
    marker, models = root / "settings.json", root / "models"
    if not (marker.exists() and marker.read_text() == json.dumps(wanted)):
        if any(root.iterdir()) and not force:
            raise AncinetError(
                f"{root} holds other files, or a run with other settings: pick another folder, or pass --force"
            )
        study = Study(settings, models, lambda entry, progress: None)
        for entry in (entry for experiment in experiments(study) for entry in experiment.entries):
            for stale in study.path(entry), Path(f"{study.path(entry)}.checkpoint"):
                stale.unlink(missing_ok=True)
        write_bytes(marker, json.dumps(wanted).encode(), force=True)
    for name in "models", "figures", "tables":
        (root / name).mkdir(exist_ok=True)


def _estimate(study: Study, entries: list[Entry]) -> str:
    networks = [options for options in map(study.options, entries) if "minutes" in options or "epochs" in options]
    if study.budget.minutes or not networks:
        return f"{max(1, round(1.15 * len(networks) * (study.budget.minutes or 0)))} minutes"
    # The paper's recipe counts epochs, so a few of its batches are timed.
    times: list[float] = []
    brief: dict[str, Any] = networks[0] | {"codec": "ancinet-no-denoiser", "samples": 1000, "epochs": 3, "val": None}
    brief["recipe"] = replace(PAPER, validation_samples=8)
    train(study.settings.train, on_progress=lambda _: times.append(time.monotonic()), **brief)
    batches = len(networks) * 2 * study.budget.curve_epochs * study.budget.curve_samples / 1000
    return f"{(times[-1] - times[0]) / (len(times) - 1) * batches / 3600:,.0f} hours on this machine"


def _write(root: Path, experiment: Experiment, result: Result) -> str:
    """Write an experiment's files, and return its section of the page."""
    picture, name = None, experiment.name
    if result.figure:
        for suffix in "pdf", "png":
            save_figure(result.figure, root / "figures" / f"{name}.{suffix}", force=True)
        picture = (root / "figures" / f"{name}.png").read_bytes()
    texts = {f"{name}.csv": result.table.csv(), f"{name}.tex": result.table.latex()} if result.table else {}
    texts |= {f"{name}-scores.csv": full_table(result.scores).csv()} if result.scores else {}
    for file, text in texts.items():
        write_bytes(root / "tables" / file, text.encode(), force=True)
    tables = [report.table_html(result.table)] if result.table else []
    return report.section_html(experiment.title, f"{experiment.caption} {result.note}".strip(), picture, *tables)


def _introduction(study: Study) -> str:
    settings, minutes = study.settings, study.budget.minutes
    data = (
        f"generated {settings.train} channels, not the public data set"
        if settings.train in SCENARIOS
        else Path(settings.train).name
    )
    budget = (
        f"{minutes:g} minutes of the fast recipe, not the paper's"
        if minutes
        else "the paper's recipe, with 2,000 epochs in all"
    )
    return f"Trained on {data}. Every network had {budget}. Scores are from noisy input, against the clean channel."


def _provenance(study: Study, entries: list[Entry]) -> str:
    settings = study.settings
    facts = [[name, Path(str(value)).name] for name, value in asdict(settings).items() if value is not None]
    facts += [
        ["test samples", f"up to {study.budget.test_samples}"],
        ["device", f"{best_device().type}, {thread_count()} threads"],
    ]
    facts += [
        ["python", platform.python_version()],
        *([name, version(name)] for name in ("ancinet", "torch", "numpy", "numba")),
    ]
    rows = []
    for entry in entries:
        record = study.model(entry).record
        seen = sum({point["stage"]: point["samples"] for point in record.get("history", [])}.values())
        rows.append(
            [entry.name + " (diverged)" * record.get("diverged", False), f"{seen:,}" if seen else "", record["command"]]
        )
    tables = Table(["setting", "value"], facts), Table(["model", "samples seen", "command"], rows)
    return report.section_html(
        "How this was made", "Seeds, versions and budgets.", None, *(report.table_html(t, True) for t in tables)
    )
