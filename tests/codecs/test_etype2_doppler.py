"""Release 18's codebook against the standard's tables, and against its formulas written out apart from the codec."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.codecs.codebooks.etype2_fields import field_widths
from ancinet.codecs.ends import transmit
from tests.codecs.test_etype2 import beams_of, layer_of, link_of, similarity, subset_of

BEAMS = [2, 2, 4, 4, 4, 4, 4, 6, 6]
TAPS = {"low ranks": [2, 4, 4, 4, 4, 4, 7, 4, 4], "high ranks": [1, 2, 2, 4, 4, 4, 4]}
MOST_KEPT = [4, 16, 16, 16, 32, 48, 56, 48, 72]  # K0 with several intervals
ONE_INTERVAL = {
    1: [35, 91, 111, 111, 168, 225, 279, 243, 328],
    2: [61, 169, 207, 207, 319, 431, 539, 467, 635],
    3: [48, 156, 187, 247, 359, 471, 527],
    4: [51, 167, 207, 287, 399, 511, 567],
}
FOUR_INTERVALS = {
    1: [60, 166, 202, 202, 315, 428, 534, 462, 631],
    2: [111, 319, 389, 389, 613, 837, 1049, 905, 1241],
    3: [97, 301, 356, 464, 688, 912, 1024],
    4: [107, 323, 395, 539, 763, 987, 1099],
}


def doppler(**settings):
    return ancinet.load("etype2-doppler", **settings)


def random_precoders(link, steps, count=2):
    return Csi(np.random.default_rng(0).normal(size=(count, steps, link.receivers, *link.shape, 2)) @ [1, 1j], link)


def moving_layer(link, beams, taps, second_shift, coefficients, intervals):
    """[interval, subband, port], from `coefficients` [shift, tap, polarisation × beam]."""
    still, moving = (layer_of(link, beams, taps, each) for each in coefficients)
    return still + moving * np.exp(2j * np.pi * np.arange(intervals) * second_shift / intervals)[:, None, None]


def random_word(rng, link, combination, intervals):
    """[interval, layer, subband, port], with all the coefficients that are allowed, and each unit at a random phase."""
    rank = link.receivers
    subbands = link.band.subcarriers
    beam_count = BEAMS[combination - 1]
    tap_count = TAPS["low ranks" if rank < 3 else "high ranks"][combination - 1]
    most = MOST_KEPT[combination - 1]
    beams = beams_of(link, rng.integers(4, size=2), rng.choice(link.panel.ports // 2, beam_count, False))
    choices = np.arange(subbands) if subbands <= 19 else np.arange(2 * tap_count) - rng.integers(2 * tap_count)
    owners = rng.permutation(np.repeat(np.arange(rank), most - 1))[: min(rank, 2) * most - rank]
    layers = []
    for count in np.bincount(owners, minlength=rank):
        taps = [0, *rng.choice(choices[choices != 0], tap_count - 1, False)]
        coefficients = np.zeros((2, tap_count, 2 * beam_count), complex)
        others = rng.permutation(coefficients.size)[:count]
        steps = rng.integers(8, size=len(others))
        coefficients.flat[others] = 2 ** (-steps / 2) * np.exp(2j * np.pi * rng.integers(16, size=len(others)) / 16)
        row = rng.integers(2 * beam_count)
        coefficients[..., np.arange(2 * beam_count) // beam_count != row // beam_count] *= 2 ** (-rng.integers(15) / 4)
        coefficients[rng.integers(2), 0, row] = 1
        layers.append(moving_layer(link, beams, taps, rng.integers(1, intervals), coefficients, intervals))
    return np.stack(layers, axis=1) * np.exp(2j * np.pi * rng.random((intervals, rank, subbands, 1)))


def precoders_of(indices, link, intervals):
    """What a base station makes of a report's indices, in up to 19 subbands."""
    bitmaps = np.array(indices["i1,7"])
    rank, _, tap_count, row_count = bitmaps.shape
    beams = beams_of(link, indices["i1,1"], subset_of(indices["i1,2"], link.panel.ports // 2, row_count // 2))
    layers = []
    for layer, bitmap in enumerate(bitmaps):
        amplitudes = np.array(indices["i2,4"][layer])
        phases = np.array(indices["i2,5"][layer])
        references = np.repeat(indices["i2,3"][layer], row_count // 2)
        place = indices["i1,8"][layer]
        if rank == 1:
            place = np.flatnonzero(bitmap[:, 0])[place]
        shift, row = divmod(place, row_count)
        assert (amplitudes[shift, 0, row], phases[shift, 0, row], references[row]) == (7, 0, 15)
        coefficients = bitmap * 2 ** ((references - 15) / 4 + (amplitudes - 7) / 2) * np.exp(2j * np.pi * phases / 16)
        taps = [0, *1 + subset_of(indices["i1,6"][layer], link.band.subcarriers - 1, tap_count - 1)]
        second_shift = indices["i1,10"][layer] + 1 if intervals > 2 else 1
        layers.append(moving_layer(link, beams, taps, second_shift, coefficients, intervals))
    return np.stack(layers, axis=1)


@pytest.fixture(scope="module")
def moving():
    """Two users of two paths, whose phases part by a quarter of a turn at each of 14 steps."""
    link = Link(Panel(8, 2, 2), Band(26, uncut=26), 1, interval_s=0.005)
    rng = np.random.default_rng(0)
    users = []
    for _ in range(2):
        beams = beams_of(link, (1, 2), rng.choice(16, 2, False))
        coefficients = np.array([[[1, 0, 0.5, 0]], [[0, 1j, 0, 0.5]]])
        users.append(np.tile(moving_layer(link, beams, [0], 1, coefficients, 4), (4, 1, 1))[:14, None])
    return ancinet.add_noise(Csi(np.array(users), link), 30, seed=1)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("intervals", [1, 2, 4, 8])
def test_every_payload_has_the_standards_size(intervals, rank):
    link = link_of(rank=rank)
    extra = {1: 0, 2: -2 * rank, 4: 0, 8: rank}[intervals]
    for combination, listed in enumerate((ONE_INTERVAL if intervals == 1 else FOUR_INTERVALS)[rank], 1):
        bits = listed + extra
        codec = doppler(combination=combination, intervals=intervals)
        assert sum(map(sum, field_widths(codec.usual_book(link)).values())) == bits
        reports = codec.encode_predicted(random_precoders(link, intervals, 1))
        assert reports.bits == math.ceil(bits / intervals)
        assert list(map(len, reports.payloads)) == [math.ceil(bits / 8)] + [0] * (intervals - 1)


@pytest.mark.parametrize(("budget", "bits"), [(15, 15), (41, 15), (42, 42), (133, 116), (168, 134)])
def test_a_budget_is_a_mean_a_step(budget, bits):
    assert doppler().payload_bits(budget) == bits


@pytest.mark.parametrize(("subbands", "rank"), [(13, 1), (13, 2), (13, 3), (13, 4), (26, 1), (26, 4)])
@pytest.mark.parametrize("intervals", [2, 4, 8])
def test_a_word_comes_back_exactly(intervals, subbands, rank):
    link = link_of((8, 2), subbands, rank)
    rng = np.random.default_rng(rank)
    for combination in range(1, 10 if subbands == 13 and rank < 3 else 8):
        words = Csi(np.array([random_word(rng, link, combination, intervals) for _ in range(2)]), link)
        reports = doppler(combination=combination, intervals=intervals).encode_predicted(words)
        assert similarity(doppler().decode(reports).values, words.values).min() > 0.9999, combination


def test_one_interval_is_release_16s_report():
    precoders = random_precoders(link_of(rank=2), 1)
    ours = doppler(intervals=1, combination=5).encode_predicted(precoders)
    theirs = ancinet.load("etype2", combination=4).encode(precoders)
    assert ours.payloads == theirs.payloads
    assert doppler().indices(ours) == ancinet.load("etype2").indices(theirs)
    with pytest.raises(AncinetError, match="another model"):
        ancinet.load("etype2").decode(ours)


@pytest.mark.parametrize("rank", [1, 2, 4])
@pytest.mark.parametrize("intervals", [2, 4, 8])
def test_the_indices_give_the_same_precoders_by_the_standards_formula_and_keep_its_caps(intervals, rank):
    link = link_of((4, 3), rank=rank)
    reports = doppler(intervals=intervals, combination=5).encode_predicted(random_precoders(link, intervals))
    for indices, decoded in zip(doppler().indices(reports), doppler().decode(reports).values, strict=True):
        assert similarity(precoders_of(indices, link, intervals), decoded).min() > 0.99999
        assert ("i1,10" in indices) == (intervals > 2)
        counts = np.sum(indices["i1,7"], axis=(1, 2, 3))
        assert counts.max() <= 32 and counts.sum() <= 64


@pytest.mark.parametrize("rank", [1, 3])
def test_zeros_no_users_and_arbitrary_bits_do_no_harm(rank):
    precoders = random_precoders(link_of(rank=rank), 4, 10)
    reports = doppler().encode_predicted(Csi(precoders.values * 0, precoders.link))
    assert not doppler().decode(reports).values.any()
    assert doppler().indices(doppler().encode_predicted(precoders[:0])) == []
    noise = replace(reports, rows=np.random.default_rng(0).integers(256, size=reports.rows.shape, dtype=np.uint8))
    assert np.isfinite(doppler().decode(noise).values).all()
    assert len(doppler().indices(noise)) == 10


@pytest.mark.parametrize(
    ("link", "settings", "cause"),
    [
        (link_of(), {"intervals": 3}, "1, 2, 4 or 8"),
        (link_of(), {"combination": 10}, "does not exist"),
        (link_of(rank=3), {"combination": 8}, "ranks 1 and 2"),
        (link_of(subbands=26), {"combination": 9}, "one precoder a subband"),
        (link_of((4, 2)), {"combination": 8}, "32 ports or more"),
        (link_of((2, 1)), {"combination": 3}, r"one of \[1, 2\]"),
        (link_of((2, 8)), {}, "32 ports are"),
        (link_of(), {"intervals": 8}, "a multiple of 8"),
        (link_of(), {"rank": "auto"}, "a fixed --rank"),
    ],
)
def test_what_the_standard_bars_is_refused(link, settings, cause):
    with pytest.raises(AncinetError, match=cause):
        doppler(**settings).encode_predicted(random_precoders(link, 4))


def test_precoders_and_bare_payloads_are_refused(moving):
    with pytest.raises(AncinetError, match="needs channels"):
        doppler().encode(random_precoders(link_of(), 4))
    with pytest.raises(AncinetError, match="BaseStation"):
        doppler().decode(doppler().encode(moving).payloads)


@pytest.mark.parametrize("ahead", [None, 1, 2])
def test_the_output_stands_for_the_precoders_ahead(moving, ahead):
    decoded = doppler().decode(doppler(ahead=ahead).encode(moving, 168)).values
    truth = ancinet.precoders(moving).values
    scores = [similarity(decoded[:, 8:12], truth[:, 8 + later : 12 + later]).mean() for later in range(3)]
    assert scores.pop(ahead or 0) > 0.98
    assert max(scores) < 0.6


def test_cutting_a_sequence_short_changes_nothing_earlier(moving):
    whole = doppler(ahead=1).encode(moving)
    short = doppler(ahead=1).encode(Csi(moving.values[:, :5], moving.link))
    np.testing.assert_array_equal(short.rows, whole.rows[:, :5])
    np.testing.assert_array_equal(doppler().decode(short).values, doppler().decode(whole).values[:, :5])


def test_the_two_ends_agree_with_encode_and_hold_through_a_lost_report(moving):
    codec = doppler(ahead=1)
    user = moving[:1]
    handset = ancinet.Handset(codec, 100)
    payloads = [handset.send(user.at(step)) for step in range(user.steps)]
    assert payloads == codec.encode(user, 100).payloads

    lost = np.isin(np.arange(user.steps), [1, 8])  # nothing is sent at step 1
    station = ancinet.BaseStation(codec, 100, handset.link)
    received = Csi.join(
        [station.receive(None if gone else each) for each, gone in zip(payloads, lost, strict=True)], axis=1
    ).values
    expected = codec.decode(codec.encode(user, 100)).values
    expected[:, 8:12] = expected[:, 7:8]
    np.testing.assert_array_equal(received, expected)
    np.testing.assert_array_equal(transmit(codec, user, 100, lost[None], told=False).values, expected)
    with pytest.raises(AncinetError, match="every 4 steps"):
        station.receive(payloads[0])


def test_the_commands(moving, run):
    np.save("h.npy", moving.values)
    reading = "--axes sample,time,rx,subcarrier,antenna --array 8,2,2"
    run(f"encode etype2-doppler h.npy {reading} --intervals 2 --ahead 1 --bits 168 -o f.csi")
    run("decode etype2-doppler f.csi -o w.npy")
    run("indices etype2-doppler f.csi -o f.json")
    reports = ancinet.load_feedback("f.csi")
    expected = doppler(intervals=2, ahead=1).encode(moving, 168)
    assert (reports.bits, reports.period, reports.payloads) == (157, 2, expected.payloads)
    np.testing.assert_array_equal(np.load("w.npy").ravel(), doppler().decode(expected).values.ravel())
    with open("f.json") as file:
        assert len(json.load(file)) == 2 * 7
