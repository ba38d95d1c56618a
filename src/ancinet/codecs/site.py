"""What a model knows of the data that it was trained on, and how well other data suits it."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.metrics import decibels
from ancinet.csi.noise_floor import NO_FLOORS, OwnFloors, estimate_noise_power
from ancinet.csi.nulls import filled
from ancinet.csi.tasks import Task

FAR_WORSE_DB = 6.0
HARMLESS_DB = -20.0  # an error below this is no cause for a warning, however good training was
USELESS_DB = -1.0
ENOUGH_REPORTS = 8  # fewer scatter too much to be held to a model that was poor in training too
NOISE_DOUBT = 0.3  # of the noise's energy: how far its estimate may be off

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Site:
    """It steers the handset, so it is a setting of the model. Of it, the decoder depends on `aligns` alone."""

    link: Link | None = None
    delay_profile: tuple[float, ...] | None = None  # the mean share of a sample's energy in each of the model's rows
    usual_start: int | None = None  # of the delay window on that link, if one window served all of training
    errors_db: tuple[tuple[int | None, float], ...] = ()  # by bits an antenna, or None for floats: on validation data
    aligns: bool = False  # whether training found timing offsets, which each report then sends and is freed of
    own_floors: OwnFloors = NO_FLOORS

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Site":
        """Undo `as_dict`."""
        link, profile, start = fields["link"], fields["delay_profile"], fields["usual_start"]
        return cls(
            None if link is None else Link.from_dict(link),
            None if profile is None else tuple(map(float, profile)),
            None if start is None else int(start),
            tuple((bits and int(bits), float(error)) for bits, error in fields["errors_db"]),
            bool(fields["aligns"]),
            OwnFloors(*map(float, fields.get("own_floors", ()))),
        )

    def as_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)

    def expected_db(self, bits: float | None) -> float | None:
        """The error in training at `bits` bits an antenna."""
        if bits is None:
            return dict(self.errors_db).get(None)
        known = sorted((budget, error) for budget, error in self.errors_db if budget)
        if not known:
            return None
        budgets, errors = np.transpose(known)
        # Fewer bits than were tried give less, down to nothing at all.
        return float(np.interp(np.log(bits), np.log([min(16, budgets[0] / 2), *budgets]), [0, *errors]))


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
        # Where nothing stands out of the noise, there is no telling it from a dense channel.
        noise = np.where(noise < 0.85, noise, 0)
        errors = np.maximum(distances - noise, 0) / (1 - noise)
        doubted = np.maximum(distances - (1 + NOISE_DOUBT) * noise, 0) / (1 - noise)
        distance_db, mean_db, typical_db = map(float, decibels([distances.mean(), errors.mean(), np.median(doubted)]))
        return cls(len(distances), distance_db, mean_db, typical_db, expected_db, None, inputs.link.holds_precoders)

    @property
    def is_poor(self) -> bool:
        """Whether the data comes back far worse than in training."""
        if self.expected_db is None:
            return False
        limit = self.expected_db + FAR_WORSE_DB
        limit = min(limit, self.expected_db / 2 if self.reports >= ENOUGH_REPORTS else USELESS_DB)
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


def noise_shares(csi: Csi) -> np.ndarray:
    """The share of each report's energy that looks like white noise, [user, time]."""
    totals = csi.energies()
    if csi.link.holds_precoders:
        return np.zeros_like(totals)
    powers = csi.noise_powers
    if powers is None:
        powers = estimate_noise_power(filled(csi).plain).reshape(*totals.shape, -1).mean(axis=2)
    return powers * csi.link.live_entries / np.where(totals > 0, totals, np.inf)
