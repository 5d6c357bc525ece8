"""Gives work the time of the call that launched it. CUPTI may deliver either of the two first."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuwitness.evidence.activity import UNKNOWN_LAUNCH, Activities
from gpuwitness.sources.kernels.graphs import LAUNCHING_NS
from gpuwitness.sources.kernels.messages import CALL, Work

_CALLS_KEPT, _MOST_WAITING = 1 << 17, 256


class Launches:
    """One process's latest calls, and the work whose call may still come."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._waiting: list[tuple[str, Work]] = []
        self._new_calls: list[NDArray[np.void]] = []
        self._calls = np.empty(0, CALL)
        """In the order of their arrival, since their numbers wrap around."""
        self._numbers = self._ends_ns = np.empty(0, np.int64)
        """The same, by number."""

    def add_calls(self, calls: NDArray[np.void]) -> None:
        self._new_calls.append(calls)

    def add_work(self, gpu: str, work: Work) -> None:
        self._waiting.append((gpu, work))

    def times_ns(self, numbers: NDArray[np.integer], starts_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """When each call returned, or its work started if that was sooner, as it is for a blocking copy."""
        if not len(self._numbers):
            return np.full(len(numbers), UNKNOWN_LAUNCH, np.int64)
        at = np.searchsorted(self._numbers, numbers).clip(max=len(self._numbers) - 1)
        times_ns = np.minimum(self._ends_ns[at], starts_ns)
        return np.where(self._numbers[at] == numbers, times_ns, UNKNOWN_LAUNCH)

    def take(self, horizon_ns: int) -> Iterator[Activities]:
        """The work whose call has come, and that for which it is too late."""
        self._index_calls()
        waiting, self._waiting = self._waiting, []
        for behind, (gpu, work) in zip(range(len(waiting), 0, -1), waiting, strict=True):
            starts_ns = work.rows["start_ns"]
            times_ns = self.times_ns(work.rows["launch"], starts_ns)
            may_come = (starts_ns >= horizon_ns - LAUNCHING_NS) & (behind <= _MOST_WAITING)
            waits = (times_ns == UNKNOWN_LAUNCH) & may_come
            if waits.any():
                self._waiting.append((gpu, work.only(waits)))
            if not waits.all():
                yield work.only(~waits).activities(gpu, self._pid, times_ns[~waits])

    def _index_calls(self) -> None:
        if self._new_calls:
            self._calls = np.concatenate([self._calls[-_CALLS_KEPT:], *self._new_calls])
            self._new_calls.clear()
            order = np.argsort(self._calls["launch"], kind="stable")
            self._numbers, self._ends_ns = self._calls["launch"][order], self._calls["end_ns"][order]
