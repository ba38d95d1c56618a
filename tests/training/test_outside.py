"""A network of the user's own gets a fair start, its settings, and their loss and optimiser."""

import math
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from outside_networks import (
    Convolutional,
    Deaf,
    Dense,
    Perceptron,
    Renamed,
    Residual,
    SelfStarting,
    Tokens,
    Transformer,
)

import ancinet
from ancinet.codecs.outside import parse_network_settings
from ancinet.codecs.registry import NETWORKS
from ancinet.networks.anatomy import dissect
from ancinet.training.rate_search import next_rate

SMALL = {"delay_rows": 12, "num_antennas": 8, "ratio": "1/8", "cnr": 20}
GOLDEN = Path(__file__).parents[1] / "codecs" / "golden" / "outside"

train = partial(ancinet.train, "indoor", **SMALL)


def start_db(codec):
    return next(entry["validation_nmse_db"] for entry in codec.record["history"] if entry["stage"] == "codec")


def through(codec, channels):
    return codec.decode(codec.encode(channels))


@pytest.fixture(scope="module")
def dense():
    return train(network=Dense, epochs=0.01)


@pytest.mark.parametrize("name", ["crnet", "ancinet-lite"])
def test_a_class_trains_the_same_however_it_is_named(name, oblong):
    by_class = train(network=NETWORKS[name], epochs=0.001)
    assert by_class.name == name
    assert np.array_equal(through(by_class, oblong), through(train(codec=name, epochs=0.001), oblong))


def test_a_subclass_keeps_its_parents_start_and_rates(oblong):
    renamed = train(network=Renamed, epochs=0.001)
    assert np.array_equal(through(renamed, oblong), through(train(codec="crnet", epochs=0.001), oblong))


@pytest.mark.parametrize("network", [Dense, Perceptron, Convolutional, Transformer])
def test_any_network_starts_near_the_klt_and_loads_as_it_was(network, oblong, tmp_path):
    codec = train(network=network, epochs=0.002, output=tmp_path / "m")
    scores = ancinet.evaluate([codec, train(codec="klt")], "indoor", samples=200, cnr=20)
    assert codec.record["start"] == "fitted"
    assert scores[0].nmse_db < scores[1].nmse_db + 1.5
    assert np.array_equal(through(ancinet.load(tmp_path / "m", network), oblong), through(codec, oblong))


def test_the_trunk_and_the_branches_are_told_apart():
    planes = torch.randn(4, 2, 6, 4, generator=torch.Generator().manual_seed(0))
    tokens = Tokens((6, 4), 16, batch_first=True).eval()
    layer = tokens.layer
    before = tokens(planes)
    anatomy = dissect(tokens, planes)
    assert anatomy.trunk == [tokens.embed, layer.norm1, layer.norm2, tokens.read]
    assert anatomy.branch_ends == [layer.self_attn.out_proj, layer.linear2]
    assert torch.equal(tokens(planes), before)
    assert dissect(Residual().eval(), planes).trunk == []


def test_a_network_may_bring_its_own_start():
    codec = train(network=SelfStarting, epochs=0.001)
    assert codec.record["start"] == "own" and start_db(codec) < -4


@pytest.mark.parametrize("named", [{"codec": "csinet"}, {"network": Dense}])
def test_a_random_start_knows_nothing_and_has_the_right_scale(named, oblong, tmp_path):
    codec = train(start="random", epochs=0.001, output=tmp_path / "m", **named)
    assert codec.record["start"] == "random"
    assert -0.5 < start_db(codec) < 1
    assert np.array_equal(through(ancinet.load(tmp_path / "m", Dense), oblong), through(codec, oblong))


def test_weights_that_the_class_has_loaded_are_kept(oblong):
    def pretrained(shape, size):
        network = SelfStarting(shape, size)
        planes = torch.view_as_real(torch.from_numpy(oblong)).movedim(-1, 1)
        with torch.no_grad():
            network.start_codec(planes, planes, False)
        return network

    codec = train(network=pretrained, epochs=0.001)
    assert codec.record["start"] == "continued"
    assert start_db(codec) < -3


def test_an_outside_encoder_starts_as_that_of_the_decoders_model(dense):
    codec = train(network=Dense, decoder=dense, epochs=0.001)
    assert codec.decoder_digest == dense.decoder_digest
    assert start_db(codec) < -4


def test_the_search_for_a_rate_is_paid_from_the_budget():
    codec = train(network=Dense, epochs=0.09, batch=16)
    assert codec.record["samples_seen"] == pytest.approx(9000, abs=5 * 16)
    assert codec.record["history"][-1]["samples"] == pytest.approx(0.88 * 9000, abs=16)


@pytest.mark.parametrize("best", [1e-4, 1e-3, 2e-3, 1e-2])
def test_four_trials_come_near_the_best_rate(best):
    def loss(rate):
        return abs(math.log(rate / best))

    losses = {1e-3: loss(1e-3)}
    for _ in range(3):
        rate = next_rate(losses)
        losses[rate] = loss(rate)
    assert min(losses.values()) < math.log(1.2)


def test_the_search_goes_down_while_every_trial_diverges():
    assert next_rate({1e-3: math.inf}) < 1e-3


def test_a_run_that_learns_nothing_says_so(dense, caplog):
    assert not dense.record["learned_nothing"]
    assert train(network=Deaf, epochs=0.001).record["learned_nothing"]
    assert "no better than sending nothing" in caplog.text


def test_a_network_that_looks_across_its_batch_is_refused():
    with pytest.raises(ancinet.AncinetError, match="batch_first"):
        train(network=Transformer, network_settings={"batch_first": False}, epochs=0.001)


def test_settings_are_kept_and_each_model_finds_its_class(run, oblong, dense):
    np.save("h.npy", oblong)
    dense.save("dense")
    run("train h.npy --network outside_networks:Perceptron --network-settings width=30 --epochs 1 -o wide")
    assert "width" in run("inspect wide")
    assert ancinet.load("wide", [Dense, Perceptron]).costs()[0].parameters == 193 * 30 + 31 * 12
    table = run("evaluate dense wide --data h.npy --network outside_networks:Perceptron,outside_networks:Dense")
    assert "24 floats" in table and "12 floats" in table
    assert "depth" in run.fails("train h.npy --network outside_networks:Perceptron --network-settings depth=2 -o m")


def test_settings_as_text():
    expected = {"width": 32, "kernels": [3, 5], "act": "gelu", "bias": False, "drop": 0.1}
    assert parse_network_settings("width=32,kernels=(3, 5), act=gelu,bias=false,drop=1e-1") == expected


def test_the_users_loss_and_optimiser_do_the_training():
    made = []

    def optimiser(parameters):
        made.append(torch.optim.SGD(parameters, lr=0.01, momentum=0.9))
        return made[-1]

    def wrong_sign(outputs, targets):
        return ancinet.nmse_loss(outputs, -targets)

    codec = train(network=Dense, loss=wrong_sign, optimiser=optimiser, epochs=0.01)
    assert made and all(each.state for each in made)
    assert codec.record["history"][-1]["validation_nmse_db"] > start_db(codec) + 1
    assert codec.record["validation_nmse_db"] > start_db(codec) + 1, "the record scores the weights that were kept"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": "huber"}, "unknown loss"),
        ({"loss": lambda outputs, targets: outputs - targets}, "one differentiable number"),
        ({"optimiser": "torch.optim:LBFGS"}, "the optimiser must"),
        ({"start": "klt"}, "unknown start"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ancinet.AncinetError, match=cause):
        train(network=Dense, epochs=0.001, **options)


def test_the_losses_equal_the_scores(clean, noisy):
    outputs, targets = torch.from_numpy(noisy), torch.from_numpy(clean)
    planes = [torch.view_as_real(each).movedim(-1, 1) for each in (outputs, targets)]
    assert 10 * math.log10(ancinet.nmse_loss(*planes)) == pytest.approx(ancinet.nmse_db(noisy, clean), abs=1e-3)
    assert ancinet.nmse_loss(outputs, targets) == pytest.approx(float(ancinet.nmse_loss(*planes)))
    outputs, targets = (torch.nn.functional.normalize(each, dim=2) for each in (outputs, targets))
    assert 1 - ancinet.sgcs_loss(outputs, targets) == pytest.approx(
        ancinet.sgcs(outputs.numpy(), targets.numpy()), abs=1e-5
    )


@pytest.mark.parametrize(("name", "network"), [("dense", Dense), ("renamed", Renamed)])
def test_a_released_model_of_an_outside_network_decodes_its_feedback(name, network):
    codec = ancinet.load(GOLDEN / f"{name}.safetensors", network)
    recovered = codec.decode(ancinet.load_feedback(GOLDEN / f"{name}.csi"))
    assert ancinet.nmse_db(recovered, np.load(GOLDEN / f"{name}.npy")) < -80


def test_an_interrupted_run_goes_on_with_its_start_and_its_rate(oblong, tmp_path):
    options = {"network": Transformer, "network_settings": {"width": 32}, "epochs": 0.025, "batch": 4}
    whole = train(**options)
    steps = []

    def interrupt(progress):
        steps.append(progress)
        if len(steps) == 150:  # after the search
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(output=tmp_path / "m", on_progress=interrupt, **options)
    resumed = train(output=tmp_path / "m", resume=True, **options)
    assert resumed.record["learning_rate"] == whole.record["learning_rate"]
    assert resumed.record["history"][-1]["validation_nmse_db"] == whole.record["history"][-1]["validation_nmse_db"]
