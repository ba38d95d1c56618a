import csv
import json
from pathlib import Path

import numpy as np
import pytest

import ancinet
from ancinet.codecs import ends
from ancinet.codecs.linear import KltCodec
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.evaluation import figures, score_tables
from ancinet.evaluation.scores import HELD, PERFECT, PREDICTION
from ancinet.prediction.predictor import Predictor
from ancinet.sources.base import Source

USERS = 6
STEPS = 8
TURN = 0.3  # radians a report
SMALL = "--data indoor --antennas 8 --subcarriers 64 -n 3"


def gaussian(seed, *shape):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def turned_db(reports):
    """The NMSE of holding a channel that turns by TURN a report."""
    return 20 * np.log10(abs(1 - np.exp(1j * TURN * reports)))


@pytest.fixture(scope="module")
def turning():
    phases = np.exp(1j * TURN * np.arange(STEPS))[:, None, None, None]
    return Csi(gaussian(0, USERS, 1, 1, 4, 8) * phases)


@pytest.fixture(scope="module")
def exact():
    """A codec that loses nothing of a 4×8 channel."""
    return ancinet.train(gaussian(1, 300, 4, 8), codec="klt", ratio=1, cnr="inf")


def precoding(values):
    return Csi(values, Link(Panel(4, 1, 2), Band(13), 1))


def of(scores, model):
    return [score for score in scores if score.model == model]


def spy(monkeypatch, owner, name):
    """The arguments of every call."""
    calls = []
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def test_one_coding_is_scored_at_every_age(turning, exact, monkeypatch):
    codings = spy(monkeypatch, KltCodec, "encode")
    scores = ancinet.evaluate(exact, turning, cnr="inf", age=[0, 1, 3])
    fresh, *aged = of(scores, "klt")
    assert len(codings) == 1 and fresh.nmse_db < -40
    for rows in aged, of(scores, HELD):
        assert [score.nmse_db for score in rows] == pytest.approx([turned_db(1), turned_db(3)], abs=0.05)
    assert [len(score.by_time) for score in (fresh, *aged)] == [8, 7, 5]


def test_one_prediction_serves_every_model_and_budget_and_ages_add_to_it(turning, exact, monkeypatch):
    predictions = spy(monkeypatch, Predictor, "along")
    options = {"cnr": 30, "ahead": 2, "age": [0, 1], "warm_up": 4}
    scores = ancinet.evaluate({"a": exact, "b": exact}, turning, bits=[None, 64], **options)
    assert len(predictions) == 1
    assert [score.nmse_db for score in of(scores, HELD)] == pytest.approx([turned_db(2), turned_db(3)], abs=0.1)
    on_time, late = of(scores, PREDICTION)
    assert on_time.nmse_db < turned_db(2) - 6 and late.nmse_db > on_time.nmse_db + 2
    own = ancinet.load(exact, ahead=2)
    recovered = own.decode(own.encode(predictions[0][1]))
    expected = ancinet.nmse_db(recovered.values[:, 4:6], turning.values[:, 6:])
    assert of(scores, "a")[0].nmse_db == pytest.approx(expected, abs=0.01)
    loaded = ancinet.evaluate(own, turning, **options | {"ahead": None})
    assert of(loaded, "klt")[0].nmse_db == pytest.approx(expected, abs=0.01)


def test_a_codec_that_predicts_for_itself_gets_the_noisy_channels(turning, exact, monkeypatch):
    monkeypatch.setattr(KltCodec, "predicts_for_itself", True, raising=False)
    codings = spy(monkeypatch, KltCodec, "encode")
    ancinet.evaluate(exact, turning, cnr="inf", ahead=[1, 2])
    assert [codec.ahead for codec, *_ in codings] == [1, 2] and exact.ahead is None
    assert all(np.array_equal(csi.values, turning.values) for _, csi, _ in codings)


def test_the_warm_up_leaves_the_mean_and_stays_in_the_series(turning):
    errors = np.array([1, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.1])
    recovered = Csi(turning.values * (1 + errors[:, None, None, None]))
    (whole,) = ancinet.evaluate(data=turning, recovered=recovered)
    (warm,) = ancinet.evaluate(data=turning, recovered=recovered, warm_up=3)
    assert (whole.nmse_db, warm.nmse_db) == pytest.approx((10 * np.log10(np.mean(errors**2)), -20), abs=1e-3)
    assert warm.by_time == whole.by_time == pytest.approx(20 * np.log10(errors), abs=1e-3)


def test_a_user_who_is_blocked_after_the_warm_up_is_not_scored_as_perfect(turning):
    values = turning.values.copy()
    values[0, 2:] = 0
    values[:, 5] = 0
    options = {"data": Csi(values), "recovered": Csi(1.1 * values)}
    (score,) = ancinet.evaluate(warm_up=2, **options)
    assert score.nmse_db == pytest.approx(-20, abs=1e-3)
    assert json.loads(score_tables.as_json([score]))[0]["by_time"][4:6] == [pytest.approx(-20, abs=1e-3), None]


def test_every_model_loses_the_same_reports_whatever_the_chunks(turning, exact, monkeypatch):
    calls = spy(monkeypatch, ends, "transmit")
    scores = ancinet.evaluate({"a": exact, "b": exact}, turning, cnr="inf", bits=[None, 64], loss=0.3)
    patterns = [lost for *_, lost, _ in calls]
    lost = patterns[0]
    assert len(calls) == 4 and all(np.array_equal(each, lost) for each in patterns) and 0.1 < lost.mean() < 0.5
    last = np.maximum.accumulate(np.where(lost, -1, np.arange(STEPS)), axis=1)
    errors = np.where(last < 0, 1, abs(1 - np.exp(1j * TURN * (np.arange(STEPS) - last))) ** 2)
    assert scores[0].nmse_db == pytest.approx(10 * np.log10(errors.mean()), abs=0.05)
    assert [score.bits for score in scores] == [None, 64, None, 64] and calls[0][-1] is True
    monkeypatch.setattr(Source, "chunk_users", 4)
    (chunked,) = ancinet.evaluate(exact, turning, cnr="inf", loss=0.3, untold=True)
    (reseeded,) = ancinet.evaluate(exact, turning, cnr="inf", loss=0.3, seed=1)
    assert chunked.nmse_db == pytest.approx(scores[0].nmse_db) != reseeded.nmse_db
    assert chunked.told is calls[4][-1] is False


def test_throughput_is_of_old_precoders_on_the_later_channel():
    values = gaussian(2, 4, 5, 1, 13, 8)
    options = {"rank": 1, "rate": True}
    aged = ancinet.evaluate(data=precoding(values), recovered=precoding(values), age=2, warm_up=1, **options)
    paired = ancinet.evaluate(data=precoding(values[:, 3:]), recovered=precoding(values[:, 1:3]), **options)
    for name in "sgcs", "throughput", "sum_throughput":
        assert [getattr(score, name) for score in aged] == pytest.approx([getattr(score, name) for score in paired])
    assert aged[0].sgcs == pytest.approx(np.mean(aged[0].by_time[1:]))
    assert aged[1].model == PERFECT and aged[1].throughput > 1.5 * aged[0].throughput


def test_a_model_with_and_without_memory_shares_a_table():
    still = precoding(gaussian(3, 2, 1, 1, 13, 8).repeat(4, axis=1))
    options = {"data": still, "cnr": "inf", "bits": 80}
    models = {"memory": ancinet.load("precoder-uma"), "alone": ancinet.load("precoder-uma", alone=True)}
    memory, alone, _ = ancinet.evaluate(models, **options)
    assert memory.by_time[-1] > alone.by_time[-1] + 0.02 and np.ptp(alone.by_time) < 1e-6
    by_flag = ancinet.evaluate("precoder-uma", also_alone=True, **options)
    assert [(score.model, score.sgcs) for score in by_flag[:2]] == [
        ("precoder-uma", memory.sgcs),
        ("precoder-uma, alone", alone.sgcs),
    ]


def test_a_handset_that_hears_of_losses_does_better_than_one_that_does_not():
    still = precoding(gaussian(3, 4, 1, 1, 13, 8).repeat(8, axis=1))
    cases = {}, {"loss": 0.3}, {"loss": 0.3, "untold": True}
    whole, told, untold = (ancinet.evaluate("precoder-uma", still, cnr="inf", bits=80, **case)[0] for case in cases)
    assert whole.sgcs > told.sgcs > untold.sgcs and told.bits == 80


def test_training_and_encoding_take_a_scenarios_motion(run, monkeypatch):
    monkeypatch.setattr("ancinet.streaming.SCENARIO_USERS", 3)
    moving = "indoor --antennas 8 --subcarriers 64 --delay-rows 4 --steps 3 --interval 0.02 --speed 5"
    run(f"train {moving} --codec klt --ratio 1/4 -n 40 -o m.safetensors")
    run(f"encode m.safetensors {moving} --bits 64 -o f.csi")
    reports = ancinet.load_feedback("f.csi")
    assert (reports.steps, reports.link.interval_s) == (3, 0.02)
    rows = json.loads(run("evaluate m.safetensors -n 3 --json"))
    assert len(rows[0]["by_time"]) == 3


def test_the_command_sweeps_speeds_and_has_columns_only_where_they_apply(run, exact):
    exact.save("m.safetensors")
    line = f"evaluate m.safetensors {SMALL} --cnr inf --json"
    rows = json.loads(run(f"{line} --steps 3 --speed 1,30 --age 1 --csv s.csv --latex s.tex --plot s.png"))
    slow, fast = [row for row in rows if row["model"] == "m"]
    assert (slow["speed_kmh"], fast["speed_kmh"]) == (1, 30) and slow["nmse_db"] < fast["nmse_db"] - 3
    assert json.loads(run(f"{line} --steps 3 --speed 30 --age 1"))[1] == fast
    header = next(csv.reader(Path("s.csv").read_text().splitlines()))
    assert header[-2:] == ["speed_kmh", "age"] and len(fast["by_time"]) == 2 and "loss" not in fast
    assert "km/h" in Path("s.tex").read_text() and "lost" not in Path("s.tex").read_text()
    assert not {"age", "by_time", "speed_kmh"} & json.loads(run(line))[0].keys()


@pytest.mark.parametrize(
    ("options", "against", "label"),
    [
        ({}, None, "report"),
        ({"age": [0, 1], "bits": [64, 96]}, None, "age (reports)"),
        ({"age": [0, 1]}, "time", "report"),
        ({"bits": [64, 96]}, None, "bits a report"),
        ({"cnr": [0, 10]}, None, "CNR (dB)"),
    ],
)
def test_a_figure_is_against_what_varies_and_has_intervals(turning, exact, options, against, label):
    axes = figures.score_figure(ancinet.evaluate(exact, turning, **options), against).axes[0]
    assert axes.get_xlabel() == label and len(axes.collections) == len(axes.lines)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--loss 0.1", "--loss needs a time axis"),
        ("--ahead 0", "--ahead needs a time axis"),
        ("--speed 3,30", "give --steps"),
        ("--steps 4 --loss 1", "below 1"),
        ("--steps 4 --loss nan", "below 1"),
        ("--steps 4 --untold", "give --loss"),
        ("--steps 4 --age=-1", "--age must"),
        ("--steps 4 --age 0.5", "--age takes"),
        ("--steps 4 --speed 3,5000", "--speed must"),
        ("--steps 4 --warm-up 2 --ahead 1 --age 0,1", "need 5 reports"),
        ("--steps 4 --also-alone", "models with memory"),
        ("--steps 4 --against time", "give --plot"),
        ("--steps 4 --against age --plot p.png", "give --age"),
        ("--steps 4 --against moon --plot p.png", "moon"),
    ],
)
def test_mistakes_get_one_line(run, exact, options, cause):
    exact.save("m.safetensors")
    assert cause in run.fails(f"evaluate m.safetensors {SMALL} {options}")
