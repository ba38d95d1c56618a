from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.csi.metrics import squared_errors
from ancinet.csi.noise import with_known_noise
from ancinet.prediction import cells, toeplitz
from ancinet.prediction.history import History
from ancinet.prediction.predictor import DEPTHS, Predictor

PANEL = Link(Panel(4, 2, 2), Band(24, uncut=24), receivers=2)
LINE = Link(Panel(16), Band(32, uncut=32))
ONE_ANTENNA = Link(Panel(1), Band(64, uncut=64))
ONE_SUBCARRIER = Link(Panel(64), Band(1, uncut=1))
NULLS = Link(Panel(8), Band(64, nulls=(0, 1, 2, 32, 62, 63), uncut=64))
LINKS = [PANEL, LINE, ONE_ANTENNA, ONE_SUBCARRIER, NULLS]
FAST = 0.28  # cycles a report: 30 km/h at 2 GHz, every 5 ms
SLOW = 0.01
FILTERS = ["doppler", "autoregression", "wiener"]


def waves(count, frequencies):
    return np.exp(2j * np.pi * np.arange(count)[:, None] * frequencies)


def gaussian(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j]


def moving(link, shift, paths=12, users=3, steps=18):
    """Sums of paths, off every grid, each with its own Doppler shift of at most `shift`."""
    rng = np.random.default_rng(0)
    panel = link.panel

    def user():
        return np.einsum(
            "tl,xpl,kl,cl,rl->txkpcr",
            waves(steps, shift * np.cos(rng.uniform(0, np.pi, paths))),
            gaussian(rng, link.receivers, panel.polarisations, paths),
            waves(link.band.subcarriers, -rng.uniform(0, 0.3, paths)),
            waves(panel.columns, rng.random(paths)),
            waves(panel.rows, rng.random(paths)),
            optimize=True,
        )

    return Csi(np.reshape([user() for _ in range(users)], (users, steps, link.receivers, *link.shape)), link)


def dense(link, shift, users=3, steps=18):
    """Entries that fade independently, each with a Jakes spectrum."""
    rng = np.random.default_rng(0)
    rays = waves(steps, shift * np.cos(np.linspace(0, np.pi, 40)))
    return Csi((rays @ gaussian(rng, users, 40, link.entries)).reshape(users, steps, link.receivers, *link.shape), link)


def between(csi, start, stop):
    return Csi(csi.values[:, start:stop], csi.link)


def nmse(method, clean, cnr, ahead=1, known=16):
    past = between(ancinet.add_noise(clean, cnr, seed=1), 0, known)
    return ancinet.nmse_db(Predictor(method).ahead_of(past, [ahead]), clean.at(known - 1 + ahead))


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_fast_paths_are_predicted_better_than_by_any_baseline(link):
    clean = moving(link, FAST)
    ours = nmse("doppler", clean, 10)
    assert ours < -10
    assert all(ours < nmse(method, clean, 10) - 2 for method in ("hold", "autoregression", "wiener"))


def test_autoregression_continues_a_few_paths():
    assert nmse("autoregression", moving(PANEL, FAST, paths=3), np.inf, ahead=2) < -40


def test_the_wiener_filter_finds_the_speed():
    # The least error that any filter of 16 taps has for this spectrum and noise.
    correlations = waves(17, 0.1 * np.cos(np.linspace(0, np.pi, 40))).mean(axis=1).real
    least = 1 - correlations[1:] @ np.linalg.solve(
        scipy.linalg.toeplitz(correlations[:16]) + 0.1 * np.eye(16), correlations[1:]
    )
    assert nmse("wiener", dense(PANEL, 0.1), 10) == pytest.approx(10 * np.log10(least), abs=0.4)


@pytest.mark.parametrize("channel", [moving, dense])
@pytest.mark.parametrize("known", [1, 2, 4, 16])
@pytest.mark.parametrize("cnr", [10, 30, np.inf])
def test_slow_users_lose_little_against_holding(channel, known, cnr):
    clean = channel(PANEL, SLOW)
    assert nmse("doppler", clean, cnr, known=known) < nmse("hold", clean, cnr, known=known) + 1


@pytest.mark.parametrize("link", [ONE_ANTENNA, NULLS], ids=str)
@pytest.mark.parametrize("shift", [0, 0.003, 0.03])
def test_single_precision_holds_on_clean_slow_channels(link, shift):
    clean = dense(link, shift, users=6)
    errors = squared_errors(Predictor().ahead_of(between(clean, 0, 16), [1]), clean.at(16))
    assert np.all(errors < squared_errors(clean.at(15), clean.at(16)) + 1e-4)


def test_filtering_removes_noise():
    ours, *baselines = (nmse(method, moving(PANEL, SLOW), 10, ahead=0) for method in FILTERS)
    assert max(baselines) < -15
    assert ours < min(baselines) - 1


@pytest.mark.parametrize("method", FILTERS)
@pytest.mark.parametrize("channel", [moving, dense])
@pytest.mark.parametrize("shift", [SLOW, FAST, 3.0])
def test_filtering_leaves_clean_input_alone(method, channel, shift):
    clean = channel(PANEL, shift)
    assert squared_errors(Predictor(method).along(clean, 0), clean).max() < 1e-3


@pytest.mark.parametrize("known", [1, 3, 16])
def test_the_noise_is_measured(known):
    clean = moving(PANEL, FAST, users=1, steps=known)
    noisy = ancinet.add_noise(clean, 10, seed=1)
    history = History(noisy.values[0], None)
    assert history.noise.is_evident
    true_power = np.mean(abs(noisy.values - clean.values) ** 2)
    assert history.noise.power * history.scale**2 == pytest.approx(true_power, rel=0.15)


def test_noise_that_the_caller_knows_is_used():
    clean = dense(PANEL, 3.0)  # white in every way, so that nothing else tells its noise
    noisy = ancinet.add_noise(clean, 0, seed=1)
    assert np.array_equal(ancinet.predict(noisy, 0).values[:, -1], noisy.values[:, -1])
    assert ancinet.nmse_db(ancinet.predict(noisy, 0, cnr=0).at(17), clean.at(17)) < -2


@pytest.mark.parametrize("method", DEPTHS)
@pytest.mark.parametrize("cnr", [None, 10])
def test_a_sequence_is_predicted_from_each_users_own_windows(method, cnr):
    noisy = ancinet.add_noise(moving(NULLS, FAST, users=2), 10, seed=1)
    predictor = Predictor(method)
    whole = predictor.along(with_known_noise(noisy, None, cnr), 2)
    assert whole.link == NULLS
    for time in (0, 5, 17):
        window = with_known_noise(between(noisy[1:], max(0, time + 1 - predictor.depth), time + 1), None, cnr)
        assert np.allclose(predictor.ahead_of(window, [0, 2]).values[0, 1], whole.values[1, time], atol=1e-5)
    short = predictor.along(with_known_noise(between(noisy, 0, 7), None, cnr), 2)
    assert np.array_equal(short.values, whole.values[:, :7])


@pytest.mark.parametrize("method", DEPTHS)
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_units_do_not_matter(method, scale):
    noisy = ancinet.add_noise(moving(LINE, FAST, steps=6), 10, seed=1)
    scaled = ancinet.predict(Csi(noisy.values * scale, LINE), method=method)
    assert ancinet.nmse_db(scaled.values / scale, ancinet.predict(noisy, method=method).values) < -60


@pytest.mark.parametrize("method", DEPTHS)
@pytest.mark.parametrize("link", [LINE, Link(Panel(1), Band(1))], ids=str)
def test_silence_is_no_trouble(method, link):
    values = moving(link, FAST, steps=8).values
    values[0] = 0
    values[1, :3] = 0
    values[2, 5:] = 0
    predicted = ancinet.predict(Csi(values, link), method=method).values
    assert not predicted[0].any()
    assert abs(predicted).max() < 10 * abs(values).max()


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_cells_lose_nothing(link):
    report = dense(link, 0).values[0, 0]
    assert np.allclose(cells.to_report(cells.to_cells(report, link).looks, link), report, atol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_toeplitz_systems_are_solved(size):
    rng = np.random.default_rng(0)
    lags = waves(size, rng.random(20)).mean(axis=1)
    sides = gaussian(rng, 2, size)
    inverse = np.linalg.inv(scipy.linalg.toeplitz(lags))

    def in_lanes(values):
        return np.stack([values.real, values.imag], axis=-1)[None, ..., None].repeat(toeplitz.LANES, -1).astype("f4")

    solutions, sums = toeplitz.solve(in_lanes(lags), in_lanes(sides))
    assert np.allclose(solutions, in_lanes(sides @ inverse.T), atol=1e-4)
    assert np.allclose(sums, in_lanes(np.array([inverse.trace(-lag) for lag in range(size)])), atol=1e-4)


def test_an_array_comes_back_as_it_came():
    noisy = ancinet.add_noise(moving(PANEL, FAST, steps=5), 10, seed=1)
    theirs = noisy.values.transpose(3, 1, 2, 4, 0)
    predicted = ancinet.predict(theirs, axes="subcarrier,time,rx,antenna,sample", array="4,2,2")
    assert np.allclose(predicted, ancinet.predict(noisy).values.transpose(3, 1, 2, 4, 0), atol=1e-3)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (moving(LINE, FAST, steps=1), {}, "several reports"),
        (moving(LINE, FAST).plain, {}, "several reports"),
        (moving(replace(LINE, holds_precoders=True), FAST), {}, "precoders"),
        (moving(LINE, FAST), {"ahead": -1}, "--ahead"),
        (moving(LINE, FAST), {"ahead": 0.5}, "whole number"),
        (moving(LINE, FAST), {"method": "oracle"}, "autoregression"),
        (moving(LINE, FAST), {"array": "16,1,1"}, "knows its link"),
    ],
)
def test_mistakes_are_named(data, options, cause):
    with pytest.raises(AncinetError, match=cause):
        ancinet.predict(data, **options)


@pytest.fixture
def files(run):
    clean = moving(PANEL, FAST)
    np.save("theirs.npy", clean.values)
    run("convert theirs.npy --axes sample,time,rx,subcarrier,antenna --array 4,2,2 -o clean.h5")
    run("corrupt clean.h5 --cnr 10 --seed 1 -o noisy.h5")
    return clean


def test_the_command_writes_what_the_function_gives(files, run):
    run("predict noisy.h5 --ahead 2 --method wiener --cnr 3 -o next.h5")
    expected = ancinet.predict("noisy.h5", 2, method="wiener", cnr=3)
    written = ancinet.read_csi("next.h5")
    assert written.link == expected.link
    assert ancinet.nmse_db(written, expected) < -80


def test_the_command_scores_every_method(files, run):
    lines = run("predict noisy.h5 --clean clean.h5").splitlines()
    assert lines[0] == "3 users, reports 7 to 18"
    scores = {line.split()[0]: [float(cell) for cell in line.split()[1:]] for line in lines[3:]}
    assert list(scores) == list(DEPTHS)
    predicted = between(ancinet.predict("noisy.h5"), 5, 17)
    truth = between(files, 6, 18)
    assert scores["doppler"][0] == pytest.approx(ancinet.nmse_db(predicted, truth), abs=0.01)
    sgcs = ancinet.sgcs(ancinet.precoders(predicted), ancinet.precoders(truth))
    assert scores["doppler"][1] == pytest.approx(sgcs, abs=0.001)


def test_the_command_names_mistakes(files, run):
    run("convert clean.h5 --rank 1 -o precoders.h5")
    np.save("still.npy", files.at(0).plain)
    assert "precoders" in run.fails("predict precoders.h5 -o next.h5")
    assert "precoders" in run.fails("predict noisy.h5 --clean precoders.h5")
    assert "several reports" in run.fails("predict still.npy -o next.h5")
    assert "still.npy has" in run.fails("predict noisy.h5 --clean still.npy")
    assert "-o" in run.fails("predict noisy.h5")
    assert "more than 18" in run.fails("predict noisy.h5 --clean clean.h5 --ahead 18")
    assert "--speed" in run.fails("predict noisy.h5 --speed 3 -o next.h5")
    assert "--clean" in run.fails("predict indoor --clean clean.h5")


def test_the_command_scores_a_scenario(run):
    lines = run("predict indoor -n 4 --steps 12 --speed 3 --interval 0.01 -o next.h5").splitlines()
    assert lines[0] == "4 users, reports 5 to 12"
    errors = {line.split()[0]: float(line.split()[1]) for line in lines[3:]}
    assert errors["doppler"] < errors["hold"] - 6
    assert ancinet.read_csi("next.h5").values.shape[:2] == (4, 12)
