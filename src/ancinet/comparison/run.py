"""`compare`: check everything, train what is missing, score all, and write the results."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.options import Settings
from ancinet.codecs.registry import is_network
from ancinet.comparison import rehearsal, scoring
from ancinet.comparison.data import Split, split
from ancinet.comparison.methods import Method, gather_methods
from ancinet.comparison.options import CompareOptions, NetworkOptions
from ancinet.comparison.plan import Entrant, plan
from ancinet.comparison.results import Comparison, write_results
from ancinet.comparison.store import ModelStore
from ancinet.core.atomic import PathLike, output_folder
from ancinet.core.options import gather, takes
from ancinet.evaluation import fairness
from ancinet.evaluation.models import asks_for_precoders, on_device, shared_rank
from ancinet.evaluation.sweep import default_cnr_db
from ancinet.sources.options import ReadOptions, ScenarioOptions
from ancinet.sources.scenarios import check_count

OWNER = '{"command": "compare"}'

log = logging.getLogger("ancinet")


@takes(CompareOptions, NetworkOptions, ReadOptions, ScenarioOptions)
def compare(
    methods: Any = None,
    data: Any = "indoor",
    *,
    output: PathLike | None = None,
    label: Any = None,
    force: bool = False,
    on_progress: Callable[[float, str], None] | None = None,
    **keywords: Any,
) -> Comparison:
    """Train each method at each ratio and seed on equal budgets, and score all on the same test users.

    methods: A list, or a dictionary by label. Each is a codec's name, a network's class, a ready model, or a dictionary
        of options of `train`, which take the place of the shared ones. `codec`, `network` and `model` add to them.
    data: A scenario, a file, a `Csi` or an array [sample, delay, angle].
    output: The folder for the models, the tables and the figure. Call again with it to resume, or to add seeds or
        methods. Without one, nothing is kept.
    label: Other names for the methods: a dictionary by name, or texts such as NAME=TEXT.
    force: Train again the models in `output` that were made with other settings, data or code.
    on_progress: Is told the share of the training that is done, then that of the scoring, each with a line of text.
    """
    options = gather(CompareOptions, keywords)
    shared = gather(NetworkOptions, keywords)
    chosen = gather_methods(methods, options, shared.network_settings, label)
    chosen = [_on_device(method, shared.device) for method in chosen]
    precoders = asks_for_precoders([method.ready or method.kind for method in chosen], options.rank, options.subbands)
    users = split(data, options, keywords, precoders)
    options = _for_data(options, users)
    if precoders and options.rank is None:
        # Said outright, so that the networks learn precoders too.
        ready = {method.label: method.ready for method in chosen if method.ready}
        options = replace(options, rank=shared_rank(ready, Settings()) or 1)
    entrants = plan(chosen, users, options, shared)
    with _folder(output) as root:
        codecs = _models(entrants, ModelStore(root, OWNER), users, options, force, on_progress)
        scores = scoring.scores_of(entrants, codecs, users, options, on_progress)
        labels = [method.label for method in chosen]
        entrants.sort(key=lambda entrant: labels.index(entrant.method.label))
        runs = scoring.runs_of(entrants, codecs, scores)
        comparison = Comparison(runs, scoring.notes_on(runs, users, options), options.title)
        if output is not None:
            write_results(comparison, root)
    if runs[0].score.note:
        fairness.log.warning(runs[0].score.note)
    return comparison


def _on_device(method: Method, device: Any) -> Method:
    if method.ready is None or not is_network(method.codec):
        return method
    return replace(method, ready=on_device({method.label: method.ready}, device)[method.label])


def _for_data(options: CompareOptions, users: Split) -> CompareOptions:
    """`options`, with the defaults that depend on the data."""
    for count in options.samples, options.train_samples:
        if count is not None:
            check_count(count)
    link = users.test.link
    if options.cnr is None:
        options = replace(options, cnr=default_cnr_db(link))
    if options.rank is None and link.holds_precoders:
        return replace(options, rank=link.receivers)
    return options


@contextmanager
def _folder(output: PathLike | None) -> Iterator[Path]:
    with TemporaryDirectory(prefix="ancinet-") if output is None else output_folder(output) as folder:
        yield Path(folder)


def _models(
    entrants: list[Entrant],
    store: ModelStore,
    users: Split,
    options: CompareOptions,
    force: bool,
    on_progress: Callable[[float, str], None] | None,
) -> dict[str, Codec]:
    """Every entrant's model, by its name. Nothing is written or deleted until all of them have been rehearsed."""
    jobs = list({entrant.name: entrant.job for entrant in entrants if entrant.job}.values())
    waiting = store.waiting(jobs, force)
    missing = {job.name for job in waiting}
    codecs = {entrant.name: entrant.method.ready for entrant in entrants if entrant.method.ready}
    codecs |= {job.name: store.load(job) for job in jobs if job.name not in missing}
    like = rehearsal.rehearse(entrants, codecs, users, options)
    store.claim(jobs)
    if waiting:
        log.warning(rehearsal.forecast(waiting, len(jobs), like))
    store.train_all(waiting, on_progress, lambda job: rehearsal.training_options(job, like[job.name]))
    return codecs | {job.name: store.load(job) for job in waiting}
