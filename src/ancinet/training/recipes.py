"""How networks are trained, as data."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from ancinet.core.errors import choose

DECAY = 0.8  # the share of a stage over which the rates fall

MIN_BATCH = 4  # samples, of one process or thread
GPU_BATCH = 256
LEAST_GPU_STEPS = 500  # of a stage: a budget of few samples takes a smaller batch


@dataclass(frozen=True)
class Recipe:
    """The batch, the peak learning rates and the defaults of one way to train."""

    name: str
    batch: int  # samples a step, over all processes
    adam_rate: float
    dense_rate: float  # Adam's, for the dense layers' weights
    muon_rate: float | None  # for convolution kernels; None gives them to Adam
    cnr: str  # the default of --cnr, in dB
    tuned: bool  # everything else that sets the fast recipe apart; docs/training.md lists it
    epochs: float | None = None  # the default budget of a stage
    samples: int | None = None  # how many of a scenario's channels make a fixed training set; None draws fresh ones
    validation_samples: int = 1000
    warm_up: float = 0.03  # the share of a stage over which they rise
    matrix_rate: float | None = None  # Muon's, for small dense layers such as attention's; None gives them to Adam
    optimiser: Callable[..., Any] | None = None  # the user's, made from a list of parameters; it sets its own rate

    def at_rate(self, adam_rate: float) -> "Recipe":
        """The recipe with Adam at `adam_rate`, and every other rate moved in proportion."""
        factor = adam_rate / self.adam_rate
        return replace(
            self,
            adam_rate=adam_rate,
            dense_rate=self.dense_rate * factor,
            muon_rate=self.muon_rate and self.muon_rate * factor,
            matrix_rate=self.matrix_rate and self.matrix_rate * factor,
        )

    def on_gpu(self, stage_samples: int | None) -> "Recipe":
        """With a batch that keeps a GPU busy. `stage_samples` is a stage's budget, unless that is a time."""
        batch = GPU_BATCH if stage_samples is None else min(GPU_BATCH, stage_samples // LEAST_GPU_STEPS)
        return replace(self, batch=max(self.batch, batch // self.batch * self.batch))

    def rate_factor(self, progress: float) -> float:
        """What multiplies the rates as `progress` goes from 0 to 1: a short warm-up, then linear decay to zero."""
        if not self.tuned:
            return 1.0
        rising = (progress + 1e-3) / self.warm_up
        falling = (1 - progress) / DECAY
        return max(min(rising, 1.0, falling), 0.0)


FAST = Recipe("fast", batch=32, adam_rate=1e-3, dense_rate=1e-3, muon_rate=0.02, cnr="-5:30", tuned=True)
PAPER = Recipe(
    "paper",
    batch=1000,
    adam_rate=1e-3,
    dense_rate=1e-3,
    muon_rate=None,
    cnr="10",
    tuned=False,
    epochs=1000,
    samples=100_000,
    validation_samples=30_000,
)
RECIPES = {recipe.name: recipe for recipe in (FAST, PAPER)}


def recipe_for(recipe: str | Recipe, tuning: Any = None, learning_rate: float | None = None) -> Recipe:
    """The recipe at the rate that was asked for. The fast one takes a network's own `Tuning`."""
    chosen = recipe if isinstance(recipe, Recipe) else choose(RECIPES, recipe, "recipe")
    if chosen is FAST and tuning is not None:
        chosen = replace(chosen, **asdict(tuning))
    return chosen.at_rate(learning_rate) if learning_rate else chosen
