"""What holds for every codec in the registry, on a small link whose sizes are odd. A new codec is tested unasked."""

import multiprocessing
import pickle
from dataclasses import fields, replace

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.codecs import registry

ROWS = 11
PANEL = Panel(3, 2, 2)
BITS = 203  # an antenna


class Outsider(ancinet.ImageCodec):
    """A codec from outside the package. It sends a scale, then a byte for as many numbers as there is room for."""

    name = "outsider"
    default_bits = 1024
    min_bits = 40

    @classmethod
    def fit_images(cls, images, options, site):
        return cls(images.shape)

    def encode_images(self, noisy, bits, noise_powers=None):
        numbers = noisy.copy().view(np.float32).reshape(len(noisy), 2 * self.shape[0] * self.shape[1])
        peaks = np.abs(numbers).max(axis=1, keepdims=True)
        levels = np.rint(127 * (numbers / np.where(peaks > 0, peaks, 1))).astype(np.int8)
        rows = np.zeros((len(noisy), -(-bits // 8)), np.uint8)
        content = np.hstack([peaks.view(np.uint8), levels.view(np.uint8)])[:, : bits // 8]
        rows[:, : content.shape[1]] = content
        return rows

    def decode_images(self, rows, bits):
        size = 2 * self.shape[0] * self.shape[1]
        peaks = np.nan_to_num(rows[:, :4].copy().view(np.float32)).clip(0, 1e30)
        levels = np.pad(rows[:, 4 : bits // 8], ((0, 0), (0, size)))[:, :size].view(np.int8)
        return (levels * peaks / 127).view(np.complex64).reshape(len(rows), *self.shape)

    def costs(self):
        return ancinet.Cost(0, None), ancinet.Cost(0, None)

    def state(self):
        return {}, {}

    @classmethod
    def from_state(cls, name, shape, settings, tensors):
        return cls(shape)


def network_of_the_users_own(shape, size):
    """It starts by sending the first entries as they are."""
    import torch
    from torch import nn

    reals = 2 * shape[0] * shape[1]
    network = nn.Module()
    network.encoder = nn.Sequential(nn.Flatten(), nn.Linear(reals, size, bias=False))
    network.decoder = nn.Sequential(nn.Linear(size, reals, bias=False), nn.Unflatten(1, (2, *shape)))
    selection = torch.eye(reals).reshape(2, -1, reals)[:, : size // 2].reshape(size, reals)
    network.encoder[1].weight.data = selection.clone()
    network.decoder[0].weight.data = selection.T.contiguous()
    return network


def network_for(name):
    return network_of_the_users_own if name == registry.CUSTOM else None


def channels(users, seed, receivers=1, steps=1, rows=ROWS):
    images = ancinet.generate("indoor", users * receivers * steps, seed=seed, delay_rows=rows, num_antennas=PANEL.ports)
    return Csi.of_images(images, Link(PANEL, Band(rows), receivers), steps)


@pytest.fixture(scope="module", params=[*registry.CODECS, Outsider.name])
def codec(request):
    """Each codec after the cheapest training."""
    name = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "CODECS", dict(registry.CODECS))
        ancinet.register(Outsider)
        kind = registry.codec_class(name)
        if kind.fit.__func__ is ancinet.Codec.fit.__func__:
            yield ancinet.load(name, array=PANEL.sizes)
        else:
            cheap = {"epochs": 0.1, "ratio": "1/4", "network": network_for(name)}
            options = {field.name: cheap[field.name] for field in fields(kind.Options) if field.name in cheap}
            steps = 2 if name == "csinet-lstm" else 1  # it learns only from sequences
            yield ancinet.train(channels(200, seed=1, steps=steps), codec=name, **options)


@pytest.fixture(scope="module")
def sparse():
    return channels(24, seed=2)


@pytest.fixture(scope="module")
def dense(sparse):
    values = np.random.default_rng(0).normal(size=(24, ROWS, 2 * PANEL.ports)).astype(np.float32)
    return Csi.of_images(values.view(np.complex64), sparse.link)


def through(codec, csi, bits=BITS):
    return codec.decode(codec.encode(csi, bits))


def target_of(codec, csi):
    return codec.task_on(csi.link).target(codec.take(csi))


def error_db(codec, csi, bits=BITS):
    errors = codec.task_on(csi.link).errors(through(codec, csi, bits), target_of(codec, csi))
    return 10 * np.log10(errors.mean())


def scaled(csi, gains):
    return csi.holding((csi.stored * np.reshape(gains, (-1, 1, 1, 1, 1))).astype(np.complex64))


def assert_same(first, second):
    assert ancinet.nmse_db(first, second) < -60


@pytest.mark.parametrize("bits", [None, BITS])
def test_units_do_not_matter(codec, sparse, bits):
    gains = 2.0 ** np.random.default_rng(0).integers(-30, 12, len(sparse))  # beyond, paths pay for a longer header
    assert error_db(codec, scaled(sparse, gains), bits) == pytest.approx(error_db(codec, sparse, bits), abs=0.1)


@pytest.mark.parametrize("bits", [None, BITS])
@pytest.mark.parametrize("gain", [1e-28, 1e28])
def test_extreme_magnitudes_are_carried_or_refused(codec, sparse, gain, bits):
    try:
        found = error_db(codec, scaled(sparse, gain), bits)
    except AncinetError as error:
        assert "magnitudes" in str(error)
    else:
        assert found == pytest.approx(error_db(codec, sparse, bits), abs=0.2)


def test_a_report_does_not_depend_on_the_others(codec, sparse):
    order = np.random.default_rng(0).permutation(len(sparse))
    together = through(codec, sparse)
    assert_same(through(codec, sparse[order]), together[order])
    assert_same(through(codec, sparse[4:5]), together[4:5])


@pytest.mark.parametrize("bits", [None, BITS])
def test_zeros_come_back_as_zeros_and_nothing_as_nothing(codec, sparse, bits):
    recovered = through(codec, scaled(sparse[:3], [1, 0, 1]), bits)
    has_no_empty_word = codec.name == "type1"  # every report of it names a precoder
    assert (recovered.energies()[:, 0] > 0).tolist() == [True, has_no_empty_word, True]
    assert len(through(codec, sparse[:0], bits)) == 0


def test_antennas_and_steps_keep_their_places(codec):
    csi = channels(3, seed=3, receivers=2, steps=3, rows=ROWS + 6)
    reports = codec.encode(csi, 2 * BITS)
    recovered = codec.decode(reports)
    assert recovered.values.shape == target_of(codec, csi).values.shape
    assert len(reports.payloads) == 9 and reports.bits_written.max() <= 2 * BITS
    assert_same(recovered.at(0), through(codec, csi.at(0), 2 * BITS))
    assert_same(recovered[1:2], through(codec, csi[1:2], 2 * BITS))


def test_a_shape_that_does_not_fit_is_refused(codec):
    if codec.name == "paths":
        pytest.skip("it takes any shape")
    with pytest.raises(AncinetError, match=r"7"):
        codec.encode(np.ones((2, ROWS, 7), complex))


def test_dense_input_comes_back_finite(codec, dense):
    assert np.isfinite(through(codec, dense).values).all()


def test_a_denoiser_keeps_dense_input(codec, dense):
    if not codec.can_denoise:
        with pytest.raises(AncinetError, match="no denoiser"):
            codec.denoise(dense)
        return
    noisy = ancinet.add_noise(dense, 20, seed=0)
    assert ancinet.nmse_db(codec.denoise(noisy), dense) < -19.5


def test_more_bits_are_never_worse(codec, sparse):
    errors = [error_db(codec, sparse, bits) for bits in (64, 128, 256, 1024, 4096)]
    assert np.diff(errors).max() < 0.05
    assert errors[-1] < -2


def test_bare_payloads_decode_right_or_are_refused(codec, sparse):
    reports = codec.encode(sparse, BITS)
    if reports.period > 1:
        with pytest.raises(AncinetError, match="BaseStation"):
            codec.decode(reports.payloads[:1], link=reports.link)
        return
    expected = codec.decode(reports)[:1]
    copied = bytearray(reports.payloads[0])
    assert_same(codec.decode(copied, BITS, link=reports.link), expected)
    assert_same(codec.decode(reports.payloads[:1], link=reports.link), expected)
    try:
        without_bits = codec.decode(copied, link=reports.link)
    except AncinetError as error:
        assert "bits" in str(error)
    else:
        assert_same(without_bits, expected)


def test_arbitrary_payloads_decode_to_finite_values(codec, sparse):
    reports = codec.encode(sparse, BITS)
    rows = np.random.default_rng(0).integers(256, size=reports.rows.shape, dtype=np.uint8)
    assert np.isfinite(codec.decode(replace(reports, rows=rows)).stored).all()


@pytest.mark.parametrize("bits", [None, BITS])
def test_files_carry_the_model_and_its_feedback(codec, sparse, bits, tmp_path):
    reports = codec.encode(sparse, bits)
    codec.save(tmp_path / "model")
    ancinet.save_feedback(tmp_path / "feedback", reports)
    loaded = ancinet.load(tmp_path / "model", network_for(codec.name))
    recovered = loaded.decode(ancinet.load_feedback(tmp_path / "feedback"))
    np.testing.assert_array_equal(recovered.values, codec.decode(reports).values)
    np.testing.assert_array_equal(loaded.encode(sparse, bits).rows, reports.rows)


def test_a_used_codec_can_be_pickled(codec, sparse):
    expected = through(codec, sparse)
    assert_same(through(pickle.loads(pickle.dumps(codec)), sparse), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_used_codec_works_in_a_forked_process(codec, sparse):
    expected = through(codec, sparse)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(through(codec, sparse), expected))
    child.start()
    child.join(timeout=10)
    status = child.exitcode
    child.kill()
    assert status == 0
