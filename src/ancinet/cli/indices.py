"""The command that shows a codebook's feedback as the standard's indices."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

import ancinet
from ancinet.cli import options as o
from ancinet.core.errors import AncinetError

USERS_AT_ONCE = 1024


def indices(
    model: Annotated[str, Argument(help="etype2, etype2-doppler or type1.")],
    feedback: Annotated[Path, Argument(help="A file that `encode` wrote.")],
    output: o.Output,
    force: o.Force = False,
) -> None:
    """Write a codebook's reports as the indices of TS 38.214, in JSON."""
    from ancinet.bitstream.feedback_file import FeedbackFile
    from ancinet.codecs.codebooks.base import CodebookCodec
    from ancinet.core.atomic import atomic_output

    codec = ancinet.load(model)
    if not isinstance(codec, CodebookCodec):
        raise AncinetError(f"only the standard's codebooks have indices, and {model} is not one")
    chunks = FeedbackFile(feedback).chunks(USERS_AT_ONCE)
    reports = (report for chunk in chunks for report in codec.indices(chunk))
    with atomic_output(output, force) as scratch, scratch.open("w") as file:
        # One list with a report on each line, written as they come.
        file.write("[")
        for number, report in enumerate(reports):
            file.write(",\n" if number else "\n")
            file.write(json.dumps(report))
        file.write("\n]\n")
