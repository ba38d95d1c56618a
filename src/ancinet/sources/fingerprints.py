"""Recognise the users that a model was trained on, in whatever file they turn up."""

import zlib

import numpy as np

from ancinet.csi.data import Csi

KEPT = 64  # users of a training set
ENTRIES = 64  # of each


def fingerprints(csi: Csi) -> np.ndarray:
    """A number for each user that is not blocked, from the first entries of its first image."""
    first = csi[csi.energies()[:, 0] > 0].at(0).plain[:: csi.link.receivers]
    entries = first.reshape(len(first), first.shape[1] * first.shape[2])[:, :ENTRIES]
    return np.array([zlib.crc32(row.tobytes()) for row in entries if row.any()], np.int64)
