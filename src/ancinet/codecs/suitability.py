"""How well data suits a model, judged by what the handset can see of its own reconstruction."""

import logging
from dataclasses import dataclass

import numpy as np

from ancinet.csi.data import Csi
from ancinet.csi.metrics import decibels
from ancinet.csi.noise_floor import ALL_NOISE, noise_shares
from ancinet.csi.tasks import Task

FAR_WORSE_DB = 6.0
HARMLESS_DB = -20.0  # an error below this is no cause for a warning, however good training was
USELESS_DB = -1.0
ENOUGH_REPORTS = 8  # fewer scatter widely: one hard channel may well be 7 dB worse than the mean
NOISE_DOUBT = 0.3  # of the noise's energy: how far its estimate may be off

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Suitability:
    """What a handset can see of its own reconstruction. Distances are in dB; for precoders, of 1 − SGCS."""

    reports: int
    distance_db: float  # from the input, as an NMSE; noise that was rightly removed counts in it
    mean_error_db: float  # beyond the input's noise
    typical_error_db: float  # the median of the same, with the benefit of the doubt about that noise
    expected_db: float | None  # the mean error in training, at the same budget
    advice: str | None = None  # where the model's size limits the result
    is_of_precoders: bool = False

    @classmethod
    def measure(cls, task: Task, inputs: Csi, recovered: Csi, expected_db: float | None) -> "Suitability":
        """`inputs` have at least one report that is not all zeros."""
        is_live = inputs.energies() > 0
        distances = task.errors(recovered, inputs)[is_live]
        noise = noise_shares(inputs)[is_live]
        noise = np.where(noise < ALL_NOISE, noise, 0)
        errors = np.maximum(distances - noise, 0) / (1 - noise)
        doubted = np.maximum(distances - (1 + NOISE_DOUBT) * noise, 0) / (1 - noise)
        distance_db, mean_db, typical_db = map(float, decibels([distances.mean(), errors.mean(), np.median(doubted)]))
        return cls(len(distances), distance_db, mean_db, typical_db, expected_db, None, inputs.link.holds_precoders)

    @property
    def is_poor(self) -> bool:
        """Whether the data comes back far worse than in training."""
        if self.expected_db is None:
            return False
        if self.reports >= ENOUGH_REPORTS:
            limit = min(self.expected_db + FAR_WORSE_DB, self.expected_db / 2)
        else:
            limit = min(self.expected_db + 2 * FAR_WORSE_DB, USELESS_DB)
        return self.typical_error_db > max(limit, HARMLESS_DB, self.expected_db + 1)

    def warn(self, name: str) -> None:
        """Log what the user should act on, if anything."""
        if self.advice:
            log.warning(f"{name}: {self.advice}")
        if self.is_poor:
            log.warning(
                f"this {name} model does not suit the data: its error is {self.mean_error_db:.1f} dB, "
                f"against {self.expected_db:.1f} dB in training. Train one on data like this"
            )
