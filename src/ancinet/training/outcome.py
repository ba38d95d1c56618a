"""What a finished run came to, for the model's record."""

import logging
from typing import Any

from ancinet.training.checkpoint import RunState

USELESS_DB = -0.5  # an output of zeros has an error of 0 dB
LEAST_GAIN_DB = 0.01

log = logging.getLogger("ancinet")


def outcome(state: RunState) -> dict[str, Any]:
    """The record's score and history."""
    kept_db = state.best_nmse_db
    if kept_db is None:  # a checkpoint of version 1 lacks it
        kept_db = min(_last_scores(state))
    return {"validation_nmse_db": kept_db, "diverged": state.diverged, "history": state.history}


def learned_nothing(state: RunState, began_untrained: bool) -> bool:
    """Judge the last stage, and warn. One that goes on from trained weights need not improve on them."""
    scores = _last_scores(state)
    best = min(scores)
    if best > USELESS_DB:
        verdict = "is no better than sending nothing"
    elif began_untrained and best > scores[0] - LEAST_GAIN_DB:
        verdict = "is that of its start"
    else:
        return False
    log.warning(
        f"the network has learned nothing: its error of {best:.2f} dB {verdict}. "
        "Try a longer budget, or another --learning-rate"
    )
    return True


def _last_scores(state: RunState) -> list[float]:
    last_stage = state.history[-1]["stage"]
    return [entry["validation_nmse_db"] for entry in state.history if entry["stage"] == last_stage]
