"""The shipped models keep their documented scores. Margins allow for the small test set."""

import copy

import numpy as np
import pytest
import torch

import ancinet
from ancinet.pretrained import shipped_models


def scores(model, data="indoor", **options):
    return [s.nmse_db for s in ancinet.evaluate({"m": model}, data, samples=400, seed=9, **options) if s.model == "m"]


@pytest.mark.parametrize(("ratio", "limit"), [(4, -23.5), (8, -21.4), (16, -16.9), (32, -13.3), (64, -9.9)])
def test_ancinet_from_noisy_input(ratio, limit):
    assert scores(f"ancinet-indoor-{ratio}", cnr=10)[0] < limit + 0.4


def test_the_denoiser_helps_at_every_cnr(clean):
    codec = ancinet.load("ancinet-indoor-4")
    for cnr, limit in {-5: -9, 0: -14.3, 10: -22, 20: -28, 30: -33, 40: -39.9, 60: -59.9}.items():
        assert ancinet.nmse_db(codec.denoise(ancinet.add_noise(clean, cnr, seed=0)), clean) < limit, cnr


def test_the_tuned_path_scores_as_the_plain_network_does(noisy, clean):
    codec, scales = ancinet.load("ancinet-indoor-4"), 1.25 * np.abs(noisy).max(axis=(1, 2), keepdims=True)
    with torch.no_grad():
        planes = codec.network(torch.view_as_real(torch.from_numpy(noisy / scales)).permute(0, 3, 1, 2)).numpy()
    plain = (planes[:, 0] + 1j * planes[:, 1]) * scales
    assert ancinet.nmse_db(codec.decode(codec.encode(noisy)), clean) == pytest.approx(
        ancinet.nmse_db(plain, clean), abs=0.01
    )


def test_a_used_codec_can_be_copied(noisy):
    codec = ancinet.load("ancinet-indoor-64")
    feedback = codec.encode(noisy[:2])
    np.testing.assert_array_equal(copy.deepcopy(codec).encode(noisy[:2]).rows, feedback.rows)


def test_bits_cost_the_network_little():
    floats, many, few = scores("ancinet-indoor-16", bits=[None, 640, 256])
    assert many < floats + 0.5 and few < -9
    assert scores("ancinet-lite-indoor-16")[0] < floats + 2.2


@pytest.mark.parametrize(
    ("scenario", "limits"),
    [("indoor", {64: -8.5, 128: -16, 256: -23.5, 512: -25}), ("outdoor", {64: -5.5, 128: -8.5, 256: -12.5, 512: -17})],
)
def test_paths(scenario, limits):
    assert np.all(
        np.array(scores(f"paths-{scenario}", scenario, bits=list(limits))) < np.array(list(limits.values())) + 0.2
    )


def test_inspect_says_how_a_shipped_model_was_made(run):
    assert "ancinet train indoor" in run("inspect paths-indoor")


def test_shipped_models_are_small_and_say_how_they_were_made():
    assert sum(path.stat().st_size for path in shipped_models(earlier=True).values()) < 45e6
    recipes = (shipped_models()["paths-indoor"].parent / "recipes.sh").read_text()
    for name in shipped_models(earlier=True):
        record = ancinet.load(name).record
        if "command" in record:
            assert f"{record['command']} -o {name.partition('@')[0]}.safetensors" in recipes
        else:
            assert "prototype" in record["made_by"]
