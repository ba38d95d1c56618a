"""eType II against the standard's tables, and against its formulas written out here apart from the codec."""

import json
import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.codecs.codebooks.etype2 import EType2Codec

BEAMS = {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 4, 7: 6, 8: 6}
BITS = {  # at 32 ports, by precoders and rank
    (13, 1): [62, 91, 111, 168, 225, 279, 243, 328],
    (13, 2): [113, 169, 207, 319, 431, 539, 467, 635],
    (13, 3): [100, 156, 187, 299, 471, 527],
    (13, 4): [111, 167, 207, 319, 511, 567],
    (26, 1): [63, 92, 112, 169, 226, 284],
    (26, 2): [112, 168, 206, 318, 430, 545],
    (26, 3): [96, 152, 183, 295, 468, 524],
    (26, 4): [105, 161, 201, 313, 506, 562],
}
EXTRA_BITS = {  # for 2, 4 and 6 beams
    (8, 2): (0, 0, 0),
    (4, 4): (0, 0, 0),
    (16, 1): (-2, -2, -2),
    (8, 3): (2, 3, 5),
    (6, 4): (2, 3, 5),
    (16, 2): (2, 5, 7),
    (8, 4): (2, 5, 7),
    (16, 4): (4, 9, 14),
    (8, 8): (4, 9, 14),
}
LISTED = {  # another implementation's SGCS, by combination and then by rank
    1: [[0.725], [0.702, 0.560], [0.618, 0.464, 0.351, 0.252]],
    4: [[0.861], [0.849, 0.761], [0.761, 0.652, 0.574, 0.491]],
    6: [[0.898], [0.886, 0.827], [0.819, 0.739, 0.668, 0.590]],
}


def link_of(layout=(8, 2), subbands=13, rank=1):
    return Link(Panel(*layout, 2), Band(subbands), rank, holds_precoders=True)


def random_precoders(link, count=3):
    parts = np.random.default_rng(0).normal(size=(count, 1, link.receivers, *link.shape, 2))
    return Csi(parts @ [1, 1j], link)


def similarity(first, second):
    powers = np.vecdot(first, first).real * np.vecdot(second, second).real
    return np.abs(np.vecdot(first, second)) ** 2 / powers


def subset_of(index, choices, size):
    for subset in combinations(range(choices), size):
        if sum(math.comb(choices - 1 - member, size - place) for place, member in enumerate(subset)) == index:
            return np.array(subset, int)
    raise AssertionError(f"{index} numbers no subset")


def beams_of(link, rotation, numbers):
    columns, rows, _ = link.panel.sizes
    across, up = np.divmod(np.arange(columns * rows), rows)
    turns = np.outer(numbers % columns + rotation[0] / 4, across) / columns
    turns += np.outer(numbers // columns + rotation[1] / 4, up) / rows
    return np.exp(2j * np.pi * turns)


def layer_of(link, beams, taps, coefficients):
    """[subband, port], from `coefficients` [tap, polarisation × beam]."""
    subbands = link.band.subcarriers
    weights = np.exp(2j * np.pi * np.outer(np.arange(subbands), taps) / subbands) @ coefficients
    return (weights.reshape(subbands, 2, -1) @ beams).reshape(subbands, -1)


def precoders_of(indices, link):
    """What a base station makes of a report's indices."""
    subbands = link.band.subcarriers
    bitmaps = np.array(indices["i1,7"])
    rank, tap_count, row_count = bitmaps.shape
    beams = beams_of(link, indices["i1,1"], subset_of(indices["i1,2"], link.panel.ports // 2, row_count // 2))
    choices = np.arange(subbands)
    if subbands > 19:
        start = indices["i1,5"] - 2 * tap_count if indices["i1,5"] else 0
        choices = np.sort((start + np.arange(2 * tap_count)) % subbands)
    layers = []
    for layer, bitmap in enumerate(bitmaps):
        amplitudes = np.array(indices["i2,4"][layer])
        phases = np.array(indices["i2,5"][layer])
        references = np.repeat(indices["i2,3"][layer], row_count // 2)
        row = indices["i1,8"][layer]
        if rank == 1:
            row = np.flatnonzero(bitmap[0])[row]
        assert (bitmap[0, row], amplitudes[0, row], phases[0, row], references[row]) == (1, 7, 0, 15)
        assert references.min() >= 1
        magnitudes = bitmap * 2 ** ((references - 15) / 4 + (amplitudes - 7) / 2)
        taps = [0, *choices[1 + subset_of(indices["i1,6"][layer], len(choices) - 1, tap_count - 1)]]
        layers.append(layer_of(link, beams, taps, magnitudes * np.exp(2j * np.pi * phases / 16)))
    return np.array(layers)


def sizes_of(combination, rank):
    """M and K0 in 13 subbands."""
    taps = [4, 4, 4, 4, 4, 7, 4, 4] if rank < 3 else [2, 2, 2, 2, 4, 4]
    return taps[combination - 1], [4, 8, 8, 16, 24, 28, 24, 36][combination - 1]


def random_word(rng, link, combination):
    """With as many coefficients as are allowed, shared unevenly, and each subband at a random phase."""
    rank = link.receivers
    subbands = link.band.subcarriers
    beam_count = BEAMS[combination]
    tap_count, most = sizes_of(combination, rank)
    rotation = rng.integers(4), rng.integers(4 if link.panel.rows > 1 else 1)
    beams = beams_of(link, rotation, rng.choice(link.panel.ports // 2, beam_count, False))
    choices = np.arange(subbands) if subbands <= 19 else np.arange(2 * tap_count) - rng.integers(2 * tap_count)
    owners = rng.permutation(np.repeat(np.arange(rank), most - 1))[: min(rank, 2) * most - rank]
    layers = []
    for count in np.bincount(owners, minlength=rank):
        taps = [0, *rng.choice(choices[choices != 0], tap_count - 1, False)]
        coefficients = np.zeros((tap_count, 2 * beam_count), complex)
        strongest = rng.integers(2 * beam_count)
        others = rng.permutation(np.delete(np.arange(coefficients.size), strongest))[:count]
        steps = rng.integers(8, size=len(others))
        coefficients.flat[others] = 2 ** (-steps / 2) * np.exp(2j * np.pi * rng.integers(16, size=len(others)) / 16)
        coefficients[:, np.arange(2 * beam_count) // beam_count != strongest // beam_count] *= 2 ** (
            -rng.integers(15) / 4
        )
        coefficients[0, strongest] = 1
        layers.append(layer_of(link, beams, taps, coefficients))
    return np.array(layers) * np.exp(2j * np.pi * rng.random((rank, subbands, 1)))


@pytest.mark.parametrize("layout", EXTRA_BITS)
@pytest.mark.parametrize(("subbands", "rank"), BITS)
def test_every_payload_has_the_standards_size(layout, subbands, rank):
    link = link_of(layout, subbands, rank)
    for combination, bits in enumerate(BITS[subbands, rank], 1):
        expected = bits + EXTRA_BITS[layout][BEAMS[combination] // 2 - 1]
        reports = ancinet.load("etype2", combination=combination).encode(random_precoders(link, 1))
        assert (reports.bits, len(reports.payloads[0])) == (expected, math.ceil(expected / 8))


@pytest.mark.parametrize(("subbands", "rank"), BITS)
@pytest.mark.parametrize("layout", [(8, 2), (2, 2), (6, 1), (8, 4)])
def test_a_word_comes_back_exactly(layout, subbands, rank):
    link = link_of(layout, subbands, rank)
    rng = np.random.default_rng(rank)
    last = len(BITS[subbands, rank]) if link.panel.ports >= 32 else 6
    for combination in range(1, last + 1):
        words = Csi(np.array([[random_word(rng, link, combination)] for _ in range(3)]), link)
        codec = ancinet.load("etype2", combination=combination)
        assert similarity(codec.decode(codec.encode(words)).values, words.values).min() > 0.9999, combination


@pytest.mark.parametrize(("subbands", "rank"), BITS)
def test_the_indices_give_the_same_precoders_by_the_standards_formula_and_keep_its_caps(subbands, rank):
    link = link_of((4, 3), subbands, rank)
    for combination in 1, 4, 6:
        reports = ancinet.load("etype2", combination=combination).encode(random_precoders(link))
        reader = ancinet.load("etype2")
        most = sizes_of(combination, rank)[1]
        for indices, decoded in zip(reader.indices(reports), reader.decode(reports).values[:, 0], strict=True):
            assert similarity(precoders_of(indices, link), decoded).min() > 0.99999
            counts = np.sum(indices["i1,7"], axis=(1, 2))
            assert counts.max() <= most and counts.sum() <= 2 * most


@pytest.mark.parametrize(("subbands", "taps"), [(13, [0, 1, 2, 12]), (26, [0, 1, 3, 25])])
def test_the_worked_examples(subbands, taps):
    # A second layer on the window's two ends leaves it one place, from −3 to 4.
    layers = [taps] if subbands == 13 else [taps, [0, 1, 4, -3]]
    link = link_of((8, 2), subbands, len(layers))
    beams = beams_of(link, (1, 2), np.array([0, 1, 8, 15]))
    coefficients = np.eye(4, 8) * [[1], [0.5], [0.5], [0.25]]
    word = np.array([layer_of(link, beams, each, coefficients) for each in layers])
    codec = ancinet.load("etype2")
    (indices,) = codec.indices(codec.encode(Csi(word[None, None], link)))
    assert (indices["i1,1"], indices["i1,2"]) == ([1, 2], 1750)
    if subbands == 13:
        assert indices["i1,6"] == [210] and "i1,5" not in indices
    else:
        assert (indices["i1,5"], indices["i1,6"][0]) == (5, 26)


def test_a_word_on_evenly_spaced_taps_comes_back_exactly():
    link = link_of(subbands=8)
    coefficients = np.array([[1, 0.5j, 0, 0.25], [0.5, 0.25, 0.5, 0.125j]])
    word = layer_of(link, beams_of(link, (1, 2), np.array([3, 9])), [0, 4], coefficients)
    codec = ancinet.load("etype2", combination=5)
    assert similarity(codec.decode(codec.encode(Csi(word[None, None, None], link))).values, word).min() > 0.9999


@pytest.mark.parametrize("combination", LISTED)
def test_every_layer_scores_as_another_implementations(combination, reference):
    layers = np.load(reference("uma-layers.npy"))[:, None]
    codec = ancinet.load("etype2", combination=combination)
    for listed in LISTED[combination]:
        precoders = Csi(layers[:, :, : len(listed)], link_of(rank=len(listed)))
        scores = similarity(codec.decode(codec.encode(precoders)).values, precoders.values).mean(axis=(0, 1, 3))
        assert np.all(scores > np.array(listed) - 0.007)


@pytest.mark.parametrize(
    ("link", "settings", "cause"),
    [
        (link_of((2, 8)), {}, "32 ports are 4,4,2 or 8,2,2 or 16,1,2"),
        (link_of((3, 3)), {}, "4, 8, 12, 16, 24, 32, 48, 64, 128 ports"),
        (link_of((32, 1)), {}, "64 ports are"),
        (link_of(rank=5), {}, "at most 4 layers"),
        (link_of(rank=3), {"combination": 7}, "ranks 1 and 2"),
        (link_of(subbands=26), {"combination": 8}, "one precoder a subband"),
        (link_of((2, 1)), {"combination": 3}, r"one of \[1, 2\]"),
        (link_of(subbands=4, rank=3), {"combination": 1}, "2 coefficients for 3 layers"),
        (link_of(subbands=26), {"precoders_a_subband": 1}, "at most 19 subbands"),
        (link_of(subbands=39), {}, "at most 38"),
        (link_of(), {"precoders_a_subband": 3}, "1 or 2"),
        (link_of(), {"combination": 9}, "does not exist"),
    ],
)
def test_what_the_standard_bars_is_refused(link, settings, cause):
    with pytest.raises(AncinetError, match=cause):
        ancinet.load("etype2", **settings).encode(random_precoders(link))


def test_stored_feedback_for_a_barred_array_decodes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(EType2Codec, "check_encodable", lambda self, link: None)
        link = link_of((2, 8))
        words = Csi(random_word(np.random.default_rng(0), link, 4)[None, None], link)
        reports = ancinet.load("etype2").encode(words)
    assert similarity(ancinet.load("etype2").decode(reports).values, words.values).min() > 0.9999


def test_feedback_names_its_precoders_a_subband():
    codec = ancinet.load("etype2", precoders_a_subband=2)
    reports = codec.encode(random_precoders(link_of(subbands=16)))
    assert np.shape(codec.indices(reports)[0]["i1,7"]) == (1, 2, 8)
    np.testing.assert_array_equal(ancinet.load("etype2").decode(reports).values, codec.decode(reports).values)


@pytest.mark.parametrize(("subbands", "rank"), BITS)
def test_a_layer_of_zeros_no_users_and_arbitrary_bits_do_no_harm(subbands, rank):
    codec = ancinet.load("etype2")
    link = link_of((8, 2), subbands, rank)
    is_live = np.arange(rank) < rank - 1
    precoders = Csi(random_precoders(link, 20).values * is_live[:, None, None], link)
    reports = codec.encode(precoders, 700)
    norms = np.linalg.norm(codec.decode(reports).values, axis=4)
    np.testing.assert_allclose(norms, np.broadcast_to(is_live[:, None], norms.shape), atol=1e-5)
    assert codec.indices(codec.encode(precoders[:0])) == []
    noise = replace(reports, rows=np.random.default_rng(0).integers(256, size=reports.rows.shape, dtype=np.uint8))
    assert np.isfinite(codec.decode(noise).values).all()
    assert len(codec.indices(noise)) == 20


@pytest.mark.parametrize("name", ["etype2", "type1"])
def test_the_command_writes_the_indices(name, run):
    run("generate indoor -n 3 --seed 1 --precoders -o w.npy")
    run(f"encode {name} w.npy -o f.csi")
    run(f"indices {name} f.csi -o f.json")
    with open("f.json") as file:
        assert json.load(file) == ancinet.load(name).indices(ancinet.load_feedback("f.csi"))
    other = "type1" if name == "etype2" else "etype2"
    assert "another model" in run.fails(f"indices {other} f.csi -o g.json")
    assert "only the standard's codebooks" in run.fails("indices precoder-uma f.csi -o g.json")
