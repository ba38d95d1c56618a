"""STNet (Mourya, Amuru and Kuchi, 2023) as its released code has it, with tanh for its sigmoid.

Convolutions take planes [sample, 2, delay, angle]. Dense layers and norms act along the delays, so they take rows
[sample, 2, angle, delay], which is the paper's layout. Samples are padded with zeros to whole windows.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks import starts
from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.carrier import Carrier, padded_to, silence
from ancinet.networks.clnet import Block
from ancinet.networks.layers import Decoder, Encoder, Unit, convolution
from ancinet.networks.scales import calibrate_norms

WINDOW = 8  # entries a side
STEM_WIDTH = 16  # channels

# Of local attention.
TOKENS = 8
HEADS = 4
HEAD_WIDTH = 2
SCORE_SCALE = 1 / math.sqrt(HEADS * HEAD_WIDTH)

# At the start.
GAIN = 8.0  # of the planes inside the network, which brings their peaks to where a GELU bends
SIDE_GAIN = 0.02  # the deviation of the decoder's side branch
MLP_GAIN = 3.0  # of the norms before the MLPs and global attention


def _norm(delays: int) -> nn.LayerNorm:
    return nn.LayerNorm(delays, eps=1e-6)


def _attend(projected: Tensor) -> Tensor:
    """[plane, group, token, (query, key, value), head, 2] to [plane, head, group, token, 2]."""
    queries, keys, values = projected.permute(3, 0, 4, 1, 2, 5)
    return (SCORE_SCALE * queries @ keys.mT).softmax(dim=-1) @ values


def _attend_by_entries(projected: Tensor) -> Tensor:
    """The same, with planes and groups innermost: matrices this small train twice as fast entry by entry."""
    queries, keys, values = projected.permute(3, 2, 4, 5, 0, 1).contiguous()  # each [token, head, 2, plane, group]
    scores = (SCORE_SCALE * queries[:, None] * keys).sum(dim=3, keepdim=True)
    return (scores.softmax(dim=1) * values).sum(dim=1).permute(3, 1, 4, 0, 2)


class LocalAttention(nn.Module):
    """Attention within groups of 8 tokens, added to the rows. The groups are not the paper's square windows."""

    def __init__(self, delays: int) -> None:
        super().__init__()
        self.norm = _norm(delays)
        self.projection = nn.Linear(delays, 3 * delays)
        self.output = nn.Linear(delays, delays)

    def forward(self, rows: Tensor) -> Tensor:
        angles, delays = rows.shape[2:]
        groups = angles * delays // WINDOW**2
        projected = self.projection(self.norm(rows)).reshape(-1, groups, TOKENS, 3, HEADS, HEAD_WIDTH)
        attended = _attend_by_entries(projected) if self.training else _attend(projected)
        windows = attended.reshape(-1, angles // WINDOW, delays // WINDOW, WINDOW, 2 * WINDOW)
        return rows + self.output(windows.transpose(2, 3).reshape(rows.shape))


class GlobalAttention(nn.Module):
    """Adds a summary of the windows to the rows. A head has one key, so its softmax is 1 and it gives its value."""

    def __init__(self, delays: int) -> None:
        super().__init__()
        self.norm = _norm(delays)
        self.summary = nn.Linear(2 * WINDOW**2, 2)  # a convolution whose stride is its size, but faster
        self.summary_norm = nn.LayerNorm(delays // WINDOW)
        self.key_and_value = nn.Linear(delays // WINDOW, 2 * delays // WINDOW)
        self.query = nn.Linear(delays, delays)  # it has no effect, but the published count includes it
        self.output = nn.Linear(delays, delays)

    def forward(self, rows: Tensor) -> Tensor:
        angles, delays = rows.shape[2:]
        heads = angles // WINDOW
        windows = self.norm(rows).reshape(-1, 2, heads, WINDOW, delays // WINDOW, WINDOW).permute(0, 2, 4, 1, 3, 5)
        summary = self.summary_norm(self.summary(windows.flatten(3)).permute(0, 3, 1, 2))
        _keys, values = self.key_and_value(summary).reshape(-1, 2, 2, heads, delays // WINDOW).unbind(dim=2)
        # The value of a head and a channel fills 8 equal rows, so one of them is computed.
        distinct = self.output(values.transpose(1, 2).flatten(1, 2).repeat(1, 1, WINDOW))
        return (rows.reshape(-1, 2 * heads, WINDOW, delays) + distinct[:, :, None]).view(rows.shape)


class Mlp(nn.Module):
    """Two dense layers along the delays, added to the rows."""

    def __init__(self, delays: int) -> None:
        super().__init__()
        self.norm = _norm(delays)
        self.hidden = nn.Linear(delays, delays)
        self.output = nn.Linear(delays, delays)

    def forward(self, rows: Tensor) -> Tensor:
        return rows + self.output(nn.functional.gelu(self.hidden(self.norm(rows))))


class Transformer(nn.Module):
    """The transformer block, from planes [sample, 2, delay, angle] to rows [sample, 2, angle, delay]."""

    def __init__(self, delays: int) -> None:
        super().__init__()
        self.local_attention = LocalAttention(delays)
        self.first_mlp = Mlp(delays)
        self.global_attention = GlobalAttention(delays)
        self.second_mlp = Mlp(delays)

    def start(self, carrier: Carrier) -> None:
        """Add the carrier, and nothing else."""
        silence(self.local_attention.output)
        self.local_attention.output.bias.copy_(carrier.offsets)
        for step in self.first_mlp, self.global_attention, self.second_mlp:
            carrier.pass_through(step.norm, MLP_GAIN)
            silence(step.output)

    def forward(self, planes: Tensor) -> Tensor:
        rows = self.first_mlp(self.local_attention(planes.mT.contiguous()))
        return self.second_mlp(self.global_attention(rows))


class UpAndDown(nn.Module):
    """Normalises rows [sample, 2, angle, delay], doubles and halves their sides, and gives planes."""

    def __init__(self, delays: int) -> None:
        super().__init__()
        self.norm = _norm(delays)
        self.up = nn.ConvTranspose2d(2, 2, 4, stride=2, padding=1)
        self.down = nn.Conv2d(2, 2, 4, stride=2, padding=1)

    def start(self, carrier: Carrier) -> None:
        """Take the carrier off, spread each entry over four, and gather them again."""
        carrier.pass_through(self.norm)
        for layer in self.up, self.down:
            silence(layer)
            layer.weight[:, :, 1:3, 1:3] = torch.eye(2)[:, :, None, None] / 2

    def forward(self, rows: Tensor) -> Tensor:
        images = self.norm(rows).contiguous(memory_format=torch.channels_last)  # which is twice as fast
        return self.down(self.up(images)).mT


class Features(nn.Module):
    """The encoder up to its dense layer: planes [sample, 2, delay, angle] to planes of the `padded` shape."""

    def __init__(self, padded: tuple[int, int]) -> None:
        super().__init__()
        delays = padded[0]
        self.padded = padded
        self.stem = nn.Sequential(convolution(1, 2, STEM_WIDTH), convolution(5, STEM_WIDTH, 2))
        self.transformer = Transformer(delays)
        self.up_and_down = UpAndDown(delays)
        self.norm = _norm(delays)

    def start(self, carrier: Carrier) -> None:
        """Pass the planes through, half of them around the transformer and half by way of it."""
        widening: Any = self.stem[0]
        narrowing: Any = self.stem[1]
        widening.weight.normal_()
        widening.bias.zero_()
        silence(narrowing)
        narrowing.weight[:, :, 2, 2] = GAIN / 2 * torch.linalg.pinv(widening.weight.flatten(1))
        self.transformer.start(carrier)
        self.up_and_down.start(carrier)
        self.up_and_down.norm.bias.zero_()  # the last norm needs the carrier too
        carrier.pass_through(self.norm)

    def forward(self, planes: Tensor) -> Tensor:
        planes = self.stem(padded_to(self.padded, planes))
        planes = self.up_and_down(self.transformer(planes)) + planes
        return self.norm(planes.mT).mT


class Refine(nn.Module):
    """The decoder after its dense layer: planes of the `padded` shape to planes [sample, 2, *shape]."""

    def __init__(self, padded: tuple[int, int], shape: tuple[int, int]) -> None:
        super().__init__()
        delays = padded[0]
        self.shape = shape
        self.side: Any = nn.Sequential(Unit(5, 2, 2, bias=False), Block(9))
        self.stem = convolution(5, 2, 2)
        self.transformer = Transformer(delays)
        self.up_and_down = UpAndDown(delays)
        self.norm = _norm(delays)

    def start(self, carrier: Carrier, planes: Tensor) -> None:
        """Pass `planes`, and others like them, through both transformers. The side branch is quiet."""
        starts.pass_through(self.side)
        for unit in self.side[0], *self.side[1].branch_ends():
            unit.norm.weight *= SIDE_GAIN
        calibrate_norms(self.side, planes)
        silence(self.stem)
        self.stem.weight[:, :, 2, 2] = torch.eye(2)
        self.transformer.start(carrier)
        self.up_and_down.start(carrier)
        carrier.end_decoder(self.norm)

    def forward(self, planes: Tensor) -> Tensor:
        side = self.side(planes)
        rows = self.transformer(self.stem(planes) + side)
        rows = self.transformer(self.up_and_down(rows) + side)
        delays, angles = self.shape
        return self.norm(rows).tanh().mT[:, :, :delays, :angles]


class STNet(Autoencoder):
    """STNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = Tuning(adam_rate=2e-3, dense_rate=2e-3, muon_rate=0.04, matrix_rate=0.02)

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        delays, angles = shape
        padded = delays + -delays % WINDOW, angles + -angles % WINDOW
        super().__init__(Encoder(Features(padded), padded, size), Decoder(Refine(padded, shape), padded, size))

    def start_codec(self, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
        """Every residual branch starts silent, and a carrier makes the layer norms linear."""
        encoder: Any = self.encoder
        decoder: Any = self.decoder
        targets = padded_to(encoder.shape, targets)
        carrier = Carrier(targets, width=encoder.shape[0], gain=GAIN)
        encoder.features.start(carrier)
        carrier.start_dense_layers(encoder, decoder, inputs, targets, keep_decoder)
        if not keep_decoder:
            planes = decoder.dense(encoder(starts.few(inputs))).unflatten(1, (2, *decoder.shape))
            decoder.refine.start(carrier, planes)

    def output_parameters(self, part: nn.Module | None) -> list[Tensor]:
        """All else works on planes that are `GAIN` times as large."""
        refine = getattr(part, "refine", None)
        if not isinstance(refine, Refine):
            return super().output_parameters(part)
        return [refine.norm.bias]
