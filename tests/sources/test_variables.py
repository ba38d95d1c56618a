"""Channels in cells, structs, two variables, folders, Octave's files and CsiNet's, and the way back there."""

import h5py
import hdf5storage
import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat

import ancinet
from ancinet.core.errors import AncinetError
from ancinet.sources.files import csinet
from ancinet.sources.files.reader import open_channels, read_channels, read_csi
from ancinet.sources.files.writer import write_csi
from ancinet.sources.options import ReadOptions

pytestmark = pytest.mark.usefixtures("folder")

AXES = "sample,subcarrier,antenna"


@pytest.fixture
def values(plane_waves):
    return plane_waves(users=12)


def cells(items):
    array = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


def structs(matrices):
    array = np.empty((1, len(matrices)), [("rssi", object), ("csi", object)])
    for index, matrix in enumerate(matrices):
        array[0, index] = (np.array([[40.0]]), matrix)
    return array


def save_v73(path, content):
    hdf5storage.savemat(path, content, store_python_metadata=False)


def read(path, axes=AXES, **options):
    return read_csi(path, axes=axes, **options).values[:, 0, 0]


def write_doubled(path, like, users=None, axes=AXES, **options):
    """Write twice the first `users` users of the file `like`, the way that it holds them."""
    file = open_channels(like, ReadOptions(axes=axes, **options))
    csi = file.read(0, users or file.users)
    write_csi(path, [csi.holding(2 * csi.stored)], csi.link, len(csi), csi.steps, like=file)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_a_key_goes_through_cells_of_structs(values, save):
    stations = [
        {"user": cells([{"channel": each, "loc": np.ones(3)} for each in half])} for half in np.split(values, 2)
    ]
    save("h.mat", {"dataset": cells(stations)})
    close(read("h.mat"), values)
    close(read("h.mat", key="dataset.user.channel", axes="subcarrier,antenna"), values)
    close(read("h.mat", key="dataset{2}.user{:}.channel"), values[6:])
    close(read("h.mat", key="dataset{1}.user{2:4}.channel"), values[1:4])
    close(read("h.mat", key="dataset[1].user[2:4].channel"), values[8:10])
    assert read_csi("h.mat", axes="time,subcarrier,antenna").steps == 12
    write_doubled("back.mat", "h.mat")
    close(loadmat("back.mat", simplify_cells=True)["dataset"][1]["user"][3]["channel"], 2 * values[9])
    write_doubled("fewer.mat", "h.mat", users=4, key="dataset{2}.user.channel")
    close(read("fewer.mat", key="dataset{2}.user.channel"), 2 * values[6:10])


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_a_struct_array_stays_one(values, save):
    save("h.mat", {"trace": structs(values)})
    close(read("h.mat", key="trace(3:end).csi"), values[2:])
    write_doubled("back.mat", "h.mat")
    close(loadmat("back.mat")["trace"][0, 5]["csi"], 2 * values[5])


def test_empty_cells_are_left_out_and_uneven_ones_get_a_key_that_works(values):
    savemat("h.mat", {"trace": cells([{"csi": each} for each in values] + [np.empty((0, 0))])})
    close(read("h.mat"), values)
    savemat("uneven.mat", {"trace": cells([{"csi": each} for each in [*values[:5], values[5, :, :2]]])})
    with pytest.raises(AncinetError, match=r"\[48, 8\] and \[48, 2\].*--key 'trace\{1:5\}.csi'"):
        read("uneven.mat")
    close(read("uneven.mat", key="trace{1:5}.csi"), values[:5])


def test_lists_of_dictionaries_from_pytorch(values):
    torch.save({"test": [{"h": torch.tensor(each), "id": 1} for each in values]}, "h.pt")
    close(read("h.pt", key="test.h"), values)
    write_doubled("back.pt", "h.pt")
    close(torch.load("back.pt")["test"][7]["h"], 2 * values[7])


def degrees(values):
    return np.angle(values, deg=True)


@pytest.mark.parametrize(
    ("key", "parts"),
    [
        ("H_re,H_im", {"H_re": np.real, "H_im": np.imag}),
        ("Himag,Hreal", {"Hreal": np.real, "Himag": np.imag}),
        ("amplitude,phase", {"amplitude": np.abs, "phase": np.angle}),
        ("csiMag,phase_deg", {"csiMag": np.abs, "phase_deg": degrees}),
        ("abs:a,degrees:b", {"a": np.abs, "b": degrees}),
    ],
)
@pytest.mark.parametrize("save", [savemat, save_v73])
def test_two_variables_are_read_and_written_as_two(values, key, parts, save):
    save("h.mat", {name: part(values) for name, part in parts.items()})
    close(read("h.mat", key=key), values)
    write_doubled("back.mat", "h.mat", key=key)
    for name, part in parts.items():
        np.testing.assert_allclose(hdf5storage.loadmat("back.mat")[name], part(2 * values), atol=1e-3)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (None, "--key amp,phase"),
        ("amp,phase", "abs:amp,degrees:phase"),
        ("amp,gain", "--key real:amp,imag:gain or"),
        ("abs:gain,degrees:phase", "in dB"),
        ("real:amp,imag:snr", "one shape"),
        ("real:amp,abs:gain", "one variable, or two"),
        ("amp", "--key must name two"),
        ("H", "it holds amp, phase"),
        ("amp{2}", "picks no cell"),
        ("amp{x}", "an index in --key"),
    ],
)
def test_a_key_that_leaves_doubt_is_refused(values, key, cause):
    np.savez("h.npz", amp=abs(values), phase=degrees(values), gain=np.log10(abs(values)), snr=np.ones(12))
    with pytest.raises(AncinetError, match=cause):
        read("h.npz", key=key)


def test_a_folder_is_its_files_in_natural_order(values, folder):
    for name in ("single", "batches", "nothing"):
        (folder / name).mkdir()
    for index, each in enumerate(values):
        savemat(f"single/user{index}.mat", {"H": each})
    (folder / "single" / "README.txt").write_text("notes")
    close(read("single"), values)
    close(read("single", axes="subcarrier,antenna"), values)
    write_doubled("back.mat", "single")
    close(loadmat("back.mat")["H"], 2 * values)
    for index, batch in zip((9, 10, 100), np.split(values, [5, 10]), strict=True):
        np.save(f"batches/part_{index}.npy", batch.T)
    close(read("batches", axes="antenna,subcarrier,sample"), values)
    with pytest.raises(AncinetError, match="differ in the length of the antenna axis"):
        read("batches")
    np.save("batches/part_200.npy", values[0])
    with pytest.raises(AncinetError, match=r"part_200\.npy has shape"):
        read("batches")
    with pytest.raises(AncinetError, match="holds no MAT"):
        read("nothing")
    with pytest.raises(AncinetError, match="No such file"):
        read_channels("missing.npy")


def test_octaves_hdf5_has_its_axes_as_size_shows_them(values):
    theirs = values.T.astype(complex)
    with h5py.File("h.h5", "w") as file:
        file["sim/type"] = np.bytes_("scalar struct")
        file["sim/value/H/type"] = np.bytes_("complex matrix")
        file["sim/value/H/value"] = np.ascontiguousarray(theirs.T).view([("real", float), ("imag", float)])
    for key in (None, "sim.H", "sim/value/H/value"):
        close(read("h.h5", axes="antenna,subcarrier,sample", key=key), values)
    write_doubled("back.h5", "h.h5", axes="antenna,subcarrier,sample")
    with h5py.File("back.h5") as file:
        assert file["sim/value/H/type"][()] == b"complex matrix"
        close(file["sim/value/H/value"]["imag"], 2 * values.imag)


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_like_keeps_the_way_through_structs(values, save):
    save("h.mat", {"sim": {"run": {"H": values}, "fc": 3.5e9}})
    write_doubled("back.mat", "h.mat")
    close(read("back.mat", key="sim.run.H"), 2 * values)
    close(np.squeeze(hdf5storage.loadmat("back.mat")["sim"].ravel()[0]["run"].ravel()[0]["H"]), 2 * values)


@pytest.mark.parametrize(
    ("name", "in_matlab"),
    [("_H", "x_H"), ("2nd run-H", "x2nd_run_H"), ("end", "xend"), ("file", "file"), ("H" * 70, "H" * 63)],
)
def test_like_keeps_a_name_as_far_as_matlab_can_load_it(values, name, in_matlab):
    with h5py.File("h.h5", "w") as file:
        file[name] = values
    write_doubled("back.npz", "h.h5")
    close(np.load("back.npz")[name], 2 * values)
    write_doubled("back.mat", "h.h5")
    close(loadmat("back.mat")[in_matlab], 2 * values)


CSINET_FORMS = {  # from [sample, part, angle, delay]
    "flat": lambda planes: planes.reshape(6, -1),
    "parts first": lambda planes: planes,
    "parts last": lambda planes: planes.transpose(0, 2, 3, 1),
    "flat with parts last": lambda planes: planes.transpose(0, 2, 3, 1).reshape(6, -1, 2),
}


@pytest.mark.parametrize("form", CSINET_FORMS)
@pytest.mark.parametrize(("rows", "angles"), [(32, 32), (12, 8)])
def test_every_form_of_the_csinet_layout(white, form, rows, angles):
    images = 0.1 * white(6, rows, angles)
    mirrored = images[:, :, (angles // 2 - np.arange(angles)) % angles].conj().swapaxes(1, 2)
    theirs = CSINET_FORMS[form](np.stack([mirrored.real, mirrored.imag], axis=1) + 0.5)
    np.save("h.npy", theirs)
    options = {"axes": "csinet", "delay_rows": rows if "flat" in form and rows != 32 else None}
    close(read_channels("h.npy", **options), images)
    write_doubled("back.npy", "h.npy", users=4, **options)
    close(np.load("back.npy"), 2 * theirs[:4] - 0.5)


@pytest.mark.parametrize("shape", [(5, 4000), (5, 32, 125)])
def test_the_full_band_may_be_flat(white, shape):
    band = white(5, 32, 125)
    savemat("all.mat", {"HF_all": band.reshape(shape)})
    np.testing.assert_array_equal(csinet.FullBand("all.mat", 5, 32).read(1, 4), band[1:4].swapaxes(1, 2))
    with pytest.raises(AncinetError, match=r"\[6, 4000\]"):
        csinet.FullBand("all.mat", 6, 32)


def test_groups_that_link_back_are_listed_once(values):
    with h5py.File("h.h5", "w") as file:
        file["run/csi"] = values
        file["run/parent"] = file["run"]
    close(read("h.h5"), values)


def test_a_key_is_refused_unless_some_input_has_variables(run, oblong):
    np.save("bare.npy", oblong)
    np.savez("named.npz", h=oblong / 2, other=oblong)
    with pytest.raises(ancinet.AncinetError, match="--key names a variable"):
        ancinet.read_csi(oblong, key="h")
    assert "--key names a variable" in run.fails("inspect bare.npy --key h")
    assert "--key names a variable" in run.fails("convert bare.npy --key h -o out.h5")
    (score,) = ancinet.evaluate(data=oblong, recovered="named.npz", key="h")
    assert score.nmse_db == pytest.approx(-6.02, abs=0.01)
