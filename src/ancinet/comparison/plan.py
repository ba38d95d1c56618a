"""The models that a comparison needs: one for each method, ratio and seed."""

import json
import re
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ancinet.backends.devices import choose_device
from ancinet.codecs.options import DEFAULT_RATIO
from ancinet.codecs.outside import full_name, imported
from ancinet.codecs.registry import CUSTOM, is_network
from ancinet.comparison.data import Split
from ancinet.comparison.methods import Method, listed
from ancinet.comparison.options import CompareOptions, NetworkOptions
from ancinet.comparison.store import Job
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import flag, given
from ancinet.csi.cnr import Cnrs
from ancinet.training.neural import DEFAULT_MINUTES
from ancinet.training.run import plain

BUDGETS = {"minutes", "epochs"}


@dataclass(frozen=True)
class Entrant:
    """One model in the comparison. That of a ready method has no seed and no job."""

    method: Method
    ratio: Fraction | None = None
    seed: int | None = None
    job: Job | None = None

    @property
    def name(self) -> str:
        return self.job.name if self.job else self.method.label


def plan(methods: list[Method], data: Split, options: CompareOptions, shared: NetworkOptions) -> list[Entrant]:
    """Seed by seed, so that a run that is stopped early has a whole table of fewer seeds."""
    ratios = _ratios(DEFAULT_RATIO if options.ratio is None else options.ratio)
    for_networks = {name: value for name, value in given(shared).items() if name != "network_settings"}
    if not any(method.is_neural for method in methods):
        for name in for_networks.keys() - BUDGETS - {"device"}:
            raise AncinetError(f"{flag(name)} is for networks that are trained, and none is named")
    entrants = [Entrant(method) for method in methods if method.ready]
    for seed in range(options.seeds):
        for method in (method for method in methods if not method.ready):
            common = data.options | _of_pairs(method, options) | _of_network(method, for_networks)
            for ratio in _ratios_of(method, ratios):
                own = method.options | {"ratio": ratio and str(ratio), "seed": seed}
                job = Job(_name(method, ratio, seed), data.training, common | own, data.contents)
                entrants.append(Entrant(method, ratio, seed, job))
    _check_names(entrants)
    return entrants


def _ratios(ratios: Any) -> list[Fraction]:
    """The mildest compression first."""
    with blame(f"--ratio takes fractions such as 1/16,1/32, got {ratios}"):
        fractions = {Fraction(ratio).limit_denominator() for ratio in listed(ratios)}
        if not fractions or not all(0 < fraction <= 1 for fraction in fractions):
            raise ValueError("each must be above 0, and at most 1")
    return sorted(fractions, reverse=True)


def _ratios_of(method: Method, ratios: list[Fraction]) -> list[Any]:
    if "ratio" in method.options:
        return _ratios(method.options["ratio"])
    # A codec that always writes bits has no codeword for a ratio to describe.
    return ratios if method.takes("ratio") and method.kind.default_bits is None else [None]


def _of_pairs(method: Method, options: CompareOptions) -> dict[str, Any]:
    """What says which examples a method learns from, less what its codec has no use for."""
    cnrs = Cnrs.parse(options.cnr if options.train_cnr is None else options.train_cnr)
    chosen = {
        "cnr": (":" if cnrs.is_range else ",").join(f"{value:g}" for value in cnrs.values),
        "noise": options.noise,
        "samples": options.train_samples,
    }
    # The other codecs code the channel, and the base station makes precoders of that.
    if is_network(method.codec) or method.kind.task == "precoder":
        chosen |= {"rank": options.rank, "subbands": options.subbands}
    return {name: value for name, value in chosen.items() if name not in method.kind.unused_pair_options}


def _of_network(method: Method, shared: dict[str, Any]) -> dict[str, Any]:
    if not method.is_neural:
        return {}
    options = dict(shared)
    if BUDGETS & method.options.keys():
        options = {name: value for name, value in options.items() if name not in BUDGETS}
    elif "epochs" not in options:
        options.setdefault("minutes", DEFAULT_MINUTES)
    if options.get("start") == "own" or "init" in method.options:
        options.pop("start", None)
    # Spelled out, so that a model's record says where its minutes were spent.
    device = choose_device(options.pop("device", None))
    return options | {"device": str(device)} if is_network(method.codec) else options


def _name(method: Method, ratio: Fraction | None, seed: int) -> str:
    """From what the method is and not from its label, so that a new label trains nothing again."""
    parts = [full_name(imported(method.options["network"])) if method.codec == CUSTOM else method.codec]
    own = {name: value for name, value in method.options.items() if name not in ("codec", "network", "ratio")}
    if own:
        parts.append(f"{zlib.crc32(json.dumps(own, sort_keys=True, default=plain).encode()):08x}")
    if ratio:
        parts.append(f"{ratio.numerator}in{ratio.denominator}")
    return re.sub(r"[^\w.-]+", ".", "-".join([*parts, f"seed{seed}"]))


def _check_names(entrants: list[Entrant]) -> None:
    """Entrants of one name share a model, so they must be alike."""
    first: dict[str, Entrant] = {}
    for entrant in entrants:
        other = first.setdefault(entrant.name, entrant)
        if other is not entrant and not (other.job and entrant.job and other.job.origin == entrant.job.origin):
            raise AncinetError(
                f"{other.method.label} and {entrant.method.label} differ, but would both be kept as {entrant.name}: "
                "give their classes, functions or files names of their own"
            )
