"""The `train` command."""

import os
from typing import Annotated, Any

from typer import Option

import ancinet
from ancinet.cli import options as o
from ancinet.cli.display import progress_bar, training_line
from ancinet.codecs.options import GroupOptions, NeuralOptions
from ancinet.sources.options import PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions


@o.offers(NeuralOptions, GroupOptions, PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions)
def train(
    data: o.Data,
    output: o.Output,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint of an interrupted run.")] = False,
    force: o.Force = False,
    **options: Any,
) -> None:
    """Train a codec on a scenario or on your own channels."""
    is_first = os.environ.get("RANK", "0") == "0"
    with progress_bar("training") as update:

        def report(progress: Any) -> None:
            if is_first:
                update(progress.done, training_line(progress, options["noisy_only"]))

        trained = ancinet.train(data, output=output, force=force, resume=resume, on_progress=report, **options)
    if is_first:
        print(f"wrote {output}{_outcome(trained.record)}")


def _outcome(record: dict[str, Any]) -> str:
    if "validation_sgcs" in record:
        return f": validation SGCS {record['validation_sgcs']:.3f}"
    if "validation_distance_db" in record:
        distance = record["validation_distance_db"]
        return f": its output is {distance:.2f} dB from the held-out noisy samples; an NMSE needs clean ones"
    if "validation_nmse_db" in record:
        return f": validation NMSE {record['validation_nmse_db']:.2f} dB over the training CNRs"
    return ""
