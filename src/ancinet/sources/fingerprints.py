"""Recognise the users that a model was trained on, in whatever file they turn up."""

import hashlib
import zlib

import numpy as np

from ancinet.csi.data import Csi
from ancinet.sources.base import Source

KEPT = 64  # users of a training set
ENTRIES = 64  # of each


def content_digest(source: Source) -> str:
    """Identifies all of a source's data and its link, wherever it is stored. A scenario is known by its link alone."""
    hashed = hashlib.sha256(str(source.link).encode())
    if source.scenario is None:
        for chunk in source.chunks():
            hashed.update(np.ascontiguousarray(chunk.stored).data)
    return hashed.hexdigest()


def fingerprints(csi: Csi) -> np.ndarray:
    """A number for each user that is not blocked, from the first entries of its first image."""
    first = csi[csi.energies()[:, 0] > 0].at(0).plain[:: csi.link.receivers]
    entries = first.reshape(len(first), first.shape[1] * first.shape[2])[:, :ENTRIES]
    return np.array([zlib.crc32(row.tobytes()) for row in entries if row.any()], np.int64)
