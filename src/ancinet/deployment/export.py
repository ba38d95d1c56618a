"""Write a folder from which each half of a neural codec can be deployed alone."""

import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.codecs.image import ImageCodec
from ancinet.codecs.model_file import load
from ancinet.core.arrays import Channels, chunk_rows
from ancinet.core.atomic import PathLike, check_output, output_folder, write_bytes
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, gather, given, takes
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import as_csi
from ancinet.csi.noise import corrupt
from ancinet.csi.nulls import filled
from ancinet.deployment import files
from ancinet.deployment.files import SAMPLES, VECTORS, as_parts, run_onnx, save_arrays
from ancinet.deployment.paths.options import PATH_CODECS, LinkOptions
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import check_options_apply, open_source, scenario

VECTOR_BITS = 512
CNR_DB = 10


@takes(ReadOptions, LinkOptions)
def export(
    model: Any,
    folder: PathLike,
    *,
    int8: bool = False,
    data: Any = None,
    force: bool = False,
    **reading: Any,
) -> list[Path]:
    """Write the handset's and the base station's halves as ONNX, with the quantiser and test vectors beside them.

    `data` is clean channels or precoders, for the test vectors and `int8`; by default the model's scenario.

    Of a path model, write a decoder's tables and conformance vectors instead. They are for one link: that of `data`,
    or the model's own with what the options below change.
    """
    codec = load(model)
    if codec.name in PATH_CODECS:
        from ancinet.deployment.paths.export import export_paths  # loads Numba

        return export_paths(codec, folder, data, force, reading | {"int8": int8})
    for name in given(gather(LinkOptions, reading)):
        raise AncinetError(f"{flag(name)} sets the link of a path model, and this is a {codec.name} model")

    from ancinet.codecs.neural import NeuralCodec
    from ancinet.deployment import precoders

    if not isinstance(codec, NeuralCodec):
        raise AncinetError(f"only networks and path models export, and this is a {codec.name} model")
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise AncinetError("export needs ONNX: pip install 'ancinet[export]'")
    if data is None and codec.record.get("scenario"):
        data = scenario(**codec.record["scenario"])
    if data is None and int8:
        raise AncinetError("--int8 calibrates on channels like those the model will see: pass them with --data")
    write_files: Any = precoders.write_files if codec.task == "precoder" else _write_files
    names = files.OF_PRECODERS if codec.task == "precoder" else files.OF_CHANNELS
    with output_folder(folder) as target, tempfile.TemporaryDirectory() as scratch:
        paths = [check_output(target / name, force) for name in names]
        write_files(codec, data, gather(ReadOptions, reading), int8, Path(scratch))
        for path in paths:
            write_bytes(path, Path(scratch, path.name).read_bytes(), force)
    return paths


def _write_files(codec: Any, data: Any, options: ReadOptions, int8: bool, folder: Path) -> None:
    """Those that `files.OF_CHANNELS` names."""
    import torch

    from ancinet.deployment import halves
    from ancinet.deployment.int8 import quantise

    clean = _channels(codec, data, options)
    noisy = corrupt(as_csi(clean), CNR_DB, "gaussian", Stream.of(0, Purpose.VALIDATE, Purpose.NOISE)).plain
    planes = as_parts(noisy)
    handset = halves.Handset(codec)
    station = halves.BaseStation(codec)
    if int8:
        quantise(handset, station, torch.from_numpy(planes))
    example = {"channel": torch.from_numpy(planes[[0, -1]])}
    halves.write_onnx(handset, example, ["codeword", "scale"], folder / files.HANDSET)
    example = {"codeword": torch.zeros(2, codec.codeword_size), "scale": torch.ones(2)}
    halves.write_onnx(station, example, ["channel"], folder / files.BASE_STATION)
    save_arrays(folder / files.QUANTISER, codec.quantiser.tensors())
    shutil.copyfile(Path(__file__).with_name(files.PAYLOAD), folder / files.PAYLOAD)
    save_arrays(folder / files.TEST_VECTORS, _test_vectors(codec, folder, clean[:VECTORS], noisy[:VECTORS]))


def _channels(codec: ImageCodec, data: Any, options: ReadOptions) -> Channels:
    """Clean images of the model's own size."""
    check_options_apply(options, data)
    stream = Stream.of(0, Purpose.VALIDATE)
    if data is None:  # test vectors of noise still show that a port is right
        return corrupt(as_csi(np.ones((VECTORS, *codec.shape), np.complex64)), -30, "gaussian", stream).plain
    codec.check_rows(options.delay_rows)
    source = open_source(data, options, stream, SAMPLES, shape=codec.shape)
    window = codec.window(codec.coded_link(source.link, source.name))
    count = min(SAMPLES, max(VECTORS, chunk_rows(codec.shape) // 8))
    csi = filled(source.read(0, min(len(source), count)))
    return window.cut(csi, window.place(csi), window.rows)[:count]


def _test_vectors(codec: Any, folder: Path, clean: Channels, noisy: Channels) -> dict[str, np.ndarray]:
    """What the exported files give at each step."""
    codewords, scales = run_onnx(folder / files.HANDSET, {"channel": as_parts(noisy)})
    (recovered,) = run_onnx(folder / files.BASE_STATION, {"codeword": codewords, "scale": scales})
    payloads = codec.quantiser.pack(codewords, scales, VECTOR_BITS)
    unpacked = dict(
        zip(("unpacked_codeword", "unpacked_scale"), codec.quantiser.unpack(payloads, VECTOR_BITS), strict=True)
    )
    floats = {
        "clean": as_parts(clean),
        "noisy": as_parts(noisy),
        "codeword": codewords,
        "scale": scales,
        "recovered": recovered,
    }
    return floats | {"bits": np.array(VECTOR_BITS), "payload": payloads} | unpacked
