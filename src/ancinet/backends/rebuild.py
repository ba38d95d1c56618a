"""Walk a network and swap some of its layers."""

from collections.abc import Callable
from itertools import groupby

from torch import nn

from ancinet.networks.layers import Foreign


def rebuild(
    module: nn.Module,
    replaces: Callable[[nn.Module], bool],
    make: Callable[..., nn.Module],
    into_foreign: bool = False,
    join_runs: bool = False,
) -> nn.Module:
    """Put `make(layer)` in the place of every layer that `replaces` picks. This changes `module`.

    With `join_runs`, one `make(*layers)` takes the place of picked layers that follow each other in a sequence.
    """

    def visit(layer: nn.Module) -> nn.Module:
        if replaces(layer):
            return make(layer)
        if isinstance(layer, Foreign) and not into_foreign:
            return layer
        if join_runs and type(layer) is nn.Sequential:
            joined = nn.Sequential()
            for is_picked, run in groupby(layer, replaces):
                if is_picked:
                    joined.append(make(*run))
                else:
                    joined.extend(map(visit, run))
            return joined
        for name, child in layer.named_children():
            setattr(layer, name, visit(child))
        return layer

    return visit(module)
