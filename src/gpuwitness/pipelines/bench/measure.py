"""Times functions in turn, until each has enough clean calls or the time is up."""

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.calls import Calls
from gpuwitness.analysis.calls.summary import ENOUGH_CLEAN, JudgedCalls, unjudged
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.medians import LEAST_COUNT
from gpuwitness.intervals import Ints
from gpuwitness.pipelines.bench.observer import SharedObserver
from gpuwitness.pipelines.bench.timer import Function, Timer
from gpuwitness.report import Reason
from gpuwitness.report.timing import Timing
from gpuwitness.units import MS, SECOND

_BATCH_NS, _MOST_IN_A_BATCH = 20 * MS, 250
_JUDGE_EVERY_NS = 60 * MS
_ENOUGH = 3 * ENOUGH_CLEAN
_EVIDENCE_WAIT_NS = 2 * SECOND


class Limits(NamedTuple):
    """When to stop. `precision` is the width of the interval that is enough, as a share of the median."""

    warmup_ns: int
    least_ns: int
    most_ns: int
    precision: float


class Measurement:
    """`cause_a_switch` makes a silent trace of the given GPU show that it is alive."""

    def __init__(
        self, observer: SharedObserver, timer: Timer, uuid: str, cause_a_switch: Callable[[str], None]
    ) -> None:
        self._observer, self._timer, self._cause_a_switch = observer, timer, cause_a_switch
        self._uuid = _observed_as(uuid, observer.analysis)
        self._rounds, self._chance = 1, random.Random(0)

    def run(self, functions: Sequence[tuple[str, Function]], limits: Limits) -> list[Timing]:
        names, calls = zip(*functions, strict=True)
        warm_ns = time.monotonic_ns() + limits.warmup_ns
        while time.monotonic_ns() < warm_ns:
            self._batch(calls)
        start_ns = judged_ns = time.monotonic_ns()
        self._batches = [self._batch(calls)]
        while (now_ns := time.monotonic_ns()) < start_ns + limits.most_ns or self._count < LEAST_COUNT:
            if now_ns > max(start_ns + limits.least_ns, judged_ns + _JUDGE_EVERY_NS):
                if all(_is_precise(each, limits.precision) for each in self._judge()):
                    break
                judged_ns = time.monotonic_ns()
            self._batches.append(self._batch(calls))
        if self._uuid is None:
            offset_ns, reason = time.time_ns() - time.monotonic_ns(), _why_unobserved(self._observer.analysis)
            return [
                unjudged(name, each, offset_ns, reason)
                for name, each in zip(names, self._calls(), strict=True)
            ]
        return list(map(JudgedCalls.timing, self._conclude(self._uuid, limits.precision), names))

    def _conclude(self, uuid: str, precision: float) -> list[JudgedCalls]:
        """The last calls are left out if their evidence is still to come, unless they are needed."""
        judged = self._judge()
        is_precise = all(_is_precise(each, precision) for each in judged)
        wanted = 0 if is_precise else min(self._count, max(_ENOUGH, self._count // 4))
        deadline_ns = time.monotonic_ns() + _EVIDENCE_WAIT_NS
        while min(each.count for each in judged) < wanted and time.monotonic_ns() < deadline_ns:
            self._observer.read(20 * MS)
            judged = self._judge()
        if any(2 * each.is_unproven.sum() > each.would_count.sum() for each in judged):
            self._cause_a_switch(uuid)
            self._observer.read()
            judged = self._judge()
        return judged

    def _batch(self, functions: Sequence[Function]) -> list[Ints]:
        """The order changes from round to round, so that no function keeps step with a neighbour."""
        numbers = range(len(functions))
        order = np.array([n for _ in range(self._rounds) for n in self._chance.sample(numbers, len(numbers))])
        start_ns = time.monotonic_ns()
        times = self._timer.batch([functions[number] for number in order])
        fitting = self._rounds * _BATCH_NS // (time.monotonic_ns() - start_ns)
        self._rounds = max(1, min(fitting, 4 * self._rounds, _MOST_IN_A_BATCH))
        self._observer.read()
        return [times[order == number] for number in numbers]

    @property
    def _count(self) -> int:
        return sum(len(batch[0]) for batch in self._batches)

    def _calls(self) -> list[Calls]:
        tables = map(np.concatenate, zip(*self._batches, strict=True))
        return [Calls(table[:, 0], table[:, 1], self._timer.uses_events) for table in tables]

    def _judge(self) -> list[JudgedCalls]:
        uuid, analysis = self._uuid, self._observer.analysis
        return [JudgedCalls(analysis, uuid, os.getpid(), each) for each in self._calls()] if uuid else []


def _is_precise(calls: JudgedCalls, precision: float) -> bool:
    count, width = calls.spread()
    return calls.refusal is not None or (count >= _ENOUGH and width <= precision)


def _observed_as(uuid: str, analysis: Analysis) -> str | None:
    """Only NVIDIA's desktop driver gives UUIDs that CUDA knows. The others have a single GPU."""
    devices: Mapping[str, object] = analysis.devices
    others = [each for each in devices if not each.startswith(("GPU-", "unknown-"))]
    return uuid if uuid in devices else others[0] if len(devices) == len(others) == 1 else None


def _why_unobserved(analysis: Analysis) -> Reason:
    refusal = next(iter(analysis.coverage_log.refusals.values()), None)
    cause, remedy = (refusal.cause, refusal.remedy) if refusal else ("no source reported it", "")
    return Reason("no_gpu", f"This GPU could not be observed: {cause}.", remedy or "Run gpuwitness doctor.")
