import numpy as np
import pytest
import torch
from scipy.stats import kurtosis

import ancinet
from ancinet.core.arrays import energies
from ancinet.csi.cnr import Cnrs
from ancinet.csi.noise import NOISE_KINDS
from ancinet.csi.noise_floor import estimate_noise_power


@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_every_sample_sits_at_the_cnr_whatever_its_path_loss(clean, kind):
    scaled = clean * np.logspace(-9, 6, len(clean), dtype=np.float32)[:, None, None]
    noisy = ancinet.add_noise(scaled, 7, kind=kind, seed=0)
    for half in slice(100), slice(100, None):
        assert ancinet.nmse_db(noisy[half], scaled[half]) == pytest.approx(-7, abs=0.25)


def test_the_kinds_differ_in_their_tails():
    flat = np.ones((50, 32, 32), np.complex64)
    kinds = "gaussian", "laplacian", "impulsive"
    gaussian, laplacian, impulsive = (kurtosis(ancinet.add_noise(flat, 0, kind=k, seed=0).imag, None) for k in kinds)
    assert abs(gaussian) < 0.1 and 2.5 < laplacian < 3.5 and impulsive > 30


def test_multiplicative_noise_is_one_gain_for_each_antenna(clean):
    gains = np.fft.ifft(ancinet.add_noise(clean, 10, kind="multiplicative", seed=0)) / np.fft.ifft(clean)
    np.testing.assert_allclose(gains[:, 1], gains[:, 2], atol=1e-2)


def test_tensors_are_accepted_and_inf_adds_nothing(clean):
    np.testing.assert_array_equal(ancinet.add_noise(torch.from_numpy(clean), np.inf), clean)


@pytest.mark.parametrize("cnr", [0, 15, 30])
def test_the_noise_estimate_is_nearly_unbiased(clean, cnr):
    estimates = estimate_noise_power(ancinet.add_noise(clean, cnr, seed=0))
    assert 0.95 < np.median(estimates / (energies(clean) / 1024 / 10 ** (cnr / 10))) < 1.35


def test_cnrs_as_users_write_them():
    assert Cnrs.parse("0,10,inf").sweep() == (0, 10, np.inf)
    assert Cnrs.parse("-5:5").sweep() == (-5, 0, 5)
    assert Cnrs.parse("0:1:0.5") == Cnrs.parse([0, 0.5, 1])
    for wrong in "", "ten", "nan", "5:0", "0:inf", "0:1:0", "0:1e9:1":
        with pytest.raises(ancinet.AncinetError):
            Cnrs.parse(wrong)
