"""Write channels in our layout, in the CsiNet layout, or the way another file holds its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ancinet.core.arrays import Channels, Shape, chunk_rows, describe_shape
from ancinet.core.atomic import PathLike, atomic_output
from ancinet.core.errors import AncinetError, choose
from ancinet.core.threads import spans
from ancinet.csi import transforms as angular_delay
from ancinet.sources.files import csinet
from ancinet.sources.files.layout import OWN_AXES, SAMPLE_AXES, Layout
from ancinet.sources.files.reader import ChannelFile
from ancinet.sources.files.sinks import Pieces, Target, container_kind, write_array

LAYOUTS = {"ancinet": False, "csinet": True}


def write_channels(
    path: PathLike,
    chunks: Iterable[Channels],
    count: int,
    shape: Shape,
    *,
    force: bool = False,
    layout: str = "ancinet",
    like: ChannelFile | None = None,
    window_start: int = 0,
    axes: str = OWN_AXES,
) -> None:
    """Write `count` samples of `shape` atomically, in the container that the name's suffix stands for.

    With `like`, they go back to that file's domain and axes, their first row at its delay row `window_start`.
    """
    kind, as_csinet = container_kind(Path(path)), choose(LAYOUTS, layout, "layout")
    if not count:
        raise AncinetError("there are no samples to write")
    if as_csinet and like is not None:
        raise AncinetError("pass --layout or --like, not both")
    if like is not None:
        _check_fits(like, shape)
        kind = like.container.kind if kind == "mat" and like.container.kind == "mat73" else kind
    if as_csinet or (like is not None and like.is_csinet):
        target = Target(kind, csinet.KEY, (count, 2 * shape[0] * shape[1]), np.dtype(np.float32))
        pieces = _csinet_pieces(map(csinet.normalise, chunks) if as_csinet else chunks)
    elif like is None:
        plan = Layout(tuple(axes.split(",")), (count, *shape))
        target = Target(kind, "channels", plan.shape, np.dtype(np.complex64), axes)
        pieces = _pieces(plan, chunks)
    else:
        plan = like.layout.holding(count)
        target = _target_like(like, kind, plan)
        pieces = _pieces(plan, _restore(chunks, like, window_start))
    with atomic_output(path, force) as scratch:
        write_array(scratch, target, pieces)


def _check_fits(like: ChannelFile, shape: Shape) -> None:
    if like.shape[1] != shape[1] or like.total_rows < shape[0]:
        theirs = describe_shape(like.layout.sample_shape)
        raise AncinetError(f"channels of {describe_shape(shape)} do not fit {like.path}, whose samples are {theirs}")


def _target_like(like: ChannelFile, kind: str, plan: Layout) -> Target:
    # At least single precision: recovered channels may fall outside the range of a narrower type.
    dtype = np.result_type(like.variable.dtype.newbyteorder("="), np.float32)
    key = like.key if kind == like.container.kind and not kind.startswith("mat") else like.key.replace("/", ".")
    long_names = [name for name, size in zip(plan.names, plan.shape, strict=True) if size > 1]
    leading = [name for name in SAMPLE_AXES for _ in range(long_names.count(name))]
    in_order = long_names[: len(leading)] == leading
    target = Target(kind, key.split(".")[-1] if kind.startswith("mat") else key, plan.shape, dtype, in_order=in_order)
    return replace(target, axes=like.container.axes)


def _restore(chunks: Iterable[Channels], like: ChannelFile, window_start: int) -> Iterator[np.ndarray]:
    for chunk in chunks:
        for span in spans(len(chunk), chunk_rows(like.layout.sample_shape)):
            whole = angular_delay.widen(chunk[span], window_start, like.total_rows)
            yield angular_delay.to_antenna_frequency(whole, *like.transforms)


def _pieces(plan: Layout, chunks: Iterable[np.ndarray]) -> Pieces:
    start = 0
    for chunk in chunks:
        for box in plan.boxes(start, start + len(chunk)):
            count = plan.samples_in(box)
            yield box, plan.from_samples(chunk[:count], box)
            chunk, start = chunk[count:], start + count


def _csinet_pieces(chunks: Iterable[np.ndarray]) -> Pieces:
    start = 0
    for chunk in chunks:
        yield (slice(start, start + len(chunk)), slice(None)), csinet.to_rows(chunk)
        start += len(chunk)
