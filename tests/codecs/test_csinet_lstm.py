import copy
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

import ancinet
from ancinet import AncinetError, Band, Csi, Link
from ancinet.backends.runner import to_channels, to_planes
from ancinet.codecs.csinet_lstm import CsiNetLstmCodec
from ancinet.codecs.lstm_options import LstmOptions
from ancinet.csi.window import Window
from ancinet.networks.cost import count_multiply_adds, count_parameters
from ancinet.networks.csinet_lstm import CsiNetLstm, Recurrence, Sizes
from ancinet.sources.base import MemorySource
from ancinet.training.csinet_lstm import WholeGroups
from ancinet.training.groups import GroupSource

GROUP = 4
SMALL = {"delay_rows": 8, "num_antennas": 8}
CHEAP = {"codec": "csinet-lstm", "ratio": "1/8", "first_ratio": "5/16", "group": GROUP, "width": 16, "epochs": 0.5}


def moving(users, seed, steps=GROUP, **settings):
    return ancinet.generate_csi("indoor", users, seed=seed, steps=steps, speed=0.1, **SMALL | settings)


def first_steps(csi, steps):
    return csi.holding(np.ascontiguousarray(csi.stored[:, :steps]))


def through(codec, csi, bits=None):
    return codec.decode(codec.encode(csi, bits))


@pytest.fixture(scope="module")
def training():
    return moving(300, seed=1)


@pytest.fixture(scope="module")
def trained(training):
    return ancinet.train(training, **CHEAP)


@pytest.fixture(scope="module")
def lender(training):
    return ancinet.train(training, codec="ancinet", denoiser_only=True, epochs=0.03)


@pytest.fixture(scope="module")
def denoised(training, lender):
    return ancinet.train(training, **CHEAP | {"denoiser": lender, "epochs": 0.05})


@pytest.fixture(scope="module", params=["trained", "denoised"])
def codec(request):
    """With a read-out so strong that any mistake in the LSTM's state shows."""
    model = request.getfixturevalue(request.param)
    network = copy.deepcopy(model._network)
    network.recurrence.read_out.weight.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    return CsiNetLstmCodec(network, model.quantisers, model.denoiser_name)


@pytest.fixture(scope="module")
def users():
    return moving(40, seed=2, steps=2 * GROUP)


def test_at_the_papers_width_the_lstm_has_its_parameters():
    with torch.device("meta"):
        network = CsiNetLstm((32, 32), Sizes(10, 512, 85, LstmOptions(width=2048).width_for((32, 32))))
    assert round(count_parameters(network.recurrence.lstm) / 1e6, 1) == 100.7


def test_the_lstm_starts_by_changing_nothing():
    frames = torch.randn(2, 3, 2, 4, 5)
    assert torch.equal(Recurrence((4, 5), 7)(frames)[0], frames)


@pytest.mark.parametrize("group", [2, 3, 10, 50])
@pytest.mark.parametrize("mean", [1, 32, 128, 2048])
def test_the_ratio_is_the_mean_over_a_group(group, mean):
    first, later = LstmOptions(ratio=f"{mean}/2048").codeword_sizes((32, 32), group)
    assert mean - 1 < (first + (group - 1) * later) / group <= mean
    assert 1 <= later <= first <= 2048


def test_the_first_frame_has_the_papers_ratio_by_default():
    assert LstmOptions().codeword_sizes((32, 32), 10) == (512, 85)


def test_only_the_counted_numbers_are_sent_and_read(trained, users):
    reports = trained.encode(users)
    sent = (reports.rows[..., :-1] != 0).sum(axis=2)
    assert (sent == [40, 8, 8, 8] * 2).all()
    assert ancinet.evaluate(trained, users)[-1].codeword_size == sent.mean() == 16
    assert trained.mean_codeword_size(5) == np.ceil(sent[:, :5].mean())
    scribbled = reports.rows.copy()
    scribbled[:, 1:GROUP, 8:-1] = 1
    assert np.array_equal(trained.decode(replace(reports, rows=scribbled)).stored, trained.decode(reports).stored)


def test_costs_are_means_over_a_group(trained):
    handset, base_station = trained.costs()
    network = trained._network
    assert handset.multiply_adds == 64 * 2 * 2 * 9 + 128 * 16
    lstm = 4 * 16 * (128 + 16) + 2 * 4 * 16 * (16 + 16) + 16 * 128
    refining = count_multiply_adds(network.decoder.first.refine, (2, 8, 8))
    assert base_station.multiply_adds == refining + 128 * (40 + 3 * 48) // 4 + lstm
    assert handset.parameters + base_station.parameters == count_parameters(network)


@pytest.mark.parametrize("bits", [None, 100])
@pytest.mark.parametrize("steps", [1, 3, 5])
def test_cutting_a_sequence_short_changes_nothing_earlier(codec, users, steps, bits):
    whole = codec.encode(users, bits)
    short = codec.encode(first_steps(users, steps), bits)
    assert np.array_equal(short.rows, whole.rows[:, :steps])
    assert np.array_equal(codec.decode(short).stored, codec.decode(whole).stored[:, :steps])


def test_a_group_owes_nothing_to_the_one_before(codec, users):
    second = users.holding(np.ascontiguousarray(users.stored[:, GROUP:]))
    assert np.array_equal(through(codec, second).stored, through(codec, users).stored[:, GROUP:])


def test_the_codec_does_what_was_trained(codec, users):
    gains = np.array([1, 0.5, 0, 0.01], np.float32)[:, None, None, None]
    group = users.holding(users.stored[:, :GROUP] * gains)
    with torch.no_grad():
        expected = WholeGroups(codec._network, True)(to_planes(group.images.reshape(len(group), -1, 8)))
    np.testing.assert_allclose(
        through(codec, group).images.ravel(), to_channels(expected).ravel(), atol=1e-4 * np.abs(group.images).max()
    )


def test_later_frames_gain_from_the_first(trained, training, users):
    alone = ancinet.train(training, codec="csinet", ratio="1/8", epochs=1.5)
    assert ancinet.nmse_db(through(trained, users), users) < ancinet.nmse_db(through(alone, users), users) - 1


def test_every_report_keeps_its_cap_and_many_bits_are_as_good_as_floats(trained, users):
    assert trained.encode(users, 77).bits_written.tolist() == [77] * (len(users) * users.steps)
    assert ancinet.nmse_db(through(trained, users, 600), through(trained, users)) < -30


@pytest.mark.parametrize("bits", [None, 100])
def test_a_model_file_holds_it_all(codec, users, bits, tmp_path):
    codec.save(tmp_path / "model")
    loaded = ancinet.load(tmp_path / "model")
    assert loaded.decoder_digest == codec.decoder_digest
    assert np.array_equal(through(loaded, users, bits).stored, through(codec, users, bits).stored)


def test_the_denoiser_is_frozen_and_counts_at_the_handset(denoised, trained, lender):
    lent = lender.network.denoiser
    torch.testing.assert_close(denoised._network.denoiser.state_dict(), lent.state_dict(), rtol=0, atol=0)
    assert denoised.costs()[0].parameters == trained.costs()[0].parameters + count_parameters(lent)


def test_a_group_keeps_the_window_of_its_first_frame(trained):
    """Each antenna of each user is a tall image to the trainer, and the codec places the window as that does."""
    images = np.zeros((1, GROUP, 2, 20, 8), np.complex64)
    for step in range(GROUP):
        images[0, step, :, 2 + 5 * step, step] = [1, 2]
    csi = Csi.of_images(images, Link(trained.bare_link().panel, Band(20, uncut=64), 2), GROUP)
    starts = trained.encode(csi).rows[0, :, 0]
    assert (starts == starts[0]).all()
    window = Window(csi.link.band, np.ones(8))
    tall = GroupSource(MemorySource(csi), window, GROUP).read(0, 1).images
    expected = np.roll(images, -window.place(csi.at(0))[0], axis=3)[:, :, :, :8].swapaxes(1, 2)
    np.testing.assert_allclose(np.abs(tall).ravel(), np.abs(expected).ravel(), atol=1e-5)


def test_an_interrupted_run_resumes_to_the_same_model(training, tmp_path):
    def interrupt(progress):
        if progress.stage == "later" and progress.done < 0.4:
            signal.raise_signal(signal.SIGINT)

    options = CHEAP | {"epochs": 0.1}
    with pytest.raises(KeyboardInterrupt):
        ancinet.train(training, output=tmp_path / "model", on_progress=interrupt, **options)
    resumed = ancinet.train(training, output=tmp_path / "model", resume=True, **options)
    torch.testing.assert_close(resumed._network.state_dict(), ancinet.train(training, **options)._network.state_dict())


def test_a_scenario_gives_fresh_users(users):
    scenario = ancinet.scenario("indoor", steps=GROUP, speed=0.1, **SMALL)
    codec = ancinet.train(scenario, **CHEAP | {"epochs": 0.0005})
    assert ancinet.nmse_db(through(codec, users), users) < -3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"group": 1}, "--group must be"),
        ({"group": 5}, "a group has 5 reports"),
        ({"first_ratio": "1/2"}, "lower --first-ratio"),
        ({"first_ratio": "1/16"}, "at least --ratio"),
        ({"width": 129}, "--width must be a whole number from 1 to 128"),
        ({"end_to_end": True}, "--end-to-end does not apply"),
        ({"noisy_only": True}, "--noisy-only does not apply"),
        ({"denoiser": "paths"}, "--denoiser needs"),
        ({"codec": "csinet"}, "does not apply to csinet"),
    ],
)
def test_bad_options_are_named(training, options, cause):
    with pytest.raises(AncinetError, match=cause):
        ancinet.train(training, **CHEAP | options)


def test_data_without_time_is_refused(training):
    with pytest.raises(AncinetError, match="has one report of each"):
        ancinet.train(training.at(0), codec="csinet-lstm")
