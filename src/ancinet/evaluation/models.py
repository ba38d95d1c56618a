"""The models of one comparison, by label, and the task that they meet on."""

import copy
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.configuring import configured
from ancinet.codecs.model_file import load
from ancinet.codecs.options import Settings
from ancinet.codecs.rank_choice import RankChooser
from ancinet.codecs.registry import is_network
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, given
from ancinet.csi.link import Link
from ancinet.csi.precoders import precoder_link
from ancinet.evaluation.labels import relabelled

SHARED_SETTINGS = "rank", "subbands", "snr"  # these describe the task, so they hold for every model


def load_all(models: Any, network: Any, chosen: Settings, label: Any = None) -> dict[str, Codec]:
    """Each model gets the settings that it has a use for, other than the shared ones."""
    settings = {name: value for name, value in given(chosen).items() if name not in SHARED_SETTINGS}
    by_name = labelled(models)
    codecs = {text: load(by_name[name], network) for name, text in relabelled(by_name, label).items()}
    for name in settings:
        if not any(name in codec.settings for codec in codecs.values()):
            raise AncinetError(f"{flag(name)} is not a setting of any of these models")
    return {
        label: configured(codec, {name: value for name, value in settings.items() if name in codec.settings})
        for label, codec in codecs.items()
    }


def with_alone(codecs: Mapping[str, Codec]) -> dict[str, Codec]:
    """Each model that has memory is followed by itself without."""
    both = {}
    for label, codec in codecs.items():
        both[label] = codec
        if "alone" in codec.settings and not getattr(codec, "alone", False):
            both[f"{label}, alone"] = configured(codec, {"alone": True})
    if len(both) == len(codecs):
        raise AncinetError("--also-alone is for models with memory, and none of these uses any")
    return both


def shared_ahead(codecs: Mapping[str, Codec], chosen: Any) -> Any:
    """As `shared_rank`."""
    return _agreed({codec.ahead for codec in codecs.values()}, "--ahead") if chosen is None else chosen


def looking_ahead(codec: Codec, ahead: int | None) -> Codec:
    """A copy of `codec` that predicts by `ahead` reports, or with None not at all."""
    if codec.ahead == ahead:
        return codec
    codec = copy.copy(codec)
    codec.ahead = ahead
    return codec


def on_device(codecs: dict[str, Codec], device: Any) -> dict[str, Codec]:
    if device is None:
        return codecs
    # Copies, so that a caller's own codec stays where it was.
    networks = {label: copy.copy(codec).to(device) for label, codec in codecs.items() if is_network(codec.name)}
    if not networks and str(device) != "cpu":
        raise AncinetError(f"only networks run on {device}, and none is named: leave out --device")
    return codecs | networks


def labelled(models: Any) -> Mapping[str, Any]:
    """One model, several or a dictionary of them, by name. A file's is its stem, unless another has that too."""
    if isinstance(models, Mapping):
        return models
    is_several = isinstance(models, Iterable) and not isinstance(models, str)
    models = list(models) if is_several else [models]
    if not all(isinstance(model, str | os.PathLike | Codec) for model in models):
        raise AncinetError("a model is a name, a path or a codec")
    names = [
        model.name if isinstance(model, Codec) else Path(model).name.removesuffix(".safetensors") for model in models
    ]
    counts = Counter(names)
    by_name = {}
    for index, (name, model) in enumerate(zip(names, models, strict=True)):
        longer = f"{name} {index + 1}" if isinstance(model, Codec) else str(model)
        by_name[name if counts[name] == 1 else longer] = model
    return by_name


def asks_for_precoders(codecs: Iterable[Any], rank: Any, subbands: int | None) -> bool:
    """Whether these options, or any of the codecs or their classes, make precoders the task."""
    return rank is not None or subbands is not None or any(codec.task == "precoder" for codec in codecs)


def shared_rank(codecs: Mapping[str, Codec], chosen: Settings) -> Any:
    """The rank that was asked for, or else that which the models were loaded with, if any."""
    return chosen.rank or _agreed({codec.rank for codec in codecs.values()}, "rank")


def shared_snr(codecs: Mapping[str, Codec], chosen: Settings) -> Any:
    """As `shared_rank`."""
    if chosen.snr is not None:
        return chosen.snr
    return _agreed({codec.snr for codec in codecs.values() if isinstance(codec, RankChooser)}, "SNR")


def shared_subbands(codecs: Mapping[str, Codec], chosen: Settings, link: Link) -> int:
    """How many subbands the precoders of data on `link` get."""
    subbands = chosen.subbands
    if subbands is None and not link.holds_precoders:
        own = {codec.usual_subbands() for codec in codecs.values() if codec.task == "precoder"}
        subbands = _agreed(own, "subbands")
    return precoder_link(link, subbands).band.subcarriers


def coding_precoders(codecs: Mapping[str, Codec], settings: dict[str, Any]) -> dict[str, Codec]:
    """Those that can code precoders get these shared `settings`. The others go on coding channels."""
    return {
        label: configured(codec, settings) if "rank" in codec.settings else codec for label, codec in codecs.items()
    }


def _agreed(values: set[Any], what: str) -> Any:
    values = values - {None}
    if len(values) > 1:
        raise AncinetError(
            f"these models differ in their {what} ({sorted(values, key=str)}), so they cannot share a table"
        )
    return next(iter(values), None)
