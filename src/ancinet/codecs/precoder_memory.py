"""The memory of the path codec for precoders."""

from typing import NamedTuple

import numpy as np

from ancinet.codecs.memory import Written
from ancinet.csi.data import Csi
from ancinet.multipath.precoder_coder import PrecoderCoder
from ancinet.multipath.updates import History, Updater

# Each way of coding is tried only where it has a chance, judged by the SGCS of the last report that stood alone.
SURE_LEAD = 0.15  # of what that missed, by which an update must lead it for no other to be tried
HOPELESS_ERROR = 4.0  # times what that missed: no update can mend a prediction that misses more


class Shared(NamedTuple):
    history: History
    alone_score: float | None = None  # only the handset has it, and only its search uses it


class PrecoderMemory:
    depth = 1

    def __init__(self, coder: PrecoderCoder) -> None:
        self.coder = coder
        self.updater = Updater(coder)

    def write(self, past: Csi, shared: Shared | None, bits_alone: int, bits_of_update: int) -> Written:
        precoders = past.values[0, -1]
        update_score = 0.0
        alone_score = shared.alone_score if shared else None
        if shared:
            hopeless = 0.0 if alone_score is None else 1 - HOPELESS_ERROR * (1 - alone_score)
            update, update_score = self.updater.write(shared.history, precoders, bits_of_update, hopeless)
        if alone_score is None or 1 - update_score > (1 - SURE_LEAD) * (1 - alone_score):
            coded = self.coder.code(precoders[None], bits_alone)
            alone_score = float(coded.energies[0])
            if alone_score >= update_score:
                alone = coded.payloads[0]
                return Written(True, alone, Shared(self.updater.begin(alone, bits_alone), alone_score))
        assert shared is not None
        return Written(False, update, Shared(self.updater.read(shared.history, update, bits_of_update), alone_score))

    def read_alone(self, payload: np.ndarray, bits: int) -> Shared:
        return Shared(self.updater.begin(payload, bits))

    def read_update(self, shared: Shared, payload: np.ndarray, bits: int) -> Shared:
        return Shared(self.updater.read(shared.history, np.array(payload), bits))

    def coast(self, shared: Shared) -> Shared:
        return shared._replace(history=self.updater.coast(shared.history))

    def recovered(self, shared: Shared) -> Csi:
        return Csi.of_values(self.coder.precoders(shared.history.model[None]), self.coder.frame.link)
