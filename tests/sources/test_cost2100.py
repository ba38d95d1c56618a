import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from ancinet.core.streams import Purpose, Stream
from ancinet.sources.cost2100.generator import Cost2100

LIMITS = {
    "indoor": (0.03, 0.08, 0.06, 0.09),
    "outdoor": (0.12, 0.13, 0.15, 0.15),
    "outdoor-nlos": (0.14, 0.15, 0.20, 0.20),
}


def reference_channels(name, reference):
    links = np.load(reference(f"cost2100-{name}.npz"))
    ends = np.cumsum(np.unique(links["link"], return_counts=True)[1])
    paths = links["azimuth"].astype(float), links["delay"].astype(float), links["gain"].astype(complex)
    return Cost2100(name).observe(*paths, ends), links["first_channels"]


def statistics(channels):
    power = np.abs(channels.astype(complex)) ** 2
    total = power.sum((1, 2))
    share = power / total[:, None, None]
    top = np.sort(share.reshape(len(share), -1))[:, ::-1].cumsum(1)
    by_row, rows = share.sum(2), np.arange(share.shape[1])
    spread = np.sqrt(by_row @ rows**2 - (by_row @ rows) ** 2)
    fifth = np.linalg.svd(channels, compute_uv=False)[:, 4] ** 2 / total
    return by_row.mean(0), share.sum(1).mean(0), [top[:, 7], top[:, 31], top[:, 127], total, spread], fifth


@pytest.mark.parametrize("name", LIMITS)
def test_reference_paths_give_reference_channels(name, reference):
    channels, expected = reference_channels(name, reference)
    assert np.abs(channels[:8] - expected).max() < 1e-5 * np.abs(expected).max()  # azimuths are float32


@pytest.mark.parametrize("name", LIMITS)
def test_statistics_match_the_reference_program(name, reference):
    theirs = statistics(reference_channels(name, reference)[0])
    ours = statistics(Cost2100(name).draw(Stream.of(1, Purpose.GENERATE), 0, 8000).plain)
    distances = (
        np.abs(ours[0] - theirs[0]).sum() / 2,
        np.abs(ours[1] - theirs[1]).sum() / 2,
        max(ks_2samp(a, b).statistic for a, b in zip(ours[2], theirs[2], strict=True)),
        ks_2samp(ours[3], theirs[3]).statistic,
    )
    print(name, np.round(distances, 3))
    assert np.all(np.array(distances) < LIMITS[name])


def test_a_path_on_the_grid_fills_one_entry():
    channel = Cost2100("indoor").observe(np.arccos([0.5]), np.array([3 / 20e6]), np.array([1 + 0j]), np.array([1]))[0]
    assert abs(channel[3, 24]) ** 2 == pytest.approx(1024 * 32, rel=1e-5)
    assert (np.abs(channel) ** 2).sum() == pytest.approx(1024 * 32, rel=1e-5)


def test_closed_form_equals_the_transform_of_the_frequency_response():
    rng = np.random.default_rng(0)
    azimuths, delays, gains = rng.uniform(0, 6, 5), rng.uniform(0, 4e-7, 5), rng.normal(size=5) + 1j
    scenario = Cost2100("indoor", num_antennas=6, num_subcarriers=50, delay_rows=11, spacing=0.7)
    frequencies = 5.3e9 - 10e6 + np.arange(50) * 20e6 / 50
    steering = np.exp(-2j * np.pi * 0.7 * np.outer(np.cos(azimuths), np.arange(6)))
    response = np.exp(-2j * np.pi * np.outer(frequencies, delays)) * gains @ steering
    expected = np.fft.fft(np.fft.ifft(response, axis=0, norm="ortho"), norm="ortho")[:11]
    np.testing.assert_allclose(scenario.observe(azimuths, delays, gains, np.array([5]))[0], expected, atol=1e-4)


@given(st.integers(0, 200), st.integers(0, 100))
def test_any_part_of_a_stream_can_be_drawn_alone(start, count):
    scenario, stream = Cost2100("indoor", 4, 64, 4), Stream.of(3, Purpose.GENERATE)
    np.testing.assert_array_equal(
        scenario.draw(stream, start, start + count).plain, scenario.draw(stream, 0, 300).plain[start : start + count]
    )
