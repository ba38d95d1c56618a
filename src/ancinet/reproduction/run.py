"""Train what is missing, run every experiment, and write the report."""

import json
import logging
import platform
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ancinet.backends.devices import choose_device
from ancinet.codecs.outside import imported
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
from ancinet.sources.fingerprints import content_digest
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
        entries = _distinct_entries(planned)
        waiting += [entry for entry in entries if not study.path(entry).exists()]
        log.warning(f"{len(waiting)} of {len(entries)} models to train, in about {_estimate(study, waiting)}")
        for entry in waiting:
            study.model(entry)
        sections = []
        for index, experiment in enumerate(planned):
            update(index / len(planned), f"scoring {experiment.name}")
            result = experiment.run(study, experiment.entries)
            sections.append(_write(root, experiment, result))
        page = report.page_html(_introduction(study), [*sections, _provenance(study, entries)])
        write_bytes(root / "report.html", page.encode(), force=True)
    return root / "report.html"


def _distinct_entries(planned: list[Experiment]) -> list[Entry]:
    """One entry for each model."""
    by_name = {entry.name: entry for experiment in planned for entry in experiment.entries}
    return list(by_name.values())


def _check_inputs(settings: Settings) -> None:
    """Find a bad test file, class or device now, not after an hour of training."""
    choose_device(settings.device)
    names = filter(None, (settings.train, settings.val, settings.test))
    shapes = {name: open_source(name, settings.reading, Stream.of(0), 1).link.shape for name in names}
    if len(set(shapes.values())) > 1:
        described = ", ".join(f"{name} has {describe_shape(shape)}" for name, shape in shapes.items())
        raise AncinetError(f"the samples differ in shape: {described}")
    imported(settings.network)


def _fingerprint(settings: Settings) -> str:
    """The settings that the models depend on, as JSON. A data file is known by its name and contents."""
    described = {name: value for name, value in settings.as_dict().items() if name != "network"}
    for role in "train", "val", "test":
        if described[role] and described[role] not in SCENARIOS:
            source = open_source(described[role], settings.reading, Stream.of(0), 1)
            described[role] = [Path(described[role]).name, content_digest(source)]
    return json.dumps(described)


def _claim(root: Path, settings: Settings, force: bool) -> None:
    """Make sure that whatever the folder holds was made with these settings, so that it may be reused or replaced."""
    fingerprint = _fingerprint(settings)
    marker = root / "settings.json"
    if not marker.exists() or marker.read_text() != fingerprint:
        if any(root.iterdir()) and not force:
            raise AncinetError(
                f"{root} holds other files, or a run with other settings or data: pick another folder, or pass --force"
            )
        study = Study(settings, root / "models", lambda entry, progress: None)
        for entry in _distinct_entries(experiments(study)):
            study.path(entry).unlink(missing_ok=True)
            study.checkpoint(entry).unlink(missing_ok=True)
        write_bytes(marker, fingerprint.encode(), force=True)
    for name in "models", "figures", "tables":
        (root / name).mkdir(exist_ok=True)


def _estimate(study: Study, entries: list[Entry]) -> str:
    """How long the entries will take to train, in words."""
    networks = [options for options in map(study.options, entries) if "minutes" in options or "epochs" in options]
    if study.budget.minutes or not networks:
        minutes = 1.15 * len(networks) * (study.budget.minutes or 0)
        return f"{max(1, round(minutes))} minutes"
    # The paper's recipe counts epochs, so a few of its batches are timed.
    times: list[float] = []
    brief: dict[str, Any] = networks[0] | {"codec": "ancinet-no-denoiser", "samples": 1000, "epochs": 3, "val": None}
    brief["recipe"] = replace(PAPER, validation_samples=8)
    train(study.settings.train, on_progress=lambda _: times.append(time.monotonic()), **brief)
    batches = len(networks) * 2 * study.budget.curve_epochs * study.budget.curve_samples / PAPER.batch
    batch_seconds = (times[-1] - times[0]) / (len(times) - 1)
    return f"{batch_seconds * batches / 3600:,.0f} hours on this machine"


def _write(root: Path, experiment: Experiment, result: Result) -> str:
    """Write an experiment's files, and return its section of the page."""
    name = experiment.name
    picture = None
    if result.figure:
        for suffix in "pdf", "png":
            save_figure(result.figure, root / "figures" / f"{name}.{suffix}", force=True)
        picture = (root / "figures" / f"{name}.png").read_bytes()
    tables = []
    if result.table:
        write_bytes(root / "tables" / f"{name}.csv", result.table.csv().encode(), force=True)
        write_bytes(root / "tables" / f"{name}.tex", result.table.latex().encode(), force=True)
        tables.append(report.table_html(result.table))
    if result.scores:
        write_bytes(root / "tables" / f"{name}-scores.csv", full_table(result.scores).csv().encode(), force=True)
    return report.section_html(experiment.title, f"{experiment.caption} {result.note}".strip(), picture, *tables)


def _introduction(study: Study) -> str:
    if study.settings.train in SCENARIOS:
        data = f"generated {study.settings.train} channels, not the public data set"
    else:
        data = Path(study.settings.train).name
    if study.budget.minutes:
        budget = f"{study.budget.minutes:g} minutes of the fast recipe, not the paper's"
    else:
        budget = "the paper's recipe, with 2,000 epochs in all"
    return f"Trained on {data}. Every network had {budget}. Scores are from noisy input, against the clean channel."


def _provenance(study: Study, entries: list[Entry]) -> str:
    settings = report.table_html(_settings_table(study), is_text=True)
    models = report.table_html(_models_table(study, entries), is_text=True)
    return report.section_html("How this was made", "Seeds, versions and budgets.", None, settings, models)


def _settings_table(study: Study) -> Table:
    rows = [[name, Path(str(value)).name] for name, value in study.settings.as_dict().items() if value is not None]
    rows.append(["test samples", f"up to {study.budget.test_samples}"])
    rows.append(["device", f"{choose_device(study.settings.device).type}, {thread_count()} threads"])
    rows.append(["python", platform.python_version()])
    for package in "ancinet", "torch", "numpy", "numba":
        rows.append([package, version(package)])
    return Table(["setting", "value"], rows)


def _models_table(study: Study, entries: list[Entry]) -> Table:
    rows = []
    for entry in entries:
        record = study.model(entry).record
        name = f"{entry.name} (diverged)" if record.get("diverged") else entry.name
        # Each stage's last point holds its total.
        samples_by_stage = {point["stage"]: point["samples"] for point in record.get("history", [])}
        seen = sum(samples_by_stage.values())
        rows.append([name, f"{seen:,}" if seen else "", record["command"]])
    return Table(["model", "samples seen", "command"], rows)
