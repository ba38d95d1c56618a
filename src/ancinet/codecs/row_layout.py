"""How a report of images is laid out: the start of its delay window, and then what each antenna sends."""

from typing import NamedTuple

import numpy as np

from ancinet.bitstream import sharing
from ancinet.csi.window import Window


class RowLayout(NamedTuple):
    window: Window
    receivers: int
    bits: int | None  # of a whole report, or None for floats

    @property
    def share(self) -> int | None:
        """The bits of one antenna."""
        return None if self.bits is None else sharing.share_of(self.bits, self.window.bits, self.receivers)

    def join(self, starts: np.ndarray, by_antenna: np.ndarray) -> np.ndarray:
        """Rows [report, width] of `starts` [report], and of payloads or floats [report × rx, width]."""
        if self.bits is not None:
            return sharing.join_payloads(starts, self.window.bits, by_antenna, self.receivers, self.bits)
        floats = by_antenna.reshape(len(starts), self.receivers * by_antenna.shape[1])
        return np.column_stack([starts.astype(np.float32), floats]) if self.window.bits else floats

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Undo `join`."""
        if self.bits is not None:
            return sharing.split_payloads(rows, self.window.bits, self.receivers, self.bits)
        if self.window.bits:
            starts = rows[:, 0].clip(0, self.window.choices).astype(np.int64)
            floats = rows[:, 1:]
        else:
            starts = np.zeros(len(rows), np.int64)
            floats = rows
        return starts, floats.reshape(-1, floats.shape[1] // self.receivers)
