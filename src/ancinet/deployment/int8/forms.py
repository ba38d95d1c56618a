"""Choose each layer's form: more precision where its rounding costs the most, for as little time as can be.

A radio channel is a few peaks on a faint background, and 8 bits that reach the peaks are coarse for the background. A
*split* layer runs twice with the same weights: on the background in a narrow range, and on what the peaks have beyond
it, which is zero nearly everywhere. Most of the error that matters is in a few strong delay rows, so a convolution can
also be split in that *band* alone.
"""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from ancinet.deployment.int8.layers import KERNEL_INPUTS, KERNEL_OUTPUTS, Layer

BAND_SHARE = 1 / 4  # of the rows

# The error that a half adds, as a share of the float halves' own.
TOLERANCE = 0.03  # less is not worth any time
MOST_ERROR = 0.087  # more is worth being slower than float: in both halves, it comes to about 0.6 dB

# Times are those of ONNX Runtime on AVX2, where integers gain the least.
FLOAT_PRODUCT = 2.25  # the time of a float multiply-add, in integer ones
FLOAT_KERNEL_OUTPUTS = 8
BUDGET = 0.91  # of the float half's time
LEAST_ROOM = 1.2  # a half with less than this over its plain time cannot be both accurate and faster than float,
SLOW_BUDGET = 1.6  # and may take this much of its plain time


class Traits(NamedTuple):
    """Beside those of a plain layer, as measured on AnciNet in ONNX Runtime."""

    band_error: float
    other_error: float  # in the other rows
    products: float
    moves: float  # the time around the integer operators, in multiply-adds for each number that goes in or out


class Form(Enum):
    PLAIN = Traits(band_error=1, other_error=1, products=1, moves=45)
    SPLIT = Traits(band_error=0.26, other_error=0.04, products=2, moves=115)
    BAND = Traits(band_error=0.22, other_error=0.3, products=1 + BAND_SHARE, moves=135)
    DOUBLED_BAND = Traits(band_error=0.1, other_error=0.3, products=1 + 3 * BAND_SHARE, moves=200)  # two of each output


class Plan(NamedTuple):
    """How one layer is written."""

    form: Form = Form.PLAIN
    band: range = range(0)


class Trial(NamedTuple):
    """The errors in what is recovered that come of rounding one layer alone, in the plain form."""

    layer: Layer
    positions: int  # of its output
    band: range  # its strong rows; none if it cannot be cut
    band_error: float
    other_error: float

    def forms(self) -> list[Form]:
        return list(Form) if self.band else [Form.PLAIN, Form.SPLIT]

    def error(self, form: Form) -> float:
        return form.value.band_error * self.band_error + form.value.other_error * self.other_error

    def time(self, form: Form) -> float:
        """In multiply-adds."""
        outputs, inputs, *kernel = self.layer.weight.shape
        products = max(outputs, KERNEL_OUTPUTS) * max(inputs, KERNEL_INPUTS) * math.prod(kernel)
        return self.positions * (form.value.products * products + form.value.moves * (inputs + outputs))

    def float_time(self) -> float:
        """In integer multiply-adds."""
        outputs, *taps = self.layer.weight.shape
        return self.positions * FLOAT_PRODUCT * max(outputs, FLOAT_KERNEL_OUTPUTS) * math.prod(taps)


class _Change(NamedTuple):
    index_of_layer: int
    form: Form
    time: float
    worth: float


def strong_band(outputs: np.ndarray) -> range:
    """The neighbouring rows of [sample, channel, row, column] that vary the most."""
    power = outputs.var(axis=0).sum(axis=(0, 2))
    rows = math.ceil(BAND_SHARE * len(power))
    first = int(np.convolve(power, np.ones(rows), "valid").argmax())
    # One at an edge leaves one other piece, not two.
    if first <= rows // 4:
        first = 0
    return range(first, first + rows)


def choose_forms(trials: list[Trial], float_error: float) -> list[Form]:
    """Make the change that removes the most error for its time, until the error is small or the time is spent.

    Accuracy comes first: while the error is large, a change is made whatever time it takes.
    """
    forms = [Form.PLAIN] * len(trials)
    spare_time = _spare_time(trials)
    while (error := sum(map(Trial.error, trials, forms))) > TOLERANCE * float_error:
        is_large = error > MOST_ERROR * float_error
        changes = []
        for index, (trial, old) in enumerate(zip(trials, forms, strict=True)):
            for new in trial.forms():
                gain = trial.error(old) - trial.error(new)
                time = trial.time(new) - trial.time(old)
                if gain > 0 and (is_large or time <= spare_time):
                    changes.append(_Change(index, new, time, worth=gain / max(time, 1)))
        if not changes:
            break
        best = max(changes, key=lambda change: change.worth)
        forms[best.index_of_layer] = best.form
        spare_time -= best.time
    return forms


def _spare_time(trials: list[Trial]) -> float:
    """What the half may take beyond its time with plain layers."""
    plain = sum(trial.time(Form.PLAIN) for trial in trials)
    budget = BUDGET * sum(trial.float_time() for trial in trials)
    if budget < LEAST_ROOM * plain:
        budget = SLOW_BUDGET * plain
    return budget - plain
