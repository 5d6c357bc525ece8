"""The longest few of any number of intervals."""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.report.activity import MOST_LISTED


class Stretch(NamedTuple):
    """An interval, with the name of its kernel or range. `length_ns` is the part of it that counts."""

    length_ns: int
    start_ns: int
    end_ns: int
    name: str


class Longest:
    """Keeps as many as a report lists."""

    def __init__(self) -> None:
        self._kept: list[Stretch] = []

    def __iter__(self) -> Iterator[Stretch]:
        """The longest first."""
        return iter(self._kept)

    def add(self, length: Ints, start: Ints, end: Ints, name_of: Callable[[int], str]) -> None:
        """`name_of` gets an index, and only of those that may be kept."""
        least_ns = self._kept[-1].length_ns if len(self._kept) == MOST_LISTED else 0
        longer = np.flatnonzero(length > least_ns)
        best = longer[length[longer].argsort()[-MOST_LISTED:]].tolist()
        new = (Stretch(int(length[n]), int(start[n]), int(end[n]), name_of(n)) for n in best)
        by_start = {each.start_ns: each for each in (*new, *self._kept)}
        self._kept = heapq.nlargest(MOST_LISTED, by_start.values())
