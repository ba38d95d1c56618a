"""The one reader of users' channel files."""

from dataclasses import replace
from typing import Any

from ancinet.core.arrays import Channels
from ancinet.core.errors import AncinetError
from ancinet.core.options import gather, takes
from ancinet.csi.data import Csi
from ancinet.csi.transforms import concentration
from ancinet.sources.cut import check_rows, cut_rows
from ancinet.sources.files import contradictions
from ancinet.sources.files.facts import facts_of
from ancinet.sources.files.layout import PRECODER_AXES_BY_COUNT, SEQUENCE_AXES
from ancinet.sources.files.selection import Selection, about, has_variables, select
from ancinet.sources.files.stored import StoredChannels
from ancinet.sources.options import ReadOptions

NO_VARIABLES = "--key names a variable, and an array or a .npy file has none"


class ChannelFile(StoredChannels):
    """The users in a file, a folder or an array. Make one with `open_channels`, which also looks at the content."""

    is_template = False

    def facts(self) -> dict[str, str]:
        """What the file holds and how it is read, with its link."""
        return facts_of(self)

    def companion(self, data: Any, options: ReadOptions) -> "ChannelFile":
        """A file or array that pairs with this one. It is read the same way if it has the same form, else as ours."""
        selection = select(data, options.key, is_key_optional=True)
        with about(selection.label):
            other = self._in_same_form(selection, options)
            if other is None:
                other = self._as_ours(selection, options)
            elif self.is_template:
                # Nobody has looked at a template's content, so it settles nothing.
                other.find_nulls()
                contradictions.check_link(other)
            contradictions.check_axes(other)
        return other

    def _as_ours(self, selection: Selection, options: ReadOptions) -> "ChannelFile":
        axes = None
        if len(selection.variable.shape) == 5 and "axes" not in selection.container.notes:
            holds_precoders = self.link.holds_precoders or self.expects_precoders
            axes = PRECODER_AXES_BY_COUNT[5] if holds_precoders else SEQUENCE_AXES
        ours = ReadOptions(axes=axes, array=options.array, interval=options.interval, delay_rows=options.delay_rows)
        return ChannelFile(selection, ours, self.expects_precoders or self.link.holds_precoders, partner=self)

    def _in_same_form(self, selection: Selection, options: ReadOptions) -> "ChannelFile | None":
        """`selection` read with this file's axes, options and link, unless it is one of ours."""
        if "axes" in selection.container.notes or (self.is_csinet and selection.variable.is_complex):
            return None
        if self.is_csinet:
            return ChannelFile(selection, replace(options, axes="csinet", delay_rows=self.link.band.subcarriers))
        if options.axes is None and options.port_order is None:
            return None
        # The second names every axis, as an array needs that was written like a folder or like cells.
        for axes in filter(None, (options.axes, str(self.layout))):
            try:
                other = ChannelFile(selection, replace(options, axes=axes))
            except AncinetError:
                continue  # these axes do not fit it
            if other.link.shape == self.link.shape:
                other.adopt(replace(self.form, link=replace(self.link, receivers=other.link.receivers)))
                return None if self._is_rather_ours(other) else other
        return None

    def _is_rather_ours(self, other: "ChannelFile") -> bool:
        """Where the shape fits both forms: channels are more concentrated over delay and angle than in any other."""
        shape = other.variable.shape
        could_be_ours = other.variable.is_complex and len(shape) in (3, 5) and shape[-1] == self.link.panel.ports
        if not could_be_ours or self.link.holds_precoders or (self.form.is_over_delay and self.form.is_over_angle):
            return False
        ratio = _concentration_as_stored(other)
        return ratio > 2 and ratio > 2 * _concentration_as_stored(self)


def _concentration_as_stored(file: ChannelFile) -> float:
    """How many times more concentrated the samples are as the file holds them than as it is read."""
    probe = contradictions.live_users(file)
    if probe is None:
        return 1
    stored = file.form.from_csi(probe).reshape(-1, *file.link.shape)
    return concentration(stored) / concentration(probe.plain)


def open_channels(
    data: Any, options: ReadOptions, *, precoders: bool = False, is_template: bool = False
) -> ChannelFile:
    """Open a file, a folder, an array or a tensor, and stop if its content contradicts what had to be assumed.

    With `precoders`, a complex array with no axes is [sample, (time,) (layer,) subband, port]. Of a template, only the
    form is wanted. Nothing is cut: see `cut_rows`.
    """
    check_rows(options.delay_rows)
    selection = select(data, options.key)
    with about(selection.label):
        if options.key is not None and not has_variables(data) and not is_template:
            raise AncinetError(NO_VARIABLES)
        file = ChannelFile(selection, options, precoders)
        file.is_template = is_template
        if file.is_in_memory and all(value is None for value in vars(options).values()):
            return file
        file.find_nulls()
        contradictions.check_axes(file)
        if not is_template:
            contradictions.check_link(file)
    return file


@takes(ReadOptions)
def read_csi(data: Any, **options: Any) -> Csi:
    """Read a MAT, .npy, .npz, HDF5 or .pt file, a folder of them, an array or a tensor, with its link.

    The result's `values` are complex64 [user, time, rx or layer, frequency, port].
    """
    read_options = gather(ReadOptions, options)
    return cut_rows(open_channels(data, read_options), read_options.delay_rows).read_all()


@takes(ReadOptions)
def read_channels(data: Any, **options: Any) -> Channels:
    """Read what `read_csi` does, as complex64 [sample, delay, angle] or, for precoders, [sample, subband, port].

    Each of a user's time steps and antennas is a sample.
    """
    return read_csi(data, **options).plain
