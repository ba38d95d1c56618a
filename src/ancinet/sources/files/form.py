"""The form of a user's array: its axes, domain and orders, and the link that they and the options amount to."""

import json
from dataclasses import dataclass, replace

import numpy as np

from ancinet.core.errors import AncinetError, blame
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.transforms import to_angular_delay, to_antenna_frequency
from ancinet.sources.files import orders
from ancinet.sources.files.layout import PANEL_AXES, Layout
from ancinet.sources.options import ReadOptions


@dataclass(frozen=True, eq=False)
class Form:
    """Maps reports [user, time, rx, frequency, port] between a file's domain and order, and ours."""

    link: Link
    is_over_delay: bool
    is_over_angle: bool
    port_positions: np.ndarray | None = None  # where the file has each of our ports, unless its order is ours
    subcarrier_positions: np.ndarray | None = None  # likewise

    @property
    def file_nulls(self) -> list[int]:
        """The null subcarriers by their index in the file, which has none if it is over delay."""
        if self.is_over_delay:
            return []
        if self.subcarrier_positions is None:
            return list(self.link.band.nulls)
        return sorted(self.subcarrier_positions[list(self.link.band.nulls)].tolist())

    def with_nulls(self, file_indices: set[int]) -> "Form":
        """This form with more null subcarriers, given by their index in the file."""
        if not file_indices:
            return self
        ours = sorted(file_indices)
        if self.subcarrier_positions is not None:
            ours = np.argsort(self.subcarrier_positions)[ours].tolist()
        return replace(self, link=self.link.with_band(nulls=tuple(sorted({*self.link.band.nulls, *ours}))))

    def to_csi(self, stored: np.ndarray) -> Csi:
        """From finite complex64 reports as the file holds them, with zeros on their null subcarriers."""
        steps = stored.shape[1]
        if self.is_over_delay and self.port_positions is None:
            images = to_angular_delay(stored, subcarriers=False, antennas=not self.is_over_angle)
            return Csi.of_images(images, self.link, steps)
        values = to_antenna_frequency(stored, subcarriers=self.is_over_delay, antennas=self.is_over_angle)
        if self.port_positions is not None:
            values = values.take(self.port_positions, axis=-1)
        if self.subcarrier_positions is not None:
            values = values.take(self.subcarrier_positions, axis=-2)
        if self.is_over_delay:
            return Csi.of_values(values, self.link, steps)
        # The nulls are zero already, and `of_values` would copy all users to make them so.
        return Csi.of_values(values[:1], self.link, steps).holding(values)

    def from_csi(self, csi: Csi) -> np.ndarray:
        """Undo `to_csi`, for data with this form's frequencies and ports."""
        nulls = self.link.band.nulls
        if self.is_over_delay and self.port_positions is None and not nulls:
            return to_antenna_frequency(csi.images, subcarriers=False, antennas=not self.is_over_angle)
        values = Csi.of_values(csi.values, replace(csi.link, band=self.link.band), csi.steps).values
        if self.port_positions is not None:
            values = values.take(np.argsort(self.port_positions), axis=-1)
        if self.subcarrier_positions is not None:
            values = values.take(np.argsort(self.subcarrier_positions), axis=-2)
        return to_angular_delay(values, subcarriers=self.is_over_delay, antennas=self.is_over_angle)


def noted_link(notes: dict[str, str]) -> Link | None:
    """The link that one of our own files remembers."""
    if "axes" not in notes or "link" not in notes:
        return None
    with blame("its link is damaged"):
        return Link.from_dict(json.loads(notes["link"]))


def form_of(layout: Layout, options: ReadOptions, known: Link | None) -> Form:
    """What the axes and the options say, and for the rest the `known` link, which has the same sizes."""
    _, receivers, frequencies, ports = layout.user_shape
    is_over_delay = layout.has("delay")
    if known is None:
        band = Band(frequencies, uncut=None if layout.has("delay", "subband") else frequencies)
        known = Link(Panel.undeclared(ports), band, receivers)
    link = replace(
        known,
        panel=_panel(layout, options, known.panel),
        interval_s=known.interval_s if options.interval is None else options.interval,
        holds_precoders=layout.has("subband"),
    )
    form = Form(link, is_over_delay, layout.has("angle"))
    if options.port_order is not None:
        if layout.has(*PANEL_AXES):
            raise AncinetError(f"--axes {layout} gives the order of the ports already: leave out --port-order")
        if not link.panel.is_declared:
            raise AncinetError("--port-order needs --array N1,N2,P: the columns, rows and polarisations")
        form = replace(form, port_positions=_unless_in_order(orders.port_positions(link.panel, options.port_order)))
    if options.subcarrier_order is not None:
        positions = orders.subcarrier_positions(frequencies, options.subcarrier_order)
        form = replace(form, subcarrier_positions=_unless_in_order(positions))
    nulls = set() if options.null_subcarriers is None else orders.parse_nulls(options.null_subcarriers, frequencies)
    if is_over_delay and (nulls or form.subcarrier_positions is not None):
        raise AncinetError(f"--null-subcarriers and --subcarrier-order need a subcarrier axis, and {layout} has none")
    if options.null_subcarriers is not None:
        form = replace(form, link=link.with_band(nulls=()))
    return form.with_nulls(nulls)


def _unless_in_order(positions: np.ndarray) -> np.ndarray | None:
    return None if (np.diff(positions) == 1).all() else positions


def _panel(layout: Layout, options: ReadOptions, known: Panel) -> Panel:
    stated = None if options.array is None else Panel.parse(options.array)
    if layout.has(*PANEL_AXES):
        from_axes = Panel(layout.size("column"), layout.size("row"), layout.size("polarisation"))
        if stated is not None and stated.sizes != from_axes.sizes:
            raise AncinetError(f"--array is {stated}, but the axes {layout} make an array of {from_axes}")
        stated = stated or from_axes
    if stated is None:
        return known
    if stated.ports != known.ports:
        raise AncinetError(f"--array {stated} has {stated.ports} ports, but the axes {layout} give {known.ports}")
    return replace(stated, spacing=stated.spacing or known.spacing)
