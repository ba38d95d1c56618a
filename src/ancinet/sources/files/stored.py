"""A selected array as a source of users."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ancinet.core.arrays import Channels, as_channels
from ancinet.core.errors import AncinetError, blame
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.sources.base import Source
from ancinet.sources.files import axes, csinet
from ancinet.sources.files.form import Form, form_of, noted_link
from ancinet.sources.files.layout import split_names
from ancinet.sources.files.orders import format_indices
from ancinet.sources.files.selection import Selection
from ancinet.sources.options import ReadOptions


class StoredChannels(Source):
    """The users in a file, a folder or an array, whole and in our order, read piece by piece."""

    def __init__(
        self,
        selection: Selection,
        options: ReadOptions,
        precoders: bool = False,
        partner: "StoredChannels | None" = None,
    ) -> None:
        """An array in our layout that remembers no link takes that of its `partner`, if their sizes agree."""
        self.selection = selection
        self.options = options
        self.name = Path(selection.label).name or selection.label
        self.expects_precoders = precoders
        self.is_csinet = axes.is_csinet(selection, options.axes)
        self.variable = selection.variable
        if self.is_csinet:
            self.layout = csinet.layout_of(selection.variable, options.delay_rows)
            self.variable = csinet.unflattened(selection.variable, self.layout.shape)
        else:
            self.layout = axes.layout_of(selection, options.axes, precoders)
        self.steps = self.layout.size("time")
        self.users = self.layout.users
        known = self._own_link() or self._link_of(partner)
        if known is not None:
            # Our files list a user's antennas as consecutive samples.
            self.users = self.layout.users * self.layout.user_shape[1] // known.receivers
        self.adopt(form_of(self.layout, options, known))

    def _own_link(self) -> Link | None:
        notes = self.selection.container.notes
        link = noted_link(notes)
        if link is None:
            return None
        if self.options.axes is not None and split_names(self.options.axes) != split_names(notes["axes"]):
            return link if self._can_hold(link) and link.holds_precoders == self.layout.has("subband") else None
        if not self._can_hold(link):
            raise AncinetError(
                f"its link is for reports of {[link.receivers, *link.shape]}, but it holds {self.variable.describe()}"
            )
        return link

    def _link_of(self, partner: "StoredChannels | None") -> Link | None:
        if partner is None or partner.link.holds_precoders != self.layout.has("subband"):
            return None
        steps, receivers, frequencies, ports = self.layout.user_shape
        if ports != partner.link.panel.ports:
            return None
        link = partner.link
        if frequencies != link.band.subcarriers:
            link = replace(link, band=Link.bare((frequencies, ports)).band)
        has_same_samples = (self.users, steps, receivers) == (partner.users * link.receivers, partner.steps, 1)
        return link if has_same_samples and self._can_hold(link) else replace(link, receivers=receivers)

    def _can_hold(self, link: Link) -> bool:
        steps, receivers, *shape = self.layout.user_shape
        can_regroup = steps == receivers == 1 and self.layout.users % link.receivers == 0
        return tuple(shape) == link.shape and (receivers == link.receivers or can_regroup)

    @property
    def is_in_memory(self) -> bool:
        return self.selection.container.kind == "memory"

    @property
    def has_assumed_axes(self) -> bool:
        return not (self.is_csinet or self.options.axes or "axes" in self.selection.container.notes)

    def _pieces(self, start: int, stop: int) -> list[np.ndarray]:
        """Users `start` to `stop`, unchecked and in the file's own precision, in a few arrays of reports."""
        group = self.layout.users // self.users
        with blame(f"{self.selection.label} is damaged or cut short"), np.errstate(invalid="ignore"):
            boxes = self.layout.boxes(start * group, stop * group)
            pieces = [self.layout.to_reports(self.variable.read(box)) for box in boxes]
        return [csinet.from_theirs(piece) for piece in pieces] if self.is_csinet else pieces

    def stored(self, start: int, stop: int) -> Channels:
        """Users `start` to `stop` in the file's domain and order: complex64 [user, time, rx, frequency, port]."""
        stop = min(stop, self.users)
        shape = (stop - start, self.steps, self.link.receivers, *self.link.shape)
        pieces = self._pieces(start, stop)
        nulls = self.form.file_nulls
        if len(pieces) == 1 and (self.is_in_memory or self.is_csinet) and not nulls:
            reports = pieces[0]
        else:
            # A copy of our own, in C order, which holds no map of the file open.
            reports = np.empty((sum(map(len, pieces)), *self.layout.user_shape), np.complex64)
            with np.errstate(over="ignore"):
                np.concatenate(pieces, out=reports)
            reports[..., nulls, :] = 0
        try:
            return as_channels(reports.reshape(shape[0], -1, shape[-1]), first_index=start).reshape(shape)
        except AncinetError as error:
            raise AncinetError(f"{self.selection.label}: {error}{self._advice_on_nan(reports)}") from None

    def _advice_on_nan(self, reports: np.ndarray) -> str:
        is_never_finite = ~np.isfinite(reports).any(axis=(0, 1, 2, 4))
        if not self.layout.has("subcarrier") or is_never_finite.all() or not is_never_finite.any():
            return ""
        indices = sorted({*self.form.file_nulls, *np.flatnonzero(is_never_finite).tolist()})
        return f". If those subcarriers hold no channel, pass --null-subcarriers {format_indices(indices)}"

    def read(self, start: int, stop: int) -> Csi:
        return self.form.to_csi(self.stored(start, stop))

    def read_all(self) -> Csi:
        return self.read(0, self.users) if self.is_in_memory else super().read_all()

    def adopt(self, form: Form) -> None:
        """Read in this form from now on. It has the same sizes."""
        self.form = form
        self.link = form.link

    def find_nulls(self) -> None:
        """Mark the subcarriers that are zero throughout. In most files the first user shows that there is none."""
        if not self.layout.has("subcarrier"):
            return
        candidates = np.setdiff1d(np.arange(self.link.band.subcarriers), self.form.file_nulls)
        not_declared = len(candidates)
        for span in [slice(0, 1), *spans(self.users, self.chunk_users)]:
            for piece in self._pieces(span.start, span.stop):
                candidates = candidates[~piece[..., candidates, :].any(axis=(0, 1, 2, 4))]
            if not len(candidates):
                return
        if len(candidates) < not_declared:  # else every user is blocked, which says nothing of the band
            self.adopt(self.form.with_nulls(set(candidates.tolist())))
