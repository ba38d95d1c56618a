"""What a user says about their data: where it lies in a file, and what link it came from."""

from dataclasses import dataclass
from typing import Annotated

AXES_HELP = (
    "The array's axes in order, from: sample, time, rx, layer, subcarrier, subband, delay, antenna, port, angle, "
    "column, row, polarisation, part."
)


@dataclass(frozen=True)
class ReadOptions:
    """Every function and command that reads channels takes these."""

    key: Annotated[str | None, "The variable: a name, a path through cells and structs, or two variables."] = None
    axes: Annotated[str | None, AXES_HELP] = None
    array: Annotated[str | tuple[int, int, int] | None, "The base station's array: columns,rows,polarisations."] = None
    port_order: Annotated[str | None, "Of one antenna axis, slowest first. [default: polarisation,column,row]"] = None
    subcarrier_order: Annotated[str | None, "ascending, or fft where DC comes first. [default: ascending]"] = None
    null_subcarriers: Annotated[
        str | tuple[int, ...] | None, "Those that hold no channel, by their index in the file: 0-3,32."
    ] = None
    interval: Annotated[float | None, "Seconds between one user's reports."] = None
    delay_rows: Annotated[int | None, "Delay rows to keep, or that a new model takes. [default: no cut]"] = None
