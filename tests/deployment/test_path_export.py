import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

import ancinet
from ancinet.csi.link import Band, Link, Panel

PAGE = Path(__file__).parents[2] / "docs" / "path-payload.md"


def read_text(path):
    """The groups of a text file, read as the page says."""
    words = iter(Path(path).read_text().split())
    groups = {}
    for group in words:
        groups[group] = {}
        for _ in range(int(next(words))):
            name, kind, axes = next(words), next(words), int(next(words))
            shape = [int(next(words)) for _ in range(axes)]
            numbers = [next(words) for _ in range(np.prod(shape, dtype=int))]
            groups[group][name] = np.array(numbers, {"int": np.int64, "real": np.float64}[kind]).reshape(shape)
    return groups


def site_with_array_errors():
    """A trained model whose linear payloads have no flag."""
    codec = ancinet.load("paths-indoor")
    gains = np.exp(0.1j * np.arange(32)).astype(np.complex64)
    codec.trained = replace(codec.trained, flag_bits=0, antenna_gains=gains)
    return codec


LINKS = {
    "nulls": (
        lambda: "paths",
        {"array": "2,2,2", "subcarriers": 16, "null_subcarriers": "0,8", "user_antennas": 2},
        Link(Panel(2, 2, 2), Band(16, nulls=(0, 8), uncut=16), receivers=2),
    ),
    "variants": (lambda: "paths", {"data": np.ones((2, 12, 8), np.complex64)}, Link.bare((12, 8))),
    "linear": (site_with_array_errors, {}, Link(Panel.undeclared(32), Band(32, uncut=1024))),
    "rank 1": (lambda: "precoder-uma", {}, Link(Panel(8, 2, 2), Band(13), holds_precoders=True)),
    "rank 3": (
        lambda: "paths",
        {"array": "4,1,2", "rank": 3, "subbands": 6},
        Link(Panel(4, 1, 2), Band(6), receivers=3, holds_precoders=True),
    ),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("export") for name in LINKS}
    for name, (model, options, _) in LINKS.items():
        ancinet.export(model(), folders[name], **options)
    return folders


@pytest.fixture(scope="module")
def vectors(folders):
    return {name: read_text(folder / "vectors.txt") for name, folder in folders.items()}


@pytest.mark.parametrize("name", LINKS)
def test_the_vectors_end_in_what_decode_gives(name, vectors):
    model, _, link = LINKS[name]
    codec = ancinet.load(model())
    for vector in vectors[name].values():
        decoded = codec.decode(vector["report"].astype(np.uint8).tobytes(), int(vector["bits"]), link=link)
        parts = vector["precoders" if link.holds_precoders else "channel"].astype(np.float32)
        assert np.array_equal(parts.view(np.complex64)[..., 0], decoded.values[0, 0])


def test_the_symbols_are_what_the_pages_range_decoder_reads(vectors):
    for vector in [*vectors["nulls"].values(), *vectors["linear"].values(), *vectors["rank 3"].values()]:
        payload = iter(vector["report"].tolist())
        low = int.from_bytes(bytes(next(payload, 0) for _ in range(7)))
        remaining = 2**56
        shifted = 0
        for _, first, width, total, *state in vector["symbols"].tolist():
            part = remaining // total
            assert first <= min(low // part, total - 1) < first + width
            remaining = part * width
            low = min(low - part * first, remaining - 1)
            while remaining <= 2**48:
                low = 256 * low + next(payload, 0)
                remaining *= 256
                shifted += 1
            assert state == [low, remaining, 8 * shifted + 57 - remaining.bit_length()]


@pytest.mark.parametrize("name", LINKS)
def test_the_interpreted_integers_agree_with_the_compiled_decoder(name, folders, vectors):
    tables = read_text(folders[name] / "tables.txt")["tables"]
    for vector in vectors[name].values():
        if vector.get("is_linear"):
            assert vector["symbols"][:3, 0].tolist() == vector["linear_headers"][0].tolist()
            continue
        origins = tables["origins"][vector.get("variant", 0)]
        assert np.array_equal(origins + vector["places"] / 4096, vector["positions"])
        # The basis is orthonormal but for its ridge.
        energy = np.square(vector["image"]).sum() + 2e-5 * np.square(vector["gains"]).sum()
        assert energy == pytest.approx(np.square(vector["coefficients"]).sum(), rel=2e-3)
        if vector.get("has_residual"):
            step = 2 ** (12 - vector["residual_scale"] / 8 - vector["residual_step"] / 16)
            assert np.array_equal(np.sign(vector["residual"]), np.sign(vector["residual_levels"]))
            assert np.abs(vector["residual"] / step - vector["residual_levels"]).max() < 0.51


def test_the_vectors_take_every_branch(vectors):
    def seen(name, describe):
        return {describe(vector) for case, vector in vectors[name].items() if not case.startswith("stray")}

    contents = seen("nulls", lambda vector: (bool(vector["paths"]), bool(vector["has_residual"])))
    assert contents == {(False, False), (False, True), (True, False), (True, True)}
    assert seen("nulls", lambda vector: bool(vector["symbols"][0, 0])) == {False, True}  # whether the step is usual
    assert seen("variants", lambda vector: int(vector["variant"])) == {0, 1}
    assert seen("linear", lambda vector: bool(vector["is_linear"])) == {False, True}
    assert not vectors["nulls"]["blocked"]["channel"].any()
    assert vectors["nulls"]["least_budget"]["bits"] == 52


@pytest.mark.parametrize("name", LINKS)
def test_one_vector_has_the_most_paths_and_bits_to_spare(name, vectors):
    vector = vectors[name]["most_paths"]
    assert vector["paths"] == 96
    assert vector["bits"] - vector["symbols"][-1, -1] > 1000


@pytest.mark.parametrize("name", ["nulls", "variants", "linear"])
def test_the_frame_of_varying_length_decodes_to_the_delay_rows(name, vectors):
    model, _, link = LINKS[name]
    vector = vectors[name]["no_budget"]
    framed = vector["framed"].astype(np.uint8).tobytes()
    assert len(framed) < len(vector["report"])
    decoded = ancinet.load(model()).decode(framed, link=link)
    assert np.allclose(decoded.plain, vector["delay_rows"] @ [1, 1j], atol=1e-6)
    over_delay = np.fft.ifft(vector["channel"] @ [1, 1j], axis=1, norm="ortho")
    assert np.allclose(decoded.plain, np.fft.fft(over_delay, norm="ortho"), atol=1e-6)


def test_the_frame_of_a_chosen_rank_decodes_to_the_precoders(vectors):
    vector = vectors["rank 3"]["rank_auto"]
    link = replace(LINKS["rank 3"][2], receivers=4)
    framed = vector["framed"].astype(np.uint8).tobytes()
    layers = ancinet.load("paths", rank="auto").decode(framed, int(vector["bits"]) + 2, link=link).values[0, 0]
    assert np.allclose(layers[:3], vector["precoders"] @ [1, 1j], atol=1e-6)
    assert not layers[3].any()


def test_one_vector_reaches_the_floor_that_keeps_layers_from_being_orthogonal(vectors):
    def largest_overlap(case):
        first, second, _ = vectors["rank 3"][case]["precoders"] @ [1, 1j]
        return np.abs(np.vecdot(first, second)).max()

    assert largest_overlap("rank_deficient") > 0.1
    assert largest_overlap("diffuse") < 1e-4


def test_matlab_gets_the_same_numbers(folders, vectors):
    folder = folders["variants"]
    groups = {"tables": loadmat(folder / "tables.mat", squeeze_me=True)}
    groups |= loadmat(folder / "vectors.mat", simplify_cells=True)
    for group, arrays in (read_text(folder / "tables.txt") | vectors["variants"]).items():
        for name, array in arrays.items():
            precision = np.float32 if array.dtype.kind == "f" else np.int64
            assert np.array_equal(np.ravel(groups[group][name]).astype(precision), array.ravel().astype(precision))


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_c_gets_the_same_numbers(folders, tmp_path):
    folder = folders["variants"]
    values = "PATH_FLAG_BITS, path_position_counts[1][0][2][3][100], path_antenna_gains[7][0]"
    source = f'#include <stdio.h>\n#include "tables.h"\nint main(void) {{ printf("%d %d %g", {values}); }}'
    (tmp_path / "main.c").write_text(source)
    subprocess.run(["cc", "-std=c99", "-I", folder, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    count = read_text(folder / "tables.txt")["tables"]["position_counts"][1, 0, 2, 3, 100]
    assert subprocess.check_output(tmp_path / "main", text=True) == f"-1 {count} 1"


def test_the_page_names_every_array(folders, vectors):
    groups = [read_text(folders["linear"] / "tables.txt")["tables"]]
    groups += [vector for of_link in vectors.values() for vector in of_link.values()]
    assert set().union(*groups) <= set(re.findall(r"`(\w+)`", PAGE.read_text()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("paths --int8", "--int8 is for networks"),
        ("paths --axes sample,delay,angle", "--axes describes a file"),
        ("paths --null-subcarriers 3", "needs a whole band"),
        ("paths --subcarriers 0", "--subcarriers"),
        ("paths --subcarriers 9000", "8,192"),
        ("paths --rank 2 --subcarriers 64", "--subcarriers describes channels"),
        ("paths --rank 2 --data indoor", "needs as many antennas"),
        ("paths --data h.npy --subcarriers 64", "has its own link"),
        ("paths-indoor --rank 2", "--rank is not a setting"),
        ("etype2 --subcarriers 64", "link of a path model"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(options, cause, run):
    np.save("h.npy", np.ones((2, 12, 8), np.complex64))
    assert cause in run.fails(f"export {options} -o out")


def test_a_choice_of_rank_is_refused(tmp_path):
    with pytest.raises(ancinet.AncinetError, match="one by one"):
        ancinet.export(ancinet.load("paths", rank="auto"), tmp_path)


def test_only_force_overwrites_and_neither_pytorch_nor_onnx_is_loaded(run):
    Path("out").mkdir()
    Path("out/vectors.mat").write_text("precious")
    assert "--force" in run.fails("export precoder-uma -o out")
    assert [path.read_text() for path in Path("out").iterdir()] == ["precious"]
    code = "import sys, ancinet; ancinet.export('precoder-uma', 'out', force=True); print(*sys.modules)"
    assert not {"torch", "onnx"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "blocked" in loadmat("out/vectors.mat")
