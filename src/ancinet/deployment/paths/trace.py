"""Note the symbols that the range decoder reads, and the calls that a vector is taken from."""

from typing import Any, NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.deployment.paths.interpreter import Interpreter
from ancinet.multipath import syntax


class Symbol(NamedTuple):
    """A value, its interval, and the decoder's state after it."""

    value: int
    first: int
    width: int
    total: int
    low: int
    range: int
    used: int


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    result: Any


class Trace(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self._symbols: list[Symbol] = []
        self.watch(rc.interval, self._note_interval)
        any_coded_by = rc.coded_by(syntax.count_below_cell)  # they all share one source
        for reader in rc.uniform, rc.choice, any_coded_by:
            self.watch(reader, self._note_value)

    @property
    def symbols(self) -> np.ndarray:
        """Int64 [symbol, field of `Symbol`], in the order of reading."""
        return np.array(self._symbols, np.int64).reshape(-1, len(Symbol._fields))

    def calls_of(self, function: Any) -> list[Call]:
        """A list that gains each later call of `function`."""
        calls: list[Call] = []
        self.watch(function, lambda arguments, result: calls.append(Call(arguments, result)))
        return calls

    def _note_interval(self, arguments: tuple[Any, ...], _: None) -> None:
        coder, first, width, total = arguments
        _, low, remaining, _ = coder.state
        self._symbols.append(Symbol(0, first, width, total, low, remaining, self.run(rc.whole_bits_used, coder)))

    def _note_value(self, _: tuple[Any, ...], value: int) -> None:
        self._symbols[-1] = self._symbols[-1]._replace(value=int(value))
