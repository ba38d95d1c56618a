"""A few steps of each kind of model before any is trained, to meet every mistake at once and to tell the time."""

import logging
from dataclasses import replace
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.options import NeuralOptions
from ancinet.comparison.data import Split
from ancinet.comparison.options import CompareOptions
from ancinet.comparison.plan import Entrant, Size
from ancinet.comparison.scoring import scores_of
from ancinet.comparison.silence import silenced
from ancinet.comparison.store import Job
from ancinet.core.errors import AncinetError
from ancinet.core.options import gather
from ancinet.evaluation.fairness import stage_count
from ancinet.training.recipes import recipe_for
from ancinet.training.train import train

USERS = 48  # to train on
ONE_STEP_MINUTES = 1e-6
TIMED_MINUTES = 0.02
OVERHEAD = 1.15  # starting a network and fitting its quantiser take time in proportion to its budget
FINEST_EPOCH = 1e-4  # that a history records

log = logging.getLogger("ancinet")


def rehearse(
    entrants: list[Entrant], finished: dict[str, Codec], users: Split, options: CompareOptions
) -> dict[str, Codec]:
    """For each entrant, by name, a model of its method and size that has been scored on a few test users."""
    kinds: dict[tuple[str, Size], list[Entrant]] = {}
    for entrant in entrants:
        kinds.setdefault((entrant.method.label, entrant.size), []).append(entrant)
    like: dict[str, Codec] = {}
    with silenced(log):
        for seeds in kinds.values():
            codec = _model_like(seeds, finished)
            like |= {entrant.name: codec for entrant in seeds}
        first_seeds = [seeds[0] for seeds in kinds.values()]
        scores_of(first_seeds, like, users.briefly(), options)
    return like


def _model_like(seeds: list[Entrant], finished: dict[str, Codec]) -> Codec:
    """That of any of the `seeds`, or else a stand-in."""
    for entrant in seeds:
        if entrant.name in finished:
            return finished[entrant.name]
    first = seeds[0]
    assert first.job is not None  # a ready model is finished
    try:
        return _stand_in(first.job)
    except AncinetError as error:
        raise AncinetError(f"{first.method.label}: {error}") from error


def _stand_in(job: Job) -> Codec:
    """A model of the kind that `job` makes, hardly trained. It refuses whatever the real training would."""
    options = dict(job.options)
    if "epochs" not in options:  # whose length depends on the number of users
        options["samples"] = USERS if options.get("samples") is None else min(options["samples"], USERS)
    if "minutes" in options or "epochs" in options:
        gather(NeuralOptions, options)  # refuses a bad budget
        options["minutes"] = TIMED_MINUTES if options.pop("epochs", None) else ONE_STEP_MINUTES
    if "recipe" in options:
        options["recipe"] = replace(recipe_for(options["recipe"]), validation_samples=USERS)
    return train(job.data, **options)


def training_options(job: Job, like: Codec) -> dict[str, Any]:
    """Those of `job`, with its epochs shared among the stages that a model `like` it has."""
    if "epochs" not in job.options:
        return job.options
    return job.options | {"epochs": job.options["epochs"] / stage_count(like.record)}


def forecast(waiting: list[Job], total: int, like: dict[str, Codec]) -> str:
    """A line on how long the `waiting` jobs will take, from the models that `rehearse` gave."""
    seconds = sum(_seconds_needed(job, like[job.name]) for job in waiting)
    return f"{len(waiting)} of {total} models to train, in {duration_text(seconds)}; scoring follows"


def _seconds_needed(job: Job, like: Codec) -> float:
    """About how long `job` will take, at the speed of a model `like` it. One that is fitted in one go counts as 0."""
    options = training_options(job, like)
    if "epochs" not in options:
        return OVERHEAD * 60 * options.get("minutes", 0)
    ends = {point["stage"]: point for point in like.record["history"]}
    an_epoch = sum(end["seconds"] / max(end["epoch"], FINEST_EPOCH) for end in ends.values())
    return OVERHEAD * options["epochs"] * an_epoch


def duration_text(seconds: float) -> str:
    """Such as "about 2 h 5 min"."""
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"about {hours:,} h {minutes} min"
    return f"about {minutes} min" if minutes else "under a minute"
