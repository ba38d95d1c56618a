from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.special import j0
from scipy.stats import ks_2samp

import ancinet
from ancinet.core import threads
from ancinet.core.streams import Purpose, Stream
from ancinet.sources import scenarios, tr38901
from ancinet.sources.cost2100 import links, tracks
from ancinet.sources.cost2100.scenarios import ENVIRONMENTS, INDOOR, OUTDOOR

needs_sionna = pytest.mark.skipif(find_spec("sionna") is None, reason="the 3gpp extra is not installed")

STREAM = Stream.of(3, Purpose.GENERATE)
SMALL = {"indoor": {"num_antennas": 4, "delay_rows": 8}, "uma": {"array": (2, 1, 2), "user_antennas": 2}}


def statistics(channels):
    power = np.abs(channels.astype(complex)) ** 2
    total = power.sum((1, 2))
    share = power / total[:, None, None]
    strongest = np.sort(share.reshape(len(share), -1))[:, -8:].sum(1)
    mean_row = share.sum(2) @ np.arange(share.shape[1])
    mean_column = share.sum(1) @ np.arange(share.shape[2])
    return total, strongest, mean_row, mean_column


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_the_first_step_is_distributed_as_still_users_are(name):
    moving = ancinet.generate_csi(name, 1200, seed=1, steps=2, speed=100, interval=1).at(0).plain
    still = ancinet.generate(name, 3000, seed=2)
    for ours, theirs in zip(statistics(moving), statistics(still), strict=True):
        assert ks_2samp(ours, theirs).pvalue > 0.001


def test_a_track_starts_in_view_of_as_many_clusters_as_a_still_user():
    rng = np.random.default_rng(0)
    ends = np.empty(2000, np.int64)
    links.draw_links(rng, INDOOR.as_record(), links.spread_mixing(INDOOR), np.empty((400_000, 4)), ends)
    counts = [len(tracks.paths_along(tracks.draw_track(rng, INDOOR, 5.0), INDOOR, np.zeros(1))[0]) for _ in ends]
    assert np.mean(counts) == pytest.approx(np.diff(ends).mean(), rel=0.05)


def test_each_paths_doppler_shift_follows_from_its_last_scatterer():
    step = 1e-5  # metres
    track = tracks.draw_track(np.random.default_rng(0), INDOOR, step)
    paths, _ = tracks.paths_along(track, INDOOR, np.array([0, step]))
    before, after = np.split(paths, 2)
    x, y, z = track.clusters.bounces.reshape(-1, 3).T
    cosines = (x * track.heading.real + y * track.heading.imag) / np.sqrt(x**2 + y**2 + z**2)
    shortening = (before[:, links.DELAY] - after[:, links.DELAY]) * links.LIGHT_SPEED
    np.testing.assert_allclose(shortening / step, cosines, atol=1e-3)


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_local_scatterer_lies_where_its_azimuth_and_delay_say(name):
    env = ENVIRONMENTS[name]
    track = tracks.draw_track(np.random.default_rng(1), env, 7.0)
    paths = tracks.paths_along(track, env, np.array([7.0]))[0][: env.scatterers]
    x, y, z = track.clusters.bounces[0].T
    scatterers = track.start + x + 1j * y
    outward = scatterers - complex(*env.base_station)
    inward = scatterers - (track.start + 7 * track.heading)
    lengths = np.hypot(np.abs(outward), z) + np.hypot(np.abs(inward), z)
    np.testing.assert_allclose(paths[:, links.AZIMUTH], np.angle(outward))
    np.testing.assert_allclose(paths[:, links.DELAY] * links.LIGHT_SPEED, lengths)


def test_the_doppler_spectrum_reaches_speed_over_wavelength_and_no_further():
    values = ancinet.generate_csi("indoor", 30, seed=1, steps=256, **SMALL["indoor"]).images.reshape(30, 256, -1)
    spectra = (np.abs(np.fft.fft(values * np.hanning(256)[:, None], axis=1)) ** 2).sum(2)
    spectrum = (spectra / spectra.sum(1, keepdims=True)).mean(0)
    shifts = np.abs(np.fft.fftfreq(256, 0.01)) / (3 / 3.6 * 5.3e9 / 3e8)
    assert spectrum[shifts > 1.1].sum() < 0.01
    assert spectrum[shifts > 0.85].sum() > 0.15


def test_the_line_of_sight_follows_the_user_and_keeps_its_factor():
    track = tracks.draw_track(np.random.default_rng(2), OUTDOOR, 40.0)
    for distance in (0.0, 40.0):
        paths, _ = tracks.paths_along(track, OUTDOOR, np.array([distance]))
        powers = paths[:, links.REAL] ** 2 + paths[:, links.IMAGINARY] ** 2
        assert paths[-1, links.DELAY] * links.LIGHT_SPEED == pytest.approx(abs(track.start + distance * track.heading))
        assert powers[-1] / powers[:-1].sum() == pytest.approx(track.sight_factor)


def test_clusters_come_and_go_along_a_track():
    track = tracks.draw_track(np.random.default_rng(0), INDOOR, 10.0)
    _, ends = tracks.paths_along(track, INDOOR, np.linspace(0, 10, 100))
    changes = np.diff(ends, 2)
    assert changes.min() < 0 < changes.max()


@pytest.mark.parametrize("name", ["indoor", pytest.param("uma", marks=needs_sionna)])
def test_users_depend_on_neither_chunks_nor_threads_nor_later_steps(name, monkeypatch):
    scenario = ancinet.scenario(name, steps=300, **SMALL[name])
    whole = scenario.draw(STREAM, 0, 20).images
    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    tr38901._moving_users.cache_clear()
    np.testing.assert_array_equal(scenario.draw(STREAM, 13, 18).images, whole[13:18])
    shorter = replace(scenario, steps=5).draw(STREAM, 0, 20).images
    np.testing.assert_allclose(shorter, whole[:, :5], atol=1e-5 * np.abs(whole).max())


@needs_sionna
@pytest.mark.parametrize("name", ["uma", "umi", "cdl-c"])
def test_a_3gpp_user_starts_with_the_still_channel_of_its_seed(name):
    moving = ancinet.generate_csi(name, 16, seed=1, steps=2, delay_rows=20, **SMALL["uma"])
    still = ancinet.generate_csi(name, 16, seed=1, delay_rows=20, **SMALL["uma"])
    assert moving.link == replace(still.link, interval_s=0.005)
    np.testing.assert_allclose(moving.images[:, :1], still.images, atol=1e-4)


@needs_sionna
def test_rays_summed_here_equal_sionnas_own_time_steps():
    import torch

    scenario = ancinet.scenario("uma", steps=4, speed=30, **SMALL["uma"])
    velocities = np.array([user.velocity for user in tr38901._moving_users(scenario, STREAM, 0)])
    vectors = np.stack([velocities.real, velocities.imag, np.zeros(16)], axis=1)
    with tr38901._dropped(scenario, tr38901._sionna_seed(STREAM.generator(0))) as drop:
        drop.model._scenario.ut_velocities[:, 0] = torch.tensor(vectors)
        gains, delays = drop.model(4, 200.0)
    responses = tr38901._path_responses(scenario, delays.numpy()[:, 0, 0].astype(float))
    expected = np.einsum("ufp,urapt->utrfa", responses, gains.numpy()[:, 0, :, 0][:, :, drop.ports])
    assert not drop.is_indoors.any()
    np.testing.assert_allclose(scenario.draw(STREAM, 0, 16).values, expected, atol=1e-4)


@needs_sionna
def test_the_usual_mix_walks_indoors_and_drives_outdoors():
    scenario = ancinet.scenario("uma", steps=2, **SMALL["uma"])
    users = [user for block in range(6) for user in tr38901._moving_users(scenario, STREAM, block)]
    speeds = np.round([abs(user.velocity) * 3.6 for user in users], 6)
    assert set(speeds) == {3, 30}
    assert np.mean(speeds == 3) == pytest.approx(0.8, abs=0.12)


@needs_sionna
def test_cdl_channels_age_at_about_jakes_rate():
    images = ancinet.generate_csi("cdl-c", 64, seed=1, steps=2, speed=15, **SMALL["uma"]).images
    correlation = np.vdot(images[:, 0], images[:, 1]).real / np.vdot(images[:, 0], images[:, 0]).real
    assert correlation == pytest.approx(j0(2 * np.pi * 15 / 3.6 / 0.15 * 0.005), abs=0.08)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("indoor --speed 3", "give --steps"),
        ("uma --interval 0.01", "give --steps"),
        ("indoor --steps 0", "from 1 to 100,000"),
        ("uma --steps 30000", "from 1 to 20,164"),
        ("indoor --steps 2 --speed -1", "--speed"),
        ("uma --steps 2 --speed nan", "--speed"),
        ("indoor --steps 2 --interval 0", "interval"),
        ("uma --steps 2 --interval inf", "interval"),
    ],
)
def test_bad_motion_is_refused(run, options, cause):
    assert cause in run.fails(f"generate {options} -n 1 -o h.npz")


def test_a_description_rebuilds_its_scenario_with_or_without_motion():
    moving = ancinet.scenario("indoor", steps=3, speed=1)
    assert ancinet.scenario(**scenarios.described(moving)) == moving
    assert ancinet.scenario(**{"name": "indoor", "num_antennas": 32}).link.interval_s is None


def test_a_user_at_rest_keeps_its_channel():
    images = ancinet.generate("outdoor", 2, seed=1, steps=3, speed=0).images
    np.testing.assert_array_equal(images[:, 2], images[:, 0])


@pytest.mark.parametrize("suffix", ["npz", "mat", "h5", "npy"])
def test_files_keep_the_time_axis(run, suffix):
    expected = ancinet.generate_csi("indoor", 3, seed=1, steps=5, interval=0.02)
    run(f"generate indoor -n 3 --steps 5 --interval 0.02 --seed 1 -o h.{suffix}")
    reading = {"axes": "sample,time,rx,delay,angle", "interval": 0.02} if suffix == "npy" else {}
    read = ancinet.read_csi(f"h.{suffix}", **reading)
    np.testing.assert_array_equal(read.images, expected.images)
    assert read.link.interval_s == 0.02


def test_a_users_own_sequences_pass_through_the_commands(run):
    values = ancinet.generate_csi("indoor", 3, seed=1, steps=5, delay_rows=52).values
    np.save("own.npy", values[:, :, 0].transpose(1, 0, 3, 2))
    reading = "--axes time,sample,antenna,subcarrier --interval 0.01"
    assert "10 ms" in run(f"inspect own.npy {reading}")
    run(f"corrupt own.npy {reading} --cnr 10 --seed 1 -o noisy.npz")
    noisy = ancinet.read_csi("noisy.npz")
    errors = (np.abs(noisy.values - values) ** 2).sum((2, 3, 4)) / (np.abs(values) ** 2).sum((2, 3, 4))
    np.testing.assert_allclose(errors, np.full((3, 5), 0.1), rtol=0.15)
    run("convert noisy.npz --precoders -o precoders.h5")
    precoders = ancinet.read_csi("precoders.h5")
    assert precoders.values.shape == (3, 5, 1, 13, 32)
    assert precoders.link.interval_s == 0.01
