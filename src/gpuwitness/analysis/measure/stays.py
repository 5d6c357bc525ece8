"""A table of stays: who held the engine from when to when."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuwitness.intervals import Floats, Ints

UNSEEN_CONTEXT, RESIDENT_CONTEXT = -1, -2
_CONTEXT_BITS = 31
_Keys = TypeVar("_Keys", int, Ints)


def context_keys(pids: NDArray[np.uint32], contexts: NDArray[np.uint32]) -> Ints:
    """One number for each pair, which is never negative."""
    return pids.astype(np.int64) << _CONTEXT_BITS | contexts & ((1 << _CONTEXT_BITS) - 1)


def pid_of(context: _Keys) -> _Keys:
    return context >> _CONTEXT_BITS


@dataclass(frozen=True, slots=True)
class Stays:
    """In order of time and without overlap. The last may still be open, and then ends at `FOREVER`."""

    start: Ints
    end: Ints
    context: Ints
    ending: Ints
    """The `Tag` of the record that ended it."""

    @classmethod
    def none(cls) -> "Stays":
        return cls(*np.empty((4, 0), np.int64))

    @classmethod
    def join(cls, parts: Sequence["Stays"]) -> "Stays":
        return cls(*map(np.concatenate, zip(*(part.columns for part in parts), strict=True)))

    @property
    def columns(self) -> tuple[Ints, ...]:
        return self.start, self.end, self.context, self.ending

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Stays":
        return Stays(self.start[rows], self.end[rows], self.context[rows], self.ending[rows])

    def spanned(self, edges: Ints) -> Floats:
        """Between each two edges, the time from the start of the first stay to the end of the last."""
        period = (self.start[0], self.end[-1]) if len(self) else (0, 0)
        return np.diff(np.clip(edges, *period)).astype(np.float64)

    def between(self, start_ns: int, end_ns: int) -> "Stays":
        """Those that touch the period, uncut."""
        return self[self.end.searchsorted(start_ns) : self.start.searchsorted(end_ns)]
