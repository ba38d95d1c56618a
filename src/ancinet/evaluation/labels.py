"""What models and ratios are called in tables and figures."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from ancinet.core.errors import AncinetError

ROUNDING = 0.02  # by which a codeword of whole numbers may miss the ratio that was asked for


def ratio_text(ratio: float) -> str:
    """0.0625 as 1/16."""
    denominator = round(1 / ratio)
    if abs(ratio * denominator - 1) < ROUNDING:
        return f"1/{denominator}"
    return str(Fraction(ratio).limit_denominator(100))


def relabelled(names: Iterable[str], label: Any) -> dict[str, str]:
    """The label of each of `names`. The option `label` is a dictionary by name, or texts such as NAME=TEXT."""
    labels = {name: name for name in names}
    for name, text in _pairs(label):
        if name not in labels or not str(text).strip():
            raise AncinetError(f"--label takes NAME=TEXT, where NAME is one of {', '.join(labels)}: got {name}={text}")
        labels[name] = " ".join(str(text).split())
    for text, uses in Counter(labels.values()).items():
        if uses > 1:
            raise AncinetError(f"--label gives two models the name {text}")
    return labels


def _pairs(label: Any) -> list[tuple[str, str]]:
    if isinstance(label, Mapping):
        return list(label.items())
    texts = label if isinstance(label, list | tuple) else filter(None, [label])
    return [(name, text) for name, _, text in (str(each).partition("=") for each in texts)]


def families(models: Iterable[tuple[str, float | None]]) -> dict[str, str]:
    """For labels and their ratios, the label that those share which differ in their ratio alone.

    So ancinet-indoor-16 and ancinet-indoor-64 are both ancinet-indoor. Any other label stays as it is.
    """
    distinct = set(models)
    ratios_a_label = Counter(label for label, _ in distinct)
    members: dict[str, list[tuple[str, float]]] = {}
    for label, ratio in distinct:
        if ratio and ratios_a_label[label] == 1:
            members.setdefault(_without_ratio(label, ratio), []).append((label, ratio))
    shared = {label: label for label in ratios_a_label}
    for stem, family in members.items():
        if stem and stem not in ratios_a_label and len({ratio for _, ratio in family}) == len(family) > 1:
            shared |= {label: stem for label, _ in family}
    return shared


def _without_ratio(label: str, ratio: float) -> str:
    return re.sub(rf"[-_, ]*(ratio )?(1/|1in)?(?<!\d){round(1 / ratio)}(?!\d)", "", label, count=1).strip("-_, ")
