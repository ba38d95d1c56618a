"""Predict each user's channel from its own latest estimates."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.errors import AncinetError, choose, whole_number
from ancinet.core.threads import thread_map
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.nulls import filled
from ancinet.prediction import baselines
from ancinet.prediction.cells import Cells, to_cells
from ancinet.prediction.doppler import doppler
from ancinet.prediction.history import History

DEPTHS = {"doppler": 16, "hold": 1, "autoregression": 16, "wiener": 16}  # how many estimates each method uses
BASELINES = {"hold": baselines.hold, "autoregression": baselines.autoregression, "wiener": baselines.wiener}
MAX_AHEAD = 1000


def check_ahead(ahead: int) -> int:
    return whole_number(ahead, "--ahead", 0, MAX_AHEAD)


def check_channels(link: Link) -> None:
    if link.holds_precoders:
        raise AncinetError("prediction needs channels, and these are precoders, whose phases say nothing of motion")


class Predictor:
    """One of the methods: doppler, hold, autoregression or wiener. It keeps nothing between calls.

    Time is counted in reports. An `ahead` of 0 estimates the present, without its noise.
    """

    def __init__(self, method: str = "doppler") -> None:
        self.depth: int = choose(DEPTHS, method, "method of prediction")
        self.method = method

    def ahead_of(self, past: Csi, aheads: Sequence[int]) -> Csi:
        """From `past` [user, time, ...] with the newest last, the channel at each of `aheads` reports after that."""
        return self.at_times(past, range(past.steps - 1, past.steps), aheads)

    def along(self, csi: Csi, ahead: int) -> Csi:
        """At each time t of `csi` [user, time, ...], the channel at t + `ahead` from the estimates up to t."""
        return self.at_times(csi, range(csi.steps), [ahead])

    def at_times(self, csi: Csi, times: range, aheads: Sequence[int]) -> Csi:
        """What `ahead_of` gives at each of `times`, one after another: [user, time × ahead, ...]."""
        check_channels(csi.link)
        aheads = [check_ahead(ahead) for ahead in aheads]
        if not aheads:
            raise AncinetError("say how many reports ahead to predict")
        link = csi.link
        result = np.empty((len(csi), len(times), len(aheads), link.receivers, *link.shape), np.complex64)

        def predict_user(user: int) -> None:
            for index, predicted in enumerate(self._follow(csi[user : user + 1], times, aheads)):
                result[user, index] = predicted

        thread_map(predict_user, range(len(csi)))
        return Csi.of_values(result, link, len(times) * len(aheads))

    def _follow(self, user: Csi, times: range, aheads: Sequence[int]) -> Iterator[Channels]:
        """One user's predictions [ahead, rx, frequency, port] at each of `times`."""
        estimates: deque[Channels] = deque(maxlen=self.depth)
        cells: deque[Cells] = deque(maxlen=self.depth)
        for time in range(max(0, times[0] + 1 - self.depth), times[-1] + 1):
            estimates.append(filled(user.at(time)).values[0, 0])
            if self.method == "doppler":
                cells.append(to_cells(estimates[-1], user.link))
            if time < times[0]:
                continue
            noise_power = None
            if user.noise_powers is not None:
                noise_power = float(user.noise_powers[0, time + 1 - len(estimates) : time + 1].mean())
            yield self._from_history(History(np.stack(estimates), noise_power), cells, aheads, user.link)

    def _from_history(self, history: History, cells: Sequence[Cells], aheads: Sequence[int], link: Link) -> Channels:
        if history.scale == 0 or self.method == "hold":
            return baselines.hold(history, aheads)
        if self.method == "doppler":
            predicted = doppler(history, cells, aheads, link)
        else:
            predicted = BASELINES[self.method](history, aheads)
        if not history.noise.is_evident:
            # What may be channel is not removed from the present. One estimate shows no motion, so it is held.
            is_present = (np.array(aheads) == 0) | (history.steps == 1)
            predicted[is_present] = history.newest
        return predicted
