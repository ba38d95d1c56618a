"""The user's own classes and functions, which they name as module:Name. A file never names one to be imported."""

import ast
import json
import re
import sys
from pkgutil import resolve_name
from typing import Any

from ancinet.codecs.registry import NETWORKS
from ancinet.core.errors import AncinetError, blame


def imported(named: Any, what: str = "network") -> Any:
    """The user's class or function, given itself or as "module:Name"."""
    if not isinstance(named, str):
        return named
    sys.path.insert(0, "")  # as `python -m` would, so that a file beside the user's data is found
    try:
        with blame(f"cannot import the {what} {named}"):
            return resolve_name(named)
    finally:
        sys.path.remove("")


def networks_named(network: Any) -> list[Any]:
    """`network` as a list. It may be one class, a list of them, or their names separated by commas."""
    if isinstance(network, str):
        return [name.strip() for name in network.split(",")]
    if isinstance(network, list | tuple):
        return list(network)
    return [] if network is None else [network]


def full_name(thing: Any) -> str:
    """module:Name of a class or a function, or of the class of any other object."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def registered_name(network: Any) -> str | None:
    """The codec that `network` is, if it is one of the package's own classes."""
    name = full_name(imported(network))
    return next((codec for codec, location in NETWORKS.items() if location == name), None)


def network_for(class_name: str, network: Any) -> Any:
    """Which of the networks that the user has named belongs to a model of `class_name`.

    A lone one is taken at its word, and a class may have moved to another module, as from `__main__`.
    """
    offered = networks_named(network)
    if len(offered) == 1:
        return offered[0]
    same = [each for each in offered if class_name in (each, full_name(imported(each)))]
    moved = [each for each in offered if last_name(full_name(imported(each))) == last_name(class_name)]
    if same or len(moved) == 1:
        return (same or moved)[0]
    raise AncinetError(f"this model was trained on your own class {class_name!r}: name it with --network")


def last_name(name: str) -> str:
    """Name, of module:Name or module.Name."""
    return name.replace(":", ".").rpartition(".")[2]


def parse_network_settings(settings: Any) -> dict[str, Any]:
    """Keywords for a network's class, from a dictionary or from text such as width=32,kernels=[3,5],act=gelu.

    They are returned as a model file will give them back, so a tuple becomes a list.
    """
    if isinstance(settings, str):
        settings = dict(map(_setting, re.split(r",(?=\s*\w+\s*=)", settings)))
    with blame("--network-settings are numbers, texts, truth values and lists of them, each under a name"):
        return json.loads(json.dumps(dict(settings or {}), allow_nan=False))


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and name.isidentifier()):
        raise AncinetError(f"--network-settings are written as width=32,depth=2, got {text}")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return name, value  # a bare word
