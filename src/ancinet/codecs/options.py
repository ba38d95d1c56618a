"""The options of the built-in codecs. Each codec names its own, so that any other is refused."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Annotated, Any

from ancinet.codecs.outside import parse_network_settings
from ancinet.core.errors import AncinetError, choose, whole_number
from ancinet.core.options import flag, refuse_together
from ancinet.csi.link import MAX_RANK, MAX_SUBBANDS

AUTO = "auto"  # the rank that the handset chooses
DEFAULT_RATIO = "1/16"
MAX_DENSE_WEIGHTS = 2**29
STARTS = "own", "random"
MODEL_ROLES = "init", "decoder", "teacher", "denoiser"  # the options that name another model


@dataclass(frozen=True)
class Settings:
    """How a model is used. None of these is stored in its file."""

    effort: Annotated[int | None, "How hard paths are searched for, from 1 to 4. [default: 3; 4 for precoder]"] = None
    alone: Annotated[bool, "Code each report of a moving user on its own, with no memory."] = False
    ahead: Annotated[int | None, "Send a prediction of the report this many later; 0 filters noise over time."] = None
    combination: Annotated[int | None, "Fix etype2's parameter combination, 1 to 8, or etype2-doppler's, 1 to 9."] = (
        None
    )
    intervals: Annotated[int | None, "etype2-doppler's N4, the steps a report: 1, 2, 4 or 8. [default: 4]"] = None
    precoders_a_subband: Annotated[int | None, "etype2's R, 1 or 2. [default: 2 above 19 precoders, or 1]"] = None
    mode: Annotated[str | None, "type1's mode on 48 ports or more, A or B. [default: A]"] = None
    rank: Annotated[
        str | int | None, "Code precoders of 1 to 4 layers, or auto for the handset's choice. [default: 1, or a file's]"
    ] = None
    subbands: Annotated[int | None, "Code precoders of this many subbands. [default: the model's own, or 13]"] = None
    snr: Annotated[Any, "The downlink's, in dB, for --rank auto and --rate; evaluate takes several. [default: 10]"] = (
        None
    )

    def __post_init__(self) -> None:
        if self.rank not in (None, AUTO):
            if str(self.rank) not in map(str, range(1, MAX_RANK + 1)):
                raise AncinetError(f"--rank must be 1 to {MAX_RANK}, or {AUTO}, got {self.rank}")
            object.__setattr__(self, "rank", int(str(self.rank)))  # the command line gives text
        if self.subbands is not None:
            whole_number(self.subbands, "--subbands", 1, MAX_SUBBANDS)


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class RatioOptions:
    ratio: Annotated[str | float | None, "Codeword numbers over channel numbers. [default: 1/16]"] = None

    def codeword_size(self, shape: tuple[int, int]) -> int:
        """How many real numbers a codeword has, for samples of `shape`."""
        ratio = DEFAULT_RATIO if self.ratio is None else self.ratio
        try:
            fraction = Fraction(ratio)
        except (TypeError, ValueError, ZeroDivisionError, OverflowError):
            raise AncinetError(f"the ratio must be a fraction such as 1/16, got {ratio}") from None
        reals = 2 * shape[0] * shape[1]
        size = round(fraction * reals)
        if fraction > 1 or size < 1:
            raise AncinetError(f"the ratio must be from 1/{reals} to 1, such as 1/16, got {ratio}")
        if size * reals > MAX_DENSE_WEIGHTS:
            raise AncinetError(
                f"{size} numbers from {reals} need over {MAX_DENSE_WEIGHTS:,} weights: lower --ratio or --delay-rows"
            )
        return size


@dataclass(frozen=True)
class NeuralOptions(RatioOptions):
    codec: Annotated[str | None, "What to train, such as crnet, stnet, klt or paths. [default: ancinet]"] = None
    network: Annotated[Any, "Your own network, as a class or as module:Class."] = None
    network_settings: Annotated[Any, "Keywords for the network's class, as in width=32,depth=2."] = None
    start: Annotated[str | None, "own: the best start that the network has. random: as built. [default: own]"] = None
    loss: Annotated[Any, "nmse, mse, sgcs, or your own function of (outputs, targets), as module:name."] = None
    optimiser: Annotated[Any, "Your own, made from the parameters, such as torch.optim:AdamW."] = None
    minutes: Annotated[float | None, "The budget of all stages together. [default: 10]"] = None
    epochs: Annotated[float | None, "The budget of each stage; a scenario's is 100,000 samples."] = None
    recipe: Annotated[Any, "fast, or paper."] = "fast"
    learning_rate: Annotated[float | None, "Adam's rate; the others move in proportion."] = None
    batch: Annotated[int | None, "Samples a step, over all processes. [default: 32, or up to 256 on a GPU]"] = None
    device: Annotated[Any, "cpu, cuda, cuda:N or mps. [default: a CUDA GPU if there is one]"] = None
    end_to_end: Annotated[bool, "Train all modules in one stage."] = False
    denoiser_only: Annotated[bool, "Spend the whole budget on the denoiser."] = False
    denoiser: Annotated[Any, "Reuse this model's denoiser, frozen."] = None
    decoder: Annotated[Any, "Train an encoder for this model's frozen decoder."] = None
    teacher: Annotated[Any, "Start from this model's decoder, and imitate its codewords."] = None
    init: Annotated[Any, "Fine-tune this model; a lower --ratio shortens its codeword."] = None
    bits: Annotated[int | None, "Train with the quantiser, at this budget an antenna, or a report of precoders."] = None
    quantiser: Annotated[str | None, "For precoders: 2-bit, or entropy. [default: 2-bit if --bits sets the size]"] = (
        None
    )

    def __post_init__(self) -> None:
        for name in "minutes", "epochs", "learning_rate":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise AncinetError(f"{flag(name)} must be a positive number, got {value}")
        if self.start is not None:
            choose(dict.fromkeys(STARTS), self.start, "start")
        object.__setattr__(self, "network_settings", parse_network_settings(self.network_settings) or None)
        refuse_together(self, ("minutes", "epochs"), ("end_to_end", "denoiser"))
        refuse_together(self, ("init", "start"), ("init", "network_settings"))
        for other in "end_to_end", "denoiser", "decoder", "teacher", "bits":
            refuse_together(self, (other, "denoiser_only"))


@dataclass(frozen=True)
class GroupOptions:
    """Those that only csinet-lstm takes."""

    group: Annotated[int | None, "Reports in a group of csinet-lstm. [default: 10, or all of a user's if fewer]"] = None
    first_ratio: Annotated[str | float | None, "Of a group's first report. [default: 40% of the group's numbers]"] = (
        None
    )
    width: Annotated[int | None, "Of csinet-lstm's LSTM; the paper's is a whole frame, 2048. [default: 128]"] = None
