"""How a codec follows one user from report to report.

A report either stands alone or is an update, which sends what the base station cannot predict. `ends` frames both
kinds and keeps the two ends in step, so a memory deals with neither headers nor lost reports.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ancinet.csi.data import Csi

Shared = Any  # what both ends work out from the payloads alone. It is never changed in place, and its size is bounded


class Written(NamedTuple):
    is_alone: bool
    payload: np.ndarray  # uint8 [byte]
    shared: Shared  # what reading it gives


class Memory(Protocol):
    """For one link. Payloads parse in integers alone, and rounding errors in what is shared must die away."""

    depth: int  # how many of its latest estimates a handset keeps

    def write(self, past: Csi, shared: Shared | None, bits_alone: int, bits_of_update: int) -> Written:
        """Code the newest report of one user's `past`, whichever way is better. With no `shared`, it stands alone."""

    def read_alone(self, payload: np.ndarray, bits: int) -> Shared:
        """From a payload just as the codec's `encode_reports` writes one."""

    def read_update(self, shared: Shared, payload: np.ndarray, bits: int) -> Shared:
        """`shared` is from one report earlier."""

    def coast(self, shared: Shared) -> Shared:
        """One report later, with nothing heard."""

    def recovered(self, shared: Shared) -> Csi:
        """The base station's estimate of the one report."""
