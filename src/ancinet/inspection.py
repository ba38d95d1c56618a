"""Say what a data, model or feedback file holds."""

from pathlib import Path
from typing import Any

from ancinet.bitstream import feedback_file
from ancinet.codecs.model_file import load, read_model
from ancinet.codecs.site import Site
from ancinet.core.archive import read_archive
from ancinet.core.arrays import describe_shape
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import flag, given
from ancinet.csi.metrics import sgcs_of_error_db
from ancinet.evaluation.tables import count
from ancinet.pretrained import shipped_models
from ancinet.sources.base import Source
from ancinet.sources.cut import cut_rows
from ancinet.sources.files.reader import open_channels
from ancinet.sources.options import ReadOptions


def kind_of(name: str) -> str:
    """Whether `name` is a model, checkpoint, feedback or data file, by its first bytes."""
    if name in shipped_models(earlier=True):
        return "model"
    if Path(name).is_dir():
        return "data"
    with Path(name).open("rb") as file:
        head = file.read(16)
    if head.startswith(feedback_file.MAGIC):
        return "feedback"
    if head[4:10] == b'\0\0\0\0{"':
        return "checkpoint" if name.endswith(".checkpoint") else "model"
    return "data"


def describe_model(name: str) -> dict[str, Any]:
    """From the file alone, so that a model of the user's own network can be described too."""
    header, tensors = read_model(name)
    record = header["record"]
    facts = {
        "holds": f"a model of the {header['codec']} codec, format version {header['version']}",
        "samples": describe_shape(header["shape"]),
        **header["settings"],
        "stored numbers": count(sum(tensor.size for tensor in tensors.values())),
        "made by": _maker(record),
    }
    if link := Site.from_dict(header["site"]).link:
        facts["trained on"] = link
    score = "loss" if "validation_distance_db" in record else "NMSE"
    for stage in dict.fromkeys(entry["stage"] for entry in record.get("history", [])):
        entries = [entry for entry in record["history"] if entry["stage"] == stage]
        best = min(entry["validation_nmse_db"] for entry in entries)
        is_of_sgcs = "validation_sgcs" in record and stage != "imitation"
        result = f"SGCS {sgcs_of_error_db(best):.3f}" if is_of_sgcs else f"{score} {best:.2f} dB"
        facts[f"{stage} stage"] = f"{entries[-1]['samples']:,} samples, validation {result}"
    uses_own_class = "class" in header["settings"] or header["settings"].get("decoder") == "custom"
    return facts if uses_own_class else facts | {"decoder digest": load(name).decoder_digest[:12]}


def _maker(record: dict[str, Any]) -> str:
    return record.get("command") or record.get("made_by", "unknown")


def describe_feedback(name: str) -> dict[str, Any]:
    file = feedback_file.FeedbackFile(name)
    form = file.form
    if form.trimmed:
        each = f"{8 * file.body_bytes / max(file.users * form.steps, 1):.0f} bits on average"
    elif form.bits:
        each = f"{form.bits} bits" + (", the handset's choice of rank included" if form.ranks else "")
    else:
        each = f"{form.rows.shape[2]} floats, side information included"
    place = {"link": form.link} if form.link else {"first delay row": form.window_start}
    return {
        "holds": f"feedback, format version {file.header.version}",
        "users": file.users,
        "reports a user": form.steps,
        "each": each,
        **place,
        "decoder digest": form.decoder[:12],
    }


def describe_checkpoint(name: str) -> dict[str, Any]:
    header, _ = read_archive(name, "checkpoint")
    place = f"stage {header['state']['stage'] + 1}, after {header['state']['samples']:,} samples"
    return {"holds": "an unfinished run, which `train --resume` goes on with", "stopped in": place, **header["options"]}


def describe(name: str, options: ReadOptions) -> tuple[dict[str, Any], Source | None]:
    """Facts about any of our files or a user's, and the opened channels if it holds some."""
    describers = {"model": describe_model, "feedback": describe_feedback, "checkpoint": describe_checkpoint}
    if (kind := kind_of(name)) in describers:
        for option in given(options):
            raise AncinetError(f"{flag(option)} describes a file of channels, and {name} is a {kind} file")
        with blame(f"{name} is not a valid {kind} file"):
            return describers[kind](name), None
    file = open_channels(name, options)
    return file.facts(), cut_rows(file, options.delay_rows)
