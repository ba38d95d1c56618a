"""STNet (Mourya, Amuru and Kuchi, 2023) as its released code has it, with tanh for its sigmoid.

Convolutions take planes [sample, 2, delay, angle]. Dense layers and norms act along the delays, so they take rows
[sample, 2, angle, delay], which is the paper's layout. Samples are padded with zeros to whole windows.
"""

import math

from torch import Tensor, nn

from ancinet.networks.clnet import Block
from ancinet.networks.layers import Autoencoder, Decoder, Encoder, Unit, convolution

WINDOW = 8  # entries a side
STEM_WIDTH = 16  # channels

# Of local attention.
TOKENS = 8
HEADS = 4
HEAD_WIDTH = 2


def _norm(delays: int) -> nn.LayerNorm:
    return nn.LayerNorm(delays, eps=1e-6)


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
        queries, keys, values = projected.permute(3, 0, 4, 1, 2, 5)  # each [sample × channel, head, group, token, 2]
        scores = queries @ keys.mT / math.sqrt(HEADS * HEAD_WIDTH)
        attended = scores.softmax(dim=-1) @ values
        windows = attended.reshape(-1, angles // WINDOW, delays // WINDOW, WINDOW, 2 * WINDOW)
        return rows + self.output(windows.transpose(2, 3).reshape(rows.shape))


class GlobalAttention(nn.Module):
    """Adds a summary of the windows to the rows. A head has one key, so its softmax is 1 and it gives its value."""

    def __init__(self, delays: int) -> None:
        super().__init__()
        self.norm = _norm(delays)
        self.summary = nn.Conv2d(2, 2, WINDOW, stride=WINDOW)
        self.summary_norm = nn.LayerNorm(delays // WINDOW)
        self.key_and_value = nn.Linear(delays // WINDOW, 2 * delays // WINDOW)
        self.query = nn.Linear(delays, delays)  # it has no effect, but the published count includes it
        self.output = nn.Linear(delays, delays)

    def forward(self, rows: Tensor) -> Tensor:
        angles, delays = rows.shape[2:]
        heads = angles // WINDOW
        summary = self.summary_norm(self.summary(self.norm(rows)))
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

    def forward(self, rows: Tensor) -> Tensor:
        return self.down(self.up(self.norm(rows))).mT


class Features(nn.Module):
    """The encoder up to its dense layer: planes [sample, 2, delay, angle] to planes of the `padded` shape."""

    def __init__(self, padded: tuple[int, int]) -> None:
        super().__init__()
        delays = padded[0]
        self.stem = nn.Sequential(convolution(1, 2, STEM_WIDTH), convolution(5, STEM_WIDTH, 2))
        self.transformer = Transformer(delays)
        self.up_and_down = UpAndDown(delays)
        self.norm = _norm(delays)

    def forward(self, planes: Tensor) -> Tensor:
        planes = self.stem(_to_whole_windows(planes))
        planes = self.up_and_down(self.transformer(planes)) + planes
        return self.norm(planes.mT).mT


class Refine(nn.Module):
    """The decoder after its dense layer: planes of the `padded` shape to planes [sample, 2, *shape]."""

    def __init__(self, padded: tuple[int, int], shape: tuple[int, int]) -> None:
        super().__init__()
        delays = padded[0]
        self.shape = shape
        self.side = nn.Sequential(Unit(5, 2, 2, bias=False), Block(9))
        self.stem = convolution(5, 2, 2)
        self.transformer = Transformer(delays)
        self.up_and_down = UpAndDown(delays)
        self.norm = _norm(delays)

    def forward(self, planes: Tensor) -> Tensor:
        side = self.side(planes)
        rows = self.transformer(self.stem(planes) + side)
        rows = self.transformer(self.up_and_down(rows) + side)
        delays, angles = self.shape
        return self.norm(rows).tanh().mT[:, :, :delays, :angles]


def _to_whole_windows(planes: Tensor) -> Tensor:
    delays, angles = planes.shape[2:]
    return nn.functional.pad(planes, (0, -angles % WINDOW, 0, -delays % WINDOW))


class STNet(Autoencoder):
    """STNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        delays, angles = shape
        padded = delays + -delays % WINDOW, angles + -angles % WINDOW
        super().__init__(Encoder(Features(padded), padded, size), Decoder(Refine(padded, shape), padded, size))
