"""Save and load codecs, shipped ones by name."""

from pathlib import Path
from typing import Any

from ancinet.codecs.base import Codec
from ancinet.codecs.registry import CUSTOM, NETWORKS, codec_class
from ancinet.core.archive import read_archive, write_archive
from ancinet.core.arrays import MAX_ENTRIES
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError, blame
from ancinet.pretrained import shipped_models

CODEBOOK = "etype2"  # a model's name that needs no file
Model = Codec | PathLike


def save_model(codec: Codec, path: PathLike, force: bool) -> None:
    settings, tensors = codec.state()
    content = {"codec": codec.name, "shape": codec.shape, "settings": settings, "record": codec.record}
    write_archive(path, "model", content, tensors, force)


def model_path(model: PathLike) -> Path:
    """The file of a shipped name or a path."""
    shipped = shipped_models()
    if model in shipped:
        return shipped[str(model)]
    if not Path(model).is_file():
        raise AncinetError(f"there is no model file {model}, and no shipped model of that name: see `ancinet models`")
    return Path(model)


def load(model: Model, network: Any = None, *, array: Any = None, combination: int | None = None) -> Codec:
    """Load a shipped model by name, or a model file.

    A model of your own network needs `network` again, as a class or as "module:Class": a file never imports code.
    `array` (N1, N2, 2) and `combination` are settings of etype2.
    """
    if isinstance(model, Codec):
        return model
    if model == CODEBOOK:
        return codec_class(CODEBOOK)(array=array, combination=combination)
    header, tensors = read_archive(model_path(model), "model")
    with blame(f"{model} is not a valid model"):
        rows, columns = header["shape"]
        if min(rows, columns) < 1 or rows * columns > MAX_ENTRIES:
            raise AncinetError(f"{model} is not a valid model: it claims samples of {rows}×{columns}")
        name = header["codec"]
        extra = {"network": network} if name == CUSTOM or name in NETWORKS else {}
        codec = codec_class(name).from_state(name, (rows, columns), header["settings"], tensors, **extra)
        codec.record = dict(header["record"])
    return codec
