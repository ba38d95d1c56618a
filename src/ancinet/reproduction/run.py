"""Train what is missing, run every experiment, and write the report."""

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
from ancinet.comparison.rehearsal import OVERHEAD, duration_text
from ancinet.comparison.store import Job
from ancinet.core.arrays import describe_shape
from ancinet.core.atomic import PathLike, output_folder, write_bytes
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Stream
from ancinet.core.threads import thread_count
from ancinet.evaluation.figures import save_figure
from ancinet.evaluation.score_tables import full_table
from ancinet.evaluation.tables import Table
from ancinet.reproduction import report
from ancinet.reproduction.experiments import Experiment, Result, experiments
from ancinet.reproduction.study import Entry, Settings, Study
from ancinet.sources.scenarios import SCENARIOS, check_options_apply, open_source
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
        study = Study(settings, root)
        planned = experiments(study)
        entries = _distinct_entries(planned)
        _train(study, entries, force, update)
        for name in "figures", "tables":
            (root / name).mkdir(exist_ok=True)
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
    check_options_apply(settings.reading, settings.train, settings.val, settings.test)
    names = filter(None, (settings.train, settings.val, settings.test))
    shapes = {name: open_source(name, settings.reading, Stream.of(0), 1).link.shape for name in names}
    if len(set(shapes.values())) > 1:
        described = ", ".join(f"{name} has {describe_shape(shape)}" for name, shape in shapes.items())
        raise AncinetError(f"the samples differ in shape: {described}")
    imported(settings.network)


def _train(study: Study, entries: list[Entry], force: bool, on_progress: Callable[[float, str], None]) -> None:
    """Those of the entries that the folder lacks."""
    store = study.store
    jobs = [study.job(entry) for entry in entries]
    if store.is_claimed:
        # A folder of the first release records its settings as a whole, and they cover all but the user's network.
        store.vouch_for(job for job in jobs if "network" not in job.options)
    waiting = store.waiting(jobs, force)
    store.claim(jobs)
    log.warning(f"{len(waiting)} of {len(jobs)} models to train, in {duration_text(_seconds_needed(study, waiting))}")
    store.train_all(waiting, on_progress)


def _seconds_needed(study: Study, jobs: list[Job]) -> float:
    networks = [job.options for job in jobs if "minutes" in job.options or "epochs" in job.options]
    if study.budget.minutes or not networks:
        return OVERHEAD * 60 * len(networks) * (study.budget.minutes or 0)
    # The paper's recipe counts epochs, so a few of its batches are timed.
    times: list[float] = []
    brief: dict[str, Any] = networks[0] | {"codec": "ancinet-no-denoiser", "samples": 1000, "epochs": 3, "val": None}
    brief["recipe"] = replace(PAPER, validation_samples=8)
    train(study.settings.train, on_progress=lambda _: times.append(time.monotonic()), **brief)
    batches = len(networks) * 2 * study.budget.curve_epochs * study.budget.curve_samples / PAPER.batch
    batch_seconds = (times[-1] - times[0]) / (len(times) - 1)
    return batch_seconds * batches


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
