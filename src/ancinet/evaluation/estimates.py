"""What the handsets have to send: their estimates, or a prediction that every model shares."""

from collections.abc import Iterator
from typing import NamedTuple

from ancinet.csi.data import Csi


class Estimates(NamedTuple):
    cnr_db: float | None  # None where they were measured
    ahead: int | None
    noisy: Csi
    to_send: Csi  # at each time t, the prediction of t + `ahead`; or without an `ahead`, `noisy` itself


def estimates_ahead(noisy: Csi, cnr_db: float | None, aheads: tuple[int | None, ...]) -> Iterator[Estimates]:
    """One for each of `aheads`. Predicting costs more than coding, so it is not left to each model and budget."""
    for ahead in aheads:
        if ahead is None:
            yield Estimates(cnr_db, None, noisy, noisy)
        else:
            from ancinet.prediction.predictor import Predictor  # loads Numba

            yield Estimates(cnr_db, ahead, noisy, Predictor().along(noisy, ahead))
