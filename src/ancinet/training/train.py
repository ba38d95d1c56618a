"""The one entrance to training, for every codec."""

import logging
import os
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.codecs.model_file import load
from ancinet.codecs.options import MODEL_ROLES, GroupOptions, NeuralOptions
from ancinet.codecs.outside import networks_named, registered_name
from ancinet.codecs.registry import CUSTOM, codec_class
from ancinet.core.archive import digest
from ancinet.core.atomic import PathLike, check_output
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, gather, given, is_default, keywords, takes
from ancinet.csi.data import Csi
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources import fingerprints, scenarios
from ancinet.sources.options import PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
from ancinet.sources.pairs import Pairs
from ancinet.training.recipes import Recipe, recipe_for
from ancinet.training.run import Run, described

GROUPS = NeuralOptions, GroupOptions, PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
MEASURED_SAMPLES = 64
MEASURED_BITS = 64, 256, 1024  # an antenna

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
    pair_options = gather(PairOptions, options)
    reading, settings = scenarios.split_options(data, options)
    wanted = given(gather(PrecoderOptions, options)) if kind.task == "precoder" else {}
    if issubclass(kind.Options, NeuralOptions):
        recipe = recipe_for(own_options.recipe)
        shape = next((model.shape for model in models.values()), None)
        pair_options = _by_recipe(pair_options, recipe, data)
        pairs_of = partial(
            Pairs, data, pair_options, reading, settings=settings, most_held_out=recipe.validation_samples
        )
        if kind.task == "precoder":
            pairs = pairs_of(precoders=True, task=_network_task(wanted, models))
            check_noise_options(options, pairs)
        else:
            pairs = pairs_of(shape=shape)
        if checkpoint:
            run = replace(run, contents=_contents(pairs, models))
        codec = kind.fit(pairs, own_options, run)
    else:
        task = PrecoderTask(**wanted) if wanted else None
        pairs = Pairs(data, pair_options, reading, precoders=kind.task == "precoder", task=task, settings=settings)
        codec = kind.fit(pairs, own_options)
    codec.record["command"] = run.command
    finish(codec, pairs)
    if output is not None and checkpoint is not None and os.environ.get("RANK", "0") == "0":
        codec.save(output, force)
        checkpoint.unlink(missing_ok=True)
    return codec


def finish(codec: Codec, pairs: Pairs) -> None:
    """Note in a fitted codec how well it does on `pairs`, and what they were."""
    _measure(codec, pairs)
    codec.record |= _provenance(pairs)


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


def _network_task(wanted: dict[str, int], models: dict[str, Codec]) -> PrecoderTask:
    """What is not `wanted` otherwise is as for a model that training starts from."""
    model = next((model for model in models.values() if model.task == "precoder"), None)
    inherited = PrecoderTask(model.usual_subbands(), model.rank) if model else PrecoderTask()
    return replace(inherited, **wanted)


def check_noise_options(options: dict[str, Any], pairs: Pairs) -> None:
    for option in options.keys() & {"cnr", "noise"} if pairs.link.holds_precoders else ():
        raise AncinetError(f"{flag(option)} is for channels, and {pairs.source.name} holds precoders")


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


def _of_unit_energy(csi: Csi) -> Csi:
    """Each user at a magnitude that a payload can carry, whatever the data's units. None may be blocked."""
    norms = np.sqrt(csi.energies().mean(axis=1)).reshape(-1, 1, 1, 1, 1)
    return csi.holding((csi.stored / norms).astype(np.complex64))


def _measure(codec: Codec, pairs: Pairs) -> None:
    """Note how well the codec does on held-out users, so that a handset can tell when other data does not suit it."""
    users = min(-(-MEASURED_SAMPLES // pairs.samples_a_user), pairs.source.chunk_users)
    examples = pairs.validation(users)
    inputs = codec.take(_of_unit_energy(examples.best))
    receivers = inputs.link.receivers
    budgets = [bits for bits in MEASURED_BITS if bits * receivers >= codec.least_bits(inputs.link)]
    errors_db = []
    for bits in budgets if codec.default_bits else [*budgets, None]:
        found = codec.suitability(inputs, bits and bits * receivers)
        assert found is not None  # validation data holds no blocked users
        errors_db.append((bits, round(found.mean_error_db if examples.clean is None else found.distance_db, 2)))
    codec.site = replace(codec.site, errors_db=tuple(errors_db))
    if examples.clean is None and found:
        # Without clean channels there is no NMSE to give.
        codec.record.pop("validation_nmse_db", None)
        codec.record["validation_distance_db"] = round(found.distance_db, 2)


def _provenance(pairs: Pairs) -> dict[str, Any]:
    record: dict[str, Any] = {"ancinet_version": version("ancinet")}
    if pairs.scenario:
        return record | {"scenario": scenarios.described(pairs.scenario)}
    seen = pairs.training_as_read(min(fingerprints.KEPT, pairs.source.chunk_users)).best
    return record | {"scenario": None, "fingerprints": fingerprints.fingerprints(seen).tolist()}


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
