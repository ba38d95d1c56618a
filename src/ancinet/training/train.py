"""The one entrance to training, for every codec."""

import logging
import os
import shlex
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import load
from ancinet.codecs.registry import CODECS, CUSTOM, NETWORKS, codec_class
from ancinet.core.atomic import PathLike, check_output
from ancinet.core.errors import AncinetError, choose
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.noise import NOISE_KINDS
from ancinet.csi.transforms import power_profile
from ancinet.sources.files.reader import Reading
from ancinet.training.data import TrainingData
from ancinet.training.job import Job, codeword_size, flag
from ancinet.training.recipes import recipe_for

DEFAULT_RATIO = "1/16"
MODEL_ROLES = "init", "decoder", "teacher", "denoiser"
NEURAL_OPTIONS = *MODEL_ROLES, "end_to_end", "denoiser_only", "learning_rate"

log = logging.getLogger("ancinet")


def train(
    data: Any,
    *,
    output: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    on_progress: Callable[[Any], None] | None = None,
    **options: Any,
) -> Codec:
    """Train a codec on a scenario, a file or an array [sample, delay, angle], and return it.

    `options` are those of `ancinet train`, with underscores: `codec`, `ratio`, `minutes`, `epochs`, `cnr` and so on.
    With `output` the model is saved there, and checkpoints beside it let `resume` go on after an interruption.
    """
    job = Job(data, **options)
    checkpoint = _checkpoint_path(output, force, resume)
    choose(NOISE_KINDS, job.noise, "kind of noise")
    models = {role: load(getattr(job, role), job.network) for role in MODEL_ROLES if job.has(role)}
    name = CUSTOM if job.has("network") else job.codec or (models["init"].name if "init" in models else "ancinet")
    choose(CODECS, name, "codec")
    if name == CUSTOM and not job.has("network"):
        raise AncinetError("a custom codec needs --network module:Class")

    reading, first = Reading(job.key, job.axes, job.delay_rows), next(iter(models.values()), None)
    if first:
        reading = first.reading(reading)
    if name == "precoder":
        from ancinet.training.precoder import fit_precoder_codec

        codec = fit_precoder_codec(job, replace(reading, precoders=True))
    else:
        supply = TrainingData(
            job, recipe_for(job.recipe, name, job.learning_rate), reading, first.shape[1] if first else None
        )
        for model in models.values():
            model.check_shape(supply.shape, supply.source.name)
        codec = _fit(job, name, supply, models, checkpoint, resume, on_progress)
        profile = power_profile(supply.examples(512).noisy if job.noisy_only else supply.validation(512).target, axis=1)
        codec.record |= {"window_start": supply.window_start, "delay_profile": profile.round(6).tolist()}
        codec.record["scenario"] = supply.scenario and asdict(supply.scenario)
    codec.record |= {"command": _command(job), "ancinet_version": version("ancinet")}
    if output is not None and checkpoint is not None and os.environ.get("RANK", "0") == "0":
        codec.save(output, force)
        checkpoint.unlink(missing_ok=True)
    return codec


def _fit(
    job: Job,
    name: str,
    data: TrainingData,
    models: dict[str, Codec],
    checkpoint: Path | None,
    resume: bool,
    on_progress: Any,
) -> Codec:
    sizes = [model.codeword_size for role, model in models.items() if role != "denoiser" and model.codeword_size]
    size = sizes[0] if sizes and job.ratio is None else codeword_size(job.ratio or DEFAULT_RATIO, data.shape)
    if name in NETWORKS or name == CUSTOM:
        from ancinet.training.neural import NeuralTraining  # loads PyTorch

        if job.bits is not None and job.bits < Codec.min_bits:
            raise AncinetError(f"{job.bits} bits are too few: the least that works is {Codec.min_bits}")
        resume = resume and checkpoint is not None and checkpoint.exists()
        return NeuralTraining(job, name, size, data, models).run(checkpoint, resume, on_progress)
    for option in filter(job.has, NEURAL_OPTIONS):
        raise AncinetError(f"{flag(option)} is for networks, and does not apply to {name}")
    kind = codec_class(name)
    if not hasattr(kind, "fit"):
        raise AncinetError(f"{name} needs no training: use it as a model's name")
    examples = data.examples(kind.examples_wanted(data.shape))
    return kind.fit(examples, size, Stream.of(job.seed, Purpose.FIT).generator())


def _checkpoint_path(output: PathLike | None, force: bool, resume: bool) -> Path | None:
    if output is None:
        if resume:
            raise AncinetError("resuming needs the output path of the run that was stopped")
        return None
    checkpoint = Path(f"{check_output(output, force)}.checkpoint")
    if checkpoint.exists() and not (resume or force):
        raise AncinetError(f"{checkpoint} holds an unfinished run: pass --resume to go on, or --force to start again")
    if resume and not checkpoint.exists():
        log.warning(f"there is no {checkpoint} to resume from: starting from the beginning")
    return checkpoint


def _command(job: Job) -> str:
    options = job.described()
    words = ["ancinet", "train", options.pop("data")]
    for name, value in options.items():
        words += (
            [flag(name)] if value is True else [flag(name), f"{value:g}" if isinstance(value, float) else str(value)]
        )
    return shlex.join(words)
