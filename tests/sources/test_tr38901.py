import random
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import ancinet
from ancinet.sources import tr38901

needs_sionna = pytest.mark.skipif(find_spec("sionna") is None, reason="the 3gpp extra is not installed")


def test_without_sionna_one_line_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr(tr38901, "find_spec", lambda name: None)
    assert "ancinet[3gpp]" in run.fails("generate uma -n 1 -o h.npy")


@needs_sionna
@pytest.mark.parametrize("name", ["uma", "umi", "cdl-c"])
def test_a_seed_repeats_and_the_callers_random_state_is_left_alone(name):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before, first = states(), ancinet.generate(name, 70, seed=1, array=(4, 1, 2))
    tr38901._draw_users.cache_clear()
    np.testing.assert_array_equal(ancinet.generate(name, 9, seed=1, array=(4, 1, 2)), first[:9])
    assert first.shape == (70, 52, 8) and states() == before


@needs_sionna
def test_the_callers_sionna_generator_is_left_alone():
    from sionna.phy import config

    config.seed = 5
    expected = torch.rand(3, generator=config.torch_rng("cpu"))
    config.seed = 5
    ancinet.generate("uma", 1, seed=77)
    assert torch.equal(torch.rand(3, generator=config.torch_rng("cpu")), expected)


@needs_sionna
def test_precoders_are_ordered_as_the_codebook_expects():
    precoders, codebook = ancinet.generate("uma", 96, seed=1, precoders=True), ancinet.load("etype2")
    swapped = precoders.reshape(96, 13, 2, 8, 2).swapaxes(3, 4).reshape(96, 13, 32)
    right, wrong = (ancinet.sgcs(codebook.decode(codebook.encode(w)), w) for w in (precoders, swapped))
    assert right == pytest.approx(0.859, abs=0.04) and wrong < right - 0.03
