"""What a model knows of the data that it was trained on."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ancinet.csi.link import Link
from ancinet.csi.noise_floor import NO_FLOORS, OwnFloors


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
        link = fields["link"]
        profile = fields["delay_profile"]
        start = fields["usual_start"]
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
