import copy
import multiprocessing
import pickle
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import ancinet
from ancinet import AncinetError
from ancinet.core.picked_stream import PickedStream
from ancinet.core.streams import Purpose, Stream
from ancinet.sources import images

SMALL = {"delay_rows": 12, "num_antennas": 8}


@cache
def channels():
    return ancinet.generate("indoor", 50, seed=3, **SMALL)


@cache
def wide_band():
    """Two antennas a user, on more subcarriers than a model keeps."""
    whole = ancinet.generate_csi("indoor", 60, seed=3, num_antennas=8, num_subcarriers=64, delay_rows=64)
    return ancinet.Csi(whole.values.reshape(30, 1, 2, 64, 8))


KINDS = {
    "scenario": lambda: ancinet.dataset("indoor", **SMALL),
    "fixed set": lambda: ancinet.dataset("indoor", samples=40, noise="impulsive", **SMALL),
    "moving": lambda: ancinet.dataset("indoor", samples=10, steps=4, **SMALL),
    "array": lambda: ancinet.dataset(channels(), cnr="0,10,inf"),
    "fixed noise": lambda: ancinet.dataset(channels(), fixed_noise=True),
    "measured": lambda: ancinet.dataset(channels(), noisy=ancinet.add_noise(channels(), 5, seed=1)),
    "noisy only": lambda: ancinet.dataset(ancinet.add_noise(channels(), 5, seed=1), noisy_only=True),
    "wide band": lambda: ancinet.dataset(wide_band(), delay_rows=16),
    "precoders": lambda: ancinet.dataset(wide_band(), rank=2, array=(4, 1, 2)),
}


@cache
def of_kind(kind):
    return KINDS[kind]()


def stacked(pairs):
    """[item, noisy or clean, 2, delay, angle]"""
    return torch.stack([torch.stack(pair) for pair in pairs])


def loaded(loader):
    return torch.cat([torch.stack(batch, dim=1) for batch in loader])


def as_complex(planes):
    return torch.complex(planes[:, 0], planes[:, 1]).numpy()


def identities(samples):
    """What tells channels apart, whatever their scale and phase."""
    magnitudes = np.abs(samples).reshape(len(samples), -1)
    return magnitudes / np.linalg.norm(magnitudes, axis=1, keepdims=True)


def shared_channels(first, second):
    distances = np.linalg.norm(identities(first)[:, None] - identities(second), axis=2)
    return int((distances < 1e-5).sum())


def clean_of(dataset, count):
    return as_complex(stacked(dataset.__getitems__(range(count)))[:, 1])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(indices=st.lists(st.integers(0, 39), min_size=1, max_size=9), epoch=st.integers(0, 1000))
def test_an_item_is_the_same_in_any_batch(kind, indices, epoch):
    dataset = of_kind(kind)
    dataset.set_epoch(epoch)
    together = stacked(dataset.__getitems__(indices))
    alone = stacked([dataset[index] for index in indices])
    # The labeller's matrix products round differently in batches of different sizes.
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-5 if kind == "noisy only" else 0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_dataset_gives_the_same_items(kind):
    dataset = of_kind(kind)
    dataset.set_epoch(3)
    other = pickle.loads(pickle.dumps(dataset))
    dataset.set_epoch(4)
    assert torch.equal(stacked(other.__getitems__([5, 30])), stacked(at_epoch(dataset, 3).__getitems__([5, 30])))


def at_epoch(dataset, epoch):
    dataset.set_epoch(epoch)
    return dataset


@pytest.mark.parametrize("kind", ["scenario", "array", "fixed noise", "wide band"])
@settings(max_examples=5)
@given(cut=st.integers(1, 99))
def test_the_trainer_s_pairs_do_not_depend_on_its_chunks(kind, cut):
    data = of_kind(kind).supply.data
    pieces = np.concatenate([data.pairs(0, cut).noisy, data.pairs(cut, 100).noisy])
    np.testing.assert_array_equal(pieces, data.pairs(0, 100).noisy)


def test_picks_are_numpy_s_own_jumps():
    stream = Stream.of(1, Purpose.TRAIN)
    drawn = PickedStream.at(stream, np.array([7, 2**50])).draw(lambda rng, count: rng.random(count), 0, 2)
    jumped = [stream.generator().bit_generator.jumped(pick) for pick in (7, 2**50)]
    assert drawn.tolist() == [np.random.Generator(each).random() for each in jumped]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will create")
@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_that_stay_follow_the_epoch_of_a_streamed_file(method, workers, tmp_path, monkeypatch):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    np.save(tmp_path / "h.npy", channels().transpose(2, 0, 1))
    in_memory = ancinet.dataset(channels())
    monkeypatch.setattr(images, "MAX_LOADED_ENTRIES", 1)
    streamed = copy.deepcopy(ancinet.dataset(tmp_path / "h.npy", axes="angle,sample,delay"))
    order = torch.randperm(len(streamed), generator=torch.Generator().manual_seed(0)).tolist()
    loader = DataLoader(
        streamed, 7, sampler=order, num_workers=workers, persistent_workers=True, multiprocessing_context=method
    )
    for epoch in 0, 1:
        streamed.set_epoch(epoch)
        assert torch.equal(loaded(loader), loaded(DataLoader(at_epoch(in_memory, epoch), 45))[order])


def test_items_are_scaled_planes_at_the_cnr():
    dataset = ancinet.dataset("indoor", cnr=7, **SMALL)
    noisy, clean = next(iter(DataLoader(dataset, 300)))
    assert (len(dataset), dataset.shape, noisy.shape) == (100_000, (12, 8), (300, 2, 12, 8))
    assert noisy.dtype == torch.float32 and noisy.is_contiguous()
    np.testing.assert_allclose(np.abs(as_complex(noisy)).max(axis=(1, 2)), 0.8, rtol=1e-5)
    assert ancinet.nmse_db(as_complex(noisy), as_complex(clean)) == pytest.approx(-7, abs=0.1)


def test_an_epoch_brings_fresh_noise_and_a_scenario_fresh_channels():
    def noise(dataset, epoch):
        noisy, clean = stacked(at_epoch(dataset, epoch).__getitems__(range(40))).unbind(1)
        return as_complex(noisy - clean)

    fixed_set = of_kind("fixed set")
    assert shared_channels(noise(fixed_set, 0), noise(fixed_set, 1)) == 0
    assert shared_channels(clean_of(at_epoch(fixed_set, 0), 40), clean_of(at_epoch(fixed_set, 1), 40)) == 40
    endless = of_kind("scenario")
    assert shared_channels(clean_of(at_epoch(endless, 0), 40), clean_of(at_epoch(endless, 1), 40)) == 0
    for steady in of_kind("fixed noise"), ancinet.dataset("indoor", split="validation", **SMALL):
        np.testing.assert_array_equal(noise(steady, 0), noise(steady, 1))


def test_each_layer_of_precoders_is_an_item():
    dataset = of_kind("precoders")
    noisy, clean = at_epoch(dataset, 0)[7]
    assert (len(dataset), dataset.shape, clean.shape) == (2 * 27, (13, 8), (2, 13, 8))
    torch.testing.assert_close(noisy.square().sum(dim=(0, 2)), torch.ones(13))
    assert not torch.equal(noisy, clean) and not torch.equal(at_epoch(dataset, 1)[7][1], clean)
    with pytest.raises(AncinetError, match="--cnr is for channels"):
        ancinet.dataset(ancinet.precoders(wide_band()), rank=1, array=(4, 1, 2), cnr=10)


def test_a_seed_changes_the_items():
    assert not torch.equal(ancinet.dataset(channels(), seed=1)[0][0], ancinet.dataset(channels())[0][0])


@pytest.mark.parametrize("samples", [None, 100])
def test_a_scenario_s_splits_share_no_channel_with_each_other_or_the_test_set(samples):
    training = clean_of(ancinet.dataset("indoor", samples=samples, **SMALL), 100)
    validation = clean_of(ancinet.dataset("indoor", samples=samples, split="validation", **SMALL), 100)
    test = ancinet.scenario("indoor", **SMALL).draw(Stream.of(0, Purpose.TEST), 0, 100).plain
    assert shared_channels(training, training) == 100
    assert shared_channels(training, validation) == shared_channels(np.vstack([training, validation]), test) == 0


def test_a_file_s_last_tenth_is_held_out():
    training = ancinet.dataset(channels())
    validation = ancinet.dataset(channels(), split="validation")
    assert (len(training), len(validation), len(list(validation))) == (45, 5, 5)
    clean = np.vstack([clean_of(training, 45), clean_of(validation, 5)])
    np.testing.assert_allclose(identities(clean), identities(channels()), atol=1e-6)
    assert torch.equal(training[-1][0], training[torch.tensor(44)][0])
    with pytest.raises(IndexError):
        training[45]


def test_bad_options_are_named():
    with pytest.raises(AncinetError, match="unknown split 'test'"):
        ancinet.dataset("indoor", split="test")
    with pytest.raises(AncinetError, match="no option 'ratio'"):
        ancinet.dataset("indoor", ratio="1/16")
    with pytest.raises(AncinetError, match="the epoch must be"):
        of_kind("array").set_epoch(-1)
