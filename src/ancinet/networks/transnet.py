"""TransNet (Cui, Guo and Song, 2022), attending over the tokens of one sample.

The released code attends across the samples of a batch, which a handset cannot do. The parameters are the same.
A token is the delays of two neighbouring angles, in the real plane or the imaginary one.
"""

from torch import Tensor, nn

from ancinet.core.errors import AncinetError
from ancinet.networks.layers import Autoencoder, Decoder, Encoder

HEADS = 2
HIDDEN = 2048  # units of a feed-forward part
PASSES = 2  # through each half's one layer


def to_tokens(planes: Tensor) -> Tensor:
    """Planes [sample, 2, delay, angle] as tokens [sample, angle, 2 × delay], in the paper's order."""
    delays, angles = planes.shape[2:]
    return planes.mT.reshape(-1, angles, 2 * delays)


def to_planes(tokens: Tensor) -> Tensor:
    """Undo `to_tokens`."""
    angles, width = tokens.shape[1:]
    return tokens.reshape(-1, 2, angles, width // 2).mT


class Attention(nn.Module):
    """Tokens attend to a `memory`, and the result is added and normalised. All are [sample, token, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        projected = self.query(tokens), self.key(memory), self.value(memory)
        queries, keys, values = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in projected)
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values)
        return self.norm(tokens + self.output(attended.transpose(1, 2).flatten(2)))


class FeedForward(nn.Module):
    """Two dense layers on each of the tokens [sample, token, width], whose result is added and normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, HIDDEN)
        self.output = nn.Linear(HIDDEN, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, 1)
        return self.norm(tokens + self.output(self.hidden(rows).relu_()).view_as(tokens))


class EncoderLayer(nn.Module):
    """One transformer layer that runs twice. It keeps the shape [sample, 2, delay, angle]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.feed_forward = FeedForward(width)

    def forward(self, planes: Tensor) -> Tensor:
        tokens = to_tokens(planes)
        for _ in range(PASSES):
            tokens = self.feed_forward(self.attention(tokens, tokens))
        return to_planes(tokens)


class DecoderLayer(nn.Module):
    """One transformer layer that runs twice, with its input for a memory. It keeps [sample, 2, delay, angle]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.memory_attention = Attention(width)
        self.feed_forward = FeedForward(width)
        self.norm = nn.LayerNorm(width)

    def forward(self, planes: Tensor) -> Tensor:
        memory = to_tokens(planes)
        tokens = memory
        for _ in range(PASSES):
            tokens = self.attention(tokens, tokens)
            tokens = self.feed_forward(self.memory_attention(tokens, memory))
        return to_planes(self.norm(tokens))


class TransNet(Autoencoder):
    """TransNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        delays = shape[0]
        if delays < 2:
            raise AncinetError(f"transnet normalises over delay rows, so it needs at least 2, got {delays}")
        width = 2 * delays
        super().__init__(Encoder(EncoderLayer(width), shape, size), Decoder(DecoderLayer(width), shape, size))
