import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.bitstream.range_coder import is_table
from ancinet.csi.dirichlet import bin_phases, dirichlet_rows
from ancinet.multipath import priors
from ancinet.multipath.geometry import make_space
from ancinet.sources.cost2100.synthesis import synthesise


@pytest.fixture(scope="module")
def general():
    return ancinet.load("paths")


def round_trip(codec, csi, bits, clean=None):
    return ancinet.nmse_db(codec.decode(codec.encode(csi, bits)), csi if clean is None else clean)


def plane_waves(link, users=4, paths=3, seed=0):
    """Paths at any delay and angle, written out from their definition."""
    rng = np.random.default_rng(seed)
    columns, rows, polarisations = link.panel.sizes
    waves = [
        np.exp(2j * np.pi * rng.random((users, paths, 1)) * np.arange(size))
        for size in (link.band.subcarriers, columns, rows)
    ]
    gains = rng.normal(size=(users, paths, link.receivers, 2 * polarisations)).view(complex)
    values = np.einsum("ukf,ukc,ukr,ukap->uafpcr", *waves, gains, optimize=True)
    return Csi(values.reshape(users, 1, link.receivers, *link.shape), link)


def whole(subcarriers, nulls=()):
    return Band(subcarriers, nulls, uncut=subcarriers)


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


@pytest.mark.parametrize("subcarriers", [32, 33, 64, 1024])
def test_a_trained_model_takes_paths_at_any_delay_of_any_band(subcarriers):
    link = Link(Panel(32), whole(subcarriers))
    channels = Csi.of_images(three_paths(20, subcarriers, delays=(0, subcarriers)), link)
    assert round_trip(ancinet.load("paths-indoor"), channels, 256) < -45


@pytest.mark.parametrize(
    "link",
    [
        Link(Panel(8, 2, 2), whole(52), receivers=4),
        Link(Panel(4, 4, 1), whole(24)),
        Link(Panel(1, 16, 2), whole(24), receivers=2),
        Link(Panel(16, 8, 2), whole(12)),
        Link(Panel(1), whole(4096)),
        Link(Panel(64), whole(1), receivers=3),
        Link(Panel(1), whole(1)),
        Link(Panel(8), whole(64, nulls=(0, 1, 2, 32, 62, 63))),
    ],
    ids=str,
)
def test_the_untrained_model_takes_any_link(general, link):
    gains = link.receivers * link.panel.polarisations
    assert round_trip(general, plane_waves(link), 150 + 60 * gains) < -35


def test_a_panels_paths_come_back_with_their_elevations_and_gains(general):
    link = Link(Panel(8, 4, 2), whole(16), receivers=2)
    found = general.paths(plane_waves(link, users=1, paths=1))[0]
    rng = np.random.default_rng(0)
    delay, angle, elevation = (rng.random() for _ in range(3))
    wanted = [-16 * delay % 16, 8 * angle, 4 * elevation]
    np.testing.assert_allclose([found.delays[0], found.angles[0], found.elevations[0]], wanted, atol=0.01)
    gains = rng.normal(size=(2, 4)).view(complex)
    np.testing.assert_allclose(np.abs(found.gains[0]), np.abs(gains) * np.sqrt(16 * 32), rtol=0.01)


@pytest.mark.parametrize("period", [32, 1024])
def test_delay_rows_of_unknown_origin_may_be_a_whole_band_or_a_part(general, period):
    assert round_trip(general, three_paths(8, period, delays=(0, 4))[:, :32], 256) < -45


@pytest.mark.parametrize("bits_a_number", [2, 4, 8])
def test_on_white_input_each_bit_gains_six_decibels(general, bits_a_number):
    white = np.random.default_rng(0).normal(size=(40, 8, 16)).view(complex)
    assert round_trip(general, white, 128 * bits_a_number) < 3 - 6.02 * bits_a_number


def test_on_a_dense_channel_bits_help_until_only_noise_is_left(general):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(4, 32, 32)).view(complex) * np.exp(-np.arange(32) / 4)[:, None]
    noisy = ancinet.add_noise(dense, 25, seed=0)
    scores = [round_trip(general, noisy, bits, dense) for bits in (256, 1024, 2048, 8192, 32768)]
    assert np.all(np.diff(scores[:4]) < -1) and max(scores[3:]) < -26  # the noisy input has −25


@pytest.mark.parametrize("cnr", [0, 5])
@pytest.mark.parametrize("name", ["paths", "paths-indoor"])
def test_the_denoiser_does_not_harm_a_dense_channel(name, cnr):
    dense = np.random.default_rng(0).normal(size=(40, 32, 64)).view(complex) * np.exp(-np.arange(32) / 16)[:, None]
    assert ancinet.nmse_db(ancinet.load(name).denoise(ancinet.add_noise(dense, cnr, seed=1)), dense) < 0.2 - cnr


def test_a_lower_effort_loses_little_and_needs_no_other_decoder(general, noisy, clean):
    quick = ancinet.load(general, effort=1)
    reports = quick.encode(noisy, 256)
    assert 0 < ancinet.nmse_db(general.decode(reports), clean) - round_trip(general, noisy, 256, clean) < 1.5
    with pytest.raises(AncinetError, match="--effort"):
        ancinet.load("paths", effort=5)
    with pytest.raises(AncinetError, match="not a setting"):
        ancinet.load("etype2", effort=1)


@pytest.mark.parametrize("name", ["paths", "paths-indoor"])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 7, 3, 5, 2), (4096, 4096, 2, 1, 8), (32, 64, 256)])
def test_every_symbol_stays_possible_on_any_link(name, sizes):
    tables = ancinet.load(name).model.tables_for(make_space(*sizes), relative=False)
    assert all(is_table(table) for table in priors.learned_tables(tables))


def test_the_array_that_a_model_is_loaded_with_is_that_of_plain_data(general):
    plain = plane_waves(Link(Panel(4, 4, 2), whole(24))).plain
    assert round_trip(ancinet.load(general, array="4,4,2"), plain, 256) < -35 < round_trip(general, plain, 256)


def test_a_band_past_the_limit_is_refused(general):
    with pytest.raises(AncinetError, match="8,192 subcarriers"):
        general.encode(np.ones((1, 8193, 1), complex))
