"""A small transformer whose tokens are the subbands of one layer's precoders, as in 3GPP's study."""

import math

import torch
from torch import Tensor, nn

from ancinet.core.errors import AncinetError, whole_number
from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.starts import principal_axes

WIDEBAND_BLOCKS = 2


class FeedForward(nn.Module):
    """A gated branch, added to its input [..., features]. Its products suit gains that multiply beams."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(features)
        self.first = nn.Linear(features, 2 * hidden)
        self.last = nn.Linear(hidden, features)

    def forward(self, inputs: Tensor) -> Tensor:
        gates, values = self.first(self.norm(inputs)).chunk(2, dim=-1)
        return inputs + self.last(gates.relu() * values)


class Attention(nn.Module):
    """Self-attention among the tokens [sample, subband, features] of one sample, added to them."""

    def __init__(self, subbands: int, features: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(features)
        self.positions = nn.Parameter(torch.randn(1, subbands, features) / 2)
        self.first = nn.Linear(features, 3 * width)
        self.last = nn.Linear(width, features)

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.first(self.norm(tokens) + self.positions)
        queries, keys, values = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values)
        return tokens + self.last(attended.transpose(1, 2).flatten(2))


class Wideband(nn.Module):
    """Between all subbands and the codeword, [sample, inputs] to [sample, outputs]: a dense layer, and a branch."""

    def __init__(self, inputs: int, outputs: int, hidden: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, outputs)
        self.first = nn.Linear(inputs, hidden)
        self.blocks = nn.Sequential(*(FeedForward(hidden, hidden) for _ in range(WIDEBAND_BLOCKS)))
        self.last = nn.Linear(hidden, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.dense(inputs) + self.last(self.blocks(self.first(inputs)))


def as_tokens(planes: Tensor) -> Tensor:
    """Planes [sample, 2, subband, port] of unit vectors as [sample, subband, 2 × port], at unit power an entry."""
    tokens = planes.transpose(1, 2).flatten(2)
    return tokens * math.sqrt(tokens.shape[2])


class SubbandEncoder(nn.Module):
    """Planes [sample, 2, subband, port] to codewords [sample, size]."""

    def __init__(self, layers: nn.Module, wideband: Wideband) -> None:
        super().__init__()
        self.layers = layers
        self.wideband = wideband

    def forward(self, planes: Tensor) -> Tensor:
        return self.wideband(self.layers(as_tokens(planes)).flatten(1))


class SubbandDecoder(nn.Module):
    """Codewords [sample, size] to planes [sample, 2, subband, port]."""

    def __init__(self, wideband: Wideband, layers: nn.Module, subbands: int) -> None:
        super().__init__()
        self.wideband = wideband
        self.layers = layers
        self.subbands = subbands

    def forward(self, codewords: Tensor) -> Tensor:
        tokens = self.layers(self.wideband(codewords).unflatten(1, (self.subbands, -1)))
        return tokens.unflatten(2, (2, -1)).transpose(1, 2) / math.sqrt(tokens.shape[2])


class PrecoderTransformer(Autoencoder):
    """For precoders of `shape` (subband, port) and codewords of `size` numbers.

    Each half has `depth` layers. Their attention has `width` features over all `heads`, and the branch beside the
    half's dense layer has `hidden`.
    """

    tuning = Tuning(adam_rate=1e-3, dense_rate=5e-4, matrix_rate=0.01, batch=256)

    def __init__(
        self, shape: tuple[int, int], size: int, depth: int = 1, width: int = 32, heads: int = 4, hidden: int = 128
    ) -> None:
        for name, value in {"depth": depth, "width": width, "heads": heads, "hidden": hidden}.items():
            whole_number(value, name, 1)
        if width % heads:
            raise AncinetError(f"a width of {width} does not divide among {heads} heads")
        subbands, ports = shape
        features = 2 * ports

        def layers() -> nn.Sequential:
            stack = nn.Sequential()
            for _ in range(depth):
                stack.append(Attention(subbands, features, width, heads))
                stack.append(FeedForward(features, 2 * width))
            return stack

        encoder = SubbandEncoder(layers(), Wideband(subbands * features, size, hidden))
        decoder = SubbandDecoder(Wideband(size, subbands * features, hidden), layers(), subbands)
        super().__init__(encoder, decoder)

    def start_codec(self, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
        """Every branch starts silent, and the dense layers as the KLT about the mean."""
        assert isinstance(self.encoder, SubbandEncoder)
        _silence(self.encoder)
        if not isinstance(self.decoder, SubbandDecoder):
            return
        encoding = self.encoder.wideband.dense
        decoding = self.decoder.wideband.dense
        rows = as_tokens(targets).flatten(1)
        mean = rows.mean(dim=0)
        if not keep_decoder:
            _silence(self.decoder)
            axes = principal_axes(rows - mean, encoding.out_features)
            spread = ((rows - mean) @ axes).std().clamp(min=1)
            decoding.weight.copy_(axes * spread)
            decoding.bias.copy_(mean)
        encoding.weight.copy_(torch.linalg.pinv(decoding.weight, rtol=0.05))
        encoding.bias.copy_(-encoding.weight @ mean)


def _silence(half: nn.Module) -> None:
    for layer in half.modules():
        if isinstance(layer, Attention | FeedForward | Wideband):
            nn.init.zeros_(layer.last.weight)
            nn.init.zeros_(layer.last.bias)
