"""Channels or precoders, whole, with their link."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ancinet.core.arrays import Channels, as_channels, as_numpy, energies
from ancinet.core.errors import AncinetError
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.transforms import to_angular_delay, to_antenna_frequency

NOT_FOR_CSI = "describes a file or an array, and a Csi knows its link"  # why an option for reading is refused


class Csi:
    """Complex `values` [user, time, rx or layer, frequency, port], and the `link` that they belong to.

    A report is one user at one time. Null subcarriers hold zeros. `images` is the same data over delay and angle:
    either form is worked out from the other on first use, so data that stays in one domain is never transformed.
    """

    link: Link
    noise_powers: np.ndarray | None = None  # [user, time], in one entry, where the user has said
    _domain: str  # the name of the form that the data came in

    def __init__(self, values: Any, link: Link | None = None) -> None:
        array = as_numpy(values)
        if array.ndim != 5 or array.dtype.kind != "c" or 0 in array.shape[1:]:
            raise AncinetError(
                f"values must be complex [user, time, rx, frequency, port], got {array.dtype} {list(array.shape)}"
            )
        receivers, subcarriers, ports = array.shape[2:]
        link = link or Link(Panel.undeclared(ports), Band(subcarriers, uncut=subcarriers), receivers)
        if array.shape[2:] != (link.receivers, *link.shape):
            wanted = [link.receivers, *link.shape]
            raise AncinetError(f"this link has reports of {wanted}, but the values have {list(array.shape[2:])}")
        checked = as_channels(without_nulls(array, link.band).reshape(-1, *link.shape))
        self._hold("values", checked.reshape(array.shape), link)

    def _hold(self, domain: str, array: Channels, link: Link) -> "Csi":
        self.link = link
        self._domain = domain
        vars(self)[domain] = array
        return self

    @classmethod
    def _of(cls, domain: str, array: Channels, link: Link, steps: int) -> "Csi":
        return cls.__new__(cls)._hold(domain, array.reshape(-1, steps, link.receivers, *link.shape), link)

    @classmethod
    def of_values(cls, values: Channels, link: Link, steps: int = 1) -> "Csi":
        """From finite complex64 [..., frequency, port], in the order of user, time and rx. Nulls are set to zero."""
        return cls._of("values", without_nulls(values, link.band), link, steps)

    @classmethod
    def of_images(cls, images: Channels, link: Link, steps: int = 1) -> "Csi":
        """From finite complex64 [..., delay, angle], in the order of user, time and rx. Nulls are set to zero."""
        if link.band.nulls:
            return cls.of_values(to_antenna_frequency(images), link, steps)
        return cls._of("images", images, link, steps)

    @classmethod
    def of_plain(cls, samples: Channels, link: Link, steps: int = 1) -> "Csi":
        """Undo `plain`."""
        build = cls.of_values if link.holds_precoders else cls.of_images
        return build(samples, link, steps)

    @classmethod
    def join(cls, pieces: Sequence["Csi"], axis: int = 0) -> "Csi":
        """Pieces of one link, one after another: as users (`axis` 0) or in time (`axis` 1)."""
        first = pieces[0]
        if len(pieces) == 1:
            return first
        joined = np.concatenate([first.aligned(piece) for piece in pieces], axis)
        return cls._of(first._domain, joined, first.link, joined.shape[1])

    @cached_property
    def values(self) -> Channels:
        """[user, time, rx or layer, frequency, port]"""
        return to_antenna_frequency(self.images)

    @cached_property
    def images(self) -> Channels:
        """[user, time, rx, delay, angle]: the unitary inverse DFT over frequency, then the DFT over the ports."""
        return to_angular_delay(self.values)

    @property
    def plain(self) -> Channels:
        """[sample, delay, angle] or, for precoders, [sample, subband, port]. Each antenna or layer is a sample."""
        array = self.values if self.link.holds_precoders else self.images
        return array.reshape(-1, *self.link.shape)

    @property
    def array(self) -> Channels:
        """`plain`, except that precoders of several layers keep them together: [sample, layer, subband, port]."""
        if self.link.holds_precoders and self.link.receivers > 1:
            return self.values.reshape(-1, self.link.receivers, *self.link.shape)
        return self.plain

    @property
    def stored(self) -> Channels:
        """`values` or `images`, whichever needs no transform. Energies and distances are the same in both."""
        return getattr(self, self._domain)

    @property
    def is_over_delay(self) -> bool:
        """Whether `stored` is `images`."""
        return self._domain == "images"

    def aligned(self, other: "Csi") -> Channels:
        """`other` in the domain of `stored`."""
        return getattr(other, self._domain)

    def holding(self, stored: Channels, link: Link | None = None) -> "Csi":
        """Other data [user, time, rx, :, :] in the domain of `stored`, on this link or one of the same sizes."""
        return self._of(self._domain, stored, link or self.link, stored.shape[1])

    @property
    def steps(self) -> int:
        """How many reports each user has."""
        return self.stored.shape[1]

    @property
    def noise_powers_by_sample(self) -> np.ndarray | None:
        """`noise_powers` for each sample of `plain`."""
        return None if self.noise_powers is None else np.repeat(self.noise_powers, self.link.receivers)

    def energies(self) -> np.ndarray:
        """Each report's squared norm, float64 [user, time]."""
        return energies(self.stored.reshape(-1, *self.link.shape)).reshape(self.stored.shape[:3]).sum(axis=2)

    def at(self, step: int) -> "Csi":
        """Every user's report at one time."""
        if self.steps == 1:
            return self
        now = self.holding(np.ascontiguousarray(self.stored[:, step : step + 1]))
        now.noise_powers = None if self.noise_powers is None else self.noise_powers[:, step : step + 1]
        return now

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, users: Any) -> "Csi":
        some = self._of(self._domain, self.stored[users], self.link, self.steps)
        some.noise_powers = None if self.noise_powers is None else self.noise_powers[users].reshape(-1, self.steps)
        return some

    def __repr__(self) -> str:
        return f"Csi({len(self)} users, {self.steps} steps, {self.link})"


def without_nulls(values: np.ndarray, band: Band) -> np.ndarray:
    """`values` [..., frequency, port], with zeros on the null subcarriers."""
    if not band.nulls:
        return values
    cleared = values.copy()
    cleared[..., band.nulls, :] = 0
    return cleared


def as_csi(data: Any, holds_precoders: bool = False) -> Csi:
    """`data` itself, or a plain array [sample, delay, angle] or [sample, (layer,) subband, port] on a bare link."""
    if isinstance(data, Csi):
        return data
    if holds_precoders and getattr(data, "ndim", None) == 4:
        layers = as_numpy(data)
        samples = as_channels(layers.reshape(-1, *layers.shape[2:]))
        return Csi.of_values(samples, replace(Link.bare(samples.shape[1:], True), receivers=layers.shape[1]))
    samples = as_channels(data)
    return Csi.of_plain(samples, Link.bare(samples.shape[1:], holds_precoders))
