"""Every option is used or refused, and a mistake is one line."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.core.archive import read_archive, write_archive

GOLDEN = Path(__file__).parent / "golden"
CLEAN = np.load(GOLDEN / "clean.npy")
KLT = GOLDEN / "klt.safetensors"
WRONG = ["nonsense", -1, 2.5, float("nan"), 1j, [[1], [2, 3]], {"a": 1}, object()]


def calls():
    """Each public function, with arguments that are right."""
    codec = ancinet.load(KLT)
    reading = dict.fromkeys(["axes", "array", "port_order", "null_subcarriers", "interval", "delay_rows"])
    settings = dict.fromkeys(["num_antennas", "num_subcarriers", "delay_rows", "spacing", "bs_position", "seed"])
    scoring = dict.fromkeys(["cnr", "bits", "samples", "noisy", "recovered", "full_band", "combination", "on_progress"])
    training = dict.fromkeys(["ratio", "cnr", "noise", "seed", "val", "samples", "noisy", "noisy_only", "init"])
    return {
        "generate": (ancinet.generate, {"name": "indoor", "count": 2, "precoders": False, "subbands": 13} | settings),
        "generate_csi": (ancinet.generate_csi, {"name": "indoor", "users": 2}),
        "scenario": (ancinet.scenario, {"name": "uma", "array": None, "user_antennas": None, "carrier": None}),
        "add_noise": (ancinet.add_noise, {"channels": CLEAN, "cnr_db": 10, "kind": "gaussian", "seed": 0}),
        "read_channels": (ancinet.read_channels, {"data": GOLDEN / "recovered.npz", "key": "klt.70.csi"} | reading),
        "precoders": (ancinet.precoders, {"channels": CLEAN, "receivers": 1, "subbands": 2, "subcarriers": None}),
        "nmse_db": (ancinet.nmse_db, {"recovered": CLEAN, "clean": CLEAN}),
        "sgcs": (ancinet.sgcs, {"recovered": CLEAN, "clean": CLEAN}),
        "load": (ancinet.load, {"model": "etype2", "array": None, "combination": None}),
        "load_feedback": (ancinet.load_feedback, {"path": GOLDEN / "klt.70.csi"}),
        "encode": (codec.encode, {"noisy": CLEAN, "bits": 64}),
        "decode": (codec.decode, {"feedback": bytes(8), "bits": 64, "link": None, "like": None}),
        "denoise": (codec.denoise, {"noisy": CLEAN}),
        "evaluate": (ancinet.evaluate, {"models": codec, "data": CLEAN, "seed": 0, "noise": "gaussian"} | scoring),
        "train": (ancinet.train, {"data": CLEAN, "codec": "klt"} | training),
        "Band": (Band, {"subcarriers": 4, "nulls": (), "spacing_hz": None, "uncut": None}),
        "Link": (Link, {"panel": Panel(2), "band": Band(4), "receivers": 1}),
    }


MEANINGFUL = {"cnr": [-1, 2.5], "cnr_db": [-1, 2.5], "spacing": [2.5], "interval": [2.5], "spacing_hz": [2.5]}


@pytest.mark.parametrize("name", calls())
def test_a_wrong_argument_is_refused_in_one_line(name):
    function, right = calls()[name]
    function(**right)
    missed = []
    for argument in right:
        for value in WRONG:
            if value in MEANINGFUL.get(argument, []):
                continue
            try:
                function(**right | {argument: value})
                missed.append(f"{argument}={value!r} was accepted")
            except Exception as error:
                if not isinstance(error, AncinetError) or "\n" in str(error):
                    missed.append(f"{argument}={value!r} raised {error!r}")
    assert not missed, "\n".join(missed)


@pytest.mark.parametrize("name", ["generate", "read_channels", "precoders", "load", "encode", "evaluate", "train"])
def test_an_unknown_keyword_is_named(name):
    function, right = calls()[name]
    with pytest.raises(AncinetError, match="colour"):
        function(**right, colour=1)


def test_a_whole_float_counts_as_an_integer():
    found = ancinet.generate("indoor", 1e1, seed=3.0, num_antennas=8.0)
    np.testing.assert_array_equal(found, ancinet.generate("indoor", 10, seed=3, num_antennas=8))
    assert ancinet.load(KLT).encode(CLEAN, bits=256.0).bits == 256


@pytest.mark.parametrize("options", [{"receivers": 0}, {"subbands": 0}, {"subcarriers": 5, "subbands": 1}])
def test_precoders_refuse_impossible_counts(options):
    with pytest.raises(AncinetError):
        ancinet.precoders(CLEAN, **options)


@pytest.mark.parametrize("option", [{"bits": 64}, {"minutes": 1}, {"cnr": 10}])
def test_topk_refuses_what_it_has_no_use_for(option):
    with pytest.raises(AncinetError, match="does not apply to topk"):
        ancinet.train(CLEAN, codec="topk", **option)


def test_settings_change_a_scenario_or_are_refused():
    assert ancinet.generate(ancinet.scenario("indoor", delay_rows=6), 1, num_antennas=64).shape == (1, 6, 64)
    with pytest.raises(AncinetError, match="precoders"):
        ancinet.generate("indoor", 1, subbands=5)


def test_a_channel_codec_refuses_precoders_before_it_trains():
    with pytest.raises(AncinetError, match="holds precoders"):
        ancinet.train(ancinet.precoders(ancinet.generate_csi("indoor", 8)), on_progress=lambda _: pytest.fail("ran"))


def test_two_tables_cannot_share_a_file(run):
    assert "its own file" in run.fails(f"evaluate {KLT} --data {GOLDEN / 'clean.npy'} --csv o --latex ./o")


@pytest.mark.parametrize(("name", "farthest"), [("indoor", 120), ("outdoor", 2000), ("outdoor-nlos", 2000)])
def test_a_base_station_gives_finite_channels_or_is_too_far(name, farthest):
    assert np.isfinite(ancinet.generate(name, 32, seed=0, bs_position=(farthest, 0))).all()
    with pytest.raises(AncinetError, match=f"within {farthest} m"):
        ancinet.generate(name, 1, bs_position=(10_000, 0))


def test_what_single_precision_would_turn_into_zeros_is_refused():
    with pytest.raises(AncinetError, match="too faint"):
        ancinet.load(KLT).encode(CLEAN.astype(complex) * 1e-60)


def test_data_too_faint_for_payloads_still_trains_for_floats():
    faint = CLEAN * np.float32(1e-26)
    codec = ancinet.train(faint, codec="klt", ratio="1/2")
    assert ancinet.nmse_db(codec.decode(codec.encode(faint)), faint) < -10


@pytest.mark.parametrize(("tensor", "value"), [("quantiser.gain", 0), ("components", np.nan), ("components", 3e38)])
def test_a_whole_model_file_that_makes_no_sense_is_refused(tensor, value, tmp_path):
    header, tensors = read_archive(GOLDEN / "v2" / "small.safetensors", "model")
    write_archive(tmp_path / "m", "model", header, tensors | {tensor: np.full_like(tensors[tensor], value)}, False)
    with pytest.raises(AncinetError, match=r"valid|overflow"), np.errstate(all="ignore"):
        ancinet.load(tmp_path / "m").encode(CLEAN, 64)


@pytest.mark.parametrize("half", ["encoder", "decoder"])
def test_edits_to_a_used_network_take_effect(half, tmp_path):
    codec = ancinet.load(GOLDEN / "ancinet.safetensors")
    network = codec.network
    before = codec.decode(codec.encode(CLEAN))
    for parameter in getattr(network, half).parameters():
        parameter.data.copy_((0.5 * parameter).to(torch.float16))
    codec.save(tmp_path / "m")
    saved = ancinet.load(tmp_path / "m")
    after = codec.decode(codec.encode(CLEAN))
    assert ancinet.nmse_db(after, before) > -20
    np.testing.assert_array_equal(after, saved.decode(saved.encode(CLEAN)))
    assert codec.decoder_digest == saved.decoder_digest


@pytest.mark.parametrize("combination", [7, 8])
def test_etype2_keeps_its_widest_combinations_for_32_ports(combination):
    with pytest.raises(AncinetError, match="one of"):
        ancinet.load("etype2", array=(6, 2, 2), combination=combination)


@pytest.mark.parametrize("array", [(6, 2, 2), (8, 2, 2)])
def test_etype2_feedback_names_its_combination(array):
    channels = ancinet.generate_csi("indoor", 4, seed=0, num_antennas=Panel(*array).ports)
    found = ancinet.precoders(channels, subbands=5)
    precoders = Csi(found.values, replace(found.link, panel=Panel(*array)))
    for combination in range(1, 9 if array == (8, 2, 2) else 7):
        fixed = ancinet.load("etype2", array=array, combination=combination)
        reports = fixed.encode(precoders)
        expected = fixed.decode(reports.payloads, link=reports.link)
        np.testing.assert_array_equal(ancinet.load("etype2").decode(reports).values, expected.values)
        assert ancinet.sgcs(fixed.decode(fixed.encode(expected)), expected) > 0.9


def test_a_link_may_be_described_in_numpy_numbers():
    codec = ancinet.load(KLT)
    subcarriers, ports = np.array([64, codec.shape[1]])
    band = Band(subcarriers, nulls=np.arange(2), spacing_hz=np.float32(15e3), uncut=subcarriers)
    link = Link(Panel(ports), band, np.int32(2))
    assert Link.from_dict(json.loads(json.dumps(link.as_dict()))) == link
    assert codec.encode(Csi(np.ones((1, 1, 2, subcarriers, ports), complex), link), 200).bits == 200
