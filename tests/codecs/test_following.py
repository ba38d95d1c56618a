"""Feedback with memory: the two ends, and lost reports."""

import pickle

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, BaseStation, Csi, Handset, Link, Panel
from ancinet.codecs.ends import transmit
from ancinet.codecs.following import REFRESH

BITS = 62
LINK = Link(Panel(8, 2, 2), Band(52, uncut=52), receivers=2)


def moving(users, steps, turn=0.15, seed=0):
    """Channels of twenty paths, each of which turns by up to `turn` radians a report."""
    rng = np.random.default_rng(seed)
    spreads = ((0.08, 52), (0.4, 8), (0.2, 2), (turn / (2 * np.pi), steps))
    waves = [
        np.exp(2j * np.pi * rng.uniform(-reach, reach, (users, 20, 1)) * np.arange(size)) for reach, size in spreads
    ]
    gains = rng.normal(size=(users, 20, 2, 4)).view(complex) * 0.85 ** np.arange(20)[:, None, None]
    values = np.einsum("ukf,ukc,ukr,ukt,ukap->utafpcr", *waves, gains, optimize=True)
    return Csi(values.reshape(users, steps, 2, 52, 32), LINK)


def first(csi, steps):
    return csi.holding(csi.stored[:, :steps])


def late_score(recovered, wanted):
    return np.mean(np.abs(np.vecdot(recovered.values, wanted.values))[:, 8:] ** 2)


@pytest.fixture(scope="module")
def codec():
    return ancinet.load("paths", rank=1)


@pytest.fixture(scope="module")
def slow():
    return ancinet.precoders(moving(4, 20))


@pytest.mark.parametrize("rank", [1, 2])
def test_memory_helps_slow_users(rank):
    wanted = ancinet.precoders(moving(3, 16), rank=rank)
    remembering, alone = (ancinet.load("paths", alone=alone) for alone in (False, True))
    scores = [late_score(each.decode(each.encode(wanted, rank * BITS)), wanted) for each in (remembering, alone)]
    assert scores[0] > scores[1] + 0.08


def test_memory_costs_fast_users_little(codec):
    wanted = ancinet.precoders(moving(6, 16, turn=3))
    scores = [
        late_score(each.decode(each.encode(wanted, BITS)), wanted) for each in (codec, ancinet.load(codec, alone=True))
    ]
    assert scores[0] > scores[1] - 0.008


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_cutting_a_sequence_short_changes_no_earlier_payload(codec, slow, steps):
    np.testing.assert_array_equal(codec.encode(first(slow, steps), BITS).rows, codec.encode(slow, BITS).rows[:, :steps])


@pytest.mark.parametrize(
    ("name", "settings"), [("paths", {"rank": 1}), ("paths", {"rank": 1, "ahead": 1}), ("etype2", {})]
)
def test_the_two_ends_do_one_report_at_a_time_what_a_file_does(name, settings, tmp_path):
    codec = ancinet.load(name, **settings)
    noisy = ancinet.add_noise(moving(1, 6), 15, seed=0)
    ancinet.save_feedback(tmp_path / "f.csi", codec.encode(noisy, BITS))
    reports = ancinet.load_feedback(tmp_path / "f.csi")
    handset = Handset(codec, BITS)
    payloads = [handset.send(noisy.at(time), arrived=True) for time in range(6)]
    assert payloads == reports.payloads
    station = BaseStation(name, BITS, handset.link)
    recovered = Csi.join([station.receive(payload) for payload in payloads], axis=1)
    np.testing.assert_allclose(recovered.values, ancinet.load(name).decode(reports).values, atol=1e-5)


def test_payloads_that_build_on_others_are_not_decoded_alone(codec, slow):
    with pytest.raises(AncinetError, match="BaseStation"):
        codec.decode(codec.encode(first(slow, 3), BITS).payloads)


@pytest.mark.parametrize(("told", "most_lost"), [(True, 0.03), (False, 0.15)])
def test_lost_reports_cost_little(codec, slow, told, most_lost):
    lost = np.random.default_rng(1).random((len(slow), slow.steps)) < 0.15
    lost[0, 0] = True
    whole = late_score(codec.decode(codec.encode(slow, BITS)), slow)
    assert whole - most_lost < late_score(transmit(codec, slow, BITS, lost, told), slow) < whole


@pytest.mark.parametrize("seed", range(4))
def test_the_base_station_never_updates_the_wrong_state(codec, seed):
    """The handset hears of losses at random, rightly or not at all. Whenever an update is applied, both ends agree."""
    rng = np.random.default_rng(seed)
    wanted = ancinet.precoders(moving(1, 80, seed=seed))
    handset = Handset(codec, BITS)
    station = BaseStation(codec, BITS, wanted.link)
    heard = None
    out_of_step = applied = 0
    for time in range(wanted.steps):
        payload = handset.send(wanted.at(time), heard)
        arrives = bool(rng.random() > 0.25)
        station.receive(payload if arrives else None)
        heard = arrives if rng.random() > 0.3 else None
        if arrives and station._receiver.is_in_step:
            np.testing.assert_array_equal(station._receiver.shared.history.model, handset._sender.shared.history.model)
            applied += 1
        out_of_step = (out_of_step + 1) * (not station._receiver.is_in_step) if arrives else 0
        assert out_of_step <= REFRESH
    assert applied > 30


def test_the_ends_do_not_drift_apart_or_grow_over_ten_thousand_reports():
    """One base station's arithmetic errs by a rounding at every report, as another machine's would."""
    codec = ancinet.load("paths", rank=1, effort=1)
    wanted = ancinet.precoders(moving(1, 500, turn=0.05))
    there_and_back = [*range(500), *range(499, -1, -1)]
    handset = Handset(codec, 48)
    station = BaseStation(codec, 48, wanted.link)
    rng = np.random.default_rng(0)
    sizes = []
    for time in range(10_000):
        recovered = station.receive(handset.send(wanted.at(there_and_back[time % 1000]), arrived=True))
        history = station._receiver.shared.history
        history.model[:] *= 1 + 1e-7 * rng.standard_normal(history.model.shape, np.float32)
        if time % 2000 == 1999:
            sizes.append(len(pickle.dumps((handset._sender.past, handset._sender.shared))))
    assert np.linalg.norm(history.model - handset._sender.shared.history.model) < 1e-4
    assert ancinet.sgcs(recovered, wanted.at(0)) > 0.9
    assert max(sizes) < 1.01 * min(sizes)


def test_arbitrary_payloads_leave_the_base_station_finite(codec, slow):
    rng = np.random.default_rng(0)
    station = BaseStation(codec, BITS, slow.link)
    for _ in range(300):
        payload = rng.integers(0, 256, 8, np.uint8)
        payload[0] &= 63 if rng.random() < 0.9 else 255
        assert np.isfinite(station.receive(payload.tobytes()).values).all()
    with pytest.raises(AncinetError, match="8 bytes"):
        station.receive(b"abc")
