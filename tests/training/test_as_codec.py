import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import ancinet
from ancinet import AncinetError
from ancinet.inspection import describe_model

SHAPE = 12, 8
REALS = 2 * 12 * 8


class Mine(nn.Module):
    """With layers that act differently in training, and a class that is not built from (shape, size)."""

    def __init__(self, dropout=0.02):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(REALS, 48), nn.BatchNorm1d(48), nn.Dropout(dropout))
        self.decoder = nn.Sequential(nn.Linear(48, REALS, bias=False), nn.Unflatten(1, (2, *SHAPE)))
        nn.init.zeros_(self.decoder[0].weight)

    def forward(self, planes):
        return self.decoder(self.encoder(planes))


class Wide(nn.Module):
    def __init__(self, shape, size, width=4):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(REALS, width), nn.Linear(width, size))
        self.decoder = nn.Sequential(nn.Linear(size, REALS), nn.Unflatten(1, (2, *shape)))


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.fixture(scope="module")
def channels():
    return ancinet.generate("indoor", 400, seed=3, delay_rows=12, num_antennas=8)


@pytest.fixture(scope="module")
def training(channels):
    return ancinet.dataset(channels, cnr=10)


@pytest.fixture(scope="module")
def module(training):
    torch.manual_seed(0)
    module = Mine()
    optimiser = torch.optim.Adam(module.parameters(), 2e-3)
    for epoch in range(8):
        training.set_epoch(epoch)
        for noisy, clean in DataLoader(training, 40, shuffle=True):
            optimiser.zero_grad()
            ancinet.nmse_loss(module(noisy), clean).backward()
            optimiser.step()
    return module


@pytest.fixture(scope="module")
def codec(module, training):
    return ancinet.as_codec(module, training)


@pytest.fixture(autouse=True)
def few_samples_for_the_quantiser(monkeypatch):
    monkeypatch.setattr("ancinet.training.as_codec.QUANTISER_SAMPLES", 512)


def own_score(module, dataset):
    noisy, clean = next(iter(DataLoader(dataset, len(dataset))))
    with torch.no_grad():
        return 10 * ancinet.nmse_loss(copy.deepcopy(module).eval()(noisy), clean).log10().item()


def test_it_scores_what_the_loop_measures(module, codec, channels):
    validation = ancinet.dataset(channels, cnr=10, split="validation")
    assert codec.record["validation_nmse_db"] == pytest.approx(own_score(module, validation), abs=0.005)
    noisy = ancinet.add_noise(channels, 10, seed=1)
    expected = own_score(module, ancinet.dataset(channels, noisy=noisy, split="validation"))
    scores = ancinet.evaluate(codec, channels[360:], noisy=noisy[360:], bits=[None, 400, 64])
    floats, many_bits, few_bits = (score.nmse_db for score in scores if score.model == "custom")
    assert expected < -4 and floats == pytest.approx(expected, abs=0.005)
    assert many_bits == pytest.approx(expected, abs=0.1) and expected + 0.1 < few_bits < -1


def test_on_a_wide_band_the_codec_is_given_the_dataset_s_planes(module):
    whole = ancinet.generate_csi("indoor", 40, seed=3, num_antennas=8, num_subcarriers=64, delay_rows=64)
    delays = np.exp(-2j * np.pi * np.outer(np.arange(40), np.arange(64)) / 64)[:, None, None, :, None]
    clean = ancinet.Csi(whole.values * delays)
    noisy = ancinet.add_noise(clean, 20, seed=1)
    codec = ancinet.as_codec(module, clean, noisy=noisy, delay_rows=12)
    planes, _ = next(iter(DataLoader(ancinet.dataset(clean, noisy=noisy, delay_rows=12, split="validation"), 4)))
    expected = codec.network.handset(planes).detach().numpy()
    rows = codec.encode(noisy[36:]).rows[:, 0]
    assert codec.shape == SHAPE and rows[:, 0].any()  # the window's start
    np.testing.assert_allclose(rows[:, 1:-1], expected, atol=1e-4)


def test_the_module_is_left_as_it_was(module, training, codec, channels):
    mine = copy.deepcopy(module).double()
    before = copy.deepcopy(mine.state_dict())
    random_state = torch.get_rng_state()
    other = ancinet.as_codec(nn.DataParallel(mine), DataLoader(training))
    assert mine.training and torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(mine.state_dict(), before, rtol=0, atol=0)
    nn.init.zeros_(mine.encoder[1].weight)
    np.testing.assert_array_equal(other.encode(channels[:3]).codewords, codec.encode(channels[:3]).codewords)


def test_it_has_costs_a_site_and_provenance(codec, channels, caplog, tmp_path):
    handset, base_station = codec.costs()
    assert handset.parameters == REALS * 48 + 3 * 48
    assert base_station.parameters == base_station.multiply_adds == REALS * 48
    assert codec.record["start"] == "outside" and "budget" not in codec.record
    assert not codec.suitability(channels).is_poor and codec.suitability(channels[:, ::-1]).is_poor
    ancinet.evaluate(codec, channels)
    assert "was trained on some of this data" in caplog.text
    codec.save(tmp_path / "mine.safetensors")
    assert describe_model(str(tmp_path / "mine.safetensors"))["class"].endswith(":Mine")


@pytest.mark.parametrize("network", [Mine, Mine(), lambda shape, size: Mine(), lambda: Mine(), [Wide, Mine()]])
def test_it_loads_again(network, codec, channels, tmp_path):
    codec.save(tmp_path / "mine.safetensors")
    again = ancinet.load(tmp_path / "mine.safetensors", network=network)
    feedback = codec.encode(channels[:5], 128)
    assert again.encode(channels[:5], 128).payloads == feedback.payloads
    np.testing.assert_array_equal(again.decode(feedback), codec.decode(feedback))
    if isinstance(network, Mine):
        assert network.training and not network.decoder[0].weight.any()


def test_settings_build_the_class_again(training, tmp_path):
    codec = ancinet.as_codec(Wide(SHAPE, 6, width=9), training, network_settings={"width": 9})
    codec.save(tmp_path / "wide.safetensors")
    assert ancinet.load(tmp_path / "wide.safetensors", Wide).decoder_digest == codec.decoder_digest
    with pytest.raises(AncinetError, match="weights do not fit"):
        ancinet.load(tmp_path / "wide.safetensors", Wide(SHAPE, 6))


def test_it_exports(codec, channels, tmp_path):
    pytest.importorskip("onnxscript")
    ancinet.export(codec, tmp_path / "out", data=channels)
    vectors = np.load(tmp_path / "out" / "test_vectors.npz")
    noisy = vectors["noisy"] @ np.array([1, 1j])
    np.testing.assert_allclose(vectors["codeword"], codec.encode(noisy).codewords, atol=1e-4)


@pytest.mark.parametrize(("gain", "denoises"), [(0.5, True), (-1, False)])
def test_a_denoiser_is_offered_only_if_it_denoises(module, channels, gain, denoises):
    parts = {"denoiser": Applies(lambda planes: gain * planes), "encoder": module.encoder, "decoder": module.decoder}
    assert ancinet.as_codec(nn.ModuleDict(parts), channels, cnr=0).can_denoise == denoises


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mine: delattr(mine, "decoder"), "no module `decoder`"),
        (lambda mine: mine.encoder.insert(1, nn.Linear(2048, REALS)), r"cannot take this data's planes \[8, 2, 12, 8"),
        (lambda mine: mine.decoder.pop(1), "must give"),
        (lambda mine: nn.init.constant_(mine.encoder[1].bias, torch.nan), "encoder.1.bias holds a NaN"),
        (lambda mine: mine.encoder.append(Applies(torch.log)), "gives a NaN"),
        (lambda mine: mine.encoder.append(Applies(lambda codewords: codewords.softmax(0))), "others in its batch"),
        (lambda mine: setattr(mine, "forward", torch.tanh), "`forward` differs"),
    ],
)
def test_a_module_that_would_score_otherwise_as_a_codec_is_refused(change, message, module, training):
    mine = copy.deepcopy(module)
    change(mine)
    with pytest.raises(AncinetError, match=message):
        ancinet.as_codec(mine, training)


def test_wrong_arguments_are_named(module, training):
    with pytest.raises(AncinetError, match="takes a trained"):
        ancinet.as_codec(Mine, training)
    with pytest.raises(AncinetError, match="leave out cnr"):
        ancinet.as_codec(module, training, cnr=5)
    with pytest.raises(AncinetError, match="for precoders alone"):
        ancinet.as_codec(module, training, quantiser="2-bit")


@pytest.mark.parametrize("quantiser", ["entropy", "2-bit"])
def test_a_module_of_precoders_scores_the_sgcs_of_its_loop(quantiser, channels, tmp_path):
    users = ancinet.Csi(ancinet.read_csi(channels).values.reshape(200, 1, 2, *SHAPE))
    options = {"rank": 2, "subbands": 12, "array": (4, 1, 2), "cnr": "inf"}
    training = ancinet.dataset(users, **options)
    torch.manual_seed(0)
    module = Mine()
    nn.init.normal_(module.decoder[0].weight, std=0.01)
    optimiser = torch.optim.Adam(module.parameters(), 5e-3)
    for epoch in range(12):
        training.set_epoch(epoch)
        for noisy, clean in DataLoader(training, 40, shuffle=True):
            optimiser.zero_grad()
            ancinet.sgcs_loss(module(noisy), clean).backward()
            optimiser.step()
    noisy, clean = next(iter(DataLoader(ancinet.dataset(users, split="validation", **options), 40)))
    expected = 1 - ancinet.sgcs_loss(module.eval()(noisy), clean).item()

    ancinet.as_codec(module, training, quantiser=quantiser).save(tmp_path / "mine.safetensors")
    codec = ancinet.load(tmp_path / "mine.safetensors", Mine)
    (score,) = (each for each in ancinet.evaluate(codec, users[180:], cnr="inf") if each.model == "custom")
    assert expected > 0.5 and codec.record["validation_sgcs"] == pytest.approx(expected, abs=0.001)
    if quantiser == "entropy":
        assert score.bits is None and score.sgcs == pytest.approx(expected, abs=0.001)
    else:
        assert score.bits == 2 * (5 + 2 * 48) and expected - 0.1 < score.sgcs < expected
