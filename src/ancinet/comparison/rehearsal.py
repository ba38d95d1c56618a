"""A few steps of each kind of model before any is trained, to meet every mistake at once and to tell the time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.options import NeuralOptions
from ancinet.comparison.store import Job
from ancinet.core.options import gather
from ancinet.evaluation.fairness import stage_count
from ancinet.training.recipes import recipe_for
from ancinet.training.train import train

USERS = 48  # to train on
ONE_STEP_MINUTES = 1e-6
TIMED_MINUTES = 0.02
OVERHEAD = 1.15  # starting a network and fitting its quantiser take time in proportion to its budget
FINEST_EPOCH = 1e-4  # that a history records


@contextmanager
def silenced(*loggers: logging.Logger) -> Iterator[None]:
    """Drop what these loggers are told inside."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)


def stand_in(job: Job) -> Codec:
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


def seconds_needed(job: Job, like: Codec) -> float:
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
