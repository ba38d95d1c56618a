"""How a scenario's users move, and when they report."""

from dataclasses import dataclass

import numpy as np

from ancinet.core.errors import AncinetError, whole_number

MAX_STEPS = 100_000
MAX_USER_ENTRIES = 2**27  # one user's sequence is held whole: 1 GiB
MAX_INTERVAL = 60.0  # seconds
MAX_SPEED = 1000.0  # km/h
KM_PER_HOUR = 1 / 3.6  # in metres a second


@dataclass(frozen=True, kw_only=True)
class Motion:
    """The settings that every scenario has: `steps` reports, `interval` seconds apart, of users at `speed` km/h.

    Without `steps`, each user is seen once. Each scenario has its own default interval and speed.
    """

    steps: int | None = None
    interval: float | None = None
    speed: float | None = None

    def check_motion(self, report_entries: int) -> None:
        """Refuse settings that are out of range, for reports of this many complex numbers."""
        if self.steps is None:
            if self.interval is not None or self.speed is not None:
                raise AncinetError("--interval and --speed describe moving users: give --steps too")
            return
        most = min(MAX_STEPS, MAX_USER_ENTRIES // report_entries)
        whole_number(self.steps, f"--steps, for reports of {report_entries:,} entries,", 1, most)
        if self.interval is not None and not 0 < self.interval <= MAX_INTERVAL:
            raise AncinetError(f"--interval must be above 0 and up to {MAX_INTERVAL:g} seconds, got {self.interval}")
        if self.speed is not None and not 0 <= self.speed <= MAX_SPEED:
            raise AncinetError(f"--speed must be from 0 to {MAX_SPEED:g} km/h, got {self.speed}")

    def interval_or(self, default: float) -> float | None:
        """The seconds between reports, or None where users are seen once."""
        if self.steps is None:
            return None
        return default if self.interval is None else float(self.interval)

    def times(self, default_interval: float) -> np.ndarray:
        """When a user reports, in seconds [time]."""
        return np.arange(self.steps or 1) * (self.interval or default_interval)
