"""What training adds to the path codec, beside its tables: the array's errors, and a linear codec for the site."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ancinet.bitstream import sharing
from ancinet.codecs.linear import KltCodec
from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.link import MAX_REPORT_ENTRIES, Link, Panel
from ancinet.multipath.channel_kernels import NO_FLAG

RAREST_FLAG = 6  # bits


@dataclass(frozen=True)
class PathSite:
    """A payload of the linear codec begins with `flag_bits` ones: the fewer, the more often it won in training."""

    linear: KltCodec
    flag_bits: int
    period: int  # of the delay axis in training, in rows
    antenna_gains: np.ndarray  # complex [port]

    @classmethod
    def from_state(cls, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        flag_bits = int(settings["flag_bits"])
        period = int(settings["subcarriers"])
        gains = tensors["antenna_gains"].view(np.complex64).reshape(shape[1])
        if not shape[0] <= period <= MAX_REPORT_ENTRIES or not 0 <= flag_bits <= RAREST_FLAG or not gains.all():
            raise AncinetError("the model's settings are not valid")
        return cls(KltCodec.from_state("klt", shape, {}, under("linear", tensors)), flag_bits, period, gains)

    def state(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {"antenna_gains": self.antenna_gains.view(np.float32)} | prefixed("linear", self.linear.state()[1])
        return {"subcarriers": self.period, "flag_bits": self.flag_bits}, tensors

    def gains_of(self, panel: Panel) -> np.ndarray | None:
        """The antennas' gains, if `panel` is the array of training and they are not ideal."""
        trained = self.linear.site.link.panel if self.linear.site.link else Panel(len(self.antenna_gains))
        is_same = trained.sizes == panel.sizes and panel.ports == len(self.antenna_gains)
        return self.antenna_gains if is_same and np.any(self.antenna_gains != 1) else None

    def takes(self, link: Link) -> bool:
        """Whether the linear codec works on `link`."""
        rows, ports = self.linear.shape
        return link.band.subcarriers >= rows and link.panel.ports == ports

    def flag_bits_on(self, link: Link, bits: int) -> int:
        if not self.takes(link) or bits - self.flag_bits < self.linear.least_bits(link):
            return NO_FLAG
        # Only a payload that begins with its scale can be told from paths without a flag.
        begins_with_scale = link.receivers == 1 and not self.linear.window(link).bits
        if self.flag_bits or begins_with_scale:
            return self.flag_bits
        return 1 if bits > self.linear.least_bits(link) else NO_FLAG

    @staticmethod
    def is_linear(rows: np.ndarray, flag_bits: int) -> np.ndarray:
        if flag_bits == NO_FLAG:
            return np.zeros(len(rows), bool)
        return rows[:, 0] >= 256 - (256 >> flag_bits) if flag_bits else rows[:, 0] < 255

    def encode(self, csi: Csi, bits: int, flag_bits: int) -> np.ndarray:
        flags = np.full(len(csi), 2**flag_bits - 1)
        return sharing.join_payloads(flags, flag_bits, self.linear.encode_reports(csi, bits - flag_bits), 1, bits)

    def decode(self, rows: np.ndarray, bits: int, flag_bits: int, link: Link) -> Csi:
        return self.linear.decode_reports(sharing.split_payloads(rows, flag_bits, 1, bits)[1], bits - flag_bits, link)

    def freedoms(self, noises: np.ndarray, link: Link) -> np.ndarray:
        """The complex numbers' worth of noise that the linear codec keeps. `noises` are shares of a report's energy."""
        shares = self.linear.shares
        return link.receivers * (shares / (shares + link.receivers * noises[:, None])).sum(axis=1)

    def recognises(self, csi: Csi) -> np.ndarray:
        window = self.linear.window(csi.link)
        return self.linear.recognises(window.cut(csi, window.place(csi), self.linear.shape[0]))
