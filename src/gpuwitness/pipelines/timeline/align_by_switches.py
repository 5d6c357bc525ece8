"""Places a profile by the switches that a capture holds too.

Both got their times from the GPU, so the intervals between a process's switches agree far better than the
two files' dates do. Runs of those intervals, from all over the profile, are looked up in the capture.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuwitness.evidence.engine import HIDDEN_PID
from gpuwitness.intervals import Ints
from gpuwitness.pipelines.timeline.file import Recording
from gpuwitness.units import SECOND, US

_MOST_RUNS = 64
_SHORTEST_RUN, _LONGEST_RUN = 6, 256
"""In switches. Beside a steady load, short runs repeat themselves."""
_ROUNDING_NS = 200
_DRIFT = 500e-6
"""The most by which Linux lets NTP change the rate of the host's clock, which a profiler's may not follow."""
_BEND_NS, _BEND_EVERY_NS = 250 * US, SECOND
"""A capture corrects its GPU's drift in steps, each of which bends one interval."""
_BATCH = 1 << 16


class Match(NamedTuple):
    """The shift at which the two agree."""

    shift_ns: int
    """From the profile's own clock to the capture's."""
    error_ns: int


@dataclass
class _Run:
    """Consecutive switches of one process, to look for in the other file."""

    times_ns: Ints
    shifts_ns: list[int] = field(default_factory=list)
    """One for each place at which the capture has it."""

    def look_in(self, times_ns: Ints, intervals_ns: Ints) -> None:
        at = np.arange(len(times_ns) - len(self.times_ns) + 1)
        bends_left = np.full_like(at, 1 + (self.times_ns[-1] - self.times_ns[0]) // _BEND_EVERY_NS)
        for n, interval_ns in enumerate(np.diff(self.times_ns).tolist()):
            if not at.size:
                return
            off_ns = abs(intervals_ns[at + n] - interval_ns) - _ROUNDING_NS - _DRIFT * interval_ns
            bends_left -= off_ns > 0
            fits = (off_ns < _BEND_NS) & (bends_left >= 0)
            at, bends_left = at[fits], bends_left[fits]
        self.shifts_ns += (times_ns[at[:2]] - self.times_ns[0]).tolist()

    def agrees_with(self, other: "_Run") -> bool:
        apart_ns = abs(int(self.times_ns[0] - other.times_ns[0]))
        return abs(self.shifts_ns[0] - other.shifts_ns[0]) <= _BEND_NS + _DRIFT * apart_ns


def match(profile: Recording, capture: Recording) -> Match | None:
    """By the process that the two share and that switches most."""
    gpus: dict[int | None, set[str]] = defaultdict(set)
    for uuid, facts in capture.names.gpus.items():
        for owner in facts.ids.owners:
            gpus[owner.driver_pid].add(uuid)
    stays = Counter((s.lane.gpu, pid) for s in profile.noted("stay") for pid in s.fields["driver_pid"])
    for (gpu, pid), count in stays.most_common():
        has_uuid = gpu and gpu.startswith("GPU-")
        shared = [uuid for uuid in sorted(gpus[pid]) if uuid == gpu or not has_uuid]
        if shared and pid not in (None, HIDDEN_PID):  # hidden times are blurred
            matches = (
                _find(_runs(_switches(profile, gpu, pid), 2 * count), _switches(capture, uuid, pid), profile)
                for uuid in shared
            )
            return next(filter(None, matches), None)
    return None


def _find(runs: list[_Run], switches: Iterable[Ints], profile: Recording) -> Match | None:
    captured_ns = _look_up(runs, switches) if runs else None
    return _agreement(runs, captured_ns, profile.span_ns) if captured_ns else None


def _switches(recording: Recording, gpu: str | None, driver_pid: int) -> Iterator[Ints]:
    """The starts and ends of one process's stays, in order and in batches."""
    batch: Ints = np.empty(0, np.int64)
    for stays in recording.noted("stay"):
        if stays.lane.gpu == gpu:
            is_own = np.array([pid == driver_pid for pid in stays.fields["driver_pid"]])
            batch = np.append(batch, np.column_stack([stays.start_ns, stays.end_ns])[is_own])
        if len(batch) >= _BATCH:
            yield batch
            batch = batch[:0]
    yield batch


def _runs(switches: Iterable[Ints], count: int) -> list[_Run]:
    """Spread evenly. The very first and last switch may be the importer's guess, and are left out."""
    length = min(max((count - 2) // 4, _SHORTEST_RUN), _LONGEST_RUN)
    if count - 2 < 2 * length:
        return []
    firsts = np.linspace(1, count - 1 - length, min(2 * count // length, _MOST_RUNS)).astype(np.int64)
    wanted = np.unique(firsts)[:, None] + np.arange(length)
    times_ns = np.zeros_like(wanted)
    for batch in switches:
        here = (wanted >= 0) & (wanted < len(batch))
        times_ns[here] = batch[wanted[here]]
        wanted -= len(batch)
    return list(map(_Run, times_ns))


def _look_up(runs: list[_Run], switches: Iterable[Ints]) -> tuple[int, int] | None:
    """Returns the times of the first and the last switch."""
    times_ns: Ints = np.empty(0, np.int64)
    first_ns = None
    for batch in filter(len, switches):
        times_ns = np.append(times_ns[1 - len(runs[0].times_ns) :], batch)
        first_ns, intervals_ns = first_ns or int(batch[0]), np.diff(times_ns)
        for run in runs:
            if len(run.shifts_ns) < 2:
                run.look_in(times_ns, intervals_ns)
    return None if first_ns is None else (first_ns, int(times_ns[-1]))


def _agreement(runs: list[_Run], captured_ns: tuple[int, int], profiled_ns: tuple[int, int]) -> Match | None:
    """None if it may be chance: two runs that share no switch must agree, and most that can be checked."""
    unique = [run for run in runs if len(run.shifts_ns) == 1]
    found = max(([run for run in unique if run.agrees_with(each)] for each in unique), key=len, default=[])
    if not found or found[0].times_ns[-1] >= found[-1].times_ns[0]:
        return None
    least_ns, most_ns = min(run.shifts_ns[0] for run in found), max(run.shifts_ns[0] for run in found)
    first_ns, last_ns = (t_ns - least_ns for t_ns in captured_ns)
    inside = (run for run in runs if first_ns <= run.times_ns[0] <= run.times_ns[-1] <= last_ns)
    checkable = [run for run in inside if len(run.shifts_ns) < 2]
    if 2 * len(found) <= len(checkable):
        return None
    unchecked_ns = max(found[0].times_ns[0] - profiled_ns[0], profiled_ns[1] - found[-1].times_ns[0])
    error_ns = (most_ns - least_ns) // 2 + _ROUNDING_NS + int(_DRIFT * unchecked_ns)
    return Match((least_ns + most_ns) // 2, error_ns)
