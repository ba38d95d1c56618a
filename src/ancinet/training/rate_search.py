"""A short search for the learning rate of a network that nobody has tuned. It is paid for from the stage's budget."""

import copy
import math

from ancinet.training.loop import Budget, Trainer
from ancinet.training.step import Stage

TRIALS = 4
TRIAL_SHARE = 0.03  # of the stage
SEARCH_SHARE = TRIALS * TRIAL_SHARE
STEP = 3.0  # between neighbouring rates

# A shorter trial tells nothing.
LEAST_TRIAL_SECONDS = 0.5
LEAST_TRIAL_STEPS = 16


def can_search(budget: Budget, batch: int) -> bool:
    """Whether a stage with this `budget` can afford it."""
    trial = budget.share(TRIAL_SHARE)
    return (trial.seconds or 0) >= LEAST_TRIAL_SECONDS or (trial.samples or 0) >= LEAST_TRIAL_STEPS * batch


def search_rate(trainer: Trainer, stage: Stage, budget: Budget, later_stages: float) -> float:
    """Train briefly at several rates, each from the same weights. Return the best on validation data, as Adam's.

    The stage's module is left with the weights of that trial, so that its steps are not lost.
    """
    recipe = trainer.data.recipe
    start = copy.deepcopy(stage.module.state_dict())
    best_weights = start
    losses: dict[float, float] = {}
    for trial in range(TRIALS):
        rate = next_rate(losses) if losses else recipe.adam_rate
        trainer.data.recipe = recipe.at_rate(rate)
        stage.module.load_state_dict(start)
        trials_left = (1 + later_stages) / TRIAL_SHARE - trial - 1
        loss = trainer.trial(stage, budget.share(TRIAL_SHARE), trials_left)
        if loss < min(losses.values(), default=math.inf):
            best_weights = copy.deepcopy(stage.module.state_dict())
        losses[rate] = loss
    trainer.data.recipe = recipe
    stage.module.load_state_dict(best_weights)
    return _best(losses)


def next_rate(losses: dict[float, float]) -> float:
    """Go on beyond the best rate if it is the highest or the lowest; else halfway to its better neighbour."""
    rates = sorted(losses)
    best = _best(losses)
    if best == rates[-1] and math.isfinite(losses[best]):
        return best * STEP
    if best == rates[0]:
        return best / STEP
    position = rates.index(best)
    neighbour = min(rates[position - 1], rates[position + 1], key=losses.__getitem__)
    return math.sqrt(best * neighbour)


def _best(losses: dict[float, float]) -> float:
    """Of equal losses, as when all trials diverge, the lowest rate."""
    return min(sorted(losses), key=losses.__getitem__)
