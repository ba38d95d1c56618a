"""Say what a data, model or feedback file holds."""

from pathlib import Path
from typing import Any

from ancinet.bitstream import feedback_file
from ancinet.codecs.model_file import load, model_path
from ancinet.core.archive import read_archive
from ancinet.core.arrays import describe_shape
from ancinet.evaluation.tables import Table, count
from ancinet.pretrained import shipped_models
from ancinet.sources.files.reader import ChannelFile, Reading

CONTAINERS = {"npy": ".npy", "npz": ".npz", "mat": "MAT v5 or v7", "mat73": "MAT v7.3", "h5": "HDF5", "pt": "PyTorch"}


def kind_of(name: str) -> str:
    """Whether `name` is a model, checkpoint, feedback or data file, by its first bytes."""
    if name in shipped_models():
        return "model"
    with Path(name).open("rb") as file:
        head = file.read(16)
    if head.startswith(feedback_file.MAGIC):
        return "feedback"
    if head[4:10] == b'\0\0\0\0{"':
        return "checkpoint" if name.endswith(".checkpoint") else "model"
    return "data"


def describe_data(file: ChannelFile) -> dict[str, Any]:
    variable, axes = file.variable, "subband × port" if file.holds_precoders else "delay × angle"
    facts = {
        "holds": f"{'precoders' if file.holds_precoders else 'channels'}, in a {CONTAINERS[file.container.kind]} file",
        "variable": f"{file.key}: {variable.dtype} {list(variable.shape)}",
        "axes": "the CsiNet layout" if file.is_csinet else ",".join(file.layout.names),
        "read as": f"{len(file)} samples of {describe_shape(file.shape)} ({axes})",
    }
    if file.shape[0] < file.total_rows:
        facts["delay window"] = (
            f"from row {file.window_start} of {file.total_rows}, with {file.kept_share:.1%} of the energy"
        )
    others = [f"{name} {list(array.shape)}" for name, array in file.container.variables.items() if name != file.key]
    return facts | ({"other variables": ", ".join(others[:20])} if others else {})


def describe_model(name: str) -> dict[str, Any]:
    """From the file alone, so that a model of the user's own network can be described too."""
    header, tensors = read_archive(model_path(name), "model")
    record = header["record"]
    facts = {
        "holds": f"a model of the {header['codec']} codec, format version {header['version']}",
        "samples": describe_shape(header["shape"]),
        **header["settings"],
        "stored numbers": count(sum(tensor.size for tensor in tensors.values())),
        "made by": record.get("command", "unknown"),
    }
    for stage in dict.fromkeys(entry["stage"] for entry in record.get("history", [])):
        entries = [entry for entry in record["history"] if entry["stage"] == stage]
        best = min(entry["validation_nmse_db"] for entry in entries)
        facts[f"{stage} stage"] = f"{entries[-1]['samples']:,} samples, validation NMSE {best:.2f} dB"
    uses_own_class = "class" in header["settings"] or header["settings"].get("decoder") == "custom"
    return facts if uses_own_class else facts | {"decoder digest": load(name).decoder_digest[:12]}


def describe_feedback(name: str) -> dict[str, Any]:
    file = feedback_file.FeedbackFile(name)
    each = f"{file.bits} bits" if file.bits else f"{file.size - 1} floats and a scale"
    if file.kind == feedback_file.TRIMMED:
        each = f"{8 * file.body_bytes / max(file.count, 1):.0f} bits on average"
    return {
        "holds": f"feedback, format version {feedback_file.VERSION}",
        "samples": file.count,
        "each": each,
        "first delay row": file.window_start,
        "decoder digest": file.decoder[:12],
    }


def describe_checkpoint(name: str) -> dict[str, Any]:
    header, _ = read_archive(name, "checkpoint")
    place = f"stage {header['state']['stage'] + 1}, after {header['state']['samples']:,} samples"
    return {"holds": "an unfinished run, which `train --resume` goes on with", "stopped in": place, **header["options"]}


def describe(name: str, reading: Reading) -> tuple[dict[str, Any], ChannelFile | None]:
    """Facts about any of our files or a user's, and the opened channels if it holds some."""
    describers = {"model": describe_model, "feedback": describe_feedback, "checkpoint": describe_checkpoint}
    if (kind := kind_of(name)) in describers:
        return describers[kind](name), None
    file = ChannelFile(name, reading)
    return describe_data(file), file


def shipped_table() -> Table:
    rows = []
    for name, path in shipped_models().items():
        header, _ = read_archive(path, "model")
        feedback = f"{header['settings']['size']} floats, or bits" if "size" in header["settings"] else "bits"
        rows.append([name, describe_shape(header["shape"]), feedback, header["record"]["command"]])
    return Table(["model", "samples", "feedback", "made by"], [*rows, ["etype2", "any", "bits", "needs no training"]])
