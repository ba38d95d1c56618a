from dataclasses import replace

import numpy as np
import pytest

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.csi.throughput import Downlink


@pytest.fixture(scope="module")
def channels():
    """Six users of three antennas. The first three have one direction, and the others three."""
    rng = np.random.default_rng(0)
    beams = np.exp(2j * np.pi * rng.random((6, 3, 1)) * np.arange(32))
    mixing = rng.normal(size=(6, 3, 3)) + 1j * rng.normal(size=(6, 3, 3))
    mixing[:3, :, 1:] = 0
    values = np.broadcast_to((mixing @ beams)[:, None, :, None], (6, 1, 3, 26, 32))
    return Csi(values, Link(Panel(8, 2, 2), Band(26, uncut=26), 3))


class BothTasks(ancinet.Codec):
    """Sends nothing, of channels or of precoders."""

    name = "both"
    settings = ("rank", "subbands")
    default_bits = 32

    def accept(self, link, source):
        return link

    def encode_reports(self, csi, bits):
        return np.zeros((len(csi), 4), np.uint8)

    def decode_reports(self, rows, bits, link):
        return Csi(np.ones((len(rows), 1, link.receivers, *link.shape), complex), link)

    def costs(self):
        return ancinet.Cost(0, None), ancinet.Cost(0, None)

    def state(self):
        return {}, {}

    @classmethod
    def from_state(cls, name, shape, settings, tensors):
        return cls(shape)


def test_one_codec_serves_both_tasks(channels):
    codec = BothTasks((32, 32))
    assert codec.encode(channels).link == channels.link
    assert codec.encode(ancinet.precoders(channels, rank=3)).link.receivers == 3
    recovered = codec.decode(ancinet.load(codec, rank=2).encode(channels))
    assert recovered.link.holds_precoders and recovered.values.shape == (6, 1, 2, 13, 32)
    assert ancinet.load(codec, subbands=5).encode(channels).link.shape == (5, 32)
    assert codec.task == "channel"


def test_layers_are_the_leading_singular_vectors(channels):
    layers = ancinet.precoders(channels[3:].plain, receivers=3, subcarriers=26, rank=3)
    expected = np.linalg.svd(channels.values[3:, 0, :, 0]).Vh[:, :3].conj()
    assert layers.shape == (3, 3, 13, 32)
    assert np.abs(np.vecdot(layers[:, :, 0], expected)) == pytest.approx(1, abs=1e-4)


def test_a_file_of_layers_is_coded_whole_or_in_part(run, channels):
    layers = ancinet.precoders(channels[3:], rank=3).array
    np.save("w.npy", layers)
    for option, rank in ("", 3), ("--rank 2", 2):
        run(f"encode precoder-uma w.npy {option} -o f.csi --force")
        run("decode precoder-uma f.csi -o r.npy --force")
        assert ancinet.sgcs(np.load("r.npy")[:, 0], layers[:, :rank]) > 0.7
    assert "these precoders have 3" in run.fails("encode precoder-uma w.npy --rank 4 -o g.csi")
    assert "needs channels" in run.fails("encode precoder-uma w.npy --rank auto --bits 200 -o g.csi")
    codec = ancinet.load("precoder-uma", rank=2)
    assert codec.decode(codec.encode(layers).payloads).shape == (3, 2, 13, 32)


def test_generate_and_convert_take_a_rank(run, channels):
    np.save("h.npy", channels.values[:, 0])
    run("convert h.npy --axes sample,rx,subcarrier,antenna --rank 2 --subbands 4 -o w.npz")
    assert ancinet.read_csi("w.npz").values.shape == (6, 1, 2, 4, 32)
    assert "each user has 1" in run.fails("generate indoor --rank 2 -o g.npy")


def test_the_handset_sends_the_rank_that_carries_most(channels, tmp_path):
    reports = ancinet.load("precoder-uma", rank="auto", snr=10).encode(channels, 301)
    ancinet.save_feedback(tmp_path / "f.csi", reports)
    recovered = ancinet.load("precoder-uma").decode(ancinet.load_feedback(tmp_path / "f.csi"))
    ranks = recovered.values.any(axis=(3, 4)).sum(axis=2)[:, 0]
    assert reports.bits == 301 and list(ranks[:3]) == [1, 1, 1] and ranks[3:].min() > 1
    assert [payload[0] >> 6 for payload in reports.payloads] == list(ranks - 1)
    downlink = Downlink(channels, 13)
    fixed = [ancinet.load("precoder-uma", rank=rank) for rank in (1, 2, 3)]
    rates = [downlink.single_user(codec.decode(codec.encode(channels, 299)), 10) for codec in fixed]
    assert downlink.single_user(recovered, 10) == pytest.approx(np.max(rates, axis=0))


def test_ranks_that_do_not_fit_are_skipped(channels):
    codec = ancinet.load("precoder-uma", rank="auto")
    reports = codec.encode(channels, 50)
    assert [form.rank for form in reports.ranks] == [1, 2]
    assert codec.decode(reports.payloads).shape == (6, 3, 13, 32)
    with pytest.raises(AncinetError, match="does not allow"):
        codec.decode(replace(reports, rows=reports.rows | 0xC0))
    with pytest.raises(AncinetError, match="no rank fits"):
        codec.encode(channels, 33)
    with pytest.raises(AncinetError, match="`rank` that they were made with"):
        ancinet.load("precoder-uma").decode(codec.encode(channels, 200).payloads)


def test_a_choice_of_rank_decodes_without_the_encoders_settings(run, channels):
    np.save("h.npy", channels.values[:, 0])
    reading = "h.npy --axes sample,rx,subcarrier,antenna --combination 2 --subbands 9"
    run(f"encode etype2 {reading} --rank auto --snr=-30 --bits 300 -o auto.csi")
    run(f"encode etype2 {reading} -o one.csi")
    for name in "auto", "one":
        run(f"decode etype2 {name}.csi -o {name}.npy")
    assert np.array_equal(np.load("auto.npy")[:3, 0, 0], np.load("one.npy")[:3])


def test_prediction_lasts_when_the_choice_of_rank_is_put_on_or_taken_off(channels):
    turning = np.exp(0.3j * np.arange(4)[:, None, None, None] * np.arange(32))
    moving = Csi(channels.values[:2] * turning, channels.link)
    choosing = ancinet.load("type1", rank="auto", ahead=1)
    wanted = choosing.encode(moving, 100).payloads
    assert wanted != ancinet.load("type1", rank="auto").encode(moving, 100).payloads
    assert ancinet.load(ancinet.load("type1", ahead=1), rank="auto").encode(moving, 100).payloads == wanted
    assert ancinet.load(choosing, snr=10).encode(moving, 100).payloads == wanted
    assert ancinet.load(choosing, rank=2).ahead == 1
    assert ancinet.load(choosing, ahead=2).ahead == 2 and choosing.ahead == 1
