import numpy as np
import pytest

import ancinet
from ancinet.sources.cost2100.synthesis import synthesise


def test_the_fitted_paths_are_the_true_ones():
    delays, angles, gains = np.array([2.3, 7.75, 2.4]), np.array([5.5, 20.1, 31.6]), np.array([1, 0.5j, -0.3])
    channel = synthesise(delays, angles, gains, np.array([3]), (32, 32), 1024)
    (found,) = ancinet.load("paths-indoor").paths(ancinet.add_noise(channel, 25, seed=0))
    np.testing.assert_allclose([found.delays, found.angles], [delays, angles], atol=0.01)
    np.testing.assert_allclose(np.abs(found.gains), np.abs(gains) * np.sqrt(1024 * 32), rtol=0.02)


def test_without_a_budget_it_sends_only_what_is_worth_sending(clean):
    codec = ancinet.load("paths-indoor")
    quiet, loud = (codec.encode(ancinet.add_noise(clean[:40], cnr, seed=0)) for cnr in (20, 0))
    assert loud.bits_written.mean() < 0.6 * quiet.bits_written.mean() < 500
    np.testing.assert_array_equal(codec.decode(map(bytes, loud.payloads)), codec.decode(loud))


def test_noise_alone_gives_few_paths():
    noise = np.random.default_rng(0).normal(size=(20, 32, 64)).astype(np.float32).view(np.complex64)
    assert max(len(found.gains) for found in ancinet.load("paths-indoor").paths(noise)) < 6


def score(codec, noisy, clean, bits):
    return ancinet.nmse_db(codec.decode(codec.encode(noisy, bits)), clean)


def test_antenna_errors_are_learned_from_noisy_samples_alone(clean, noisy):
    rng = np.random.default_rng(0)
    errors = 10 ** (rng.normal(0, 1, 32) / 20) * np.exp(1j * np.radians(rng.normal(0, 10, 32)))
    bent, test = (np.fft.fft(np.fft.ifft(h) * errors) for h in (ancinet.generate("indoor", 330, seed=4), clean))
    learned = ancinet.train(ancinet.add_noise(bent, 10, seed=0), codec="paths", noisy_only=True)
    ideal = score(ancinet.load("paths-indoor"), noisy, clean, 256)
    assert score(learned, ancinet.add_noise(test, 10, seed=2), test, 256) < ideal + 1


def test_where_the_geometry_is_fixed_it_keeps_up_with_the_linear_codec():
    rng, count = np.random.default_rng(0), 400
    delays, angles = (np.tile(rng.uniform(0, size, 12), count) for size in (12, 8))
    gains = rng.normal(size=12 * count) + 1j * rng.normal(size=12 * count)
    channels = synthesise(delays, angles, gains, 12 * np.arange(1, count + 1), (16, 8), 64)
    test = channels[300:]
    noisy = ancinet.add_noise(test, 10, seed=0)
    paths, klt = (ancinet.train(channels[:300], codec=name, ratio="1/4") for name in ("paths", "klt"))
    for bits in 64, 128:
        assert score(paths, noisy, test, bits) < score(klt, noisy, test, bits) + 0.2
    # The linear codec then pays for no flag, and a channel from elsewhere still goes as paths.
    stranger = synthesise(np.array([13.7]), np.array([2.2]), np.array([1j]), np.array([1]), (16, 8), 64)
    assert paths.trained.flag_bits == 0
    assert score(paths, stranger, stranger, 64) < -20 < score(klt, stranger, stranger, 64)


@pytest.mark.parametrize("bits", [512, 2048, None])
def test_a_few_noise_free_paths_stay_exact_however_many_bits_there_are(noisy, bits):
    codec = ancinet.load("paths-indoor")
    sparse = codec.denoise(noisy[:16])
    assert score(codec, sparse, sparse, bits) < -35
