"""Write a folder from which each half of a neural codec can be deployed alone."""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ancinet.codecs.model_file import load
from ancinet.core.atomic import PathLike, check_output, output_folder, write_bytes
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import flag, gather, given, takes
from ancinet.deployment import files
from ancinet.deployment.files import HalfOptions
from ancinet.deployment.paths.options import PATH_CODECS, LinkOptions
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import scenario

LARGEST_BATCH = 4096


@takes(ReadOptions, LinkOptions)
def export(
    model: Any,
    folder: PathLike,
    *,
    int8: bool = False,
    batch: int | None = None,
    data: Any = None,
    force: bool = False,
    **reading: Any,
) -> list[Path]:
    """Write the handset's and the base station's halves as ONNX, with the quantiser and test vectors beside them.

    `int8` makes every convolution and dense layer an integer operator. `batch` fixes the number of samples that the
    halves take, as phones' runtimes need.
    `data` is clean channels or precoders, for the test vectors and `int8`; by default the model's scenario.

    Of a path model, write a decoder's tables and conformance vectors instead. They are for one link: that of `data`,
    or the model's own with what the options below change.
    """
    codec = load(model)
    if codec.name in PATH_CODECS:
        from ancinet.deployment.paths.export import export_paths  # loads Numba

        return export_paths(codec, folder, data, force, reading | {"int8": int8, "batch": batch})
    for name in given(gather(LinkOptions, reading)):
        raise AncinetError(f"{flag(name)} sets the link of a path model, and this is a {codec.name} model")

    from ancinet.codecs.neural import NeuralCodec

    if not isinstance(codec, NeuralCodec):
        raise AncinetError(f"only networks and path models export, and this is a {codec.name} model")
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise AncinetError("export needs ONNX: pip install 'ancinet[export]'")
    if data is None and codec.record.get("scenario"):
        data = scenario(**codec.record["scenario"])
    if data is None and int8:
        raise AncinetError("--int8 calibrates on channels like those the model will see: pass them with --data")
    options = HalfOptions(int8, None if batch is None else whole_number(batch, "--batch", 1, LARGEST_BATCH))

    from ancinet.deployment import channels, precoders  # these import ONNX

    write_files: Any = precoders.write_files if codec.task == "precoder" else channels.write_files
    names = files.OF_PRECODERS if codec.task == "precoder" else files.OF_CHANNELS
    with output_folder(folder) as target, tempfile.TemporaryDirectory() as scratch:
        paths = [check_output(target / name, force) for name in names]
        write_files(codec, data, gather(ReadOptions, reading), options, Path(scratch))
        for path in paths:
            write_bytes(path, Path(scratch, path.name).read_bytes(), force)
    return paths
