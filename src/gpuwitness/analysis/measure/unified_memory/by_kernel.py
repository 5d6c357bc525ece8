"""The kernels during which GPU faults fell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gpuwitness.evidence.activity import Activities, Operation
from gpuwitness.intervals import Ints
from gpuwitness.report.memory import KernelFaults
from gpuwitness.units import FOREVER

_MOST_WAITING = 1 << 20
"""Rows of either kind."""
_MOST_LISTED = 50


@dataclass
class _Lane:
    """One process on one GPU."""

    faults: list[tuple[Ints, Ints]] = field(default_factory=list)
    """Times and counts."""
    launches: list[tuple[Ints, Ints, Ints, tuple[str, ...]]] = field(default_factory=list)
    """Starts, durations, and indices into names."""
    settled_ns: int = -FOREVER

    def faults_in_order(self, shift: int) -> tuple[Ints, Ints]:
        times, counts = (np.concatenate(column) for column in zip(*self.faults, strict=True))
        times, back = np.unique(times >> shift << shift, return_inverse=True)
        self.faults = [(times, np.bincount(back, counts).astype(np.int64))]
        return self.faults[0]


class Kernels:
    """Either may come first, so both wait. Past a limit, launches are settled and faults' times rounded."""

    def __init__(self) -> None:
        self.is_exact = True
        self._lanes: dict[tuple[int | None, str | None], _Lane] = defaultdict(_Lane)
        self._settled: list[KernelFaults] = []
        self._has_launches = False
        self._launches = self._faults = self._shift = 0

    def add_faults(self, pid: int, gpu: str | None, t_ns: Ints, counts: Ints) -> None:
        if not len(t_ns):
            return
        lane = self._lanes[pid, gpu]
        lane.faults.append((t_ns, counts))
        self.is_exact &= bool(t_ns.min() > lane.settled_ns)
        self._faults += len(t_ns)
        if self._faults > _MOST_WAITING:
            self._round_times()

    def add_activities(self, batch: Activities) -> None:
        operations = np.frombuffer(batch.operations, np.uint8)
        names = np.frombuffer(batch.name_indices, np.uint32).astype(np.int64)
        rows = (operations <= Operation.GRAPH) & (names < len(batch.names))
        if rows.any():
            starts = np.frombuffer(batch.starts_ns, np.int64)[rows]
            durations = np.frombuffer(batch.durations_ns, np.int64)[rows]
            self._lanes[batch.pid, batch.gpu].launches.append((starts, durations, names[rows], batch.names))
            self._has_launches = True
            self._launches += len(starts) + 10 * len(batch.names)
        if self._launches > _MOST_WAITING:
            self._settle()

    def by_name(self) -> list[KernelFaults] | None:
        return busiest([*self._settled, *self._waiting()]) if self._has_launches else None

    def _waiting(self) -> Iterator[KernelFaults]:
        for lane in self._lanes.values():
            if not (lane.faults and lane.launches):
                continue
            times, counts = lane.faults_in_order(self._shift)
            before = np.append(0, np.cumsum(counts))
            for starts, durations, indices, names in lane.launches:
                during = before[times.searchsorted(starts + durations)] - before[times.searchsorted(starts)]
                hit = during > 0
                weights = during[hit], None, durations[hit]
                faults, launches, spent = (np.bincount(indices[hit], each) for each in weights)
                for at in np.flatnonzero(launches):
                    name = names[at] or "(graph)"
                    yield KernelFaults(name, int(faults[at]), int(launches[at]), int(spent[at]))

    def _settle(self) -> None:
        self._settled, self._launches = _add_up([*self._settled, *self._waiting()]), 0
        for lane in self._lanes.values():
            ends = (int((starts + durations).max()) for starts, durations, *_ in lane.launches)
            lane.settled_ns, lane.launches = max([lane.settled_ns, *ends]), []

    def _round_times(self) -> None:
        self.is_exact = False
        lanes = [lane for lane in self._lanes.values() if lane.faults]
        while self._faults > _MOST_WAITING // 2 + 2 * len(lanes):
            self._shift = max(self._shift + 1, 10)
            self._faults = sum(len(lane.faults_in_order(self._shift)[0]) for lane in lanes)


def busiest(kernels: Iterable[KernelFaults]) -> list[KernelFaults]:
    return sorted(_add_up(kernels), key=lambda each: (-each.gpu_faults, each.name))[:_MOST_LISTED]


def _add_up(kernels: Iterable[KernelFaults]) -> list[KernelFaults]:
    sums: dict[str, KernelFaults] = {}
    for each in kernels:
        total = sums.setdefault(each.name, KernelFaults(each.name, 0, 0, 0))
        total.gpu_faults += each.gpu_faults
        total.launches += each.launches
        total.duration_ns += each.duration_ns
    return list(sums.values())
