"""What a file says of its link, and what our own files remember."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.sources.base import MemorySource
from ancinet.sources.cut import cut_rows
from ancinet.sources.files.reader import open_channels, read_channels, read_csi
from ancinet.sources.files.writer import arranged_like, write_csi
from ancinet.sources.options import ReadOptions

pytestmark = pytest.mark.usefixtures("folder")

AXES = "sample,subcarrier,antenna"
LINK = Link(Panel(2, 3, 2, spacing=0.5), Band(10, (0, 5), 30e3, 3.5e9, uncut=10), receivers=2, interval_s=5e-3)


def opened(data, **options):
    return open_channels(data, ReadOptions(**options))


def save(path, csi, **options):
    write_csi(path, [csi[:1], csi[1:]], csi.link, len(csi), csi.steps, **options)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@given(st.permutations(range(7)), st.booleans(), st.integers(9, 10))
def test_any_order_of_axes_reads_to_the_same_reports_and_goes_back(white, order, is_fft, subcarriers):
    names = ("sample", "time", "rx", "subcarrier", "polarisation", "column", "row")
    values = white(5, 4, 2, subcarriers, 2, 3, 4)
    theirs = (np.fft.ifftshift(values, axes=3) if is_fft else values).transpose(order)
    axes = ",".join(names[axis] for axis in order)
    file = opened(theirs, axes=axes, subcarrier_order="fft" if is_fft else "ascending")
    assert (file.users, file.steps) == (5, 4)
    assert file.link == Link(Panel(3, 4, 2), Band(subcarriers, uncut=subcarriers), receivers=2)
    np.testing.assert_array_equal(file.read(1, 4).values, values[1:4].reshape(3, 4, 2, subcarriers, 24))
    np.testing.assert_array_equal(arranged_like(file.read_all(), file), theirs)


@pytest.mark.parametrize(
    ("port_order", "transposition"),
    [
        ("column,row,polarisation", (3, 4, 2)),
        ("polarisation,row,column", (2, 4, 3)),
        ("row,column,polarisation", (4, 3, 2)),
    ],
)
def test_ports_come_out_in_our_order(white, port_order, transposition):
    values = white(6, 10, 2, 4, 3)
    theirs = values.transpose(0, 1, *transposition).reshape(6, 10, 24)
    file = opened(theirs, axes=AXES, array="4,3,2", port_order=port_order)
    np.testing.assert_array_equal(file.read_all().values[:, 0, 0], values.reshape(6, 10, 24))
    np.testing.assert_array_equal(arranged_like(file.read_all(), file), theirs)
    converted = read_channels(theirs, axes=AXES)
    close(read_csi(converted, array="4,3,2", port_order=port_order).values, file.read_all().values)


def test_nulls_are_named_by_their_index_in_the_file_and_their_junk_is_ignored(plane_waves):
    values = plane_waves(subcarriers=15)
    theirs = np.fft.ifftshift(values, axes=1)
    theirs[:, [0, 7]] = np.nan
    theirs[:, 8] = 1e6
    np.save("h.npy", theirs)
    file = opened("h.npy", axes=AXES, subcarrier_order="fft", null_subcarriers="0,7-8")
    assert file.link.band.nulls == (0, 7, 14)
    values[:, [0, 7, 14]] = 0
    np.testing.assert_array_equal(file.read_all().values[:, 0, 0], values)
    back = arranged_like(Csi(np.ones((24, 1, 1, 15, 8), np.complex64)), file)
    assert np.flatnonzero(~back.any(axis=(0, 2))).tolist() == [0, 7, 8]
    with pytest.raises(AncinetError, match=r"NaN.*--null-subcarriers 0,7$"):
        read_csi("h.npy", axes=AXES)


def test_only_subcarriers_that_are_zero_in_the_whole_file_are_null(plane_waves, monkeypatch):
    monkeypatch.setattr("ancinet.core.arrays.CHUNK_ENTRIES", 4000)
    values = plane_waves(users=300)
    values[:, [0, 1, 24]] = 0
    values[np.arange(300) != 173, 30] = 0
    np.save("h.npy", values)
    assert opened("h.npy", axes=AXES).link.band.nulls == (0, 1, 24)
    assert opened(0 * values, axes=AXES).link.band.nulls == ()


def test_a_missing_axis_has_length_one(plane_waves):
    values = plane_waves()
    np.testing.assert_array_equal(read_csi(values[:, 0], axes="sample,antenna").values[:, 0, 0], values[:, :1])
    np.testing.assert_array_equal(read_csi(values[..., 0], axes="sample,subcarrier").values[:, 0, 0], values[..., :1])


def test_taps_by_antenna_are_the_same_channels(plane_waves):
    values = plane_waves()
    taps = np.fft.ifft(values, axis=1, norm="ortho").swapaxes(1, 2)
    file = opened(taps, axes="sample,antenna,delay")
    close(file.read_all().values[:, 0, 0], values)
    close(arranged_like(file.read_all(), file), taps)
    assert file.link.band.uncut is None


def test_arrays_and_tensors_in_memory(plane_waves):
    values = plane_waves()
    assert np.shares_memory(read_channels(values), values)
    tensor = torch.tensor(values, requires_grad=True)
    np.testing.assert_array_equal(read_channels(tensor, axes=AXES), read_channels(values, axes=AXES))
    halves = torch.view_as_real(tensor).bfloat16()
    np.testing.assert_allclose(read_channels(halves, axes="sample,delay,angle,part"), values, atol=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"array": "4,4,2"}, "32 ports"),
        ({"port_order": "row,column"}, "needs --array"),
        ({"array": "2,2,2", "port_order": "row,column"}, "must name polarisation"),
        ({"array": "4,2,1", "port_order": "row,row"}, "each once"),
        ({"subcarrier_order": "dc"}, "ascending, fft"),
        ({"null_subcarriers": "40-48"}, "from 0 to 47"),
        ({"null_subcarriers": (-1,)}, "from 0 to 47"),
        ({"null_subcarriers": "0-47"}, "every subcarrier"),
        ({"axes": "sample,delay,antenna", "null_subcarriers": "0"}, "need a subcarrier axis"),
        ({"axes": "sample,subcarrier,column", "array": "4,2,1"}, "make an array of 8,1,1"),
        ({"axes": "sample,antenna,antenna"}, "antennas are rx"),
        ({"axes": ["sample", "delay", "angle"]}, "one text"),
        ({"interval": -1}, "positive"),
        ({"delay_rows": 0}, "at least 1"),
        ({"delay_rows": 49}, "too small"),
        ({"rows": 3}, "no option 'rows'"),
    ],
)
def test_a_bad_option_is_named(plane_waves, options, cause):
    with pytest.raises(AncinetError, match=cause):
        read_csi(plane_waves(), **{"axes": AXES} | options)


@pytest.mark.parametrize("suffix", ["npz", "mat", "h5", "pt"])
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("holds_precoders", [False, True])
def test_our_files_remember_their_link(white, suffix, steps, holds_precoders, caplog):
    csi = Csi(white(4, steps, 2, 10, 12), replace(LINK, holds_precoders=holds_precoders))
    save(f"h.{suffix}", csi)
    back = read_csi(f"h.{suffix}")
    assert back.link == csi.link
    close(back.values, csi.values)
    assert not caplog.records
    assert read_csi(f"h.{suffix}", array="6,1,2", interval=1).link == replace(
        csi.link, panel=Panel(6, 1, 2, spacing=0.5), interval_s=1
    )


@pytest.mark.parametrize(
    ("holds_precoders", "steps", "receivers", "shape"),
    [
        (False, 1, 2, (8, 10, 12)),
        (False, 3, 1, (4, 3, 1, 10, 12)),
        (True, 1, 1, (4, 10, 12)),
        (True, 1, 2, (4, 1, 2, 10, 12)),
    ],
)
def test_the_shapes_of_our_files(white, holds_precoders, steps, receivers, shape):
    link = Link(Panel.undeclared(12), Band(10), receivers, holds_precoders=holds_precoders)
    csi = Csi(white(4, steps, receivers, 10, 12), link)
    save("h.npy", csi)
    np.testing.assert_array_equal(np.load("h.npy"), csi.plain.reshape(shape))


def test_a_container_that_forgets_says_so(white, caplog):
    csi = Csi(white(4, 1, 2, 10, 12), LINK)
    save("h.npy", csi)
    save("h.mat", csi, layout="csinet")
    assert len(caplog.messages) == 2
    for lost in ("array 2,3,2", "2 antennas", "null", "interval", ".npz"):
        assert all(lost in message for message in caplog.messages)


def test_a_link_with_nothing_that_matters_is_dropped_in_silence(white, caplog):
    csi = Csi(white(4, 1, 1, 10, 12), Link(Panel(12, spacing=0.5), Band(10, (), 1e6, 5e9, uncut=64)))
    save("h.npy", csi)
    save("h.pt", csi)
    assert not caplog.records
    np.testing.assert_array_equal(torch.load("h.pt").numpy(), csi.plain)


@pytest.mark.parametrize("link", ["{", "[]", json.dumps(replace(LINK, receivers=3).as_dict())])
def test_a_damaged_link_is_refused(white, link):
    np.savez("h.npz", channels=white(8, 10, 12), axes="sample,delay,angle", link=link)
    with pytest.raises(AncinetError, match="its link"):
        read_csi("h.npz")


@pytest.mark.parametrize("offset", [-5, 11, 30])
def test_a_cut_records_its_window_and_goes_back_there(white, offset, caplog):
    images = np.roll(np.pad(white(20, 12, 8), ((0, 0), (0, 36), (0, 0))), offset, axis=1)
    theirs = np.fft.ifft(np.fft.fft(images, axis=1, norm="ortho"), norm="ortho")
    file = opened(theirs, axes=AXES)
    assert cut_rows(file, None) is file and cut_rows(file, 48) is file
    cut = cut_rows(file, 12).read_all()
    assert cut.link.band == Band(12, uncut=48, first_row=offset % 48)
    assert f"from row {offset % 48}" in caplog.text
    close(arranged_like(cut, file), theirs)
    close(arranged_like(read_csi(cut.plain), file), theirs)
    # The link's window counts, not the one that would suit the other file.
    close(arranged_like(cut, opened(white(20, 48, 8), axes=AXES)), theirs)


def test_a_cut_says_what_it_loses_and_a_second_one_does_not_wrap(caplog):
    images = np.zeros((5, 8, 2), np.complex64)
    images[:, 0] = 1
    images[:, 7] = 3**0.5
    link = Link(Panel(2), Band(8, uncut=64, first_row=60))
    cut = cut_rows(MemorySource(Csi.of_images(images, link)), 4)
    assert cut.link.band == Band(4, uncut=64, first_row=0)
    assert "lose 25.0%" in caplog.text


def test_bare_samples_are_regrouped_to_fit_the_other_file(plane_waves):
    theirs = plane_waves().reshape(4, 3, 2, 48, 8).transpose(3, 1, 2, 4, 0)
    file = opened(theirs, axes="subcarrier,time,rx,antenna,sample")
    bare = read_csi(file.read_all().plain)
    write_csi("back.npy", [bare[:5], bare[5:6], bare[6:]], bare.link, 24, 1, like=file)
    close(np.load("back.npy"), theirs)
    close(arranged_like(file.read(1, 3), file), theirs[..., 1:3])
    with pytest.raises(AncinetError, match="do not fit"):
        arranged_like(bare[:5], file)


def test_a_companion_is_read_the_same_way_or_as_ours(plane_waves, white):
    values = plane_waves(array=(4, 2, 1), subcarriers=32)
    values[:, :3] = 0
    np.save("clean.npy", values)
    options = ReadOptions(axes=AXES, array="4,2,1", interval=0.01)
    file = open_channels("clean.npy", options)
    truth = file.read_all()
    values[:, :3] = 1e4 * white(24, 3, 8)
    np.save("noisy.npy", values)
    save("ours.npy", truth)
    save("ours.h5", truth)
    for data in ("noisy.npy", values, "ours.npy", "ours.h5", truth.plain):
        other = file.companion(data, options)
        assert other.link == file.link
        close(other.read_all().values, truth.values)


def test_a_bare_companion_is_grouped_by_user(white):
    csi = Csi(white(4, 1, 2, 10, 12), LINK)
    save("h.npz", csi)
    save("h.npy", csi)
    other = opened("h.npz").companion("h.npy", ReadOptions())
    assert (other.link, other.users) == (LINK, 4)


def test_facts_give_the_link(white):
    save("h.h5", Csi(white(4, 3, 2, 10, 12), LINK))
    facts = opened("h.h5").facts()
    assert (facts["users"], facts["time steps"], facts["user antennas"], facts["interval"]) == ("4", "3", "2", "5 ms")
    assert facts["array"].startswith("2,3,2") and facts["null subcarriers"].startswith("0,5")
