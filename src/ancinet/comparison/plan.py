"""The models that a comparison needs: one for each method, ratio and seed."""

import json
import re
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from ancinet.backends.devices import choose_device
from ancinet.codecs.options import DEFAULT_RATIO
from ancinet.codecs.outside import full_name, imported
from ancinet.codecs.registry import CUSTOM, is_network
from ancinet.comparison.data import Split
from ancinet.comparison.methods import Method, listed
from ancinet.comparison.options import CompareOptions, NetworkOptions
from ancinet.comparison.store import Job
from ancinet.core.errors import AncinetError, blame, whole_number
from ancinet.core.options import flag, given
from ancinet.csi.cnr import Cnrs
from ancinet.training.neural import DEFAULT_MINUTES
from ancinet.training.run import plain

BUDGETS = {"minutes", "epochs"}


class Size(NamedTuple):
    """What sets the length of a model's codeword, if anything does."""

    ratio: Fraction | None = None
    bits: int | None = None


@dataclass(frozen=True)
class Entrant:
    """One model in the comparison, and the `budgets` of bits that it is scored at. A ready one has no seed or job."""

    method: Method
    budgets: tuple[int | None, ...]
    size: Size
    seed: int | None = None
    job: Job | None = None

    @property
    def name(self) -> str:
        return self.job.name if self.job else self.method.label


def plan(methods: list[Method], data: Split, options: CompareOptions, shared: NetworkOptions) -> list[Entrant]:
    """Seed by seed, so that a run that is stopped early has a whole table of fewer seeds."""
    budgets = _budgets(options.bits)
    for_networks = {name: value for name, value in given(shared).items() if name != "network_settings"}
    if not any(method.is_neural for method in methods):
        for name in for_networks.keys() - BUDGETS - {"device"}:
            raise AncinetError(f"{flag(name)} is for networks that are trained, and none is named")
    entrants = [Entrant(method, budgets, Size()) for method in methods if method.ready]
    to_train = [method for method in methods if not method.ready]
    for seed in range(options.seeds):
        for method in to_train:
            common = data.options | _of_pairs(method, options, data) | _of_network(method, for_networks)
            for size in _sizes(method, options):
                own = method.options | {"ratio": size.ratio and str(size.ratio), "seed": seed}
                scored_at = budgets
                if size.bits:
                    own["bits"] = size.bits
                    scored_at = (size.bits,)
                job = Job(_name(method, size, seed), data.training, common | own, data.contents)
                entrants.append(Entrant(method, scored_at, size, seed, job))
    _check_names(entrants)
    return entrants


def _budgets(bits: Any) -> tuple[int | None, ...]:
    """In rising order, or None alone for each codec's own default."""
    with blame(f"--bits takes numbers separated by commas, got {bits}"):
        numbers = [int(each) if isinstance(each, str) else each for each in listed(bits)]
    return tuple(sorted({whole_number(number, "--bits", 1) for number in numbers})) or (None,)


def _ratios(ratios: Any) -> list[Fraction]:
    """The mildest compression first."""
    with blame(f"--ratio takes fractions such as 1/16,1/32, got {ratios}"):
        fractions = {Fraction(ratio).limit_denominator() for ratio in listed(ratios)}
        if not fractions or not all(0 < fraction <= 1 for fraction in fractions):
            raise ValueError("each must be above 0, and at most 1")
    return sorted(fractions, reverse=True)


def _sizes(method: Method, options: CompareOptions) -> list[Size]:
    """One for each of the method's models of one seed."""
    if "ratio" in method.options:
        return [Size(ratio) for ratio in _ratios(method.options["ratio"])]
    ratios = _ratios(DEFAULT_RATIO if options.ratio is None else options.ratio)
    learns_precoders = is_network(method.codec) and (options.rank is not None or method.kind.task == "precoder")
    if learns_precoders and "bits" in method.options:
        return [Size()]
    if learns_precoders and options.ratio is None and options.bits is not None:
        return [Size(bits=bits) for bits in _budgets(options.bits)]
    if method.takes("ratio") and method.kind.default_bits is None:
        return [Size(ratio) for ratio in ratios]
    return [Size()]  # it always writes bits, and has no codeword for a ratio to describe


def _of_pairs(method: Method, options: CompareOptions, data: Split) -> dict[str, Any]:
    """What says which examples a method learns from, less what its codec has no use for."""
    cnrs = Cnrs.parse(options.cnr if options.train_cnr is None else options.train_cnr)
    chosen: dict[str, Any] = {}
    if not data.test.link.holds_precoders:
        chosen["cnr"] = (":" if cnrs.is_range else ",").join(f"{value:g}" for value in cnrs.values)
        chosen["noise"] = options.noise
    chosen["samples"] = options.train_samples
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


def _name(method: Method, size: Size, seed: int) -> str:
    """From what the method is and not from its label, so that a new label trains nothing again."""
    parts = [full_name(imported(method.options["network"])) if method.codec == CUSTOM else method.codec]
    own = {name: value for name, value in method.options.items() if name not in ("codec", "network", "ratio")}
    if own:
        parts.append(f"{zlib.crc32(json.dumps(own, sort_keys=True, default=plain).encode()):08x}")
    if size.ratio:
        parts.append(f"{size.ratio.numerator}in{size.ratio.denominator}")
    if size.bits:
        parts.append(f"{size.bits}bits")
    return re.sub(r"[^\w.-]+", ".", "-".join([*parts, f"seed{seed}"]))


def _check_names(entrants: list[Entrant]) -> None:
    """Entrants of one name share a model, so they must be alike."""
    first: dict[str, Entrant] = {}
    for entrant in entrants:
        other = first.setdefault(entrant.name, entrant)
        if other is entrant:
            continue
        are_alike = other.job and entrant.job and other.job.origin == entrant.job.origin
        if not are_alike:
            raise AncinetError(
                f"{other.method.label} and {entrant.method.label} differ, but would both be kept as {entrant.name}: "
                "give their classes, functions or files names of their own"
            )
