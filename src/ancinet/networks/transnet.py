"""TransNet (Cui, Guo and Song, 2022), attending over the tokens of one sample.

The released code attends across the samples of a batch, which a handset cannot do. The parameters are the same.
A token is the delays of two neighbouring angles, in the real plane or the imaginary one.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ancinet.core.errors import AncinetError
from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.carrier import Carrier, silence
from ancinet.networks.layers import Decoder, Encoder

HEADS = 2
HIDDEN = 2048  # units of a feed-forward part
SLICE = 512  # of them, computed together
PASSES = 2  # through each half's one layer

# At the start, over PyTorch's default weights. Tokens are then as small as the planes.
SCORE_GAIN = 4.0  # of queries and keys
HIDDEN_GAIN = 0.5  # of the hidden units' weights
BIAS_GAIN = 0.15  # of their biases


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

    def start(self, carrier: Carrier) -> None:
        """Pass the tokens through."""
        for layer in self.query, self.key:
            layer.weight *= SCORE_GAIN
        self.value.bias.zero_()
        silence(self.output)
        self.output.bias.copy_(carrier.offsets)
        carrier.pass_through(self.norm)

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        projected = self.query(tokens), self.key(memory), self.value(memory)
        queries, keys, values = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in projected)
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values)
        return self.norm(tokens + self.output(attended.transpose(1, 2).flatten(2)))


class FeedForward(nn.Module):
    """Two dense layers on each of the tokens [sample, token, width], whose result is added and normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # A slice of the hidden units stays in the processor's cache, and its weights are few enough for Muon.
        self.hidden = nn.ModuleList(nn.Linear(width, SLICE) for _ in range(HIDDEN // SLICE))
        self.outputs = nn.ModuleList(nn.Linear(SLICE, width, bias=False) for _ in self.hidden)
        self.bias = nn.Parameter(torch.zeros(width))
        self.norm = nn.LayerNorm(width)
        for weight in self.outputs.parameters():
            nn.init.uniform_(weight, -(HIDDEN**-0.5), HIDDEN**-0.5)  # as for one whole layer

    def start(self, carrier: Carrier) -> None:
        """Pass the tokens through."""
        for layer in self.hidden:
            layer.get_parameter("weight").mul_(HIDDEN_GAIN)
            layer.get_parameter("bias").mul_(BIAS_GAIN)
        silence(self.outputs)
        self.bias.copy_(carrier.offsets)
        carrier.pass_through(self.norm)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, 1)
        total = rows + self.bias
        for hidden, output in zip(self.hidden, self.outputs, strict=True):
            total = total + output(hidden(rows).relu_())
        return self.norm(total).view_as(tokens)


class EncoderLayer(nn.Module):
    """One transformer layer that runs twice. It keeps the shape [sample, 2, delay, angle]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.feed_forward = FeedForward(width)

    def start(self, carrier: Carrier) -> None:
        """Pass the planes through."""
        self.attention.start(carrier)
        self.feed_forward.start(carrier)

    def forward(self, planes: Tensor) -> Tensor:
        tokens = to_tokens(planes)
        for _ in range(PASSES):
            tokens = self.feed_forward(self.attention(tokens, tokens))
        return to_planes(tokens)


class DecoderLayer(nn.Module):
    """One transformer layer that runs twice, with its input for a memory. It keeps [sample, 2, delay, angle]."""

    offsets: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.memory_attention = Attention(width)
        self.feed_forward = FeedForward(width)
        self.norm = nn.LayerNorm(width)
        # The last norm's carrier. The layers' biases could hold it, with the same result, but attention would then
        # take it as input, and learn less steadily.
        self.register_buffer("offsets", torch.zeros(width))

    def start(self, carrier: Carrier) -> None:
        """Pass the planes through."""
        self.attention.start(carrier)
        self.memory_attention.start(carrier)
        self.feed_forward.start(carrier)
        self.offsets.copy_(carrier.offsets)
        carrier.end_decoder(self.norm)

    def forward(self, planes: Tensor) -> Tensor:
        memory = to_tokens(planes)
        tokens = memory
        for _ in range(PASSES):
            tokens = self.attention(tokens, tokens)
            tokens = self.feed_forward(self.memory_attention(tokens, memory))
        return to_planes(self.norm(tokens + self.offsets))


class TransNet(Autoencoder):
    """TransNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = Tuning(adam_rate=2e-3, dense_rate=3e-3, matrix_rate=0.02)

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        delays = shape[0]
        if delays < 2:
            raise AncinetError(f"transnet normalises over delay rows, so it needs at least 2, got {delays}")
        width = 2 * delays
        super().__init__(Encoder(EncoderLayer(width), shape, size), Decoder(DecoderLayer(width), shape, size))

    def start_codec(self, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
        """Every residual branch starts silent, and a carrier makes the layer norms linear."""
        encoder: Any = self.encoder
        decoder: Any = self.decoder
        carrier = Carrier(targets, width=2 * encoder.shape[0], gain=1.0)
        encoder.features.start(carrier)
        if not keep_decoder:
            decoder.refine.start(carrier)
        carrier.start_dense_layers(encoder, decoder, inputs, targets, keep_decoder)

    def output_parameters(self, part: nn.Module | None) -> list[Tensor]:
        """Both halves work at the scale of the output, so these are all the biases."""
        if not isinstance(getattr(part, "refine", None), DecoderLayer):
            return super().output_parameters(part)
        return [parameter for name, parameter in self.named_parameters() if name.endswith("bias")]
