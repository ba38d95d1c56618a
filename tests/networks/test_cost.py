"""Multiply-adds against counts by hand."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

from ancinet.networks.cost import count_multiply_adds

TOKENS = 10
WIDTH = 16
HIDDEN = 24
SEQUENCE = TOKENS, WIDTH

DENSE = TOKENS * WIDTH * WIDTH
PAIRS = TOKENS * TOKENS * WIDTH  # the scores, and as many again to weigh the values
ATTENTION = 4 * DENSE + 2 * PAIRS
FEED_FORWARD = 2 * TOKENS * WIDTH * HIDDEN
GATE = TOKENS * (WIDTH + HIDDEN) * HIDDEN  # of a recurrent layer


class Calls(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function = function
        self.layer = layer

    def forward(self, inputs):
        return self.function(inputs) if self.layer is None else self.function(self.layer, inputs)


def encoder_layer():
    return nn.TransformerEncoderLayer(WIDTH, 2, HIDDEN, batch_first=True)


def heads(tokens):
    return tokens.unflatten(2, (2, -1)).transpose(1, 2)


def attend(queries, memory):
    return functional.scaled_dot_product_attention(queries, memory, memory)


ATTENTION_LAYER = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
DECODER_LAYER = nn.TransformerDecoderLayer(WIDTH, 2, HIDDEN, batch_first=True)

ON_SEQUENCES = {
    "attention": (Calls(lambda layer, x: layer(x, x, x), ATTENTION_LAYER), ATTENTION),
    "attention, no weights": (Calls(lambda layer, x: layer(x, x, x, need_weights=False), ATTENTION_LAYER), ATTENTION),
    "encoder layer": (encoder_layer(), ATTENTION + FEED_FORWARD),
    "three encoder layers": (nn.TransformerEncoder(encoder_layer(), 3), 3 * (ATTENTION + FEED_FORWARD)),
    "one layer twice": (Calls(lambda layer, x: layer(layer(x)), encoder_layer()), 2 * (ATTENTION + FEED_FORWARD)),
    "decoder layer": (Calls(lambda layer, x: layer(x, x), DECODER_LAYER), 2 * ATTENTION + FEED_FORWARD),
    "fused attention": (Calls(lambda x: attend(heads(x), heads(x))), 2 * PAIRS),
    "fused attention to 3 keys": (Calls(lambda x: attend(heads(x), heads(x[:, :3]))), 2 * TOKENS * 3 * WIDTH),
    "attention without heads": (Calls(lambda x: attend(x, x)), 2 * PAIRS),
    "matmul": (Calls(lambda x: x @ x.mT), PAIRS),
    "complex matmul": (Calls(lambda x: x.cfloat() @ x.cfloat().mT), 4 * PAIRS),
    "matrix by vector": (Calls(lambda x: x[0] @ x[0, 0]), TOKENS * WIDTH),
    "einsum": (Calls(lambda x: torch.einsum("bqd,bkd->bqk", x, x)), PAIRS),
    "distances": (Calls(lambda x: torch.cdist(x, x)), PAIRS),
    "bilinear": (Calls(lambda layer, x: layer(x, x), nn.Bilinear(WIDTH, WIDTH, 3)), 3 * (DENSE + TOKENS * WIDTH)),
    "lstm": (nn.LSTM(WIDTH, HIDDEN, batch_first=True), 4 * GATE),
    "lstm both ways": (nn.LSTM(WIDTH, HIDDEN, batch_first=True, bidirectional=True), 8 * GATE),
    "two lstm layers": (nn.LSTM(WIDTH, HIDDEN, 2, batch_first=True), 4 * GATE + 8 * TOKENS * HIDDEN * HIDDEN),
    "lstm cell": (Calls(lambda layer, x: layer(x[0]), nn.LSTMCell(WIDTH, HIDDEN)), 4 * GATE),
    "gru": (nn.GRU(WIDTH, HIDDEN, batch_first=True), 3 * GATE),
    "fft": (Calls(lambda x: torch.fft.fft(x.cfloat())), TOKENS * 4 * 8 * 4),  # 4 stages of 8 complex products
    "real fft and back": (Calls(lambda x: torch.fft.irfft(torch.fft.rfft(x))), TOKENS * 4 * 8 * 4),
    "single entries": (nn.Sequential(nn.LayerNorm(WIDTH), nn.GELU()), 0),
}


@pytest.mark.parametrize("name", ON_SEQUENCES)
def test_layers_and_functions_on_sequences(name):
    module, by_hand = ON_SEQUENCES[name]
    assert count_multiply_adds(module, SEQUENCE) == by_hand


@pytest.mark.parametrize(
    ("layer", "shape", "by_hand"),
    [
        (nn.Conv1d(4, 6, 3), (4, 10), 8 * 6 * 4 * 3),
        (nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), (4, 8, 8), 16 * 6 * 2 * 9),
        (nn.Conv3d(2, 5, 3, padding="same"), (2, 4, 4, 4), 64 * 5 * 2 * 27),
        (nn.ConvTranspose1d(4, 6, 3, groups=2), (4, 10), 10 * 4 * 3 * 3),
        (nn.ConvTranspose2d(2, 3, 4, stride=2, padding=1), (2, 8, 8), 64 * 2 * 3 * 16),
    ],
)
def test_convolutions(layer, shape, by_hand):
    assert count_multiply_adds(layer, shape) == by_hand


def test_the_callers_mode_does_not_matter_and_is_left_as_it_was():
    layer = encoder_layer()
    with torch.inference_mode():
        assert count_multiply_adds(layer, SEQUENCE) == ATTENTION + FEED_FORWARD
    assert layer.training and torch.backends.mha.get_fastpath_enabled()


def test_counting_does_not_load_the_compiler():
    script = "import sys, torch; from ancinet.networks.cost import count_multiply_adds as count; "
    script += "print(count(torch.nn.Linear(2, 3), (2,)), 'torch._dynamo' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6", "False"]
