import pickle

import h5py
import hdf5storage
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

import ancinet
from ancinet.sources.files.layout import Layout

SUBCARRIERS = 48


def response(channels, offset=0):
    """[sample, subcarrier, antenna], with a timing offset in rows."""
    whole = np.roll(np.pad(channels, ((0, 0), (0, SUBCARRIERS - channels.shape[1]), (0, 0))), offset, axis=1)
    return np.fft.ifft(np.fft.fft(whole.astype(complex), axis=1, norm="ortho"), norm="ortho")


def parts(channels, axis):
    return np.stack([channels.real, channels.imag], axis)


def cells(matrices):
    array = np.empty((1, len(matrices)), object)
    array[0] = list(matrices)
    return array


def save_v73(path, content):
    hdf5storage.savemat(str(path), content, store_python_metadata=False)


def save_h5(path, array):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/csi", data=array, compression="gzip")
        file["snr"] = np.arange(60.0)


MATLAB = "antenna,subcarrier,sample"
SIONNA = "sample,sample,antenna,subcarrier"
FORMS = {
    "own.npy": (lambda p, h: np.save(p, h), None),
    "big-endian.npy": (lambda p, h: np.save(p, np.asfortranarray(h.astype(">c16"))), None),
    "own.npz": (lambda p, h: np.savez(p, H=h, positions=np.ones((60, 3)), notes=np.array({}, object)), None),
    "v5.mat": (lambda p, h: savemat(p, {"H": response(h).T, "fc": 5.3e9}), MATLAB),
    "v7.mat": (lambda p, h: savemat(p, {"s": {"H": response(h).T, "name": "x"}}, do_compression=True), MATLAB),
    "v73.mat": (lambda p, h: save_v73(p, {"H": response(h).T, "note": "text"}), MATLAB),
    "cells.mat": (lambda p, h: savemat(p, {"H": cells(response(h).swapaxes(1, 2))}), "antenna,subcarrier"),
    "cells73.mat": (lambda p, h: save_v73(p, {"H": cells(response(h).swapaxes(1, 2))}), MATLAB),
    "sionna.pt": (
        lambda p, h: torch.save(torch.tensor(response(h).swapaxes(1, 2).reshape(30, 1, 2, 1, 8, 1, -1)), p),
        SIONNA,
    ),
    "deepmimo.npy": (lambda p, h: np.save(p, response(h).swapaxes(1, 2).reshape(15, 4, 8, -1)), SIONNA),
    "torch.pt": (lambda p, h: torch.save({"x": torch.tensor(parts(h, 1)), "epoch": 3}, p), "sample,part,delay,angle"),
    "keras.h5": (lambda p, h: save_h5(p, parts(h, 3).astype(np.float64)), "sample,delay,angle,part"),
    "half.npy": (lambda p, h: np.save(p, parts(h, 1).astype(np.float16)), "sample,part,delay,angle"),
    "wifi.npy": (
        lambda p, h: np.save(p, response(h).reshape(30, 2, -1, 8).transpose(0, 2, 3, 1)),
        "sample,subcarrier,antenna,sample",
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_to_the_same_array_and_is_written_back(name, oblong, run):
    save, axes = FORMS[name]
    save(name, oblong)
    limit = -60 if name == "half.npy" else -120
    assert ancinet.nmse_db(ancinet.read_channels(name, axes=axes, delay_rows=12), oblong) < limit
    np.save("ours.npy", 2 * oblong)
    run(f"convert ours.npy --like {name} {f'--axes {axes}' if axes else ''} -o back-{name}")
    assert ancinet.nmse_db(ancinet.read_channels(f"back-{name}", axes=axes, delay_rows=12), 2 * oblong) < -120


def test_like_writes_what_the_users_library_reads(oblong, run):
    save_v73("theirs.mat", {"H": response(oblong).T})
    run(f"convert theirs.mat --axes {MATLAB} --like theirs.mat -o back.mat")
    np.testing.assert_allclose(hdf5storage.loadmat("back.mat")["H"], response(oblong).T, atol=1e-7)


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "h5", "pt"])
def test_our_own_files_need_no_options(suffix, run):
    run(f"generate indoor -n 21 --seed 4 --antennas 6 --delay-rows 9 -o ours.{suffix}")
    np.testing.assert_array_equal(
        ancinet.read_channels(f"ours.{suffix}"), ancinet.generate("indoor", 21, seed=4, num_antennas=6, delay_rows=9)
    )


@pytest.mark.parametrize("offset", [-5, -1, 11, 30])
def test_a_timing_offset_costs_no_energy(offset, oblong, run):
    np.save("late.npy", response(oblong, offset))
    run("convert late.npy --axes sample,subcarrier,antenna --delay-rows 12 -o ours.npy")
    assert (np.abs(np.load("ours.npy")) ** 2).sum() > 0.995 * (np.abs(oblong) ** 2).sum()
    run("convert ours.npy --like late.npy --axes sample,subcarrier,antenna -o back.npy")
    assert ancinet.nmse_db(np.load("back.npy"), np.load("late.npy")) < -23


def test_a_model_finds_its_window_and_the_rows_go_back_there(noisy, clean, run):
    np.save("late.npy", response(noisy, 9))
    run("encode ancinet-indoor-16 late.npy --axes sample,subcarrier,antenna -o f.csi")
    run("decode ancinet-indoor-16 f.csi --like late.npy --axes sample,subcarrier,antenna -o back.npy")
    assert ancinet.nmse_db(np.load("back.npy"), response(clean, 9)) < -14


def test_natural_sidelobes_move_no_window(tmp_path):
    whole = ancinet.generate("indoor", 100, seed=1, num_subcarriers=128, delay_rows=128)
    np.save(tmp_path / "band.npy", np.fft.fft(whole, axis=1, norm="ortho"))
    kept = ancinet.read_channels(tmp_path / "band.npy", axes="sample,subcarrier,angle", delay_rows=32)
    assert ancinet.nmse_db(kept, whole[:, :32]) < -100


def test_the_csinet_layout(run):
    run("generate indoor -n 10 --seed 1 --layout csinet -o DATA.mat")
    ours = ancinet.generate("indoor", 10, seed=1)
    stored = loadmat("DATA.mat")["HT"].reshape(10, 2, 32, 32) - 0.5
    ours /= 2 * np.abs(ours).max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(stored[:, 0, 5, 2] + 1j * stored[:, 1, 5, 2], ours[:, 2, 11].conj(), atol=1e-6)
    assert ancinet.nmse_db(ancinet.read_channels("DATA.mat"), ours) < -100


def nan_file(path, channels):
    broken = channels.copy()
    broken[41, 2, 3] = np.nan
    np.save(path, broken)


def cut_file(save):
    def write(path, channels):
        save(path, channels)
        path.write_bytes(path.read_bytes()[:3000])

    return write


def absurd_npy(path, channels):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": (10**12, 32, 32)})


def absurd_h5(path, channels):
    with h5py.File(path, "w") as file:
        file.create_dataset("H", (10**12, 32, 32), np.complex64, chunks=True)


BAD_FILES = {
    "empty.npy": (lambda p, h: p.touch(), "is empty"),
    "text.npy": (lambda p, h: p.write_text("1,2,3"), "is not a MAT"),
    "cut.npy": (cut_file(np.save), "cut short"),
    "cut.npz": (cut_file(np.savez), "cut short"),
    "cut.mat": (cut_file(lambda p, h: savemat(p, {"H": h})), "cut short"),
    "cut.h5": (cut_file(save_h5), "cut short"),
    "objects.npy": (lambda p, h: np.save(p, np.array([{}], object)), "pickled"),
    "pickle.pt": (lambda p, h: p.write_bytes(pickle.dumps(h)), "pickled"),
    "objects.pt": (lambda p, h: torch.save(Layout((), ()), p), "pickled"),
    "nan.npy": (nan_file, "sample 41"),
    "absurd.npy": (absurd_npy, "claims more"),
    "absurd.h5": (absurd_h5, "claims shape"),
    "none.npy": (lambda p, h: np.save(p, h[:0]), "no samples"),
    "two.npz": (lambda p, h: np.savez(p, train=h, test=h), "--key"),
    "real.npy": (lambda p, h: np.save(p, parts(h, 1)), "[60, 2, 12, 8]: name its axes"),
    "matlab.mat": (lambda p, h: savemat(p, {"H": h}), "--axes"),
    "frequency.npy": (lambda p, h: np.save(p, response(h)), "antenna-frequency"),
    "quadriga.mat": (lambda p, h: savemat(p, {"c": {"coeff": h, "delay": h.real}}), "frequency response"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line(name, oblong, run, tmp_path):
    write, cause = BAD_FILES[name]
    write(tmp_path / name, oblong)
    assert cause in run.fails(f"convert {name} -o out.npy")


def test_the_offset_of_the_csinet_layout_is_never_scored(oblong, run):
    np.save("offset.npy", parts(oblong, 1) + 0.5)
    assert "centre on 0.5" in run.fails("convert offset.npy --axes sample,part,delay,angle -o out.npy")


def test_axes_that_fit_in_two_ways_are_refused():
    with pytest.raises(ancinet.AncinetError, match="several ways"):
        Layout.parse("sample,antenna,subcarrier", (1, 1, 32, 1, 64), is_complex=True)


@given(st.permutations(range(6)), st.integers(0, 23), st.integers(1, 24))
def test_any_run_of_samples_is_read_from_any_order_of_axes(order, start, count):
    names = ("sample", "sample", "sample", "delay", "angle", "part")
    sizes = (2, 3, 4, 5, 6, 2)
    layout = Layout(tuple(names[axis] for axis in order), tuple(sizes[axis] for axis in order))
    array = np.arange(1440.0).reshape(layout.shape)
    stop = min(start + count, 24)
    whole = layout.to_reports(array)
    pieces = [(box, layout.to_reports(array[box])) for box in layout.boxes(start, stop)]
    np.testing.assert_array_equal(np.concatenate([samples for _, samples in pieces]), whole[start:stop])
    for box, samples in pieces:
        np.testing.assert_array_equal(layout.from_reports(samples, box), array[box])
