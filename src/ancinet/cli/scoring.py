"""Commands that score models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ancinet
from ancinet.cli import options as o
from ancinet.cli.display import print_table, progress_bar
from ancinet.codecs.options import Settings
from ancinet.comparison.options import CompareOptions, NetworkOptions
from ancinet.core.errors import AncinetError, choose
from ancinet.evaluation.options import TimeOptions
from ancinet.sources.options import ReadOptions, ScenarioOptions

Label = Annotated[list[str] | None, Option(metavar="NAME=TEXT", help="Call a model by another name. Once for each.")]


@o.offers(TimeOptions, Settings, ReadOptions, ScenarioOptions)
def evaluate(
    models: Annotated[list[str] | None, Argument(help="Shipped names or model files.")] = None,
    data: Annotated[
        str | None, Option(help="Clean channels: a file or a scenario. [default: the model's scenario]")
    ] = None,
    cnr: Annotated[str | None, Option(help="In dB: 0,10,20 or low:high:step or inf. [default: 10]")] = None,
    bits: Annotated[
        str | None, Option(help="Budgets for a report, such as 128,256. [default: float codewords]")
    ] = None,
    noise: o.Noise = "gaussian",
    samples: Annotated[int | None, Option("--samples", "-n", help="Users. [default: a whole file, or 2000]")] = None,
    seed: o.Seed = 0,
    denoisers: Annotated[bool, Option("--denoisers", help="Also score each model's denoiser alone.")] = False,
    rate: Annotated[bool, Option("--rate", help="Also score the downlink rate; for precoders, throughput.")] = False,
    users: Annotated[int | None, Option(help="How many are served together, with --rate. [default: 4]")] = None,
    baseline: Annotated[str | None, Option(help="Give the others' gain in sum throughput over this model.")] = None,
    precoders: Annotated[bool, Option("--precoders", help="Score the SGCS of the recovered precoders.")] = False,
    noisy: Annotated[str | None, Option(help="Measured estimates to use instead of adding noise.")] = None,
    recovered: Annotated[str | None, Option(help="Score this output of another tool against --data.")] = None,
    full_band: Annotated[
        str | None, Option(help="Score ρ against this file's HF_all, as the CsiNet papers do.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    csv: Annotated[Path | None, Option(help="Write every score here.")] = None,
    latex: Annotated[Path | None, Option(help="Write the table here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the scores here: .pdf, .png or .svg.")] = None,
    against: Annotated[
        str | None,
        Option(help="For --plot: time, age, ahead, speed, bits, cnr, snr, ratio or model. [default: what varies]"),
    ] = None,
    title: Annotated[str | None, Option(help="Of the figure.")] = None,
    label: Label = None,
    network: o.Network = None,
    device: o.Device = None,
    force: o.Force = False,
    **options: Any,
) -> None:
    """Score models over CNRs and budgets, all on the same noise."""
    from ancinet.core.atomic import check_distinct, check_output, write_bytes
    from ancinet.evaluation import score_tables

    check_distinct({"--csv": csv, "--latex": latex, "--plot": plot})
    for path in filter(None, (csv, latex)):
        check_output(path, force)
    if plot:
        from ancinet.evaluation import figures

        figures.check_figure_path(plot, force)
    if title is not None and plot is None:
        raise AncinetError("--title is that of a figure: give --plot too")
    if against is not None:
        _check_against(against, plot, options)
    with progress_bar("scoring") as update:
        scores = ancinet.evaluate(
            models or (),
            data,
            cnr=cnr,
            bits=o.numbers(bits, int, "--bits"),
            noise=noise,
            samples=samples,
            seed=seed,
            denoisers=denoisers,
            rate=rate,
            users=users,
            baseline=baseline,
            precoders=precoders,
            noisy=noisy,
            recovered=recovered,
            full_band=full_band,
            label=label,
            network=network,
            device=device,
            on_progress=update,
            **options,
        )
    # Files first, so that a closed pipe does not lose the scores.
    if csv:
        write_bytes(csv, score_tables.full_table(scores).csv().encode(), force)
    if latex:
        write_bytes(latex, score_tables.readable_table(scores).latex().encode(), force)
    if plot:
        figures.save_figure(figures.score_figure(scores, against, title), plot, force)
    if json:
        print(score_tables.as_json(scores))
    else:
        print_table(score_tables.readable_table(scores))
        notes = [f"{scores[0].samples} users", "± is the 95% interval"]
        if scores[0].noise:
            notes.append(f"{noise} noise")
        if scores[0].warm_up:
            notes.append(f"means are from report {scores[0].warm_up + 1} on")
        if scores[0].users:
            notes.append(f"throughput is in bit/s/Hz, and its sum is over {scores[0].users} users")
        print("; ".join(notes))


def _check_against(against: str, plot: Path | None, options: dict[str, Any]) -> None:
    """Refuse, before any scoring, an axis that the options alone rule out."""
    from ancinet.evaluation.figures import AGAINST

    choose(AGAINST, against, "axis for --against")
    if plot is None:
        raise AncinetError("--against chooses the axis of a figure: give --plot too")
    if against in ("age", "ahead", "speed") and options[against] is None:
        raise AncinetError(f"--against {against} needs values to draw: give --{against}")


@o.offers(CompareOptions, NetworkOptions, ReadOptions, ScenarioOptions)
def compare(
    output: o.Folder,
    data: Annotated[str, Option("--data", "--train", help="Clean channels: a file or a scenario.")] = "indoor",
    label: Label = None,
    force: Annotated[bool, Option("--force", help="Train again what was made with other settings or code.")] = False,
    **options: Any,
) -> None:
    """Train methods on equal budgets over ratios and seeds, and write a paper's table. Run it again to resume."""
    from ancinet.comparison.silence import silenced
    from ancinet.evaluation import fairness

    # The table's notes say what is unfair.
    with progress_bar("comparing") as update, silenced(fairness.log):
        comparison = ancinet.compare(None, data, output=output, label=label, force=force, on_progress=update, **options)
    print(comparison)
    print(f"wrote table.tex, table.csv, runs.csv, figure.pdf and figure.png in {output}")


def demo(
    output: Annotated[Path | None, Option("--output", "-o", help="The picture. [default: ancinet-demo.png]")] = None,
    paths: Annotated[bool, Option(help="Whether to score the path codec too.")] = True,
    force: o.Force = False,
) -> None:
    """Run the whole job on the shipped models, and save a picture of it."""
    from ancinet.evaluation import demo, figures

    picture = output or demo.free_picture_name(force)
    figures.check_figure_path(picture, force)
    with progress_bar("scoring") as update:
        table = demo.demo_table(paths, update)
    figures.save_figure(demo.demo_figure(), picture, force)
    print_table(table)
    print(f"{demo.SAMPLES} generated indoor channels; the picture is {picture}")


@o.offers(ReadOptions)
def reproduce(
    output: o.Folder,
    budget: Annotated[str, Option(help="smoke (two minutes), default (under an hour) or paper.")] = "default",
    train: Annotated[str, Option("--train", "--data", help="Training channels: a file or a scenario.")] = "indoor",
    val: Annotated[str | None, Option(help="Validation channels. [default: a part is held out]")] = None,
    test: Annotated[str | None, Option(help="Test channels; needed with a training file.")] = None,
    network: Annotated[str | None, Option(help="Add your own network, as module:Class, to the comparison.")] = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    force: Annotated[bool, Option("--force", help="Start again in a folder that other settings filled.")] = False,
    **reading: Any,
) -> None:
    """Make the paper's figures and tables, and more, as one report. Run it again to resume."""
    from ancinet.reproduction.run import reproduce
    from ancinet.reproduction.study import Settings as Study

    settings = Study(budget, train, val, test, network, seed, ReadOptions(**reading), device)
    with progress_bar("reproducing") as update:
        print(reproduce(output, settings, force, update))
