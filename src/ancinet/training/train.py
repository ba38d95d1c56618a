"""The one entrance to training, for every codec."""

import logging
import os
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import load
from ancinet.codecs.options import MODEL_ROLES, GroupOptions, NeuralOptions
from ancinet.codecs.outside import networks_named, registered_name
from ancinet.codecs.registry import CUSTOM, codec_class
from ancinet.core.archive import digest
from ancinet.core.atomic import PathLike, check_output
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, gather, given, is_default, keywords, takes
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources import fingerprints, scenarios
from ancinet.sources.options import PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
from ancinet.sources.pairs import Pairs
from ancinet.training.finishing import finish
from ancinet.training.recipes import Recipe, recipe_for
from ancinet.training.run import Run, described

GROUPS = NeuralOptions, GroupOptions, PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions

log = logging.getLogger("ancinet")


@takes(*GROUPS, others=True)
def train(
    data: Any,
    *,
    output: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    on_progress: Callable[[Any], None] | None = None,
    **options: Any,
) -> Codec:
    """Train a codec on a scenario, a file, a `Csi` or an array [sample, delay, angle], and return it.

    With `output` the model is saved there, and a network's checkpoints beside it let `resume` go on after an
    interruption. A codec refuses the options that it has no use for; one that you registered takes its own too.
    """
    options = _without_defaults(options)
    checkpoint = _checkpoint_path(output, force, resume)
    options = _with_registered_name(options)
    run = Run(described({"data": data} | options), checkpoint, resume, on_progress)
    models = {role: load(options[role], options.get("network")) for role in MODEL_ROLES if role in options}
    name = _codec_name(options, models)
    kind = codec_class(name, _asks_for_precoders(options, models))
    _check_options(name, kind, options)
    own_options = gather(kind.Options, options | models | {"codec": name})
    if issubclass(kind.Options, NeuralOptions):
        pairs = _network_pairs(data, kind, options, models, recipe_for(own_options.recipe))
        if checkpoint:
            run = replace(run, contents=_contents(pairs, models))
        codec = kind.fit(pairs, own_options, run)
    else:
        pairs = _plain_pairs(data, kind, options)
        codec = kind.fit(pairs, own_options)
    codec.record["command"] = run.command
    finish(codec, pairs)
    if output is not None and checkpoint is not None and os.environ.get("RANK", "0") == "0":
        codec.save(output, force)
        checkpoint.unlink(missing_ok=True)
    return codec


def _without_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were really given, in the order of the signature."""
    defaults = {keyword.name: keyword.default for keyword in keywords(*GROUPS)}
    names = ["codec", *defaults, *options]
    return {name: options[name] for name in names if not is_default(options.get(name), defaults.get(name))}


def _with_registered_name(options: dict[str, Any]) -> dict[str, Any]:
    """One of our own classes, given as `network`, is the codec of that name."""
    offered = networks_named(options.get("network"))
    if len(offered) > 1:
        raise AncinetError("train takes one --network: `ancinet compare` trains several")
    if offered and "codec" not in options and (name := registered_name(offered[0])):
        return {"codec": name} | {option: value for option, value in options.items() if option != "network"}
    return options


def _codec_name(options: dict[str, Any], models: dict[str, Codec]) -> str:
    name = options.get("codec")
    if name is None and "network" in options and "init" not in models:
        name = CUSTOM
    if name is None:
        name = models["init"].name if "init" in models else "ancinet"
    uses_own_class = any(CUSTOM in (model.name, getattr(model, "decoder_name", "")) for model in models.values())
    if name == CUSTOM and "network" not in options:
        raise AncinetError("a custom codec needs --network module:Class")
    if name != CUSTOM and "network" in options and not uses_own_class:
        raise AncinetError(f"pass --codec {name} or --network, not both")
    return name


def _asks_for_precoders(options: dict[str, Any], models: dict[str, Codec]) -> bool:
    is_named = bool(given(gather(PrecoderOptions, options)))
    return is_named or any(model.task == "precoder" for model in models.values())


def _plain_pairs(data: Any, kind: Any, options: dict[str, Any]) -> Pairs:
    """For a codec that is fitted in one go."""
    reading, settings = scenarios.split_options(data, options)
    precoders = kind.task == "precoder"
    wanted = given(gather(PrecoderOptions, options))
    task = PrecoderTask(**wanted) if precoders and wanted else None
    return Pairs(data, gather(PairOptions, options), reading, precoders=precoders, task=task, settings=settings)


def _network_pairs(data: Any, kind: Any, options: dict[str, Any], models: dict[str, Codec], recipe: Recipe) -> Pairs:
    """With the recipe's defaults, and the sizes of any of the `models` that training starts from."""
    reading, settings = scenarios.split_options(data, options)
    pair_options = _by_recipe(gather(PairOptions, options), recipe, data)
    pairs_of = partial(Pairs, data, pair_options, reading, settings=settings, most_held_out=recipe.validation_samples)
    if kind.task != "precoder":
        return pairs_of(shape=next((model.shape for model in models.values()), None))
    model = next((model for model in models.values() if model.task == "precoder"), None)
    inherited = PrecoderTask(model.usual_subbands(), model.rank) if model else PrecoderTask()
    pairs = pairs_of(precoders=True, task=replace(inherited, **given(gather(PrecoderOptions, options))))
    pairs.refuse_noise_on_precoders(options)
    return pairs


def _check_options(name: str, kind: Any, options: dict[str, Any]) -> None:
    taken = {
        field.name for group in (kind.Options, PairOptions, ReadOptions, ScenarioOptions) for field in fields(group)
    }
    taken -= set(kind.unused_pair_options)
    if kind.task == "precoder":
        taken.discard("delay_rows")
        taken |= {field.name for field in fields(PrecoderOptions)}
    elif "quantiser" in options:
        raise AncinetError("--quantiser is for networks of precoders, and goes with --rank")
    for option in options.keys() - taken - {"codec"}:
        if option in {field.name for field in fields(NeuralOptions)} - {"ratio"}:
            raise AncinetError(f"{flag(option)} is for networks, and does not apply to {name}")
        raise AncinetError(f"{flag(option)} does not apply to {name}")


def _by_recipe(options: PairOptions, recipe: Recipe, data: Any) -> PairOptions:
    """`options`, with the recipe's own defaults."""
    if not given(options).keys() & {"cnr", "noisy", "noisy_only"}:
        options = replace(options, cnr=recipe.cnr)
    if options.samples is None and scenarios.is_scenario(data):
        options = replace(options, samples=recipe.samples)
    return options if recipe.tuned else replace(options, fixed_noise=True)


def _contents(pairs: Pairs, models: dict[str, Codec]) -> dict[str, str]:
    """Digests of all that a run reads, by the option that names it."""
    contents = {role: digest(*model.state()) for role, model in models.items()}
    contents["data"] = fingerprints.content_digest(pairs.source)
    if pairs.options.val is not None:
        contents["val"] = fingerprints.content_digest(pairs.validation_source)
    if pairs.measured is not None:
        contents["noisy"] = fingerprints.content_digest(pairs.measured)
    return contents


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
