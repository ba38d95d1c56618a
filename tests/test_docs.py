"""Run the examples in the manual: every `sh` and `python` block, page by page, and the scripts in `examples/`."""

import json
import re
import runpy
from pathlib import Path

import hdf5storage
import numpy as np
import pytest
import torch
from scipy.io import savemat

import ancinet

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


def save_users_files(run):
    """The files that the recipes of "Your own data" speak of."""
    channels = ancinet.generate("indoor", 24, seed=1, num_subcarriers=64, delay_rows=64)
    response = np.fft.ifft(np.fft.fft(channels, axis=1)).swapaxes(1, 2)
    by_user = response.reshape(12, 2, 32, 64)
    hdf5storage.savemat("matlab.mat", {"H": response.transpose(1, 2, 0)}, store_python_metadata=False)
    savemat("quadriga.mat", {"H": by_user.transpose(1, 2, 3, 0)})
    savemat("toolbox.mat", {"H": by_user.transpose(3, 0, 1, 2)})
    torch.save(torch.tensor(response.reshape(6, 1, 2, 1, 2, 32, 64).swapaxes(4, 5)) * 1e-6, "sionna.pt")
    np.save("deepmimo.npy", by_user * (np.arange(12) != 3)[:, None, None, None])
    users = np.array([{"channel": channel} for channel in by_user])
    savemat("deepmimo.mat", {"dataset": np.array([{"user": users}])})
    np.save("wifi.npy", ancinet.add_noise(response[:, :3, :30], 20).reshape(12, 2, 3, 30).transpose(0, 3, 2, 1))
    capture = np.fft.ifftshift(response[:, 0], axes=1)
    capture[:, [0, *range(29, 36)]] = 1e4
    np.save("capture.npy", capture)
    run("generate indoor -n 24 --seed 1 --layout csinet -o DATA_Htestin.mat")
    savemat("DATA_HtestFin_all.mat", {"HF_all": np.fft.fft(channels.swapaxes(1, 2), 125).reshape(24, 4000)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, run):
    if page.name == "own-data.md":
        save_users_files(run)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, {})
        for line in code.splitlines():
            if language == "sh" and line.startswith("ancinet "):
                run(line.removeprefix("ancinet ").split("#")[0])


def test_the_example_network_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "own_network.py"), run_name="__main__")
    assert float(re.search(r"mine +(\S+) dB", capsys.readouterr().out)[1]) < -1


def test_the_example_loop_learns_and_prints_its_table(capsys):
    example = ROOT / "examples" / "own_loop.py"
    runpy.run_path(str(example), run_name="__main__")
    scores = dict(re.findall(r"^(\w+) +10 +512 bits +(\S+) ±", capsys.readouterr().out, re.MULTILINE))
    assert list(scores) == ["mine", "AnciNet", "paths"] and float(scores["mine"]) < -5
    assert len(example.read_text().splitlines()) < 40


def test_the_notebook_runs(run):
    cells, names = json.loads((ROOT / "examples" / "rate_distortion.ipynb").read_text())["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert Path("rate-distortion.pdf").exists()
