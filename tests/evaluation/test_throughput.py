import csv
import json
from pathlib import Path

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.csi.throughput import Downlink
from ancinet.evaluation.scores import paired_gain

AXES = "--axes sample,time,rx,subcarrier,antenna --array 8,2,2"


def gaussian(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def as_precoders(values):
    _, _, layers, subbands, ports = values.shape
    return Csi(values, Link(Panel(ports), Band(subbands), layers, holds_precoders=True))


def explicit_rate(channel, beams, own):
    """Of the columns `own` of `beams`, from each MMSE filter's signal, interference and noise."""
    received = channel @ beams
    total = 0
    for layer in own:
        mmse = np.linalg.inv(received @ received.conj().T + np.eye(len(channel))) @ received[:, layer]
        powers = np.abs(mmse.conj() @ received) ** 2
        total += np.log2(1 + powers[layer] / (powers.sum() - powers[layer] + np.linalg.norm(mmse) ** 2))
    return total


def test_throughput_equals_that_of_explicit_filters():
    channels = gaussian(2, 1, 3, 5, 8) * np.array([1, 100]).reshape(2, 1, 1, 1, 1)
    precoders = gaussian(2, 1, 2, 2, 8, seed=1)
    unit_channels = channels / np.sqrt(np.mean(np.abs(channels) ** 2, axis=(1, 2, 3, 4), keepdims=True))
    unit_precoders = precoders / np.linalg.norm(precoders, axis=-1, keepdims=True)
    alone = np.zeros(2)
    together = 0
    for frequency, subband in enumerate([0, 0, 0, 1, 1]):
        reported = unit_precoders[:, 0, :, subband].reshape(4, 8).T
        beams = np.linalg.inv(reported @ reported.conj().T + 4 / (10 * 8) * np.eye(8)) @ reported
        beams *= np.sqrt(10 / 4) / np.linalg.norm(beams, axis=0)
        for user, own in enumerate([[0, 1], [2, 3]]):
            channel = unit_channels[user, 0, :, frequency]
            alone[user] += explicit_rate(channel, reported[:, own] * np.sqrt(10 / 2), [0, 1]) / 5
            together += explicit_rate(channel, beams, own) / 5
    downlink = Downlink(Csi(channels), 2)
    assert downlink.single_user(as_precoders(precoders), 10)[:, 0] == pytest.approx(alone, rel=1e-5)
    assert downlink.multi_user(as_precoders(precoders), 10, 2) == pytest.approx([together], rel=1e-5)


def test_null_subcarriers_and_layers_of_zeros_take_nothing():
    channels = Csi(np.ones((1, 1, 2, 4, 8), complex), Link(Panel(8), Band(4, nulls=(0,), uncut=4), 2))
    precoders = np.ones((1, 1, 2, 1, 8), complex)
    precoders[:, :, 1] = 0
    assert Downlink(channels, 1).single_user(as_precoders(precoders), 0) == pytest.approx(np.log2(1 + 16))


def test_the_interval_of_a_paired_gain_covers_the_truth():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        theirs = rng.uniform(10, 30, 200)
        gain = paired_gain(1.1 * theirs + rng.normal(size=200), theirs)
        covered.append(gain["gain_low_percent"] < 10 < gain["gain_high_percent"])
    assert 0.92 < np.mean(covered) < 0.98


@pytest.fixture
def moving(run):
    np.save("h.npy", gaussian(9, 2, 2, 1, 32) + 0.3 * gaussian(9, 2, 2, 26, 32, seed=1))
    return f"--data h.npy {AXES}"


def test_every_output_has_layers_and_throughput(run, moving):
    line = f"evaluate precoder-uma {moving} --rank 2 --bits 80,200 --rate --snr 0,20 --cnr inf"
    rows = json.loads(run(f"{line} --json --csv s.csv --plot s.png"))
    by_row = {(row["bits"], row["snr_db"]): row for row in rows}
    assert len(rows) == len(by_row) == 6
    few = by_row[80, 20]
    assert few["sgcs"] == pytest.approx((few["sgcs_layer_1"] + few["sgcs_layer_2"]) / 2)
    assert (few["rank"], few["sgcs_layer_3"], few["users"]) == (2, None, 4)
    for name in "throughput", "sum_throughput":
        assert by_row[80, 0][name] < few[name] < by_row[200, 20][name] < by_row[None, 20][name]
        assert few[f"{name}_low"] < few[name] < few[f"{name}_high"]
    assert "sgcs_layer_2" in next(csv.DictReader(Path("s.csv").read_text().splitlines()))
    assert "by layer" in run(line)


def test_the_gain_over_a_baseline_pairs_equal_budgets(run, moving):
    line = f"evaluate precoder-uma etype2 {moving} --bits 70,128 --rate --users 2 --baseline etype2 --json"
    rows = {(row["model"], row["bits"]): row for row in json.loads(run(line))}
    ours = rows["precoder-uma", 128]
    theirs = rows["etype2", 111]
    assert (ours["baseline"], ours["baseline_bits"], theirs["gain_percent"]) == ("etype2", 111, None)
    assert ours["gain_percent"] == pytest.approx(100 * (ours["sum_throughput"] / theirs["sum_throughput"] - 1))


def test_the_chosen_rank_grows_with_the_snr(run, moving):
    rows = json.loads(run(f"evaluate precoder-uma {moving} --rank auto --bits 200 --snr=-30,20 --cnr inf --json"))
    low, high = (row for row in rows if row["model"] == "precoder-uma")
    assert low["rank"] < 1.3 and high["rank"] == 2 and high["bits"] == 200


def test_precoders_alone_give_no_throughput(caplog):
    scores = ancinet.evaluate("etype2", gaussian(4, 3, 13, 32), rank=1, rate=True)
    assert scores[0].rate > 0 and scores[0].throughput is None and "no throughput" in caplog.text
    with pytest.raises(AncinetError, match="needs channels"):
        ancinet.evaluate("etype2", gaussian(4, 13, 32), rate=True, snr=5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--rank 3", "each user has 2"),
        ("--rank 5", "1 to 4"),
        ("--rank auto", "pass --bits"),
        ("--snr 5", "needs --rate"),
        ("--rate --snr inf", "--snr takes dB"),
        ("--rate --users 10", "do not fill one group"),
        ("--rate --baseline other", "one of the models"),
        ("--carrier 3e9", "setting of a scenario"),
    ],
)
def test_mistakes_are_named(run, moving, options, cause):
    assert cause in run.fails(f"evaluate etype2 {moving} {options}")


def test_a_scenarios_settings_reach_evaluate():
    moved = ancinet.scenario("indoor", spacing=0.3)
    by_keyword = ancinet.evaluate("etype2", "indoor", spacing=0.3, samples=4)
    assert by_keyword == ancinet.evaluate("etype2", moved, samples=4) != ancinet.evaluate("etype2", "indoor", samples=4)


def test_train_takes_and_records_a_scenarios_settings(run, moving):
    run("train indoor --codec klt --antennas 8 --delay-rows 8 --spacing 0.41234567 -n 80 -o m.safetensors")
    codec = ancinet.load("m.safetensors")
    assert codec.shape == (8, 8) and codec.record["scenario"]["spacing"] == 0.41234567
    assert "--antennas 8 --spacing 0.41234567" in codec.record["command"]
    assert "setting of a scenario" in run.fails(f"train h.npy {AXES} --codec klt --spacing 0.4 -o n.safetensors")
    assert "does not apply to klt" in run.fails("train indoor --codec klt --rank 2 -o n.safetensors")
    run(f"train h.npy {AXES} --codec precoder --rank 2 --subbands 5 -o p.safetensors")
    trained = ancinet.load("p.safetensors")
    assert (trained.shape, trained.site.link.receivers) == ((5, 32), 2)
