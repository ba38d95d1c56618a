import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ancinet

BITS = 62, 91, 111, 168, 225, 279, 243, 328
LISTED = 0.721, 0.775, 0.809, 0.859, 0.872, 0.898, 0.886, 0.895


def score(codec, precoders, bits=None):
    return ancinet.sgcs(codec.decode(codec.encode(precoders, bits)), precoders)


def turned(precoders, seed=0):
    return precoders * np.exp(2j * np.pi * np.random.default_rng(seed).random((*precoders.shape[:2], 1)))


def codebook_word(rng, beam_count, tap_count, most):
    """Written from the standard's formula, apart from the codec."""
    shifts = rng.integers(4, size=2) / 4
    across, up = (
        np.arange(n)[:, None] * (i + q) / n
        for n, i, q in zip((8, 2), divmod(rng.choice(16, beam_count, False), 2), shifts, strict=True)
    )
    beams = np.exp(2j * np.pi * (across[:, None] + up)).reshape(16, beam_count)
    taps = np.r_[0, 1 + rng.choice(12, tap_count - 1, False)]
    coefficients = np.zeros((2, beam_count, tap_count), complex)
    places = 1 + rng.choice(coefficients.size - 1, most - 1, False)
    coefficients.flat[places] = 2 ** (-rng.integers(1, 8, most - 1) / 2) * np.exp(
        2j * np.pi * rng.integers(16, size=most - 1) / 16
    )
    coefficients[1] *= 2 ** (-rng.integers(4) / 4)
    coefficients[0, 0, 0] = 1
    return np.einsum(
        "ab,pbf,tf->tpa", beams, coefficients, np.exp(2j * np.pi * np.outer(np.arange(13), taps) / 13)
    ).reshape(13, 32)


@pytest.mark.parametrize(
    ("combination", "sizes"), {1: (2, 4, 4), 2: (2, 4, 8), 4: (4, 4, 16), 6: (4, 7, 28), 8: (6, 4, 36)}.items()
)
def test_a_word_of_the_codebook_comes_back_exactly(combination, sizes):
    rng = np.random.default_rng(combination)
    words = turned(np.array([codebook_word(rng, *sizes) for _ in range(25)]))
    assert score(ancinet.load("etype2", combination=combination), words) > 0.999


@pytest.mark.parametrize("combination", range(1, 9))
def test_etype2_has_the_standards_bits_and_the_listed_scores(combination, reference):
    codec = ancinet.load("etype2", combination=combination)
    assert codec.encode(np.ones((1, 13, 32), complex)).bits == BITS[combination - 1]
    assert score(codec, np.load(reference("uma-precoders.npy"))) > LISTED[combination - 1] - 0.005


def test_a_budget_picks_the_best_combination_that_fits():
    codec = ancinet.load("etype2")
    assert [codec.payload_bits(bits) for bits in (64, 128, 192, 256, 328)] == [62, 111, 168, 243, 279]
    with pytest.raises(ancinet.AncinetError, match="62"):
        codec.payload_bits(61)


def test_our_codec_matches_etype2_with_half_the_bits_on_fresh_users():
    pytest.importorskip("sionna")
    precoders = ancinet.generate("uma", 192, seed=11, precoders=True)
    ours = ancinet.load("precoder-uma")
    for bits in 168, 279:
        assert score(ours, precoders, bits // 2) >= score(ancinet.load("etype2"), precoders, bits), bits


def test_our_codec_matches_etype2_with_half_the_bits(reference):
    precoders, ours = np.load(reference("uma-precoders.npy")), ancinet.load("precoder-uma")
    for bits, least in {62: 0.815, 84: LISTED[3], 111: 0.895, 139: LISTED[5], 168: 0.93, 279: 0.96}.items():
        assert score(ours, precoders, bits) >= least, bits


@pytest.mark.parametrize("name", ["etype2", "precoder-uma"])
def test_each_subbands_phase_is_ignored(name, reference):
    precoders, codec = np.load(reference("uma-precoders.npy"))[:100], ancinet.load(name)
    assert score(codec, turned(precoders), 111) == pytest.approx(score(codec, precoders, 111), abs=0.002)


@pytest.fixture(scope="module", params=["etype2", "precoder-uma"])
def codec(request):
    return ancinet.load(request.param)


@given(st.binary(min_size=21, max_size=21))
def test_arbitrary_bytes_decode_to_finite_values(codec, payload):
    assert np.isfinite(codec.decode(payload, 168)).all()


@given(bits=st.integers(62, 400), seed=st.integers(0, 99))
def test_every_payload_fits_its_budget_and_decodes_alone(codec, bits, seed):
    feedback = codec.encode(ancinet.precoders(ancinet.generate("indoor", 2, seed=seed)), bits)
    assert feedback.bits <= bits and not any(payload[-1] % 2 ** (-feedback.bits % 8) for payload in feedback.payloads)
    np.testing.assert_allclose(
        codec.decode(feedback.payloads[1], feedback.bits)[0], codec.decode(feedback)[1], atol=1e-6
    )


def test_a_blocked_user_comes_back_as_zeros(codec):
    assert not codec.decode(codec.encode(np.zeros((1, 13, 32), complex))).any()


def test_other_arrays_train_and_travel_through_files(run):
    run("generate indoor -n 40 --seed 1 --antennas 8 --precoders --subbands 6 -o w.npy")
    run("train w.npy --codec precoder --array 4,1,2 -o mine.safetensors")
    for model, options in ("mine.safetensors", ""), ("etype2", "--array 4,1,2"):
        run(f"encode {model} w.npy --bits 100 {options} -o f.csi --force")
        run(f"decode {model} f.csi -o back.npy --force")
        assert ancinet.sgcs(np.load("back.npy"), np.load("w.npy")) > 0.85
    assert "--array" in run.fails("encode etype2 w.npy -o g.csi")
