"""What a user says about their data: where it lies in a file, and what link it came from."""

from dataclasses import dataclass
from typing import Annotated, Any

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


@dataclass(frozen=True)
class ScenarioOptions:
    """The settings of the scenarios. Each takes those that its channel model has."""

    num_antennas: Annotated[int | None, "Antennas in the linear array (COST 2100). [default: 32]"] = None
    num_subcarriers: Annotated[int | None, "[default: 1024, or 52 resource blocks for 3GPP]"] = None
    delay_rows: Annotated[int | None, "Delay rows to keep. [default: 32, or all for 3GPP]"] = None
    spacing: Annotated[float | None, "Between antennas, in wavelengths. [default: 0.5]"] = None
    bs_position: Annotated[tuple[float, float] | None, "The base station's x,y in metres (COST 2100)."] = None
    array: Annotated[str | tuple[int, int, int] | None, "Columns,rows,polarisations (3GPP). [default: 8,2,2]"] = None
    user_antennas: Annotated[int | None, "Antennas of a user (3GPP). [default: 4]"] = None
    carrier: Annotated[float | None, "In Hz (3GPP). [default: 2e9]"] = None
    bandwidth: Annotated[float | None, "In Hz (3GPP). [default: 9.36e6]"] = None
    spec_version: Annotated[str | None, "Of TR 38.901. [default: 16.1]"] = None
    steps: Annotated[int | None, "Move each user, and draw this many reports of it."] = None
    interval: Annotated[float | None, "Seconds between reports, with --steps. [default: 0.01, or 0.005 for 3GPP]"] = (
        None
    )
    speed: Annotated[float | None, "In km/h, with --steps. [default: 3; for 3GPP, 3 indoors and 30 outdoors]"] = None


@dataclass(frozen=True)
class PrecoderOptions:
    """Which precoders a codec of precoders learns from."""

    rank: Annotated[int | None, "Learn precoders, of this many layers: 1 to 4. [default: 1, or a file's]"] = None
    subbands: Annotated[int | None, "Of the precoders that are made of channels. [default: 13]"] = None


@dataclass(frozen=True)
class PairOptions:
    """How training pairs are made of the data."""

    cnr: Annotated[Any, "In dB: values, a range low:high, or inf. [default: -5:30]"] = None
    noise: Annotated[str, "gaussian, laplacian, impulsive or multiplicative."] = "gaussian"
    seed: Annotated[int, "The same seed gives the same result."] = 0
    val: Annotated[Any, "Validation channels. [default: some users are held out]"] = None
    samples: Annotated[int | None, "Train on a fixed set of this many users."] = None
    fixed_noise: Annotated[bool, "Draw each sample's noise once; no augmentation."] = False
    noisy: Annotated[Any, "Measured estimates that pair with the clean channels."] = None
    noisy_only: Annotated[bool, "The data is noisy, and has no clean version."] = False

    @property
    def has_white_noise(self) -> bool:
        """Whether the inputs are known to have it."""
        return self.noise == "gaussian" and self.noisy is None
