import numpy as np
import pytest

import ancinet
from ancinet.core.errors import AncinetError
from ancinet.csi.dirichlet import bin_phases, dirichlet_rows
from ancinet.multipath.coder import PathCoder
from ancinet.multipath.learning import learn_array
from ancinet.sources.cost2100.synthesis import synthesise


@pytest.fixture(scope="module")
def coder():
    return ancinet.load("paths-indoor").coder


def three_paths(samples, subcarriers, delays):
    """Channels with every delay row of their band."""
    rng = np.random.default_rng(0)
    count = 3 * samples
    gains = rng.normal(size=count) + 1j * rng.normal(size=count)
    ends = 3 * np.arange(1, samples + 1)
    angles = rng.uniform(0, 32, count)
    return synthesise(rng.uniform(*delays, count), angles, gains, ends, (subcarriers, 32), subcarriers)


@pytest.mark.parametrize("position", [0.0, 3.0, 2.3, -1.5, 17.25])
def test_the_dirichlet_kernel_is_the_transform_of_one_path(position):
    period = 16
    expected = np.fft.ifft(np.exp(-2j * np.pi * position * np.arange(period) / period))
    path_phase = np.exp(-1j * np.pi * position * (period - 1) / period)
    (kernel,) = dirichlet_rows(np.array([position]), period, period)
    np.testing.assert_allclose(path_phase * bin_phases(period, period) * kernel, expected, atol=1e-5)


@pytest.mark.parametrize("subcarriers", [32, 33, 36, 64, 1024])
def test_on_a_band_every_row_comes_back(coder, subcarriers):
    on_band = coder.on_band(subcarriers, margin=4)
    channels = np.roll(three_paths(20, subcarriers, delays=(-1.5, 32)), on_band.lead, axis=1)
    fitted = on_band.fit(channels[:, : on_band.rows], on_band.most_paths(256))
    decoded = on_band.decode(on_band.encode(fitted, 256).payloads, 256)
    assert on_band.rows == min(subcarriers, 40)
    assert ancinet.nmse_db(on_band.render(fitted), channels) < -50
    assert ancinet.nmse_db(decoded, channels) < -45


def test_on_a_band_delays_count_from_the_first_row_given(coder):
    on_band = coder.on_band(64, margin=4)
    channel = synthesise(np.array([9.3]), np.array([5.5]), np.array([1j]), np.array([1]), (on_band.rows, 32), 64)
    found = on_band.paths_of(on_band.fit(channel, limit=1), 0)
    np.testing.assert_allclose([found.delays, found.angles], [[9.3], [5.5]], atol=0.01)


def test_a_band_narrower_than_the_model_is_refused(coder):
    with pytest.raises(AncinetError, match="32 delay rows"):
        coder.on_band(31, margin=4)


def test_a_coder_is_rebuilt_from_its_tensors(coder):
    rebuilt = PathCoder.from_tensors((32, 32), coder.subcarriers, coder.flag_bits, coder.tensors())
    channels = three_paths(4, 1024, delays=(0, 20))[:, :32]
    ours, theirs = (each.encode(each.fit(channels, 8), 128).payloads for each in (coder, rebuilt))
    np.testing.assert_array_equal(ours, theirs)


def test_a_period_that_is_given_is_kept():
    assert learn_array(three_paths(8, 50, delays=(0, 10))[:, :16], subcarriers=50).subcarriers == 50
