"""Say when the networks in one table did not have the same chance."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import safetensors

from ancinet.codecs.base import Codec
from ancinet.codecs.options import NeuralOptions
from ancinet.core.archive import METADATA_KEY
from ancinet.pretrained import shipped_models

log = logging.getLogger("ancinet.fairness")

Record = dict[str, Any]


class _Network(NamedTuple):
    label: str
    record: Record


def fairness_note(models: Iterable[tuple[str, Codec]]) -> str | None:
    """One line on unequal starts or budgets, and on networks that learned nothing. It is None if there are none.

    `models` are labels and codecs. Several may share a label, as the seeds of one method do.
    """
    networks = [_Network(label, codec.record) for label, codec in models if is_trained_network(codec)]
    remarks = [_unequal("starts", networks, start_of), _unequal("budgets", networks, budget_of), *_failures(networks)]
    return "; ".join(filter(None, remarks)) or None


def is_trained_network(codec: Codec) -> bool:
    """Whether it has a start and a budget, as a codec that is fitted in one go has not."""
    return issubclass(codec.Options, NeuralOptions)


def start_of(record: Record) -> str | None:
    """How a network's weights began, if that is known."""
    return None if _is_shipped(record) else record.get("start")


def budget_of(record: Record) -> str:
    """A network's budget over all its stages, in words."""
    if _is_shipped(record):
        return "as shipped"
    command = record.get("command", "")
    # A model file of the first release has its budget in its command alone.
    typed = {unit: float(amount) for unit, amount in re.findall(r" --(minutes|epochs) ([\d.e+-]+)", command)}
    budget = record.get("budget") or typed
    if "epochs" in budget:
        return f"{budget['epochs'] * stage_count(record):g} epochs"
    if "minutes" in budget:
        accelerator = re.search(r" --device (cuda|mps)", command)
        return f"{budget['minutes']:g} min" + (f" on {accelerator[1]}" if accelerator else "")
    return "not recorded"


def stage_count(record: Record) -> int:
    """How many stages a network was trained in. `train` gives each of them its `epochs`."""
    return max(1, len({point["stage"] for point in record.get("history", [])}))


def _unequal(what: str, networks: list[_Network], describe: Callable[[Record], str | None]) -> str | None:
    labels: dict[str, list[str]] = {}
    for label, record in networks:
        if description := describe(record):
            labels.setdefault(description, []).append(label)
    if len(labels) < 2:
        return None
    groups = [f"{description} ({', '.join(dict.fromkeys(names))})" for description, names in labels.items()]
    return f"unequal {what}: {', '.join(groups)}"


def _failures(networks: list[_Network]) -> list[str]:
    outcomes: dict[str, list[bool]] = {}
    for label, record in networks:
        outcomes.setdefault(label, []).append(bool(record.get("learned_nothing")))
    return [
        f"{label} learned nothing" + (f" in {sum(failed)} of {len(failed)} runs" if len(failed) > 1 else "")
        for label, failed in outcomes.items()
        if any(failed)
    ]


def _is_shipped(record: Record) -> bool:
    """By the course of its training, so that a copy of a shipped file is one too."""
    return bool(_course(record)) and _course(record) in _shipped_courses()


def _course(record: Record) -> Any:
    return record.get("history") or record.get("made_by")


@cache
def _shipped_courses() -> list[Any]:
    courses = []
    for path in shipped_models(earlier=True).values():
        with safetensors.safe_open(path, "numpy") as file:
            courses.append(_course(json.loads(file.metadata()[METADATA_KEY])["record"]))
    return courses
