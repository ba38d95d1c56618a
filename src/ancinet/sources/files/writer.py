"""Write channels or precoders in our layout, in the CsiNet layout, or the way another file holds its own."""

import json
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ancinet.core.arrays import chunk_rows, describe_shape
from ancinet.core.atomic import PathLike, atomic_output
from ancinet.core.errors import AncinetError, choose
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.transforms import widen
from ancinet.sources.cut import CutSource
from ancinet.sources.files import csinet
from ancinet.sources.files.containers import SUFFIXES, UNNAMED
from ancinet.sources.files.keys import Part
from ancinet.sources.files.layout import RECEIVER_AXES, Layout
from ancinet.sources.files.reader import ChannelFile
from ancinet.sources.files.selection import CSINET_KEY
from ancinet.sources.files.sinks import Pieces, Target, assemble, container_kind, write_array
from ancinet.sources.files.variables import Address, Slot

IS_CSINET = {"ancinet": False, "csinet": True}
OWN_KEY = "channels"

log = logging.getLogger("ancinet")


def write_csi(
    path: PathLike,
    chunks: Iterable[Csi],
    link: Link,
    users: int,
    steps: int,
    *,
    force: bool = False,
    layout: str = "ancinet",
    like: ChannelFile | None = None,
) -> None:
    """Write `users` users of `steps` reports each, atomically, in the container that the name's suffix stands for.

    Channels are [sample, delay, angle], a user's antennas in a row, or with several steps [sample, time, rx, delay,
    angle]. Precoders are [sample, time, layer, subband, port], less time and layer where there is one of each. With
    `like`, they go back to that file's domain, axes, orders and variable.
    """
    kind = container_kind(Path(path))
    as_csinet = choose(IS_CSINET, layout, "layout")
    if not users:
        raise AncinetError("there are no samples to write")
    if as_csinet and like is not None:
        raise AncinetError("pass --layout or --like, not both")
    if link.holds_precoders and as_csinet:
        raise AncinetError("precoders cannot be written back as channels: leave out --layout")
    if like is not None:
        plan = _plan_like(like, link, users, steps)
        target = _target_like(like, kind, plan, link)
        pieces = _pieces_like(like, plan, chunks, link)
    elif as_csinet:
        frequencies, ports = link.shape
        plan = Layout(csinet.PARTS_FIRST, (users * steps * link.receivers, 2, ports, frequencies))
        target = Target(kind, [Part([(CSINET_KEY,)])], (plan.users, 2 * ports * frequencies), np.dtype(np.float32))
        stored = (csinet.to_theirs(csinet.normalise(chunk.images)) for chunk in chunks)
        pieces = _reshaped(_pieces(plan, stored), target.shape)
    else:
        plan = _own_plan(link, users, steps)
        target = _own_target(kind, plan, link)
        pieces = _pieces(plan, (chunk.plain for chunk in chunks))
    with atomic_output(path, force) as scratch:
        write_array(scratch, target, pieces)
    if like is None and (as_csinet or kind == "npy"):
        # An axis of their own keeps a user's antennas together.
        _warn_of_loss(path, replace(link, receivers=1) if plan.has("rx") else link, as_csinet)


def arranged_like(csi: Csi, like: ChannelFile) -> np.ndarray:
    """`csi` in the domain, axes and orders of `like`. Cells are stacked first, and two variables make one array."""
    plan = _plan_like(like, csi.link, len(csi), csi.steps)
    return assemble(_shape_like(like, plan), _dtype_like(like), _pieces_like(like, plan, [csi], csi.link))


def _pieces(plan: Layout, chunks: Iterable[np.ndarray]) -> Pieces:
    """Cut consecutive samples [..., frequency, port], in the order of user, time and rx, into boxes of `plan`."""
    samples_per_user = math.prod(plan.user_shape[:2])
    start = 0
    unfinished_user = np.empty(0)
    for chunk in chunks:
        samples = chunk.reshape(-1, *plan.user_shape[2:])
        if len(unfinished_user):
            samples = np.concatenate([unfinished_user, samples])
        stop = start + len(samples) // samples_per_user
        if stop > plan.users:
            raise AncinetError(f"there are more than the {plan.users} samples that were to be written")
        for box in plan.boxes(start, stop) if stop > start else ():
            count = plan.users_in(box) * samples_per_user
            yield box, plan.from_reports(samples[:count], box)
            samples = samples[count:]
        start = stop
        unfinished_user = samples
    if start < plan.users:
        raise AncinetError(f"only {start} of {plan.users} samples came to be written")


def _reshaped(pieces: Pieces, shape: tuple[int, ...]) -> Pieces:
    """Pieces of whole samples, for an array of `shape` that holds the same numbers in C order."""
    for box, piece in pieces:
        yield (box[0],), piece.reshape(-1, *shape[1:])


def _own_plan(link: Link, users: int, steps: int) -> Layout:
    if link.holds_precoders and (steps > 1 or link.receivers > 1):
        return Layout(("sample", "time", "layer", "subband", "port"), (users, steps, link.receivers, *link.shape))
    if link.holds_precoders:
        return Layout(("sample", "subband", "port"), (users, *link.shape))
    if steps > 1:
        return Layout(("sample", "time", "rx", "delay", "angle"), (users, steps, link.receivers, *link.shape))
    return Layout(("sample", "delay", "angle"), (users * link.receivers, *link.shape))


def _own_target(kind: str, plan: Layout, link: Link) -> Target:
    dtype = np.dtype(np.complex64)
    if kind == "pt" and len(plan.shape) == 3 and not _what_matters(link):
        return Target(kind, [Part([(UNNAMED,)])], plan.shape, dtype)
    return Target(kind, [Part([(OWN_KEY,)])], plan.shape, dtype, _notes(str(plan), link))


def _notes(axes: str, link: Link) -> dict[str, str]:
    return {"axes": axes, "link": json.dumps(link.as_dict(), default=np.generic.item)}


def _what_matters(link: Link) -> list[str]:
    """What would make a bare array of this link's data be read wrongly, or coded worse."""
    panel = link.panel
    # Undeclared ports are taken as a line for channels, but not for precoders.
    is_line = panel.rows == panel.polarisations == 1
    facts = {
        f"the array {panel}": panel.is_declared and (link.holds_precoders or not is_line),
        f"that a user has {link.receivers} antennas": link.receivers > 1 and not link.holds_precoders,
        "the null subcarriers": bool(link.band.nulls),
        "the interval": link.interval_s is not None,
        f"that its delay rows start at row {link.band.first_row}": link.band.first_row != 0,
    }
    return [fact for fact, matters in facts.items() if matters]


def _warn_of_loss(path: PathLike, link: Link, as_csinet: bool) -> None:
    lost = _what_matters(link)
    if lost:
        remedy = "leave out --layout and write" if as_csinet else "write"
        log.warning(f"{path} cannot record {', or '.join(lost)}: {remedy} .npz, .h5 or .mat to keep that")


def _plan_like(like: ChannelFile, link: Link, users: int, steps: int) -> Layout:
    """The layout of `like`, with room for this data."""
    label = like.selection.label
    frequencies, ports = like.link.shape
    if link.holds_precoders != like.link.holds_precoders:
        if link.holds_precoders:
            raise AncinetError(f"precoders cannot be written back as channels, like {label}: leave out --like")
        raise AncinetError(f"channels cannot be written like {label}, which holds precoders")
    can_widen = link.band.subcarriers < frequencies and not link.holds_precoders
    if link.panel.ports != ports or not (link.band.subcarriers == frequencies or can_widen):
        raise AncinetError(
            f"samples of {describe_shape(link.shape)} do not fit {label}, "
            f"whose samples are {describe_shape(like.link.shape)}"
        )
    layout = like.layout
    samples = users * steps * link.receivers
    samples_per_user = math.prod(layout.user_shape[:2])
    is_ungrouped = steps == link.receivers == 1 or samples_per_user == 1
    plan: Layout | None = None
    if is_ungrouped and samples % samples_per_user == 0:
        plan = layout.resized("sample", samples // samples_per_user)
    elif layout.size(*RECEIVER_AXES) == link.receivers or layout.has("layer"):
        plan = layout.resized("layer", link.receivers) if layout.has("layer") else layout
        if plan is not None:
            plan = plan.resized("time", steps)
        if plan is not None:
            plan = plan.resized("sample", users)
    if plan is None:
        raise AncinetError(
            f"{users} users with {steps} steps and {link.receivers} antennas or layers each do not fit {label}, "
            f"whose axes are {layout} with shape {list(layout.shape)}"
        )
    return plan


def _first_row_in(like: ChannelFile, link: Link) -> int:
    """Among the delay rows of `like`, where the fewer rows of `link` begin."""
    band = link.band
    theirs = like.link.band
    if band.uncut is None or not band.is_cut:
        return CutSource(like, band.subcarriers).start
    start = (band.first_row - theirs.first_row) % band.uncut
    if start + band.subcarriers > band.uncut:
        start -= band.uncut  # a window that wraps around begins before row 0, however wide the band is
    return start


def _pieces_like(like: ChannelFile, plan: Layout, chunks: Iterable[Csi], link: Link) -> Pieces:
    if link.shape != like.link.shape:
        chunks = _widened(chunks, like.link, _first_row_in(like, link))
    stored = map(like.form.from_csi, chunks)
    if like.is_csinet:
        return _reshaped(_pieces(plan, map(csinet.to_theirs, stored)), _shape_like(like, plan))
    return _pieces(plan, stored)


def _widened(chunks: Iterable[Csi], whole: Link, first_row: int) -> Iterator[Csi]:
    """The same samples with zeros in the delay rows that were cut, a few at a time since they grow."""
    link = Link.bare(whole.shape)
    for chunk in chunks:
        images = chunk.plain
        for span in spans(len(images), chunk_rows(link.shape)):
            yield Csi.of_images(widen(images[span], first_row, link.band.subcarriers), link)


def _shape_like(like: ChannelFile, plan: Layout) -> tuple[int, ...]:
    return (plan.users, *like.selection.variable.shape[1:]) if like.is_csinet else plan.shape


def _dtype_like(like: ChannelFile) -> np.dtype:
    # At least single precision: recovered channels may fall outside the range of a narrower type.
    return np.result_type(like.variable.dtype.newbyteorder("="), np.float32)


def _target_like(like: ChannelFile, kind: str, plan: Layout, link: Link) -> Target:
    selection = like.selection
    kind = _kind_like(like, kind)
    shape = _shape_like(like, plan)
    keeps_cells = like.variable.is_list and not selection.files and kind in ("mat", "mat73", "pt")
    if keeps_cells:
        parts = [Part(_cells_for(part.addresses, shape[0]), part.role) for part in selection.parts]
    else:
        parts = [Part([_without_cells(part.addresses[0])], part.role) for part in selection.parts]
    notes = _notes_like(like, plan, link)
    return Target(kind, parts, shape, _dtype_like(like), notes, plan.has_users_first, keeps_cells)


def _kind_like(like: ChannelFile, kind: str) -> str:
    """A suffix does not tell MAT's versions apart, nor whose HDF5 is meant."""
    theirs = like.selection.container.kind
    their_suffix = SUFFIXES.get(Path(like.selection.label).suffix.lower())
    if theirs in ("mat73", "octave") and kind in ("mat", "h5") and their_suffix in (kind, None):
        return theirs
    return kind


def _notes_like(like: ChannelFile, plan: Layout, link: Link) -> dict[str, str]:
    """A user's file gets none. One of ours remembers the link of what is written, as far as its form allows."""
    if "axes" not in like.selection.container.notes:
        return {}
    if like.form.port_positions is not None:
        return {"axes": str(plan)}  # a link would claim our order of ports
    panel = like.link.panel if like.link.panel.is_declared else link.panel
    band = link.band if link.band.is_cut and link.shape == like.link.shape else like.link.band
    receivers = plan.size(*RECEIVER_AXES) if plan.has("time", *RECEIVER_AXES) else link.receivers
    if link.receivers == 1 and plan == like.layout:
        receivers = like.link.receivers
    return _notes(str(plan), replace(like.link, panel=panel, band=band, receivers=receivers))


def _without_cells(address: Address) -> Address:
    return tuple(step for step in address if isinstance(step, str))


def _cells_for(addresses: list[Address], count: int) -> list[Address]:
    """The same cells or, for another number of items, one row of them in place of the innermost cell array."""
    if len(addresses) == count:
        return addresses
    first = addresses[0]
    at, slot = [(at, step) for at, step in enumerate(first) if isinstance(step, Slot)][-1]
    return [(*first[:at], Slot(index, (1, count), slot.in_struct_array), *first[at + 1 :]) for index in range(count)]
