"""The `train` command."""

import os
from typing import Annotated

from typer import Option

import ancinet
from ancinet.cli import options as o
from ancinet.cli.display import progress_bar, training_line

CODEC_HELP = "ancinet (the default), ancinet-lite, csinet, csinet-plus, crnet, klt, topk, paths or precoder."


def train(
    data: o.Data,
    output: o.Output,
    codec: Annotated[str | None, Option(help=CODEC_HELP)] = None,
    ratio: Annotated[str | None, Option(help="Codeword numbers over channel numbers. [default: 1/16]")] = None,
    minutes: Annotated[float | None, Option(help="The budget of all stages together. [default: 10]")] = None,
    epochs: Annotated[float | None, Option(help="The budget of each stage; a scenario's is 100,000 samples.")] = None,
    cnr: Annotated[str | None, Option(help="In dB: values, a range low:high, or inf. [default: -5:30]")] = None,
    noise: o.Noise = "gaussian",
    recipe: Annotated[str, Option(help="fast, or paper.")] = "fast",
    learning_rate: Annotated[float | None, Option(help="Adam's rate; the others move in proportion.")] = None,
    val: Annotated[str | None, Option(help="Validation channels. [default: a part is held out]")] = None,
    samples: Annotated[int | None, Option("--samples", "-n", help="Train on a fixed set of this many.")] = None,
    fixed_noise: Annotated[
        bool, Option("--fixed-noise", help="Draw each sample's noise once; no augmentation.")
    ] = False,
    noisy: Annotated[str | None, Option(help="Measured estimates that pair with the clean channels.")] = None,
    noisy_only: Annotated[bool, Option("--noisy-only", help="The data is noisy, and has no clean version.")] = False,
    end_to_end: Annotated[bool, Option("--end-to-end", help="Train all modules in one stage.")] = False,
    denoiser_only: Annotated[bool, Option("--denoiser-only", help="Spend the whole budget on the denoiser.")] = False,
    denoiser: Annotated[str | None, Option(help="Reuse this model's denoiser, frozen.")] = None,
    decoder: Annotated[str | None, Option(help="Train an encoder for this model's frozen decoder.")] = None,
    teacher: Annotated[str | None, Option(help="Start from this model's decoder, and imitate its codewords.")] = None,
    init: Annotated[str | None, Option(help="Fine-tune this model; a lower --ratio shortens its codeword.")] = None,
    bits: Annotated[int | None, Option(help="Finish with the quantiser in the loop, at this budget.")] = None,
    network: o.Network = None,
    array: o.Array = None,
    seed: o.Seed = 0,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint of an interrupted run.")] = False,
    force: o.Force = False,
) -> None:
    """Train a codec on a scenario or on your own channels."""
    options = {**locals(), "array": o.numbers(array, int, "--array")}
    is_first = os.environ.get("RANK", "0") == "0"
    with progress_bar("training") as update:
        report = (lambda progress: update(progress.done, training_line(progress))) if is_first else None
        trained = ancinet.train(**options, on_progress=report)
    score = trained.record.get("validation_nmse_db")
    if is_first:
        print(f"wrote {output}" + ("" if score is None else f": validation NMSE {score:.2f} dB over the training CNRs"))
