"""Whatever `decode` is given, as reports. Bare payloads, as they come off the air, are made into reports again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ancinet.bitstream.reports import Payload, Reports, untrimmed
from ancinet.core.errors import AncinetError
from ancinet.csi.link import Link

if TYPE_CHECKING:
    from ancinet.codecs.base import Codec

BYTES = bytes, bytearray, memoryview  # what a payload may come as


def reports_of(codec: "Codec", feedback: Any, bits: int | None, link: Link | None) -> Reports:
    """`feedback` as the reports that `codec` makes of `bits` bits on `link`. Reports know both for themselves."""
    if not isinstance(feedback, Reports):
        is_several = isinstance(feedback, Iterable) and not isinstance(feedback, BYTES)
        return _from_payloads(codec, list(feedback) if is_several else [feedback], bits, link)
    if bits not in (None, feedback.bits) and codec.payload_bits(bits, feedback.link) != feedback.bits:
        raise AncinetError(f"this feedback has {feedback.bits or 'no'} bits a report, not {bits}")
    if link not in (None, feedback.link):
        raise AncinetError("this feedback was made on another link")
    return feedback


def _from_payloads(codec: "Codec", payloads: list[Any], bits: int | None, link: Link | None) -> Reports:
    if not all(isinstance(each, BYTES) for each in payloads):
        raise AncinetError("decode takes feedback, one payload as bytes, or a list of payloads")
    is_plain = link is None
    for known in (each for each in payloads if isinstance(each, Payload)):
        if known.follows_others:
            raise AncinetError("these payloads build on one another: give them in turn to an ancinet.BaseStation")
        link = link or known.link
        bits = known.bits if bits is None else bits
        if codec.payload_bits(bits, known.link) != (known.bits or codec.payload_bits(None, known.link)):
            raise AncinetError(f"a payload was made with {known.bits or 'no budget of'} bits, not {bits}")
        if known.link and link and codec.coded_link(link) != known.link:
            raise AncinetError("these payloads were not all made on this link")
    if bits is None and not codec.trims_payloads and codec.default_bits is None:
        raise AncinetError("bare payloads need the `bits` that they were made with")
    form = codec.empty_reports(codec.coded_link(link) if link else codec.bare_link(), bits)
    if form.period > 1:
        raise AncinetError(f"a report of {codec.name} spans {form.period} steps: give bare payloads to a BaseStation")
    if any(isinstance(each, Payload) and bool(each.ranks) != bool(form.ranks) for each in payloads):
        raise AncinetError("bare payloads need a model that is loaded with the `rank` that they were made with")
    width = form.rows.shape[2]
    contents = [untrimmed(bytes(each), width) if form.trimmed else bytes(each) for each in payloads]
    if not all(content is not None and len(content) == width for content in contents):
        raise AncinetError("bare payloads have ⌈bits / 8⌉ bytes each, and need the `bits` that they were made with")
    rows = np.frombuffer(bytearray().join(filter(None, contents)), np.uint8).reshape(len(contents), 1, width)
    return replace(form, rows=rows, is_plain=is_plain)
