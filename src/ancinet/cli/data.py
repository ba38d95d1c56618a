"""Commands on channel files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ancinet.cli import options as o
from ancinet.cli.display import progress_bar
from ancinet.core.errors import AncinetError


def generate(
    scenario: Annotated[str, Argument(help="indoor, outdoor, outdoor-nlos, uma, umi or cdl-c.")],
    output: o.Output,
    samples: Annotated[int, Option("--samples", "-n", help="How many to draw.")] = 1000,
    seed: o.FreshSeed = None,
    antennas: Annotated[int | None, Option(help="Antennas in the linear array. [default: 32]")] = None,
    subcarriers: Annotated[int | None, Option(help="[default: 1024, or 52 resource blocks for 3GPP]")] = None,
    delay_rows: o.DelayRows = None,
    spacing: Annotated[float | None, Option(help="Between antennas, in wavelengths. [default: 0.5]")] = None,
    bs_position: Annotated[str | None, Option(help="The base station's x,y in metres (COST 2100).")] = None,
    array: o.Array = None,
    user_antennas: Annotated[int | None, Option(help="Antennas of a user (3GPP). [default: 4]")] = None,
    carrier: Annotated[float | None, Option(help="In Hz (3GPP). [default: 2e9]")] = None,
    bandwidth: Annotated[float | None, Option(help="In Hz (3GPP). [default: 9.36e6]")] = None,
    spec_version: Annotated[str | None, Option(help="Of TR 38.901. [default: 16.1]")] = None,
    precoders: o.Precoders = False,
    subbands: o.Subbands = 13,
    layout: o.Layout = "ancinet",
    force: o.Force = False,
) -> None:
    """Draw clean channels from a scenario."""
    from ancinet import streaming
    from ancinet.sources import scenarios

    chosen = scenarios.scenario(
        scenario,
        num_antennas=antennas,
        num_subcarriers=subcarriers,
        delay_rows=delay_rows,
        spacing=spacing,
        bs_position=o.numbers(bs_position, float, "--bs-position"),
        array=o.numbers(array, int, "--array"),
        user_antennas=user_antennas,
        carrier=carrier,
        bandwidth=bandwidth,
        spec_version=spec_version,
    )
    with progress_bar("generating") as update:
        target = streaming.Output(output, force, layout, on_progress=update)
        streaming.generate_file(chosen, samples, seed, precoders, subbands, target)


def corrupt(
    data: o.Data,
    output: o.Output,
    cnr: Annotated[str, Option(help="In dB. From several values or a range low:high, each sample draws one.")] = "10",
    noise: o.Noise = "gaussian",
    seed: o.FreshSeed = None,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    force: o.Force = False,
) -> None:
    """Add noise to channels, scaled to each sample's own power."""
    from ancinet import streaming

    with progress_bar("corrupting") as update:
        target = streaming.Output(output, force, on_progress=update)
        streaming.corrupt_file(data, streaming.Reading(key, axes, delay_rows), cnr, noise, seed, target)


def convert(
    data: o.Data,
    output: o.Output,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    like: o.Like = None,
    layout: o.Layout = "ancinet",
    precoders: o.Precoders = False,
    subbands: o.Subbands = 13,
    force: o.Force = False,
) -> None:
    """Turn any channel file into our layout, or ours back into theirs."""
    from ancinet import streaming

    with progress_bar("converting") as update:
        target = streaming.Output(output, force, layout, like, update)
        streaming.convert_file(data, streaming.Reading(key, axes, delay_rows), precoders, subbands, target)


def inspect(
    file: Annotated[str, Argument(help="A data, model or feedback file, or a shipped model's name.")],
    plot: Annotated[Path | None, Option(help="Draw samples and their delay and angle profiles here.")] = None,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    force: o.Force = False,
) -> None:
    """Say what a file holds, and how it would be read."""
    from ancinet import inspection

    facts, channels = inspection.describe(file, inspection.Reading(key, axes, delay_rows))
    if plot:
        from ancinet.evaluation.figures import data_figure, save_figure

        if channels is None:
            raise AncinetError(f"--plot draws channels, and {file} holds none")
        save_figure(data_figure(next(channels.chunks())), plot, force)
    for name, value in facts.items():
        print(f"{name:>16}  {value}")
