"""The constants and tables that a decoder needs for one link."""

from collections.abc import Sequence

import numpy as np

from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.base import Codec
from ancinet.codecs.path_site import PathSite
from ancinet.codecs.paths import PathCodec
from ancinet.codecs.precoder import PrecoderCodec
from ancinet.csi.link import Link
from ancinet.deployment.files import as_parts
from ancinet.deployment.paths.formats import Arrays
from ancinet.multipath.channel_kernels import NO_FLAG
from ancinet.multipath.coder import PathCoder
from ancinet.multipath.levels import trellis_tables
from ancinet.multipath.precoder_coder import PrecoderCoder


def of_channels(codec: PathCodec, link: Link) -> Arrays:
    """By the names of docs/path-payload.md."""
    layout = codec.layout(link, MAX_BITS)
    coder = layout.coders[0]
    antenna_gains = coder.frame.antenna_gains
    if antenna_gains is None:
        antenna_gains = np.ones(link.panel.ports, np.complex64)
    arrays = _of_paths(codec, link, layout.coders) | {
        "has_residuals": coder.has_residuals,
        "flag_bits": layout.flag_bits,
        "is_null": np.isin(np.arange(link.band.subcarriers), link.band.nulls),
        "antenna_gains": as_parts(antenna_gains),
        "trellis_counts": trellis_tables()[0],
    }
    if codec.trained and layout.flag_bits != NO_FLAG:
        arrays |= _of_linear_codec(codec.trained, link, layout.flag_bits)
    return arrays


def of_precoders(codec: PrecoderCodec, link: Link) -> Arrays:
    """By the names of docs/path-payload.md."""
    return _of_paths(codec, link, [codec.coder_on(link)])


def _of_paths(codec: Codec, link: Link, coders: Sequence[PathCoder | PrecoderCoder]) -> Arrays:
    """`coders` has one for each variant. They differ only in the delay axis, and in what codes positions."""
    space = coders[0].space
    tables = coders[0].tables
    return {
        "holds_precoders": link.holds_precoders,
        "least_bits": codec.least_bits(link),
        "usual_bits": codec.usual_bits(link),
        "receivers": link.receivers,
        "polarisations": link.panel.polarisations,
        "planes": space.planes,
        "axes": space.axes,
        "variants": len(coders),
        "sizes": space.sizes,
        "periods": [coder.space.periods for coder in coders],
        "spans": [coder.space.spans for coder in coders],
        "origins": [coder.space.origins for coder in coders],
        "anchored": [coder.tables.anchored for coder in coders],
        "cells": [coder.tables.cells for coder in coders],
        "first_rings": tables.first_rings,
        "class_counts": tables.classes,
        "kind_counts": tables.kinds,
        "parent_counts": tables.parents,
        "position_counts": _stacked([coder.tables.positions for coder in coders]),
        "phase_counts": tables.phases,
        "level_counts": tables.levels,
    }


def _stacked(tables: list[np.ndarray]) -> np.ndarray:
    """Tables [axis, kind, strength, entry] along a new first axis. A shorter one repeats its last entry."""
    longest = max(table.shape[-1] for table in tables)
    paddings = [[(0, 0), (0, 0), (0, 0), (0, longest - table.shape[-1])] for table in tables]
    return np.stack([np.pad(table, padding, "edge") for table, padding in zip(tables, paddings, strict=True)])


def _of_linear_codec(site: PathSite, link: Link, flag_bits: int) -> Arrays:
    linear = site.linear
    quantiser = linear.quantiser
    window = linear.window(link)
    arrays = {
        "linear_least_bits": flag_bits + linear.least_bits(link),
        "linear_start_bits": window.bits,
        "linear_starts": window.choices,
        "linear_rows": linear.shape[0],
        "linear_size": quantiser.size,
        "linear_classes": len(quantiser.spreads),
        "linear_rotates": len(quantiser.axes) > 0,
        "linear_spreads": quantiser.spreads,
        "linear_counts": quantiser.tables,
        "linear_gain": quantiser.gain,
        "linear_mean": quantiser.mean,
        "linear_components": as_parts(linear.components.reshape(-1, *linear.shape)),
    }
    if len(quantiser.axes):
        arrays["linear_axes"] = quantiser.axes.astype(np.float32)
    return arrays
