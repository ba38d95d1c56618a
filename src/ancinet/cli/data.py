"""Commands on channel files."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ancinet
from ancinet.cli import options as o
from ancinet.cli.display import progress_bar
from ancinet.core.errors import AncinetError
from ancinet.sources.options import ReadOptions, ScenarioOptions


@o.offers(ScenarioOptions)
def generate(
    scenario: Annotated[str, Argument(help="indoor, outdoor, outdoor-nlos, uma, umi or cdl-c.")],
    output: o.Output,
    samples: Annotated[int, Option("--samples", "-n", help="How many to draw.")] = 1000,
    seed: o.FreshSeed = None,
    precoders: o.Precoders = False,
    rank: o.Rank = None,
    subbands: o.Subbands = None,
    layout: o.Layout = "ancinet",
    force: o.Force = False,
    **settings: Any,
) -> None:
    """Draw clean channels from a scenario."""
    from ancinet import streaming
    from ancinet.sources.derived import precoders_wanted

    chosen = ancinet.scenario(scenario, **settings)
    with progress_bar("generating") as update:
        target = streaming.Output(output, force, layout, on_progress=update)
        streaming.generate_file(chosen, samples, seed, precoders_wanted(precoders, subbands, rank), target)


@o.offers(ReadOptions)
def corrupt(
    data: o.Data,
    output: o.Output,
    cnr: Annotated[str, Option(help="In dB. From several values or a range low:high, each user draws one.")] = "10",
    noise: o.Noise = "gaussian",
    seed: o.FreshSeed = None,
    like: o.Like = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Add noise to channels, scaled to each report's own power."""
    from ancinet import streaming

    with progress_bar("corrupting") as update:
        target = streaming.Output(output, force, like=like, on_progress=update)
        streaming.corrupt_file(data, ReadOptions(**reading), cnr, noise, seed, target)


@o.offers(ReadOptions)
def convert(
    data: o.Data,
    output: o.Output,
    like: o.Like = None,
    layout: o.Layout = "ancinet",
    precoders: o.Precoders = False,
    rank: o.Rank = None,
    subbands: o.Subbands = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Turn any channel file into our layout, or ours back into theirs."""
    from ancinet import streaming
    from ancinet.sources.derived import precoders_wanted

    with progress_bar("converting") as update:
        target = streaming.Output(output, force, layout, like, update)
        streaming.convert_file(data, ReadOptions(**reading), precoders_wanted(precoders, subbands, rank), target)


@o.offers(ReadOptions)
def inspect(
    file: Annotated[str, Argument(help="A data, model or feedback file, or a shipped model's name.")],
    plot: Annotated[Path | None, Option(help="Draw samples and their delay and angle profiles here.")] = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Say what a file holds, and how it would be read."""
    from ancinet import inspection

    facts, channels = inspection.describe(file, ReadOptions(**reading))
    if plot:
        from ancinet.evaluation.channel_figures import data_figure
        from ancinet.evaluation.figures import save_figure

        if channels is None:
            raise AncinetError(f"--plot draws channels, and {file} holds none")
        save_figure(data_figure(next(channels.chunks()).plain), plot, force)
    for name, value in facts.items():
        print(f"{name:>16}  {value}")
