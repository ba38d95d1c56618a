"""Channel codecs at the paper's size, where they are well trained and can be held to tight limits."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ancinet

NAMES = ["ancinet-indoor-16", "ancinet-lite-indoor-16", "klt", "topk", "paths-indoor"]


@pytest.fixture(scope="module", params=NAMES)
def codec(request):
    return (
        ancinet.load(request.param)
        if "-" in request.param
        else ancinet.train("indoor", codec=request.param, samples=2000)
    )


def score(codec, noisy, clean, bits=None):
    return ancinet.nmse_db(codec.decode(codec.encode(noisy, bits)), clean)


@pytest.mark.parametrize("bits", [None, 256])
def test_units_and_order_do_not_matter(codec, noisy, clean, bits):
    rng = np.random.default_rng(0)
    order, gains = rng.permutation(len(clean)), 10 ** rng.uniform(-9, 6, (len(clean), 1, 1))
    expected = score(codec, noisy, clean, bits)
    assert score(codec, noisy[order] * gains, clean[order] * gains, bits) == pytest.approx(
        expected, abs=0.05 if bits is None else 0.1
    )


@pytest.mark.parametrize("bits", [None, 100])
def test_a_sample_is_coded_and_decoded_alone(codec, noisy, bits):
    together = codec.encode(noisy[:9], bits)
    alone = codec.decode(codec.encode(torch.from_numpy(noisy[4:5]), bits))
    assert ancinet.nmse_db(alone, codec.decode(together)[4:5]) < -60
    if bits:
        assert ancinet.nmse_db(codec.decode(together.payloads[4], bits), alone) < -60


@given(bits=st.integers(64, 3000), first=st.integers(0, 190), cnr=st.floats(-20, 60))
def test_every_payload_fits_its_budget(codec, clean, bits, first, cnr):
    payloads = codec.encode(ancinet.add_noise(clean[first : first + 2], cnr, seed=0), bits).payloads
    assert [len(payload) for payload in payloads] == [-(-bits // 8)] * 2
    assert not any(payload[-1] % 2 ** (-bits % 8) for payload in payloads)


@given(st.binary(min_size=8, max_size=200) | st.sampled_from([bytes(40), b"\xff" * 40, b"\xfb" + b"\xff" * 300]))
def test_arbitrary_bytes_decode_to_finite_values(codec, payload):
    assert np.isfinite(codec.decode(payload, 8 * len(payload))).all()


def test_more_bits_never_score_worse(codec, noisy, clean):
    scores = [score(codec, noisy, clean, bits) for bits in (64, 128, 256, 512, 1024, 4096)]
    assert np.diff(scores).max() < 0.02 and scores[-1] == pytest.approx(score(codec, noisy, clean), abs=0.1)


@pytest.mark.parametrize("bits", [None, 128])
def test_a_blocked_user_comes_back_as_zeros(codec, noisy, bits):
    samples = noisy[:3] * np.float32([1, 0, 1])[:, None, None]
    outputs = [codec.decode(codec.encode(samples, bits))] + ([codec.denoise(samples)] if codec.can_denoise else [])
    for output in outputs:
        assert output.any(axis=(1, 2)).tolist() == [True, False, True]


def test_no_samples_give_no_feedback(codec, noisy):
    assert codec.decode(codec.encode(noisy[:0], 64)).shape == (0, 32, 32)


@pytest.mark.parametrize("bits", [None, 77])
def test_files_carry_the_model_and_its_feedback(codec, noisy, bits, tmp_path):
    feedback = codec.encode(noisy, bits)
    codec.save(tmp_path / "model")
    ancinet.save_feedback(tmp_path / "feedback", feedback)
    np.testing.assert_array_equal(
        ancinet.load(tmp_path / "model").decode(ancinet.load_feedback(tmp_path / "feedback")), codec.decode(feedback)
    )
    assert bits is None or (tmp_path / "feedback").stat().st_size <= len(noisy) * 10 + 512


def test_mistakes_are_named(codec, noisy):
    if codec.name != "paths":  # which takes any shape
        with pytest.raises(ancinet.AncinetError, match=r"32×32.*16×32"):
            codec.encode(noisy[:, :16])
    with pytest.raises(ancinet.AncinetError, match=f"the least that works is {codec.min_bits}"):
        codec.encode(noisy, bits=codec.min_bits - 1)
    with pytest.raises(ancinet.AncinetError, match="another model"):
        ancinet.load("ancinet-indoor-8").decode(codec.encode(noisy[:1], codec.min_bits))
