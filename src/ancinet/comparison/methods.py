"""The rows of a comparison, from the many ways that there are to name them."""

import inspect
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.building import network_class
from ancinet.codecs.model_file import CODEBOOKS, load, read_model
from ancinet.codecs.options import NeuralOptions
from ancinet.codecs.outside import (
    full_name,
    imported,
    last_name,
    networks_named,
    parse_network_settings,
    registered_name,
)
from ancinet.codecs.registry import CUSTOM, codec_class, is_network
from ancinet.comparison.options import CompareOptions
from ancinet.core.errors import AncinetError
from ancinet.evaluation.labels import relabelled
from ancinet.evaluation.models import labelled
from ancinet.pretrained import shipped_models

# These would give one method other data, or another task, than the rest.
SHARED_OPTIONS = "seed", "val", "noisy", "noisy_only", "rank", "subbands", "output", "force", "resume", "on_progress"


@dataclass(frozen=True)
class Method:
    """A `ready` model, or else the `options` of `train` that set this method apart from the others."""

    label: str
    options: dict[str, Any] = field(default_factory=dict)
    ready: Codec | None = None

    @property
    def codec(self) -> str:
        return self.ready.name if self.ready else self.options.get("codec", CUSTOM)

    @property
    def kind(self) -> Any:
        """Its subclass of `Codec`."""
        return type(self.ready) if self.ready else codec_class(self.codec)

    @property
    def is_neural(self) -> bool:
        """Whether it is trained within a budget."""
        return self.ready is None and issubclass(self.kind.Options, NeuralOptions)

    def takes(self, option: str) -> bool:
        """Whether `option` is one of its codec's own."""
        return option in {each.name for each in fields(self.kind.Options)}


def listed(values: Any) -> list[Any]:
    """None, one value, several, or several in text with commas, as a list."""
    if isinstance(values, str):
        return [part.strip() for part in values.split(",")]
    if hasattr(values, "__iter__") and not isinstance(values, Mapping):
        return list(values)
    return [] if values is None else [values]


def gather_methods(methods: Any, options: CompareOptions, network_settings: Any, label: Any) -> list[Method]:
    """In the order `methods`, codecs, networks, ready models."""
    if isinstance(methods, Mapping):
        found = [replace(_method(named, options), label=str(text)) for text, named in methods.items()]
    else:
        found = [_method(named, options) for named in listed(methods)]
    found += [_method(named, options) for named in listed(options.codec)]
    found += [_trained({"network": network}) for network in networks_named(options.network)]
    found += [Method(name, ready=_loaded(model, options)) for name, model in labelled(listed(options.model)).items()]
    if not found:
        raise AncinetError("name what to compare, with --codec, --network or --model")
    if options.model_network is not None and not any(method.ready for method in found):
        raise AncinetError("--model-network is the class of a ready model, and none is named: give --model too")
    found = _told_apart(found)
    labels = relabelled([method.label for method in found], label)
    found = [replace(method, label=labels[method.label]) for method in found]
    return _with_settings(found, parse_network_settings(network_settings))


def _method(named: Any, options: CompareOptions) -> Method:
    if isinstance(named, Mapping):
        return _trained(dict(named))
    if isinstance(named, Codec | os.PathLike) or (isinstance(named, str) and _is_model(named)):
        ((name, model),) = labelled(named).items()
        return Method(name, ready=_loaded(model, options))
    if isinstance(named, str) and ":" not in named:
        return _trained({"codec": named})
    if isinstance(named, str) or callable(named):
        return _trained({"network": named})
    raise AncinetError(f"a method is a name, a class, a model or a dictionary of options, not a {type(named).__name__}")


def _loaded(model: Any, options: CompareOptions) -> Codec:
    """A class that is named for training serves a file only if it has the name that the file records."""
    if isinstance(model, Codec) or model in CODEBOOKS:
        return load(model)
    header, _ = read_model(model)
    recorded = header["settings"].get("class")
    if recorded is None:
        return load(model)
    namesakes = [each for each in networks_named(options.network) if _class_name(each) == last_name(recorded)]
    offered = networks_named(options.model_network) + namesakes
    if not offered:
        raise AncinetError(f"{model} was trained on your own class {recorded!r}: name it with --model-network")
    return load(model, offered)


def _class_name(network: Any) -> str:
    return last_name(full_name(imported(network)))


def _is_model(name: str) -> bool:
    return name in CODEBOOKS or name in shipped_models(earlier=True) or name.endswith(".safetensors")


def _trained(options: dict[str, Any]) -> Method:
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() & SHARED_OPTIONS:
        raise AncinetError(f"one method cannot have a '{name}' of its own")
    if "network" not in options:
        codec = options.get("codec", "ancinet")
        codec_class(codec)  # refuses a name that is unknown
        return Method(codec, options | {"codec": codec})
    name = _class_name(options["network"])
    if "codec" not in options and (codec := registered_name(options["network"])):
        del options["network"]
        options["codec"] = codec
    return Method(name, options)


def _told_apart(methods: list[Method]) -> list[Method]:
    """Classes of one name get their modules' names too."""
    uses = Counter(method.label for method in methods)
    methods = [
        replace(method, label=full_name(imported(method.options["network"])))
        if uses[method.label] > 1 and "network" in method.options
        else method
        for method in methods
    ]
    for label, count in Counter(method.label for method in methods).items():
        if count > 1:
            raise AncinetError(f"{label} is named twice: name it once or, in Python, give a dictionary by label")
    return methods


def _with_settings(methods: list[Method], shared: dict[str, Any]) -> list[Method]:
    """Each network with those of the `shared` settings that its class takes.

    Ours get none if the user has brought any, so that a rival never changes by a chance likeness of names.
    """
    networks = [method for method in methods if method.ready is None and is_network(method.codec)]
    takers = [method for method in networks if method.codec == CUSTOM] or networks
    taken = {method.label: _taken(method, shared) for method in takers}
    for name in shared:
        if not any(name in settings for settings in taken.values()):
            raise AncinetError(f"--network-settings names {name}, which is no setting of {', '.join(taken) or 'these'}")
    changed = []
    for method in methods:
        settings = taken.get(method.label, {}) | parse_network_settings(method.options.get("network_settings"))
        changed.append(replace(method, options=method.options | {"network_settings": settings}) if settings else method)
    return changed


def _taken(method: Method, settings: dict[str, Any]) -> dict[str, Any]:
    if not settings:
        return {}
    parameters = inspect.signature(network_class(method.codec, method.options.get("network"))).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in settings.items() if takes_any or name in parameters}
