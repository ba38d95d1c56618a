"""Choose a precoder network's quantiser and the length of its codeword, from --bits, --ratio and the models named."""

from typing import Any, NamedTuple

from ancinet.bitstream.precoder_quantisers import (
    ENTROPY,
    LEVEL_BITS,
    QUANTISERS,
    TWO_BIT,
)
from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.neural_precoder import LEAST_CODEWORD_BITS, NeuralPrecoderCodec
from ancinet.codecs.options import NeuralOptions
from ancinet.core.errors import AncinetError, choose, whole_number
from ancinet.csi.link import Link
from ancinet.networks.orientation import Orientation


class Codeword(NamedTuple):
    """Of one layer."""

    quantiser: str
    size: int  # numbers
    bits: int | None  # that it is trained for


def choose_codeword(options: NeuralOptions, link: Link, models: dict[str, NeuralPrecoderCodec]) -> Codeword:
    """`link` is that of the precoders, and `models` are those that training starts from, by role."""
    quantiser = _quantiser_name(options, models)
    bits = _codeword_bits(options.bits, link)
    size = _codeword_size(options, link, quantiser, bits, next(iter(models.values()), None))
    return Codeword(quantiser, size, bits)


def _quantiser_name(options: NeuralOptions, models: dict[str, NeuralPrecoderCodec]) -> str:
    """The one that was asked for, or a given model's, or 3GPP's where the budget alone sets the codeword."""
    if options.quantiser is not None:
        choose(QUANTISERS, options.quantiser, "quantiser")
    if "decoder" in models:
        own = models["decoder"].quantiser_name
        if options.quantiser not in (None, own):
            raise AncinetError(f"the --decoder model has the {own} quantiser, which cannot change")
        return own
    if options.quantiser:
        return options.quantiser
    if models:
        return next(iter(models.values())).quantiser_name
    return TWO_BIT if options.bits is not None and options.ratio is None else ENTROPY


def _codeword_bits(report_bits: int | None, link: Link) -> int | None:
    """What a layer has left for its codeword."""
    if report_bits is None:
        return None
    orientation_bits = Orientation(*link.panel.sizes).bits
    least = link.receivers * (orientation_bits + LEAST_CODEWORD_BITS)
    whole_number(report_bits, f"--bits at rank {link.receivers}", least, MAX_BITS)
    return report_bits // link.receivers - orientation_bits


def _codeword_size(options: NeuralOptions, link: Link, quantiser: str, bits: int | None, model: Any) -> int:
    sized_by_bits = bits is not None and quantiser == TWO_BIT
    if sized_by_bits and options.ratio is not None:
        raise AncinetError("the 2-bit quantiser's codeword follows from --bits: leave out --ratio")
    if options.ratio is None and model and not sized_by_bits:
        return model.codeword_size
    if options.ratio is not None or bits is None:
        return options.codeword_size(link.shape)
    size = bits // LEVEL_BITS
    reals = 2 * link.shape[0] * link.shape[1]
    if size > reals:
        raise AncinetError(f"--bits {options.bits} is over {LEVEL_BITS} bits for each of a layer's {reals} numbers")
    return size
