"""A score covers all that the user gave, and is what they would measure on the decoded file."""

import json
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ancinet

AXES = "sample,antenna,subcarrier"
S = f"--axes {AXES}"


def few_paths(count, antennas=32, subcarriers=64, seed=0, delays=(2, 12)):
    """[sample, antenna, subcarrier]"""
    rng = np.random.default_rng(seed)
    gains = (rng.normal(size=(count, 3, 1, 1)) + 1j * rng.normal(size=(count, 3, 1, 1))) * [[[1]], [[0.6]], [[0.3]]]
    angles = rng.uniform(-0.4, 0.4, (count, 3, 1, 1)) * np.arange(antennas)[:, None]
    lags = rng.uniform(*delays, (count, 3, 1, 1)) * np.arange(subcarriers) / subcarriers
    return (gains * np.exp(2j * np.pi * (angles - lags))).sum(axis=1).astype(np.complex64)


def delayed(channels, offsets):
    turns = np.reshape(offsets, (-1, 1, 1)) * np.arange(channels.shape[2]) / channels.shape[2]
    return (channels * np.exp(-2j * np.pi * turns)).astype(np.complex64)


def numpy_nmse(recovered, clean):
    """With users along the first axis."""
    errors, powers = (np.square(np.abs(each)).reshape(len(each), -1).sum(axis=1) for each in (recovered - clean, clean))
    return 10 * np.log10(np.mean(errors / powers))


def score(model, data, **options):
    return next(row for row in ancinet.evaluate({"m": model}, data, **{"cnr": "inf"} | options) if row.model == "m")


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    model=st.sampled_from(["paths-indoor", "ancinet-indoor-16"]),
    subcarriers=st.sampled_from([32, 33, 48, 100, 257]),
    receivers=st.integers(1, 3),
    offset=st.floats(0, 300),
    order=st.permutations(range(4)),
    bits=st.sampled_from([None, 200, 611]),
    has_nulls=st.booleans(),
)
def test_evaluate_equals_numpy_on_the_decoded_file(run, model, subcarriers, receivers, offset, order, bits, has_nulls):
    offsets = np.repeat(offset * np.arange(4), receivers)
    clean = delayed(few_paths(4 * receivers, subcarriers=subcarriers), offsets).reshape(4, receivers, 32, subcarriers)
    if has_nulls:
        clean[..., [0, 1, subcarriers // 2, -1]] = 0
    np.save("h.npy", clean.transpose(order))
    axes = "--axes " + ",".join(np.array(["sample", "rx", "antenna", "subcarrier"])[order])
    budget = f"--bits {bits}" if bits else ""
    (row,) = json.loads(run(f"evaluate {model} --data h.npy {axes} --cnr inf {budget} --json"))
    run(f"encode {model} h.npy {axes} {budget} -o f.csi --force")
    run(f"decode {model} f.csi --like h.npy {axes} -o back.npy --force")
    assert row["nmse_db"] == pytest.approx(numpy_nmse(np.load("back.npy").transpose(np.argsort(order)), clean), abs=0.1)
    assert not bits or {len(payload) for payload in ancinet.load_feedback("f.csi").payloads} == {-(-bits // 8)}
    assert row["samples"] == len(ancinet.load_feedback("f.csi")) == 4


def test_rows_that_a_copy_lost_count_against_it(run):
    taps = np.ones((5, 8, 128), np.complex64)
    np.save("whole.npy", np.fft.fft(taps * np.exp(2j * np.pi * np.random.default_rng(0).random(taps.shape))))
    np.save("half.npy", np.fft.fft(np.fft.ifft(np.load("whole.npy")) * (np.arange(128) < 64)))
    (row,) = json.loads(run(f"evaluate --data whole.npy --recovered half.npy {S} --json"))
    assert row["nmse_db"] == pytest.approx(-3.01, abs=0.01)


def test_each_report_gets_its_own_window():
    still = few_paths(20, subcarriers=128)
    moved = delayed(still, np.random.default_rng(1).uniform(0, 128, 20))
    for model, bits, limit in ("paths-indoor", 256, -40), ("ancinet-indoor-4", None, -12):
        ours, reference = (score(model, each, axes=AXES, bits=bits).nmse_db for each in (moved, still))
        assert ours < reference + 2 and reference < limit


def test_denoising_keeps_the_whole_band(run):
    clean = few_paths(12, subcarriers=272, delays=(0, 150))
    np.save("noisy.npy", ancinet.add_noise(clean, 20, seed=0))
    for model in "ancinet-indoor-16", "paths-indoor":
        run(f"denoise {model} noisy.npy {S} --like noisy.npy -o out.npy --force")
        assert numpy_nmse(np.load("out.npy"), clean) < -23


def test_nulls_cost_a_model_nothing():
    plain = few_paths(12)
    guarded = plain * ~np.isin(np.arange(64), [0, 1, 2, 3, 32, 61, 62, 63])
    ours, reference = (score("paths-indoor", each, axes=AXES, bits=256).nmse_db for each in (guarded, plain))
    assert ours < reference + 2 and reference < -40


def test_training_keeps_the_rows_that_hold_signal_and_a_small_model_says_so(caplog):
    channels = few_paths(400, antennas=2, subcarriers=256, delays=(0, 60))
    wide = ancinet.train(channels[:350], codec="klt", ratio=1, cnr=40, axes=AXES)
    assert wide.shape[0] > 60 and score(wide, channels[350:], axes=AXES).nmse_db < -22 and "limit" not in caplog.text
    narrow = ancinet.train(channels[:350], codec="klt", ratio=1, cnr=40, axes=AXES, delay_rows=16)
    ancinet.evaluate(narrow, channels[350:], axes=AXES, cnr="30,inf")
    assert len(re.findall("16 of 256 delay rows limit the result.*Train one", caplog.text)) == 1


def test_a_still_link_with_timing_offsets_is_aligned():
    rng = np.random.default_rng(0)
    link = np.fft.fft(rng.normal(size=(1, 2, 24)) * np.exp(-np.arange(24) / 6), 64) * rng.uniform(0.5, 1, 64)
    packets = delayed(link, rng.uniform(0, 40, 120))
    codec = ancinet.train(packets[:100], codec="klt", ratio="1/8", axes=AXES)
    assert codec.site.aligns and score(codec, packets[100:], axes=AXES, bits=128).nmse_db < -25


@pytest.mark.parametrize(
    ("name", "nulls", "limit"), [("wifi-router", None, -23), ("wifi-nexmon", "0,1,128,129,131", -27)]
)
def test_paths_trained_on_measured_packets(name, nulls, limit, reference):
    packets = np.load(reference(f"{name}.npy"))
    options = {"axes": "sample,subcarrier,antenna", "null_subcarriers": nulls}
    codec = ancinet.train(packets[:150], codec="paths", **options)
    assert score(codec, packets[150:], bits=512, **options).nmse_db < limit


def test_users_not_their_antennas_share_a_beam_and_count_in_intervals():
    users = few_paths(40, subcarriers=32)
    copies = np.repeat(users[:, None], 4, axis=1)
    alone = ancinet.evaluate("ancinet-indoor-64", users, axes=AXES, cnr="inf", rate=True)
    fourfold = ancinet.evaluate("ancinet-indoor-64", copies, axes="sample,rx,antenna,subcarrier", cnr="inf", rate=True)
    for one, four in zip(alone, fourfold, strict=True):
        assert four.samples == 40 and four.sum_rate == pytest.approx(one.sum_rate, abs=0.01)
    assert fourfold[0].nmse_high_db == pytest.approx(alone[0].nmse_high_db, abs=0.01)
    in_time = score("ancinet-indoor-64", copies, axes="sample,time,antenna,subcarrier")
    assert in_time.nmse_high_db == pytest.approx(alone[0].nmse_high_db, abs=0.01)
    once, repeated = (score("ancinet-indoor-64", users, axes=AXES, cnr=cnr) for cnr in ("10", "10,10,10,10"))
    assert once == repeated


def test_held_out_samples_are_whole_users():
    from ancinet.sources.pairs import Pairs

    pairs = Pairs(ancinet.Csi(few_paths(45, 4, 8).swapaxes(1, 2).reshape(15, 1, 3, 8, 4)))
    assert (pairs.users, pairs.validation_users, pairs.validation(9).clean.values.shape[2]) == (14, range(14, 15), 3)


def panel_channels(count, columns, rows, seed=0):
    """[sample, polarisation, column, row, subcarrier]"""
    rng = np.random.default_rng(seed)
    gains = rng.normal(size=(count, 3, 2, 1, 1, 1)) + 1j * rng.normal(size=(count, 3, 2, 1, 1, 1))
    across, up, late = (rng.uniform(-0.4, 0.4, (count, 3, 1, 1, 1, 1)) for _ in range(3))
    turns = across * np.arange(columns)[:, None, None] + up * np.arange(rows)[:, None] + late / 8 * np.arange(52)
    return (gains * np.exp(2j * np.pi * turns)).sum(axis=1)


def test_the_order_of_ports_and_subcarriers_does_not_change_a_score():
    channels = panel_channels(24, 8, 2)
    orders = {
        "polarisation,column,row": (1, 2, 3),
        "polarisation,row,column": (1, 3, 2),
        "column,row,polarisation": (2, 3, 1),
    }
    found = []
    for port_order, axes in orders.items():
        flat = channels.transpose(0, *axes, 4).reshape(24, 32, 52)
        for subcarrier_order, data in ("ascending", flat), ("fft", np.fft.ifftshift(flat, axes=2)):
            options = {"axes": AXES, "array": (8, 2, 2), "port_order": port_order, "subcarrier_order": subcarrier_order}
            found.append(
                [score("etype2", data, **options).sgcs, score("paths-indoor", data, bits=128, **options).nmse_db]
            )
    assert np.all(np.ptp(found, axis=0) < [0.002, 0.1])


def test_the_array_stays_with_precoders(run):
    np.save("h.npy", panel_channels(30, 4, 4))
    run("convert h.npy --axes sample,polarisation,column,row,subcarrier --precoders -o w.npz")
    remembered, told, wrong = (
        json.loads(run(f"evaluate etype2 --data w.npz {array} --json"))[0]["sgcs"]
        for array in ("", "--array 4,4,2", "--array 8,2,2 --port-order polarisation,column,row")
    )
    assert remembered == told > wrong + 0.02
    assert json.loads(run("evaluate precoder-uma --data w.npz --json"))[0]["sgcs"] > remembered


def test_noise_is_never_added_to_precoders(run):
    run("generate indoor -n 4 --precoders -o w.npz")
    assert "noise belongs to the channel" in run.fails("evaluate etype2 --data w.npz --cnr 0")
    assert "noise belongs to the channel" in run.fails("corrupt w.npz -o noisy.npz")


def test_training_without_clean_channels_reports_what_can_be_measured(run):
    link = few_paths(1, antennas=3, subcarriers=30, delays=(1, 4))
    np.save("still.npy", ancinet.add_noise(link * np.exp(1j * np.arange(120))[:, None, None], 25, seed=0))
    output = run(f"train still.npy {S} --noisy-only --codec csinet --epochs 2 -o m")
    measured = score("m", np.load("still.npy")[-12:], axes=AXES).nmse_db
    assert "validation NMSE" not in output
    assert float(re.search(r"(\S+) dB from", output)[1]) == pytest.approx(measured, abs=0.05)


def test_a_model_says_when_it_does_not_suit_the_data(run, caplog, capsys, noisy):
    np.save("near.npy", noisy[:60])
    np.save("far.npy", np.roll(noisy[:60], 12, axis=1))
    run("encode ancinet-indoor-16 near.npy --bits 256 -o near.csi")
    assert "does not suit" not in caplog.text
    _, _, errors = run._run("encode ancinet-indoor-16 far.npy --bits 256 -o far.csi")
    run("decode ancinet-indoor-16 far.csi -o back.npy")
    distance = numpy_nmse(np.load("back.npy"), np.load("far.npy"))
    assert float(re.search(r"(\S+) dB from its input", errors)[1]) == pytest.approx(distance, abs=0.3)
    assert caplog.text.count("does not suit") == 1


@pytest.mark.parametrize("model", ["ancinet-indoor-4", "ancinet-indoor-64", "paths-indoor"])
def test_noise_alone_raises_no_alarm(model, clean, caplog):
    for cnr in -3, 10, 40:
        for bits in 64, 1024:
            ancinet.load(model).encode(ancinet.add_noise(clean[:16], cnr, seed=0), bits)
    assert not caplog.text


def test_scoring_on_training_data_is_pointed_out(oblong, caplog):
    codec = ancinet.train(oblong[:40], codec="klt")
    ancinet.evaluate(codec, oblong[40:])
    assert "trained on" not in caplog.text
    ancinet.evaluate(codec, oblong[::-1])
    assert "was trained on some of this data" in caplog.text
