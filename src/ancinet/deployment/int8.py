"""Make every convolution and dense layer multiply int8 weights by int8 activations.

Plain rounding costs these networks 10 dB: a channel is a few peaks on a flat background, and a rounding error in the
background is the same at every pixel. So each layer is fitted in turn, to give the float network's outputs from the
rounded network's inputs, and each weight's rounding error is passed on to the weights not yet rounded (as in GPTQ,
Frantar et al., 2023).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ancinet.backends.rebuild import rebuild

LIMIT = 127
DAMPING = 1e-3  # towards the float weights, as a share of the inputs' mean power
HEADROOM = 1.05
FINER = 16  # the steps of a second term in one of the first; it also takes what the first clips


class _IntegerWeight(NamedTuple):
    levels: Tensor  # [output, tap]
    steps: Tensor  # [output]: what one level is worth


def _onnx(operator: str, values: Tensor, step: Tensor, dtype: torch.dtype) -> Tensor:
    inputs = values, step, torch.zeros_like(step, dtype=torch.int8)
    return torch.onnx.ops.symbolic(operator, inputs, {"axis": 0}, dtype=dtype, shape=values.shape)


def _round(values: Tensor) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return values.round().clamp(-LIMIT - 1, LIMIT)
    integers = _onnx("QuantizeLinear", values, torch.ones(()), torch.int8)
    return _onnx("DequantizeLinear", integers, torch.ones(()), torch.float32)


class Int8Layer(nn.Module):
    """Stands in for `layer`. Its first call fits it, on a batch of float inputs followed by their rounded twins."""

    gains: Tensor  # for each input channel: what puts it on the integers
    levels: Tensor
    steps: Tensor

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        self.layer = layer
        self.is_fitted = False

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.is_fitted:
            exact, rounded = inputs.chunk(2)
            wanted = self.layer(exact)
            self._fit(rounded, wanted)
            return torch.cat([wanted, self(rounded)])
        if torch.onnx.is_in_onnx_export():
            weight = _onnx("DequantizeLinear", self.levels, self.steps, torch.float32)
        else:
            weight = (self.levels.flatten(1) * self.steps[:, None]).view_as(self.levels)
        coarse, fine = self._terms(inputs)
        outputs = torch.func.functional_call(self.layer, {"weight": weight}, coarse)
        unbiased: dict[str, Any] = {"weight": weight, "bias": None}
        return outputs + torch.func.functional_call(self.layer, unbiased, fine) / FINER

    def _terms(self, inputs: Tensor) -> list[Tensor]:
        """The inputs as integers, and what those leave over, as integers too."""
        scaled = inputs * self.gains
        coarse = _round(scaled)
        return [coarse, _round((scaled - coarse) * FINER)]

    def _fit(self, inputs: Tensor, wanted: Tensor) -> None:
        """Choose the gains, then the weights, and last the bias that takes up the mean error."""
        layer = self.layer
        if isinstance(layer, nn.Conv2d):
            self.register_buffer("gains", _input_gains(_by_channel(inputs)).view(-1, 1, 1))
        else:
            self.register_buffer("gains", _input_gains(inputs.reshape(1, -1)))

        weight = (layer.weight / self.gains).flatten(1).double()
        if isinstance(layer, nn.Conv2d):
            rounded = torch.stack([term / FINER**index for index, term in enumerate(self._terms(inputs))]).sum(dim=0)
            fitted = _fit_kernel(weight, _patches(layer, rounded, wanted))
        else:
            steps = _weight_steps(weight)
            fitted = _IntegerWeight((weight / steps[:, None]).round(), steps)
        self.register_buffer("levels", fitted.levels.to(torch.int8).view_as(layer.weight))
        self.register_buffer("steps", fitted.steps.float())
        self.is_fitted = True

        layer.bias = None
        errors = wanted - self(inputs)
        by_output = _by_channel(errors) if isinstance(layer, nn.Conv2d) else errors.flatten(0, -2).T
        layer.bias = nn.Parameter(by_output.mean(dim=1), requires_grad=False)


def _by_channel(images: Tensor) -> Tensor:
    """[sample, channel, row, column] as [channel, value]."""
    return images.transpose(0, 1).flatten(1)


def _input_gains(by_channel: Tensor) -> Tensor:
    """What spreads each channel of [channel, value] over the int8 range."""
    gains = LIMIT / (HEADROOM * by_channel.abs().amax(dim=1) + 1e-12)
    # A background that lies on an integer stays flat, where one between two would flicker.
    background = (by_channel[:, ::7].median(dim=1).values * gains).abs()
    return gains * torch.where(background >= 3, background.floor() / background.clamp(min=1), 1)


def _weight_steps(weight: Tensor) -> Tensor:
    """For each output of [output, tap], the step that puts its largest weight on the last level."""
    return weight.abs().amax(dim=1).clamp(min=1e-30) / LIMIT


def _patches(conv: nn.Conv2d, inputs: Tensor, wanted: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """For each sample, [tap, pixel] and [output, pixel]."""
    for sample, outputs in zip(inputs, wanted, strict=True):
        yield nn.functional.unfold(sample, conv.kernel_size, padding=conv.padding), outputs.flatten(1)  # type: ignore[arg-type]


def _fit_kernel(weight: Tensor, patches: Iterator[tuple[Tensor, Tensor]]) -> _IntegerWeight:
    """Fit a weight [output, tap] by least squares with a free bias, and round it."""
    outputs, taps = weight.shape
    moments = torch.zeros(taps + outputs, taps).double()
    sums = torch.zeros(taps + outputs).double()
    pixels = 0
    for patch, wanted in patches:
        both = torch.cat([patch, wanted])
        moments += both @ patch.T
        sums += both.sum(dim=1)
        pixels += patch.shape[1]
    centred = moments - torch.outer(sums, sums[:taps]) / pixels
    gram, cross = centred.split([taps, outputs])
    damping = DAMPING * gram.diag().mean() + 1e-6
    inverse_gram = torch.linalg.inv(gram + damping * torch.eye(taps))
    return _round_in_turn((cross + damping * weight) @ inverse_gram, inverse_gram)


def _round_in_turn(weight: Tensor, inverse_gram: Tensor) -> _IntegerWeight:
    """Round [output, tap] in place, a tap at a time. The later taps make up for each one's error."""
    steps = _weight_steps(weight)
    spread = torch.linalg.cholesky(inverse_gram).T
    for tap in range(weight.shape[1]):
        level = (weight[:, tap] / steps).round().clamp(-LIMIT, LIMIT)
        error = weight[:, tap] - level * steps
        weight[:, tap + 1 :] -= torch.outer(error / spread[tap, tap], spread[tap, tap + 1 :])
        weight[:, tap] = level
    return _IntegerWeight(weight, steps)


def _is_supported(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        return layer.stride == layer.dilation == (1, 1) and layer.groups == 1 and isinstance(layer.padding, tuple)
    return type(layer) is nn.Linear


@torch.no_grad()
def quantise(handset: nn.Module, station: nn.Module, channels: Tensor) -> None:
    """Change both halves in place, fitting them on noisy `channels` [sample, delay, angle, part]."""
    for half in handset, station:
        rebuild(half, _is_supported, Int8Layer, into_foreign=True)
    station(*handset(torch.cat([channels, channels])))
