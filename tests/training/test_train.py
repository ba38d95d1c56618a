import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import ancinet
from ancinet.sources import images as supply
from ancinet.sources.options import PairOptions
from ancinet.sources.pairs import Pairs
from ancinet.training import loop
from ancinet.training.recipes import PAPER


@pytest.fixture(scope="module")
def small():
    return ancinet.generate("indoor", 700, seed=5, delay_rows=16, num_antennas=16)


def score(codec, clean, bits=None):
    return ancinet.nmse_db(codec.decode(codec.encode(ancinet.add_noise(clean, 10, seed=0), bits)), clean)


def images_of(data, **options):
    return ancinet.ImageCodec.frame(Pairs(data, PairOptions(**options)))[1]


def stages(codec):
    return list(dict.fromkeys(point["stage"] for point in codec.record["history"]))


@pytest.fixture(scope="module")
def trained(small):
    return ancinet.train(small[:600], ratio="1/8", epochs=2, cnr=10)


def test_two_stages_learn_and_keep_their_history(trained, small):
    assert stages(trained) == ["denoiser", "codec"] and trained.codeword_size == 64
    curve = [point["validation_nmse_db"] for point in trained.record["history"] if point["stage"] == "codec"]
    assert curve[-1] < curve[0] - 0.5 and score(trained, small[600:]) < -7
    assert ancinet.nmse_db(trained.denoise(ancinet.add_noise(small[600:], 10, seed=0)), small[600:]) < -11.5


@pytest.mark.parametrize("codec", ["csinet", "csinet-plus", "crnet", "ancinet-lite", "ancinet-plain-blocks"])
def test_every_network_improves(codec, oblong):
    history = ancinet.train(oblong, codec=codec, ratio="1/8", epochs=8, cnr="inf", end_to_end=True).record["history"]
    assert history[-1]["training_nmse_db"] < history[1]["training_nmse_db"] - 0.2


def test_minutes_are_shared_among_the_stages(small):
    history = ancinet.train(small, minutes=0.05).record["history"]
    seconds = {point["stage"]: point["seconds"] for point in history}
    # Of 3 seconds, a fifth and four fifths. A busy machine can only make a stage run over.
    assert seconds["denoiser"] >= 0.55 and seconds["codec"] >= 2.3
    assert seconds["denoiser"] < seconds["codec"]


def test_a_frozen_decoder_takes_a_new_encoders_feedback(trained, small, tmp_path):
    ancinet.train(small[:600], codec="ancinet-lite", decoder=trained, epochs=2, cnr=10, output=tmp_path / "new")
    feedback = ancinet.load(tmp_path / "new").encode(ancinet.add_noise(small[600:], 10, seed=0), bits=400)
    assert ancinet.nmse_db(trained.decode(feedback), small[600:]) < -7


def test_a_reused_denoiser_stays_as_it_is(trained, small):
    other = ancinet.train(small, ratio="1/32", denoiser=trained, epochs=0.2)
    assert stages(other) == ["codec"]
    np.testing.assert_array_equal(other.denoise(small[:5]), trained.denoise(small[:5]))


def test_fine_tuning_never_ends_worse_and_can_shorten_the_codeword(trained, small):
    tuned = ancinet.train(small[:600], init=trained, bits=96, epochs=0.5, cnr=10)
    assert stages(tuned) == ["quantised"] and score(tuned, small[600:], 96) < score(trained, small[600:], 96) + 0.3
    shorter = ancinet.train(small[:600], init=trained, denoiser=trained, ratio="1/16", epochs=0.1, cnr=10)
    assert shorter.codeword_size == 32 and score(shorter, small[600:]) < -4


def test_noisy_only_and_measured_pairs(small):
    noisy = ancinet.add_noise(small, 5, seed=1)
    for data, options in (noisy[:600], {"noisy_only": True}), (small[:600], {"noisy": noisy[:600]}):
        codec = ancinet.train(data, denoiser_only=True, epochs=3, **options)
        assert ancinet.nmse_db(codec.denoise(noisy[600:]), small[600:]) < -8


def test_the_papers_recipe_draws_its_noise_once(oblong):
    data = images_of(oblong, fixed_noise=True)
    first, second = (np.sort(data.at(n * data.count, (n + 1) * data.count).noisy[:, 0, 0]) for n in (0, 1))
    np.testing.assert_array_equal(first, second)
    history = ancinet.train(oblong, recipe=replace(PAPER, batch=27), epochs=8).record["history"]
    assert history[-1]["training_nmse_db"] < history[-8]["training_nmse_db"] - 1


@pytest.mark.parametrize("streamed", [False, True])
def test_an_epoch_has_each_training_sample_once_and_none_held_out(streamed, oblong, tmp_path, monkeypatch):
    monkeypatch.setattr(supply, "MAX_LOADED_ENTRIES", 0 if streamed else 2**20)
    np.save(tmp_path / "h.npy", oblong)
    data = images_of(tmp_path / "h.npy")
    seen = np.concatenate([data.at(54, 70).clean, data.at(70, 108).clean, data.validation(100).clean])
    np.testing.assert_allclose(np.sort(np.abs(seen[:, 0, 0])), np.sort(np.abs(oblong[:, 0, 0])), rtol=1e-5)


def test_training_never_sees_the_generated_or_test_channels():
    data = images_of("indoor", seed=1)
    codec = ancinet.train("indoor", codec="topk")
    scored = []
    encode = codec.encode
    codec.encode = lambda csi, bits: scored.append(csi.plain) or encode(csi, bits)
    ancinet.evaluate(codec, "indoor", samples=50, seed=1, cnr="inf")
    sets = data.at(0, 50).clean, data.validation(50).clean, ancinet.generate("indoor", 50, seed=1), *scored
    # Neither scaling nor a turn of phase hides a channel from this.
    magnitudes = np.abs(np.concatenate(sets)).reshape(200, -1).astype(float)
    magnitudes /= np.linalg.norm(magnitudes, axis=1, keepdims=True)
    assert np.triu(magnitudes @ magnitudes.T, 1).max() < 1 - 1e-6


def test_a_diverging_run_keeps_its_best_model_and_says_so(small, caplog):
    codec = ancinet.train(small, codec="csinet", epochs=2, learning_rate=1e6)
    assert codec.record["diverged"] and "diverged" in caplog.text and score(codec, small) < 0


def test_training_leaves_the_callers_torch_alone(oblong):
    before = torch.get_rng_state(), torch.get_num_threads()
    ancinet.train(oblong, codec="csinet", epochs=1)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


@pytest.mark.parametrize("stop_in", ["denoiser", "codec"])
def test_a_resumed_run_ends_exactly_as_one_left_alone(stop_in, small, tmp_path, monkeypatch):
    def crash(progress):
        if progress.stage == stop_in and progress.done > 0.5:
            raise SystemError

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "_validation_seconds", property(lambda _: 1e9, lambda *_: None))
    options = {"data": small[:300], "epochs": 1, "output": tmp_path / "m"}
    with pytest.raises(SystemError):
        ancinet.train(**options, on_progress=crash)
    with pytest.raises(ancinet.AncinetError, match="--resume"):
        ancinet.train(**options)
    with pytest.raises(ancinet.AncinetError, match=r"--epochs was 1, not 2"):
        ancinet.train(**options | {"epochs": 2}, resume=True)
    resumed, whole = ancinet.train(**options, resume=True), ancinet.train(small[:300], epochs=1)
    assert resumed.decoder_digest == whole.decoder_digest and [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize("changed", ["data", "val", "noisy", "init"])
def test_a_run_does_not_resume_on_other_contents_under_the_same_name(changed, oblong, tmp_path, monkeypatch):
    def write(seed):
        if changed == "init":
            ancinet.train(oblong, codec="csinet", epochs=0.1, seed=seed, output=file, force=True)
        else:
            np.save(file, np.concatenate([oblong[:-1], oblong[seed : seed + 1]]))

    def crash(progress):
        if progress.done > 0.5:
            raise SystemError

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "OVERHEAD", 1e9)
    file = tmp_path / ("model" if changed == "init" else "h.npy")
    options = {"data": oblong, "codec": "csinet", "epochs": 4, "output": tmp_path / "m", changed: file}
    write(0)
    with pytest.raises(SystemError):
        ancinet.train(**options, on_progress=crash)
    write(1)
    with pytest.raises(ancinet.AncinetError, match=f"{changed} had other contents"):
        ancinet.train(**options, resume=True)
    write(0)
    ancinet.train(**options, resume=True)


def test_a_model_with_a_borrowed_decoder_can_be_fine_tuned_and_loaded(oblong, tmp_path):
    lender = ancinet.train(oblong, codec="csinet", epochs=0.1)
    borrower = ancinet.train(oblong, codec="crnet", decoder=lender, epochs=0.1)
    tuned = ancinet.train(oblong, init=borrower, epochs=0.1, output=tmp_path / "m")
    assert score(ancinet.load(tmp_path / "m"), oblong) == score(tuned, oblong)


def test_sigterm_saves_a_checkpoint(run, oblong):
    np.save("h.npy", oblong)
    process, checkpoint = run.process("train h.npy --codec csinet --minutes 5 -o m"), Path("m.checkpoint")
    while not checkpoint.exists() and process.poll() is None:
        time.sleep(0.1)
    checkpoint.unlink()
    process.send_signal(signal.SIGTERM)
    assert "--resume" in process.communicate()[1] and process.returncode == 130
    assert "unfinished run" in run("inspect m.checkpoint")


def test_two_processes_match_one_and_write_one_model(run, small):
    np.save("h.npy", small[:600])
    command = "-m ancinet train h.npy --codec csinet --epochs 6 --cnr 10 -o two"
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", *command.split()],
        check=True,
    )
    two, one = ancinet.load("two"), ancinet.train("h.npy", codec="csinet", epochs=6, cnr=10)
    assert score(two, small[600:]) == pytest.approx(score(one, small[600:]), abs=0.3)
    assert two.record["history"][-1]["samples"] == one.record["history"][-1]["samples"]
    assert sorted(path.name for path in Path().iterdir()) == ["h.npy", "two"]


OWN_NETWORK = """
from torch import nn
class Encoder(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.conv, self.norm, self.dense = nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Linear(192, size)
    def forward(self, x):
        return self.dense(self.norm(self.conv(x)).view(len(x), -1))
class Net(nn.Module):
    def __init__(self, shape, size):
        super().__init__()
        self.encoder, self.decoder = Encoder(size), nn.Sequential(nn.Linear(size, 192), nn.Unflatten(1, (2, *shape)))
"""


def test_a_network_of_the_users_own_is_imported_only_when_named(run, oblong):
    Path("their_net.py").write_text(OWN_NETWORK)
    np.save("h.npy", oblong)
    run("train h.npy --network their_net:Net --epochs 3 -o m")
    del sys.modules["their_net"]
    assert "--network" in run.fails("evaluate m --data h.npy") and "their_net:Net" in run("inspect m")
    assert "their_net" not in sys.modules
    assert "12 floats" in run("evaluate m --data h.npy --network their_net:Net")


def test_klt_gives_its_known_score():
    (_, found) = ancinet.evaluate(ancinet.train("indoor", codec="klt", ratio="1/16", cnr=10))
    assert found.nmse_db == pytest.approx(-8.7, abs=0.3)


def test_tuning_for_few_bits_improves_a_shipped_model(clean):
    shipped = ancinet.load("ancinet-lite-indoor-16")
    tuned = ancinet.train("indoor", init=shipped, bits=128, epochs=0.015, cnr=10)
    assert score(tuned, clean, 128) < score(shipped, clean, 128) - 0.3
