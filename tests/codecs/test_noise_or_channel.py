"""Signal is never taken for noise."""

import numpy as np
import pytest

import ancinet

CNRS = 0, 5, 10, 20, 30, 40


def gaussian(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def many_paths(count):
    """Twenty paths on 32 antennas, in a narrow band."""
    sines = np.random.default_rng(1).uniform(-1, 1, (count, 20, 1))
    return np.fft.fft((gaussian(count, 20, 1) * np.exp(1j * np.pi * sines * np.arange(32))).sum(axis=1))[:, None]


DENSE = {
    "white": lambda: gaussian(24, 32, 32),
    "fading taps": lambda: gaussian(24, 32, 32) * np.exp(-np.arange(32) / 14)[:, None],
    "outdoor-nlos": lambda: ancinet.generate("outdoor-nlos", 12, seed=1),
}


def harm(codec, clean, cnr_db, **known):
    noisy = ancinet.add_noise(clean, cnr_db, seed=3)
    return ancinet.nmse_db(codec.denoise(noisy, **known), clean) - ancinet.nmse_db(noisy, clean)


@pytest.mark.parametrize("kind", DENSE)
@pytest.mark.parametrize("model", ["ancinet-indoor-16", "paths-indoor"])
def test_a_shipped_denoiser_does_no_harm_to_dense_channels(model, kind):
    codec, clean = ancinet.load(model), DENSE[kind]()
    assert max(harm(codec, clean, cnr) for cnr in CNRS) < 0.5


@pytest.mark.parametrize(("codec", "ratio"), [("klt", 1), ("klt", "1/2"), ("klt", "1/16"), ("paths", None)])
def test_nor_does_one_that_was_trained_on_them(codec, ratio):
    channels = many_paths(200)
    trained = ancinet.train(channels[:120], codec=codec, ratio=ratio)
    assert max(harm(trained, channels[120:], cnr) for cnr in CNRS) < 0.5


@pytest.mark.parametrize(("ratio", "limit"), [(1, -40), ("1/2", -2.8)])
def test_klt_keeps_a_white_channel(ratio, limit):
    white = gaussian(2000, 8, 8)
    codec = ancinet.train(white[:1500], codec="klt", ratio=ratio)
    assert ancinet.nmse_db(codec.decode(codec.encode(white[1500:])), white[1500:]) < limit


def test_known_noise_is_removed_where_nothing_else_tells(run):
    white = gaussian(600, 8, 8)
    codec = ancinet.train(white[:500], codec="klt", ratio=1, output="m")
    assert harm(codec, white[500:], 0) == pytest.approx(0, abs=0.05)
    for known in {"cnr": 0}, {"noise_power": 2.0}:
        assert harm(codec, white[500:], 0, **known) < -2.5
    np.save("noisy.npy", ancinet.add_noise(white[500:], 0, seed=3))
    run("encode m noisy.npy --noise-power 2 -o f.csi")
    run("decode m f.csi -o back.npy")
    assert ancinet.nmse_db(np.load("back.npy"), white[500:]) < -2.5


@pytest.mark.parametrize("model", ["ancinet-indoor-16", "paths-indoor"])
def test_a_diffuse_floor_is_kept_when_the_user_gives_the_noise(model, clean):
    rician = ancinet.add_noise(clean[:12], 10, seed=9)
    assert harm(ancinet.load(model), rician, 30, cnr=30) < 0.1


def test_the_empty_part_of_a_wide_band_shows_the_noise():
    taps = np.pad(gaussian(16, 24, 32), ((0, 0), (0, 232), (0, 0)))
    assert harm(ancinet.load("ancinet-indoor-16"), taps, 20) < -7


def test_an_encoder_that_cannot_use_the_noise_refuses_it(noisy):
    with pytest.raises(ancinet.AncinetError, match="cannot use --noise-power"):
        ancinet.load("ancinet-indoor-16").encode(noisy[:1], cnr=10)
    with pytest.raises(ancinet.AncinetError, match="from 0 up"):
        ancinet.load("paths-indoor").encode(noisy[:1], noise_power=-1)
