"""Commands that use a model."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ancinet
from ancinet.cli import options as o
from ancinet.cli.display import print_table, progress_bar, suitability_line
from ancinet.codecs.options import Settings
from ancinet.core.options import gather, given
from ancinet.deployment.paths.options import LinkOptions
from ancinet.sources.options import ReadOptions, ScenarioOptions


@o.offers(ReadOptions)
def denoise(
    model: o.Model,
    data: o.Data,
    output: o.Output,
    noise_power: o.NoisePower = None,
    cnr: o.KnownCnr = None,
    like: o.Like = None,
    network: o.Network = None,
    device: o.Device = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Remove noise from channel estimates, without compressing them."""
    from ancinet import streaming

    known = {"noise_power": noise_power, "cnr": cnr}
    with progress_bar("denoising") as update:
        target = streaming.Output(output, force, like=like, on_progress=update)
        codec = ancinet.load(model, network, device=device)
        streaming.denoise_file(codec, data, ReadOptions(**reading), target, known)


@o.offers(Settings, ReadOptions, ScenarioOptions)
def encode(
    model: o.Model,
    data: o.Data,
    output: o.Output,
    bits: Annotated[int | None, Option(help="A hard cap for each report. [default: float codewords]")] = None,
    noise_power: o.NoisePower = None,
    cnr: o.KnownCnr = None,
    network: o.Network = None,
    device: o.Device = None,
    force: o.Force = False,
    **options: Any,
) -> None:
    """Turn noisy channel estimates into feedback, as the handset does."""
    from ancinet import streaming
    from ancinet.sources.scenarios import split_options

    reading, scenario_settings = split_options(data, options)
    known = {"noise_power": noise_power, "cnr": cnr}
    with progress_bar("encoding") as update:
        target = streaming.Output(output, force, on_progress=update)
        codec = ancinet.load(model, network, device=device, **given(gather(Settings, options)))
        suitability = streaming.encode_file(codec, data, reading, bits, target, known, scenario_settings)
    if suitability:
        print(suitability_line(suitability), file=sys.stderr)
        suitability.warn(codec.name)


@o.offers(ReadOptions)
def decode(
    model: o.Model,
    feedback: Annotated[Path, Argument(help="A file that `encode` wrote.")],
    output: o.Output,
    like: o.Like = None,
    network: o.Network = None,
    device: o.Device = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Recover clean channels from feedback, as the base station does."""
    from ancinet import streaming

    with progress_bar("decoding") as update:
        target = streaming.Output(output, force, like=like, on_progress=update)
        streaming.decode_file(ancinet.load(model, network, device=device), feedback, ReadOptions(**reading), target)


@o.offers(ReadOptions, LinkOptions)
def export(
    model: o.Model,
    output: o.Folder,
    int8: Annotated[bool, Option("--int8", help="Make every convolution and dense layer an integer operator.")] = False,
    batch: Annotated[
        int | None, Option(help="Fix the number of samples that the halves take, as phones need. [default: any]")
    ] = None,
    data: Annotated[
        str | None,
        Option(help="Clean channels for test vectors and --int8, or a path model's link. [default: its own]"),
    ] = None,
    network: o.Network = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Write the handset's and the base station's halves as ONNX files, or a path model's tables and vectors."""
    codec = ancinet.load(model, network)
    for path in ancinet.export(codec, output, int8=int8, batch=batch, data=data, force=force, **reading):
        print(path)


def models() -> None:
    """List the shipped models: what each is for, and how well it does."""
    from ancinet.evaluation.tables import Table
    from ancinet.pretrained import catalogue

    print_table(Table(catalogue.HEADER, [listing.cells() for listing in catalogue.CATALOGUE]), text_columns=3)
    print(*catalogue.NOTES, sep="\n")
