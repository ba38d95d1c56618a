"""The path codec for precoders: layers that share their paths, on any array."""

import numpy as np
import pytest

import ancinet
from ancinet import Band, Csi, Link, Panel


def precoders(panel, rank, subbands=13, users=6):
    """Of channels of a few paths, whose gains differ by antenna and polarisation."""
    rng = np.random.default_rng(0)
    sizes = 4 * subbands, panel.columns, panel.rows
    reaches = 0.05, 1, 1
    waves = [
        np.exp(2j * np.pi * reach * rng.random((users, 5, 1)) * np.arange(size))
        for size, reach in zip(sizes, reaches, strict=True)
    ]
    gains = rng.normal(size=(users, 5, 4, 2 * panel.polarisations)).view(complex) * 0.7 ** np.arange(5)[:, None, None]
    values = np.einsum("ukf,ukc,ukr,ukap->uafpcr", *waves, gains, optimize=True)
    link = Link(panel, Band(sizes[0], uncut=sizes[0]), 4)
    return ancinet.precoders(Csi(values.reshape(users, 1, 4, *link.shape), link), subbands=subbands, rank=rank)


def score(codec, wanted, bits):
    return ancinet.sgcs(codec.decode(codec.encode(wanted, bits)), wanted)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("panel", "subbands"), [(Panel(8, 2, 2), 13), (Panel(4, 4, 2), 18), (Panel(16, 4, 2), 7)], ids=str
)
def test_one_model_beats_etype2_at_every_rank_on_every_array(panel, subbands, rank):
    wanted = precoders(panel, rank, subbands)
    codebook = ancinet.load("etype2", combination=4)
    bits = codebook.encode(wanted).bits
    assert score(ancinet.load("paths"), wanted, bits) > score(codebook, wanted, None) + 0.04


@pytest.mark.parametrize("panel", [Panel(8, 2, 2), Panel(8, 1, 1)], ids=str)
def test_decoded_layers_are_orthonormal(panel):
    codec = ancinet.load("paths")
    layers = codec.decode(codec.encode(precoders(panel, 3), 400)).values[:, 0].swapaxes(1, 2)
    np.testing.assert_allclose(
        layers @ layers.conj().swapaxes(2, 3), np.broadcast_to(np.eye(3), (6, 13, 3, 3)), atol=1e-3
    )


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_the_encoder_scores_what_the_decoder_gives(rank):
    wanted = precoders(Panel(8, 2, 2), rank)
    coder = ancinet.load("paths").for_precoders.coder_on(wanted.link)
    coded = coder.code(wanted.values[:, 0], 150 * rank)
    similarities = np.abs(np.vecdot(coder.decode(coded.payloads, 150 * rank), wanted.values[:, 0])) ** 2
    np.testing.assert_allclose(coded.energies, similarities.mean(axis=(1, 2)), atol=2e-3)
