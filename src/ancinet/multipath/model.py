"""The path model: tables that were learned on one link or a few, and what they become on any other."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from ancinet.core.archive import prefixed, under
from ancinet.core.arrays import Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.recent import RecentValues
from ancinet.multipath import priors
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space, make_space
from ancinet.multipath.porting import ported
from ancinet.multipath.syntax import Tables


class Prior(NamedTuple):
    space: Space  # that the tables were learned in
    tables: Tables


@dataclass(frozen=True, eq=False)
class PathModel:
    """`is_first_format` marks the models of release 0.1: one prior, whose payloads hold paths and no residual."""

    priors: tuple[Prior, ...]
    is_first_format: bool = False
    _ported: RecentValues[Tables] = field(default_factory=RecentValues)

    @classmethod
    def of_first_format(cls, space: Space, tensors: Tensors, relative: bool) -> Self:
        return cls((Prior(space, priors.read_first_tables(space, tensors, relative)),), is_first_format=True)

    @classmethod
    def from_state(cls, homes: list[dict[str, Any]], tensors: Tensors) -> Self:
        """Undo `homes` and `tensors`."""
        found = []
        for index, home in enumerate(homes):
            space = make_space(*(int(home[name]) for name in ("rows", "period", "azimuths", "elevations", "gains")))
            found.append(Prior(space, priors.read_tables(space, under(str(index), tensors), bool(home["relative"]))))
        if not found:
            raise AncinetError("the model has no tables")
        return cls(tuple(found))

    def homes(self) -> list[dict[str, Any]]:
        """For JSON: where each prior was learned."""
        return [
            {
                "rows": space.sizes[DELAY],
                "period": space.periods[DELAY],
                "azimuths": space.sizes[AZIMUTH],
                "elevations": space.sizes[ELEVATION],
                "gains": space.planes // 2,
                "relative": tables.relative,
            }
            for space, tables in self.priors
        ]

    def tensors(self) -> Tensors:
        if self.is_first_format:
            return priors.first_table_tensors(self.priors[0].tables)
        tensors: Tensors = {}
        for index, prior in enumerate(self.priors):
            tensors |= prefixed(str(index), priors.table_tensors(prior.tables))
        return tensors

    @property
    def parameters(self) -> int:
        """How many numbers are learned."""
        return sum(table.size for prior in self.priors for table in priors.learned_tables(prior.tables))

    def serves(self, relative: bool) -> bool:
        """Whether it has tables for precoders, if `relative`, or else for channels."""
        return any(prior.tables.relative == relative for prior in self.priors)

    def tables_for(self, space: Space, relative: bool) -> Tables:
        """Those of the prior whose paths are most like the ones in `space`."""

        def port() -> Tables:
            offered = [prior for prior in self.priors if prior.tables.relative == relative]
            nearest = min(offered, key=lambda prior: _unlikeness(prior.space, space))
            return ported(nearest.tables, nearest.space, space)

        return self._ported.get((space.sizes, space.periods, space.planes, relative), port)


def _unlikeness(home: Space, space: Space) -> tuple[int, int, bool]:
    """The number of gains counts first, since it sets how a path is written."""
    forms_apart = abs(min(home.planes, 6) - min(space.planes, 6))
    return forms_apart, abs(home.planes - space.planes), home.axes != space.axes
