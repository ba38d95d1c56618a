"""Data that contradicts an assumption is stopped, with an option that works. No other data is."""

import re

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from ancinet.core.errors import AncinetError
from ancinet.sources.files.reader import open_channels, read_channels, read_csi
from ancinet.sources.options import ReadOptions

pytestmark = pytest.mark.usefixtures("folder")

AXES = "sample,subcarrier,antenna"


def advised(flag, data, precoders=False, **options):
    """The value that the refusal of `data` gives for an option."""
    with pytest.raises(AncinetError) as refusal:
        open_channels(data, ReadOptions(**options), precoders=precoders)
    return re.search(rf"--{flag} (\S+)", str(refusal.value))[1]


def among_blocked_users(values):
    users = np.zeros((700, *values.shape[1:]), values.dtype)
    users[601 : 601 + len(values)] = values
    return users


def unit(values):
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


@pytest.mark.parametrize("subcarriers", [63, 64])
@pytest.mark.parametrize("has_guards", [False, True])
@pytest.mark.parametrize("snr_db", [None, 15])
def test_fft_order_is_noticed(plane_waves, subcarriers, has_guards, snr_db):
    values = plane_waves(subcarriers=subcarriers, snr_db=snr_db)
    if has_guards:
        values[:, [0, 1, 2, 3, subcarriers // 2, -3, -2, -1]] = 0
    theirs = among_blocked_users(np.fft.ifftshift(values, axes=1))
    assert advised("subcarrier-order", theirs, axes=AXES) == "fft"
    np.testing.assert_array_equal(read_csi(theirs, axes=AXES, subcarrier_order="fft").values[601:625, 0, 0], values)
    np.testing.assert_array_equal(read_csi(theirs, axes=AXES, subcarrier_order="ascending").values[:, 0, 0], theirs)
    open_channels(theirs, ReadOptions(axes=AXES), is_template=True)


def test_junk_is_named_by_its_index_in_the_file(plane_waves):
    theirs = np.fft.ifftshift(plane_waves(subcarriers=64), axes=1)
    theirs[:, [0, 31, 32, 33]] = 40 - 9j
    options = {"axes": AXES, "subcarrier_order": "fft"}
    assert advised("null-subcarriers", theirs, **options) == "0,31-33"
    assert read_csi(theirs, **options, null_subcarriers="0,31-33").link.band.nulls == (0, 1, 32, 63)
    assert read_csi(theirs, **options, null_subcarriers="none").link.band.nulls == ()


@pytest.mark.parametrize(
    ("array", "order", "transposition"),
    [
        ((8, 4, 1), "row,column", (2, 4, 3)),
        ((8, 2, 2), "column,row,polarisation", (3, 4, 2)),
        ((4, 4, 2), "column,row,polarisation", (3, 4, 2)),
        ((8, 1, 2), "column,polarisation", (3, 4, 2)),
    ],
)
def test_another_tools_port_order_is_named(plane_waves, array, order, transposition):
    values = plane_waves(array=array, snr_db=10)
    theirs = values.reshape(24, 48, array[2], *array[:2]).transpose(0, 1, *transposition).reshape(values.shape)
    assert advised("port-order", among_blocked_users(theirs), axes=AXES, array=array) == order
    np.testing.assert_array_equal(read_csi(theirs, axes=AXES, array=array, port_order=order).values[:, 0, 0], values)
    assert not read_csi(theirs, axes=AXES).link.panel.is_declared
    read_csi(theirs, axes=AXES, array=array, port_order="polarisation,column,row")


@pytest.mark.parametrize("array", ["4,4,2", "2,8,2", "16,1,2"])
def test_precoders_of_another_panel_are_not_taken_for_the_usual_one(plane_waves, array):
    np.save("w.npy", unit(plane_waves(40, 13, tuple(map(int, array.split(","))), latest=3)))
    assert advised("array", "w.npy", precoders=True) == array
    assert str(open_channels("w.npy", ReadOptions(array=array), precoders=True).link.panel) == array


@pytest.mark.parametrize("array", [(8, 2, 2), (32, 1, 1)])
def test_precoders_that_fit_the_usual_panel_pass(plane_waves, array):
    np.save("w.npy", unit(plane_waves(40, 13, array, latest=3)).reshape(10, 2, 2, 13, 32))
    file = open_channels("w.npy", ReadOptions(), precoders=True)
    assert (file.users, file.steps, file.link.receivers, file.link.holds_precoders) == (10, 2, 2, True)


@pytest.mark.parametrize("users", [1, 5, 40])
@pytest.mark.parametrize("array", [(1, 1, 1), (4, 2, 1), (8, 2, 2)])
def test_ordinary_channels_raise_no_alarm(plane_waves, white, users, array):
    for seed in range(8):
        values = plane_waves(users, 32, array, paths=1 + seed, latest=2 + 3 * seed, seed=seed)
        noisy = plane_waves(users, 32, array, snr_db=3 * seed - 5, seed=seed)
        pilots = np.where(np.arange(32)[:, None] % 4, 0, values)
        still = np.repeat(values[:1], users, axis=0)
        for each in (values, noisy, pilots, still, white(*values.shape, seed=seed)):
            read_csi(each, axes=AXES, array=array)


def test_the_domain_is_checked_all_through_a_file(plane_waves):
    values = plane_waves(users=3)
    np.save("h.npy", among_blocked_users(values))
    assert advised("axes", "h.npy") == AXES
    np.save("taps.npy", np.fft.ifft(plane_waves(array=(32, 1, 1)), axis=1).swapaxes(1, 2))
    assert advised("axes", "taps.npy") == "sample,antenna,delay"


TOOLS = {  # from [user, time, rx, subcarrier, antenna]
    "quadriga.mat": lambda h: h[:, 0].transpose(1, 3, 2, 0),
    "quadriga-one-antenna.mat": lambda h: h[:, 0, :1].transpose(1, 3, 2, 0),
    "toolbox.mat": lambda h: h[0].transpose(2, 0, 1, 3),
    "toolbox-one-antenna.mat": lambda h: h[0, :, :1].transpose(2, 0, 1, 3),
    "toolbox-slots.mat": lambda h: h.transpose(3, 1, 2, 4, 0),
    "matlab.mat": lambda h: h[:, 0, 0].T,
    "matlab-samples-first.mat": lambda h: h[:, 0, 0],
    "sionna.npy": lambda h: h.transpose(0, 2, 4, 1, 3)[:, None, :, None],
    "sionna-one-symbol.npy": lambda h: h[:, :1, :1].transpose(0, 2, 4, 1, 3)[:, None, :, None],
    "deepmimo.npy": lambda h: h[:, 0].swapaxes(2, 3),
    "deepmimo.mat": lambda h: h[:, 0].swapaxes(2, 3),
    "keras.npy": lambda h: np.stack([h.real, h.imag], axis=-1)[:, 0, 0],
}


@pytest.mark.parametrize("name", TOOLS)
def test_following_the_suggested_axes_gives_the_channels(plane_waves, name):
    reports = plane_waves(users=20 * 14 * 2).reshape(20, 14, 2, 48, 8)
    theirs = TOOLS[name](reports)
    if name.endswith(".mat"):
        savemat(name, {"H": theirs})
    else:
        np.save(name, theirs)
    values = read_csi(name, axes=advised("axes", name)).values
    np.testing.assert_array_equal(values, reports[: len(values), : values.shape[1], : values.shape[2]])


def test_no_axes_are_suggested_where_none_are_known_to_fit(plane_waves):
    savemat("panel.mat", {"H": plane_waves(array=(32, 1, 1)).reshape(24, 48, 4, 4, 2)})
    with pytest.raises(AncinetError, match="with --axes, from"):
        read_csi("panel.mat")


def test_unmarked_hdf5_from_matlab_is_not_read_backwards(plane_waves):
    values = plane_waves()
    with h5py.File("h.h5", "w") as file:
        file["re"] = values.real
        file["im"] = values.imag
        file["both"] = np.stack([values.real, values.imag], axis=-1)
    assert advised("axes", "h.h5", key="re,im", axes="antenna,subcarrier,sample") == AXES
    assert advised("axes", "h.h5", key="both", axes="part,antenna,subcarrier,sample") == f"{AXES},part"
    np.testing.assert_array_equal(read_csi("h.h5", key="re,im", axes=AXES).values[:, 0, 0], values)


def test_measured_and_ray_traced_files(reference):
    assert advised("null-subcarriers", reference("wifi-nexmon.npy"), axes=AXES) == "0,1,128,129,131"
    read_channels(reference("wifi-nexmon.npy"), axes=AXES, null_subcarriers="0,1,128,129,131")
    read_channels(reference("wifi-router.npy"), axes=AXES)
    read_channels(reference("wifi-intel5300.npy"), axes=f"{AXES},rx")
    planar = reference("new-york-planar.npy")
    assert advised("port-order", planar, axes="sample,antenna,subcarrier", array="8,4,1") == "row,column"
    for name in ("uma-precoders.npy", "uma-layers.npy"):
        open_channels(reference(name), ReadOptions(), precoders=True)


def test_the_advice_on_a_csinet_array_leads_to_its_layout(white):
    np.save("h.npy", 0.5 + 0.01 * white(6, 32, 32, 2).real)
    assert advised("axes", "h.npy") == "csinet"
    assert advised("axes", "h.npy", axes="sample,delay,angle,part") == "csinet"
