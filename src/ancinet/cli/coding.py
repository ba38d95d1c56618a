"""Commands that use a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ancinet
from ancinet.cli import options as o
from ancinet.cli.display import print_table, progress_bar


def denoise(
    model: o.Model,
    data: o.Data,
    output: o.Output,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    like: o.Like = None,
    network: o.Network = None,
    force: o.Force = False,
) -> None:
    """Remove noise from channel estimates, without compressing them."""
    from ancinet import streaming

    with progress_bar("denoising") as update:
        target = streaming.Output(output, force, like=like, on_progress=update)
        streaming.denoise_file(ancinet.load(model, network), data, streaming.Reading(key, axes, delay_rows), target)


def encode(
    model: o.Model,
    data: o.Data,
    output: o.Output,
    bits: Annotated[int | None, Option(help="A hard cap for each sample. [default: float codewords]")] = None,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    network: o.Network = None,
    array: o.Array = None,
    combination: o.Combination = None,
    force: o.Force = False,
) -> None:
    """Turn noisy channel estimates into feedback, as the handset does."""
    from ancinet import streaming

    with progress_bar("encoding") as update:
        target = streaming.Output(output, force, on_progress=update)
        codec = ancinet.load(model, network, array=o.numbers(array, int, "--array"), combination=combination)
        streaming.encode_file(codec, data, streaming.Reading(key, axes, delay_rows), bits, target)


def decode(
    model: o.Model,
    feedback: Annotated[Path, Argument(help="A file that `encode` wrote.")],
    output: o.Output,
    like: o.Like = None,
    key: o.Key = None,
    axes: o.Axes = None,
    network: o.Network = None,
    force: o.Force = False,
) -> None:
    """Recover clean channels from feedback, as the base station does."""
    from ancinet import streaming

    with progress_bar("decoding") as update:
        target = streaming.Output(output, force, like=like, on_progress=update)
        streaming.decode_file(ancinet.load(model, network), feedback, streaming.Reading(key, axes), target)


def export(
    model: o.Model,
    output: o.Folder,
    int8: Annotated[bool, Option("--int8", help="Quantise weights and activations.")] = False,
    data: Annotated[
        str | None, Option(help="Clean channels for test vectors and --int8. [default: its scenario]")
    ] = None,
    key: o.Key = None,
    axes: o.Axes = None,
    delay_rows: o.DelayRows = None,
    network: o.Network = None,
    force: o.Force = False,
) -> None:
    """Write the handset's and the base station's halves as ONNX files."""
    codec = ancinet.load(model, network)
    for path in ancinet.export(
        codec, output, int8=int8, data=data, key=key, axes=axes, delay_rows=delay_rows, force=force
    ):
        print(path)


def models() -> None:
    """List the shipped models."""
    from ancinet.inspection import shipped_table

    print_table(shipped_table(), text_columns=4)
