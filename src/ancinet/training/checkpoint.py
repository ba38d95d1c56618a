"""Where a run stands, and the file that lets it go on."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ancinet.core.archive import read_archive, write_archive
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import flag
from ancinet.training.run import Run


@dataclass
class RunState:
    stage: int = 0
    drawn: int = 0  # the position in the supply of data, over all stages
    samples: int = 0  # this and the rest are of the current stage
    seconds: float = 0.0
    best_loss: float | None = None
    best_nmse_db: float | None = None  # of the weights with that loss
    history: list[dict[str, Any]] = field(default_factory=list)
    diverged: bool = False
    start: str | None = None  # one of those in `starting`
    rate: float | None = None  # Adam's, where it was searched for


def save_checkpoint(path: Path, run: Run, state: RunState, tensors: dict[str, Tensor]) -> None:
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    content = {"options": run.options, "contents": run.contents, "state": asdict(state)}
    write_archive(path, "checkpoint", content, arrays, force=True)


def load_checkpoint(run: Run) -> tuple[RunState, dict[str, Tensor]]:
    """Where `run` starts: from nothing, or from the checkpoint that a run with the same options and data wrote."""
    path, options = run.checkpoint, run.options
    if not (run.resume and path and path.exists()):
        return RunState(), {}
    header, arrays = read_archive(path, "checkpoint")
    for name in sorted((options.keys() | header["options"].keys()) - {"device"}):  # a run may move to another
        if (then := header["options"].get(name)) != (now := options.get(name)):
            raise AncinetError(
                f"{path} is from a run whose {flag(name)} was {then}, not {now}: resume with the same options"
            )
    for name, digest in header.get("contents", {}).items():  # version 1 has none
        if run.contents.get(name) != digest:
            what = "training data" if name == "data" else flag(name)
            raise AncinetError(
                f"{path} is from a run whose {what} had other contents: restore them, or start again with --force alone"
            )
    with blame(f"{path} is not a valid checkpoint"):
        return RunState(**header["state"]), {name: torch.from_numpy(array) for name, array in arrays.items()}
