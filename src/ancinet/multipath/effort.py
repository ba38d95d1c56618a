"""How hard an encoder searches. The decoder never needs to know."""

from typing import NamedTuple

from ancinet.core.errors import whole_number


class Effort(NamedTuple):
    """Every loop of the search has one of these as its bound, so the time for a report has one too."""

    paths: float  # the share that is fitted, of those that a budget could carry
    rows_a_path: float  # the strongest delay rows that paths are looked for in
    least_rows: int
    neighbours: int  # refined along with a new path
    refinements: int  # steps of Gauss-Newton each time
    full_refits: int  # all paths are refined at every so many, and ever more seldom
    counts: int  # numbers of paths that are rounded, on each side of the likeliest
    more_counts: int  # for the worst samples
    tries: int  # roundings of each
    retries: int  # of those with other Lagrange multipliers, for the worst samples


EFFORTS = (
    Effort(0.6, 0.7, 10, neighbours=3, refinements=1, full_refits=6, counts=0, more_counts=0, tries=3, retries=0),
    Effort(0.8, 1.0, 16, neighbours=4, refinements=2, full_refits=4, counts=0, more_counts=1, tries=6, retries=1),
    Effort(1.0, 1.5, 36, neighbours=6, refinements=3, full_refits=3, counts=1, more_counts=3, tries=24, retries=7),
    Effort(1.1, 3.0, 64, neighbours=10, refinements=5, full_refits=2, counts=4, more_counts=6, tries=32, retries=14),
)
USUAL_EFFORT = 3


def effort_of(level: int) -> Effort:
    return EFFORTS[whole_number(level, "--effort", 1, len(EFFORTS)) - 1]
