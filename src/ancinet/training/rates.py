"""Where a run's learning rates come from: the user, the network's class, or else a search."""

from dataclasses import replace
from functools import partial

from ancinet.codecs.building import network_class
from ancinet.codecs.options import NeuralOptions
from ancinet.codecs.outside import imported
from ancinet.core.errors import whole_number
from ancinet.networks.autoencoder import Tuning
from ancinet.training import starting
from ancinet.training.recipes import FAST, MIN_BATCH, Recipe, recipe_for


def recipe_of(options: NeuralOptions, name: str) -> Recipe:
    """That of the network `name`, with the user's rate and optimiser."""
    if options.batch is not None:
        whole_number(options.batch, "--batch", MIN_BATCH)
    recipe = recipe_for(options.recipe, _tuning(options, name), options.learning_rate)
    if options.optimiser is None:
        return recipe
    optimiser = imported(options.optimiser, "optimiser")
    if options.learning_rate:
        optimiser = partial(optimiser, lr=options.learning_rate)
    return replace(recipe, optimiser=optimiser)


def lacks_rate(options: NeuralOptions, name: str) -> bool:
    """Whether neither the user nor the network's class has chosen one."""
    is_chosen = options.learning_rate or options.optimiser or options.recipe != FAST.name
    return not is_chosen and _tuning(options, name) is None


def _tuning(options: NeuralOptions, name: str) -> Tuning | None:
    """The network's own rates, if it has any. They suit its own start alone."""
    tuning = getattr(network_class(name, options.network), "tuning", None)
    return tuning if isinstance(tuning, Tuning) and options.start != starting.RANDOM else None
