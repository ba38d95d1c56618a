"""A conformance vector: what the decoder's own functions give at each step, by the names of docs/path-payload.md."""

from typing import Any

import numpy as np

from ancinet.bitstream import quantiser_kernels, sharing
from ancinet.bitstream import range_coder as rc
from ancinet.codecs.path_channels import Layout
from ancinet.codecs.path_site import PathSite
from ancinet.codecs.paths import PathCodec
from ancinet.codecs.precoder import PrecoderCodec
from ancinet.csi.link import Link
from ancinet.deployment.files import as_parts
from ancinet.deployment.paths.cases import Case
from ancinet.deployment.paths.formats import Arrays
from ancinet.deployment.paths.interpreter import widened
from ancinet.deployment.paths.trace import Trace
from ancinet.multipath import channel_kernels, records, residual, residual_kernels, syntax
from ancinet.multipath.coder import PathCoder
from ancinet.multipath.geometry import MAX_AXES, POLAR_PLANES, Space
from ancinet.multipath.records import PathSets


def of_channel(codec: PathCodec, link: Link, case: Case) -> Arrays:
    layout = codec.layout(link, case.bits)
    variants, payloads = sharing.split_payloads(case.report[None], layout.variant_bits, 1, case.bits)
    is_linear = PathSite.is_linear(payloads, layout.flag_bits)[0]
    vector = _input(case) | {"variant": variants[0], "is_linear": is_linear}
    if codec.trained and is_linear:
        vector |= _of_linear_payload(codec.trained, link, layout, payloads)
    else:
        vector |= _of_path_payload(layout.coders[variants[0]], payloads, layout.own_bits)
    decoded = codec.decode_reports(case.report[None], case.bits, link)
    vector["channel"] = as_parts(decoded.values[0, 0])
    if case.framed is not None:  # this one vector runs from the bytes on the air to a plain array
        vector["delay_rows"] = as_parts(decoded.plain)
    return vector


def of_precoders(codec: PrecoderCodec, link: Link, case: Case) -> Arrays:
    coder = codec.coder_on(link)
    trace = Trace()
    parsed = trace.run(records.new_records, coder.space)
    reader = trace.run(rc.start, rc.READ, case.report)
    trace.run(syntax.code_paths, reader, coder.space, widened(coder.tables), parsed, case.bits)
    vector = _input(case) | {"symbols": trace.symbols}
    vector |= _of_paths(trace, coder.space, parsed, coder.paths(case.report[None], case.bits))
    return vector | {"precoders": as_parts(codec.decode_reports(case.report[None], case.bits, link).values[0, 0])}


def _input(case: Case) -> Arrays:
    arrays = {"bits": case.bits, "report": case.report}
    if case.framed is not None:
        arrays["framed"] = case.framed
    return arrays


def _of_path_payload(coder: PathCoder, payloads: np.ndarray, bits: int) -> Arrays:
    """`payloads` is one payload, uint8 [1, byte]."""
    paths, _, have_residuals = coder.read(payloads, bits)
    form = coder.form(bits)
    trace = Trace()
    starts = trace.calls_of(channel_kernels.code_start)
    settings = coder.space, widened(coder.tables), form
    of_residual = {}
    if have_residuals[0]:
        of_residual = _residual_integers(trace, settings, payloads[0])
        image = residual.read(coder.space, coder.tables, form, payloads[0])
        of_residual["residual"] = _by_axis(coder.space, image)
    else:
        reader = trace.run(rc.start, rc.READ, payloads[0])
        blank = trace.run(records.new_records, coder.space)
        trace.run(channel_kernels.code_start, reader, *settings, 0.0, 0, blank, False)
    start = starts[0].result
    *_, parsed, _ = starts[0].arguments  # the records, which that call has filled
    step = round(start.octave * trace.run(channel_kernels.steps_per_octave, bits))
    header = {"symbols": trace.symbols, "step": step, "has_residual": start.has_residual}
    return header | _of_paths(trace, coder.space, parsed, paths) | of_residual


def _of_paths(trace: Trace, space: Space, parsed: np.ndarray, paths: PathSets) -> Arrays:
    """`parsed` are the records [path, field] of the one report in `paths`."""
    count = paths.counts[0]
    parsed = parsed[:count]
    coefficients = np.empty((count, space.planes))
    for record, coefficient in zip(parsed, coefficients, strict=True):
        trace.run(records.coefficient_of, space.planes, record, coefficient)
    vector = {
        "paths": count,
        "classes": parsed[:, syntax.CLASS],
        "rings": parsed[:, syntax.RING],
        "kinds": parsed[:, syntax.KIND],
        "parents": parsed[:, syntax.PARENT],
        "places": parsed[:, syntax.POSITION : syntax.POSITION + MAX_AXES],
    }
    if space.planes > POLAR_PLANES:
        vector["levels"] = parsed[:, syntax.LEVEL :]
    else:
        vector["splits"] = parsed[:, syntax.SPLIT]
        vector["phases"] = parsed[:, syntax.PHASE : syntax.PHASE + space.planes // 2]
    return vector | {
        "positions": paths.positions[0, :count],
        "coefficients": coefficients,
        "gains": paths.gains[0, :count],
        "image": _by_axis(space, records.images_of(space, paths)),
    }


def _residual_integers(trace: Trace, settings: tuple[Any, ...], payload: np.ndarray) -> Arrays:
    """Read all of `payload` under `trace`. `settings` are its space, tables and format."""
    decodes = trace.calls_of(residual_kernels.decode)
    tables = trace.calls_of(quantiser_kernels.table_of)
    steps = trace.calls_of(quantiser_kernels.step_size)
    levels = trace.calls_of(quantiser_kernels.code_level)
    trace.run(residual.read, *settings, payload)
    space, _, _, profile, *_ = decodes[0].arguments
    is_sent = np.array([call.result > 0 for call in tables])
    of_paths = len(levels) - is_sent.sum()  # the paths' levels come first
    by_number = np.zeros(len(is_sent), np.int64)
    by_number[is_sent] = [call.result for call in levels[of_paths:]]
    return {
        "residual_scale": profile.header[residual_kernels.SCALE],
        "residual_depth": profile.header[residual_kernels.DEPTH],
        "residual_delays": profile.delays,
        "residual_beams": profile.beams,
        "residual_step": steps[0].arguments[0],
        "residual_levels": _by_axis(space, by_number),
    }


def _of_linear_payload(site: PathSite, link: Link, layout: Layout, payloads: np.ndarray) -> Arrays:
    """`payloads` is one payload, uint8 [1, byte]."""
    quantiser = site.linear.quantiser
    start_bits = site.linear.window(link).bits
    bits = layout.own_bits - layout.flag_bits
    _, payloads = sharing.split_payloads(payloads, layout.flag_bits, 1, layout.own_bits)
    starts, by_antenna = sharing.split_payloads(payloads, start_bits, link.receivers, bits)
    share = sharing.share_of(bits, start_bits, link.receivers)
    headers, levels = quantiser.parse(by_antenna, share)
    trace = Trace()
    trace.run(quantiser_kernels.unpack, quantiser.kernel_model(share), by_antenna, headers.copy(), levels.copy())
    codewords, _ = quantiser.unpack(by_antenna, share)
    return {
        "symbols": trace.symbols,
        "linear_start": starts[0],
        "linear_headers": headers,
        "linear_levels": levels,
        "linear_codewords": codewords,
    }


def _by_axis(space: Space, image: np.ndarray) -> np.ndarray:
    """One image as [delay, elevation, plane, azimuth]."""
    delays, azimuths, elevations = space.sizes
    return image.reshape(delays, elevations, space.planes, azimuths)
