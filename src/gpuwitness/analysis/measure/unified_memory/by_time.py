"""Faults and traffic over time, in a fixed number of steps that widen as the evidence grows."""

from collections.abc import Callable

import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.report.memory import Interval

SERIES = ("cpu_faults", "gpu_faults", "to_gpu_bytes", "to_host_bytes")
_STEPS = 64
_FINEST_SHIFT = 16


class Course:
    """A step is a power of two nanoseconds long, so the outcome does not depend on the order of events."""

    def __init__(self) -> None:
        self._shift = _FINEST_SHIFT
        self._span: tuple[int, int] | None = None
        self._sums = np.zeros((len(SERIES), _STEPS), np.int64)

    def add(self, series: str, t_ns: Ints, amounts: Ints) -> None:
        if len(t_ns):
            first = self._widen(int(t_ns.min()), int(t_ns.max()))
            np.add.at(self._sums[SERIES.index(series)], (t_ns >> self._shift) - first, amounts)

    def intervals(self, unix_ns: Callable[[int], int]) -> list[Interval]:
        if self._span is None:
            return []
        first, last = (t_ns >> self._shift for t_ns in self._span)
        return [
            Interval(
                start_ns=unix_ns(step << self._shift),
                end_ns=unix_ns(step + 1 << self._shift),
                **dict(zip(SERIES, sums, strict=True)),
            )
            for step, sums in zip(range(first, last + 1), self._sums.T.tolist(), strict=False)
        ]

    def _widen(self, from_ns: int, to_ns: int) -> int:
        """Returns the number of the first step."""
        was_from_ns, was_to_ns = self._span or (from_ns, to_ns)
        from_ns, to_ns = self._span = min(from_ns, was_from_ns), max(to_ns, was_to_ns)
        shift = self._shift
        while (to_ns >> shift) - (from_ns >> shift) >= _STEPS:
            shift += 1
        used = np.flatnonzero(self._sums.any(0))
        steps = ((was_from_ns >> self._shift) + used >> shift - self._shift) - (from_ns >> shift)
        sums = np.zeros_like(self._sums)
        np.add.at(sums.T, steps, self._sums.T[used])
        self._sums, self._shift = sums, shift
        return from_ns >> shift
