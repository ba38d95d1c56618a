"""The command that predicts moving users' channels."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ancinet.cli import options as o
from ancinet.cli.display import print_table, progress_bar
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag
from ancinet.sources.options import ReadOptions

if TYPE_CHECKING:
    from ancinet.prediction.comparison import MethodScore
    from ancinet.sources.base import Source


@o.offers(ReadOptions)
def predict(
    data: Annotated[str, Argument(help="A file or folder of estimates over time, or a scenario's name.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The file to write.")] = None,
    ahead: Annotated[int, Option(help="In reports. 0 removes noise from the present.")] = 1,
    method: Annotated[str, Option(help="Of what is written: doppler, hold, autoregression or wiener.")] = "doppler",
    clean: Annotated[str | None, Option(help="The clean channels, to score every method against.")] = None,
    noise_power: o.NoisePower = None,
    cnr: Annotated[
        float | None, Option(help="In dB: a file's own, if you know it; or what a scenario gets, 10 by default.")
    ] = None,
    samples: Annotated[int | None, Option("--samples", "-n", help="A scenario's users. [default: 50]")] = None,
    steps: Annotated[int | None, Option(help="A scenario's reports a user. [default: 24]")] = None,
    speed: Annotated[float | None, Option(help="Of a scenario's users, in km/h.")] = None,
    seed: o.Seed = 0,
    like: o.Like = None,
    force: o.Force = False,
    **reading: Any,
) -> None:
    """Predict each user's channel from its past estimates, or compare the methods that do."""
    from ancinet import streaming
    from ancinet.prediction import comparison, inputs
    from ancinet.prediction.predictor import Predictor, check_ahead
    from ancinet.sources.files.reader import open_channels
    from ancinet.sources.scenarios import check_options_apply, is_scenario

    predictor = Predictor(method)
    check_ahead(ahead)
    if output is None and (like or not (clean or is_scenario(data))):
        raise AncinetError("say where to write with -o, or only score the methods, with --clean and no --like")
    options = ReadOptions(**reading)
    drawn = inputs.Drawn(samples, steps, speed)
    with progress_bar("predicting") as update:
        target = streaming.Output(output, force, like=like, on_progress=update) if output else None
        truth: Source | None
        if is_scenario(data):
            _refuse({"clean": clean, "noise_power": noise_power}, "a file, not a scenario")
            check_options_apply(replace(options, interval=None), data, like)
            template = target.template(options) if target else None
            noisy, truth = inputs.open_scenario(data, options, drawn, cnr, seed)
        else:
            _refuse(drawn._asdict(), "a scenario, not a file")
            file, template = (
                streaming.open_input(data, options, target) if target else (open_channels(data, options), None)
            )
            noisy, truth = inputs.with_clean(file, clean, options)
            noisy = inputs.KnownNoiseSource(noisy, noise_power, cnr)
        scores = [] if truth is None else comparison.compare(noisy, truth, ahead, update)
        if target:
            target.write_as(noisy, (predictor.along(chunk, ahead) for chunk in noisy.chunks()), template)
    if scores:
        print(f"{noisy.users} users, reports {comparison.first_scored(noisy.steps, ahead) + 1} to {noisy.steps}")
        _print_scores(scores)


def _refuse(options: dict[str, Any], owner: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise AncinetError(f"{flag(name)} goes with {owner}")


def _print_scores(scores: "list[MethodScore]") -> None:
    from ancinet.evaluation.tables import Table

    rows = [[score.method, f"{score.nmse_db:.2f}", f"{score.sgcs:.3f}"] for score in scores]
    print_table(Table(["method", "NMSE dB", "SGCS"], rows))
