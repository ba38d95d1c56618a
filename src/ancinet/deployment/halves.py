"""A codec's two halves as modules, with the scaling inside. Channels are real [sample, delay, angle, part]."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from ancinet.backends.folding import folded
from ancinet.bitstream.scaling import HEADROOM
from ancinet.codecs.neural import NeuralCodec

TINY = 1e-37


class Handset(nn.Module):
    """Channels [sample, delay, angle, part] to codewords [sample, size] and scales [sample], in the channels' unit."""

    def __init__(self, codec: NeuralCodec) -> None:
        super().__init__()
        self.network = folded(codec.network.handset)

    def forward(self, channel: Tensor) -> tuple[Tensor, Tensor]:
        largest = channel.abs().amax(dim=(1, 2, 3), keepdim=True).clamp(min=TINY)  # squares of tiny gains underflow
        power = (channel / largest).square().sum(dim=3, keepdim=True)
        relative_peak = power.amax(dim=(1, 2), keepdim=True).sqrt()
        scale = largest * HEADROOM * relative_peak
        planes = (channel / scale.clamp(min=TINY)).permute(0, 3, 1, 2)
        return self.network(planes), scale.flatten()


class BaseStation(nn.Module):
    """Codewords [sample, size] and their scales [sample] to channels [sample, delay, angle, part]."""

    def __init__(self, codec: NeuralCodec) -> None:
        super().__init__()
        self.network = folded(codec.network.decoder)

    def forward(self, codeword: Tensor, scale: Tensor) -> Tensor:
        return self.network(codeword).permute(0, 2, 3, 1) * scale[:, None, None, None]


def write_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    """One file that takes any number of samples. `inputs` must hold at least two."""
    samples = torch.export.Dim("sample")
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[{0: samples} for _ in inputs],
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths in them
    program.save(path, external_data=False)
