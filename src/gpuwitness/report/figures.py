"""A process's time on a GPU, and how such times add up."""

from collections.abc import Iterable
from typing import Any, NamedTuple

MOST_UNSAMPLED = 0.1
"""If more of a time than this has no sample to go by, only its bounds are given."""


class Figures(NamedTuple):
    """Time on the engine, and time at work with its bounds. Rows of a report have fields of these names."""

    held_ns: int | None = None
    busy_ns: int | None = None
    busy_low_ns: int | None = None
    busy_high_ns: int | None = None

    @classmethod
    def of(cls, row: Any) -> "Figures":
        return cls(*(getattr(row, name) for name in cls._fields))

    @classmethod
    def total(cls, rows: Iterable[Any]) -> "Figures":
        """If one row has no upper bound, the total has none."""
        held, busy, low, high = zip(*map(cls.of, rows), strict=True)
        unsampled_ns = sum(most or 0 for ns, most in zip(busy, high, strict=True) if ns is None)
        is_known = unsampled_ns <= MOST_UNSAMPLED * (known_sum(high) or 0)
        return cls(known_sum(held), known_sum(busy) if is_known else None, known_sum(low), whole_sum(high))


def known_sum(figures: Iterable[int | None]) -> int | None:
    """None only if all are."""
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def known_joules(parts: Iterable[float | None]) -> float | None:
    known = [joules for joules in parts if joules is not None]
    return sum(known) if known else None


def whole_sum(figures: Iterable[int | None]) -> int | None:
    """None if any is."""
    figures = list(figures)
    return None if None in figures else known_sum(figures)
