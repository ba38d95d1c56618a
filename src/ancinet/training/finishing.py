"""Note in a fitted codec how well it does on held-out users, and what it learned from."""

from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.csi.data import Csi
from ancinet.sources import fingerprints, scenarios
from ancinet.sources.pairs import Pairs

MEASURED_SAMPLES = 64
MEASURED_BITS = 64, 256, 1024  # an antenna


def finish(codec: Codec, pairs: Pairs) -> None:
    """Note in a fitted codec how well it does on `pairs`, and what they were."""
    _measure(codec, pairs)
    codec.record |= _provenance(pairs)


def _of_unit_energy(csi: Csi) -> Csi:
    """Each user at a magnitude that a payload can carry, whatever the data's units. None may be blocked."""
    norms = np.sqrt(csi.energies().mean(axis=1)).reshape(-1, 1, 1, 1, 1)
    return csi.holding((csi.stored / norms).astype(np.complex64))


def _measure(codec: Codec, pairs: Pairs) -> None:
    """Note how well the codec does on held-out users, so that a handset can tell when other data does not suit it."""
    users = min(-(-MEASURED_SAMPLES // pairs.samples_a_user), pairs.source.chunk_users)
    examples = pairs.validation(users)
    inputs = codec.take(_of_unit_energy(examples.best))
    receivers = inputs.link.receivers
    budgets = [bits for bits in MEASURED_BITS if bits * receivers >= codec.least_bits(inputs.link)]
    errors_db = []
    for bits in budgets if codec.default_bits else [*budgets, None]:
        found = codec.suitability(inputs, bits and bits * receivers)
        assert found is not None  # validation data holds no blocked users
        errors_db.append((bits, round(found.mean_error_db if examples.clean is None else found.distance_db, 2)))
    codec.site = replace(codec.site, errors_db=tuple(errors_db))
    if examples.clean is None and found:
        # Without clean channels there is no NMSE to give.
        codec.record.pop("validation_nmse_db", None)
        codec.record["validation_distance_db"] = round(found.distance_db, 2)


def _provenance(pairs: Pairs) -> dict[str, Any]:
    record: dict[str, Any] = {"ancinet_version": version("ancinet")}
    if pairs.scenario:
        return record | {"scenario": scenarios.described(pairs.scenario)}
    seen = pairs.training_as_read(min(fingerprints.KEPT, pairs.source.chunk_users)).best
    return record | {"scenario": None, "fingerprints": fingerprints.fingerprints(seen).tolist()}
