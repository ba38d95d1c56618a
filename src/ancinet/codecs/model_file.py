"""Load codecs from model files of any version, shipped ones by name."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.base import Codec
from ancinet.codecs.configuring import configured
from ancinet.codecs.options import Settings
from ancinet.codecs.registry import codec_class, is_network
from ancinet.codecs.site import Site
from ancinet.core.archive import read_archive
from ancinet.core.arrays import MAX_ENTRIES, Tensors
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import given, takes
from ancinet.csi.link import Panel
from ancinet.pretrained import predecessors, shipped_models

CODEBOOKS = "etype2", "etype2-doppler", "type1"  # the names of models that need no file
Model = Codec | PathLike


def model_path(model: PathLike) -> Path:
    """The file of a shipped name or a path."""
    shipped = shipped_models(earlier=True)
    if model in shipped:
        return shipped[str(model)]
    if not Path(model).is_file():
        raise AncinetError(f"there is no model file {model}, and no shipped model of that name: see `ancinet models`")
    return Path(model)


def read_model(model: PathLike) -> tuple[dict[str, Any], Tensors]:
    """A model file's header, as the newest version has it, and its tensors."""
    header, tensors = read_archive(model_path(model), "model")
    with blame(f"{model} is not a valid model"):
        header = _from_version_1(header) if header["version"] == 1 else header
        _check_contents(header, tensors)
    return header, tensors


def _check_contents(header: dict[str, Any], tensors: Tensors) -> None:
    """What holds for every codec's file. A digest shows that a file is whole, not that it makes sense."""
    rows, columns = header["shape"]
    if not all(type(size) is int and size >= 1 for size in (rows, columns)) or rows * columns > MAX_ENTRIES:
        raise ValueError(f"it claims samples of {rows}×{columns}")
    for name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise ValueError(f"{name} holds a NaN or an infinite value")
    _check_site(Site.from_dict(header["site"]), rows)
    record = header["record"]
    if not all(type(number) is int for number in record.get("fingerprints", [])):
        raise ValueError("the fingerprints of its training data are not integers")
    if record.get("scenario") and not isinstance(record["scenario"]["name"], str):
        raise ValueError("its scenario has no name")


def _check_site(site: Site, rows: int) -> None:
    if site.delay_profile is not None:
        shares = np.array(site.delay_profile)
        if len(shares) != rows or not np.all((shares >= 0) & (shares <= 1.001)):
            raise ValueError("its delay profile does not fit its rows")
    if not 0 <= (site.usual_start or 0) < 2**31:
        raise ValueError("its delay window has an impossible start")
    for bits, error_db in site.errors_db:
        if not (np.isfinite(error_db) and (bits is None or 1 <= bits <= MAX_BITS)):
            raise ValueError("its errors in training are not numbers")


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept in its record what inference depends on."""
    record = dict(header["record"])
    settings = dict(header["settings"])
    if is_network(header["codec"]):
        settings["denoises"] = record.pop("denoises", True)
        settings["white_noise"] = record.pop("white_noise", False)
    score = record.get("validation_nmse_db")
    is_known = score is not None and "--noisy-only" not in record.get("command", "")
    errors_db = ((None, score),) if is_known else ()
    site = Site(delay_profile=record.pop("delay_profile", None), errors_db=errors_db)  # type: ignore[arg-type]
    return header | {"settings": settings, "site": site.as_dict(), "record": record}


@takes(Settings)
def load(model: Model, network: Any = None, *, array: Any = None, device: Any = None, **settings: Any) -> Codec:
    """Load a shipped model by name, or a model file.

    A model of your own network needs `network` again, as a class or as "module:Class": a file never imports code.
    `array` (N1, N2, P) is the panel of plain arrays for a codebook or a path codec; a network only checks its size.
    `device` is where a network runs: cpu, cuda, cuda:N or mps. A model refuses the settings that it has no use for.
    """
    if not isinstance(model, Codec | str | os.PathLike):
        raise AncinetError(f"a model is a name, a path or a codec, not a {type(model).__name__}")
    if model in CODEBOOKS:
        codec = codec_class(str(model))(array=array)
    else:
        codec = model if isinstance(model, Codec) else _from_file(model, network)
    if array is not None:
        codec = codec.on_array(Panel.parse(array))
    codec = configured(codec, given(Settings(**settings)))
    return codec if device is None else codec.to(device)


def _from_file(model: PathLike, network: Any) -> Codec:
    header, tensors = read_model(model)
    with blame(f"{model} is not a valid model"):
        rows, columns = header["shape"]
        name = header["codec"]
        extra = {"network": network} if is_network(name) else {}
        kind = codec_class(name, header["settings"].get("task") == "precoder")
        codec = kind.from_state(name, (rows, columns), header["settings"], tensors, **extra)
        codec.site = Site.from_dict(header["site"])
        codec.record = dict(header["record"])
    codec.predecessors = [partial(load, name) for name in predecessors(str(model))]
    return codec
