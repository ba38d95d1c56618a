"""Type I against a plain search through the standard's matrices, which are written out here apart from the codec."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel

RANKS = 1, 2, 3, 4
HALF_BEAM_SIGNS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
OFFSETS = {  # at rank 2, and at ranks 3 and 4 where the array is not split
    (2, 1): ([(0, 0), (1, 0)], [(1, 0)]),
    (2, 2): ([(0, 0), (1, 0), (0, 1), (1, 1)], [(1, 0), (0, 1), (1, 1)]),
    (4, 1): ([(0, 0), (1, 0), (2, 0), (3, 0)], [(1, 0), (2, 0), (3, 0)]),
    (6, 1): ([(0, 0), (1, 0), (2, 0), (3, 0)], [(1, 0), (2, 0), (3, 0), (4, 0)]),
    (3, 2): ([(0, 0), (1, 0), (0, 1), (2, 0)], [(1, 0), (0, 1), (1, 1), (2, 0)]),
    (8, 1): ([(0, 0), (1, 0), (2, 0), (3, 0)], None),
    (4, 4): ([(0, 0), (1, 0), (0, 1), (1, 1)], None),
    (8, 2): ([(0, 0), (1, 0), (0, 1), (2, 0)], None),
    (6, 4): ([(0, 0), (1, 0), (0, 1), (2, 0)], [(1, 0), (0, 1), (1, 1), (2, 0)]),
}


def link_of(layout, rank, subbands=13):
    return Link(Panel(*layout, 2), Band(subbands), rank, holds_precoders=True)


def random_precoders(link, count=4):
    values = np.random.default_rng(0).normal(size=(count, 1, link.receivers, *link.shape, 2)) @ [1, 1j]
    return Csi(values / np.linalg.norm(values, axis=4, keepdims=True), link)


def beam(layout, across, up):
    columns, rows = layout
    x1, x2 = np.divmod(np.arange(columns * rows), rows)
    return np.exp(2j * np.pi * (across * x1 / (4 * columns) + up * x2 / (4 * rows))) / np.sqrt(2 * columns * rows)


def matrix(layout, rank, across, up, offset, phase):
    """[layer, port]"""
    phi = 1j**phase
    offsets = [(0, 0)] if rank == 1 else OFFSETS[layout][rank > 2]
    if offsets is None:
        half = beam(layout, 2 * across, up)[: layout[0] * layout[1] // 2]
        theta = np.exp(1j * np.pi * offset / 4)
        return np.kron(HALF_BEAM_SIGNS[:rank] * [1, theta, phi, phi * theta], half)
    first = beam(layout, across, up)
    second = beam(layout, across + 4 * offsets[offset][0], up + 4 * offsets[offset][1])
    signs = [1, -1] if rank == 2 else [1, 1, -1, -1]
    return np.array([np.kron([1, signs[layer] * phi], second if layer % 2 else first) for layer in range(rank)])


def all_matrices(layout, rank):
    """[word, phase, layer, port]"""
    offsets = [(0, 0)] if rank == 1 else OFFSETS[layout][rank > 2]
    across = range(4 * layout[0] if offsets else 2 * layout[0])
    up = range(4 * layout[1] if layout[1] > 1 else 1)
    words = product(across, up, range(len(offsets) if offsets else 4))
    return np.array([[matrix(layout, rank, *word, phase) for phase in range(4 if rank == 1 else 2)] for word in words])


def best_scores(matrices, precoders, is_wideband):
    """The most SGCS that each sample can have with each word: [sample, word]."""
    products = np.einsum("wnlp,sltp->swnlt", matrices.conj(), precoders[:, 0], optimize=True)
    scores = (np.abs(products) ** 2).mean(axis=3)
    return scores.mean(axis=3).max(axis=2) if is_wideband else scores.max(axis=2).mean(axis=2)


def through(codec, precoders, is_wideband=False):
    """The indices, the recovered precoders [sample, layer, subband, port], and each sample's SGCS."""
    reports = codec.encode(precoders, codec.least_bits(precoders.link) if is_wideband else None)
    reader = ancinet.load("type1")
    decoded = reader.decode(reports).values[:, 0]
    scores = np.abs(np.vecdot(decoded, precoders.values[:, 0])) ** 2
    return reader.indices(reports), decoded, scores.mean(axis=(1, 2))


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("layout", OFFSETS)
def test_it_equals_an_exhaustive_search_and_its_indices_name_the_matrix(layout, rank):
    codec = ancinet.load("type1")
    link = link_of(layout, rank, 5)
    precoders = random_precoders(link)
    matrices = all_matrices(layout, rank)
    for is_wideband in False, True:
        indices, decoded, scores = through(codec, precoders, is_wideband)
        np.testing.assert_allclose(scores, best_scores(matrices, precoders.values, is_wideband).max(axis=1), atol=1e-5)
        for report, layers in zip(indices, decoded, strict=True):
            word = report["i1,1"], report["i1,2"], report.get("i1,3", 0)
            named = np.stack([matrix(layout, rank, *word, phase) for phase in report["i2"]], axis=1)
            np.testing.assert_allclose(layers, np.broadcast_to(named, layers.shape), atol=1e-5)
            np.testing.assert_allclose(layers[:, 0] @ layers[:, 0].conj().T, np.eye(rank), atol=1e-5)
        assert through(codec, Csi(decoded[:, None], link), is_wideband)[2].min() > 0.99999


@pytest.mark.parametrize("rank", RANKS)
def test_it_equals_an_exhaustive_search_on_the_reference_users(rank, reference):
    precoders = Csi(np.load(reference("uma-layers.npy"))[:30, None, :rank], link_of((8, 2), rank))
    best = best_scores(all_matrices((8, 2), rank), precoders.values, False).max(axis=1)
    np.testing.assert_allclose(through(ancinet.load("type1"), precoders)[2], best, atol=1e-5)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("is_wideband", [False, True])
def test_mode_b_equals_an_exhaustive_search_and_its_indices_name_the_matrix(rank, is_wideband):
    layout = 8, 3
    precoders = random_precoders(link_of(layout, rank, 5))
    columns = all_matrices(layout, 1)
    alone = [best_scores(columns, precoders.values[:, :, [layer]], is_wideband) for layer in range(rank)]
    best = np.reshape(alone, (rank, -1, 8, 4, 3, 4)).max(axis=(2, 4)).mean(axis=0).max(axis=(1, 2))
    indices, decoded, scores = through(ancinet.load("type1", mode="B"), precoders, is_wideband)
    np.testing.assert_allclose(scores, best, atol=1e-5)
    for report, layers in zip(indices, decoded, strict=True):
        q1, q2 = report["i1,1"]
        for index, phases, layer in zip(report["i1,2"], report["i2"], layers, strict=True):
            n2, n1 = divmod(23 - index, 8)
            named = np.vstack([matrix(layout, 1, 4 * n1 + q1, 4 * n2 + q2, 0, phase) for phase in phases])
            np.testing.assert_allclose(layer, np.broadcast_to(named, layer.shape), atol=1e-5)


@pytest.mark.parametrize("panel", [Panel(1, 1, 2), Panel.undeclared(2)])
def test_two_ports(panel):
    codec = ancinet.load("type1")
    for phases, signs, bits in ([0, 1, 2, 3], [1], 8), ([0, 1, 1, 0], [1, -1], 4):
        word = np.array([[[1, sign * 1j**phase] for phase in phases] for sign in signs]) / np.sqrt(2)
        reports = codec.encode(Csi(word[None, None], Link(panel, Band(4), len(signs), holds_precoders=True)))
        assert (reports.bits, codec.indices(reports)) == (bits, [{"i2": phases}])
        np.testing.assert_allclose(codec.decode(reports).values[0, 0], word, atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "mode", "wideband", "by_subband"),
    [
        ((8, 2), None, [10, 11, 10, 10], [34, 23, 22, 22]),
        ((4, 4), None, [10, 11, 10, 10], [34, 23, 22, 22]),
        ((16, 1), None, [8, 9, 8, 8], [32, 21, 20, 20]),
        ((2, 1), None, [5, 5, 4, 4], [29, 17, 16, 16]),
        ((2, 2), None, [8, 9, 9, 9], [32, 21, 21, 21]),
        ((8, 3), "A", [11, 12, 12, 12], [35, 24, 24, 24]),
        ((8, 8), "A", [12, 13, 13, 13], [36, 25, 25, 25]),
        ((16, 2), "B", [11, 18, 25, 32], [35, 66, 97, 128]),
        ((16, 4), "B", [12, 20, 28, 36], [36, 68, 100, 132]),
    ],
)
def test_the_budget_picks_between_the_standards_two_sizes(layout, mode, wideband, by_subband):
    codec = ancinet.load("type1", mode=mode)
    for rank, least, most in zip(RANKS, wideband, by_subband, strict=True):
        link = link_of(layout, rank)
        assert [codec.payload_bits(bits, link) for bits in (least, most - 1, most, None)] == [least, least, most, most]
        with pytest.raises(AncinetError, match=f"least that works is {least}"):
            codec.payload_bits(least - 1, link)


@pytest.mark.parametrize(
    ("link", "mode", "cause"),
    [
        (link_of((2, 4), 1), None, "16 ports are 4,2,2 or 8,1,2"),
        (link_of((1, 1), 3), None, "at most 2 layers"),
        (link_of((8, 2), 5), None, "at most 4 layers"),
        (link_of((8, 2), 1, 20), None, "at most 19 subbands"),
        (link_of((8, 2), 1), "B", "48 ports or more"),
        (link_of((8, 4), 1), "C", "A or B"),
    ],
)
def test_what_the_standard_bars_is_refused(link, mode, cause):
    with pytest.raises(AncinetError, match=cause):
        ancinet.load("type1", mode=mode).encode(random_precoders(link))


@pytest.mark.parametrize("mode", ["A", "B"])
def test_zeros_no_users_and_arbitrary_bits_do_no_harm(mode):
    codec = ancinet.load("type1", mode=mode)
    link = link_of((6, 4), 3)
    zeros = Csi(np.zeros((20, 1, 3, 13, 48), complex), link)
    reports = codec.encode(zeros)
    noise = replace(reports, rows=np.random.default_rng(0).integers(256, size=reports.rows.shape, dtype=np.uint8))
    for each in reports, noise:
        np.testing.assert_allclose(np.linalg.norm(codec.decode(each).values, axis=4), 1, atol=1e-5)
    assert len(codec.decode(codec.encode(zeros[:0]))) == 0
