"""From the gaps and preemptions of one process's recorded work to its waits, idle time and ranges."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from gpuwitness.analysis.measure.kernels.longest import Longest
from gpuwitness.analysis.measure.kernels.ranges import NO_RANGE
from gpuwitness.analysis.measure.kernels.totals import KernelTotals
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.summary.holders import Holders
from gpuwitness.report.activity import MOST_LISTED, ActivityReport, Delay, IdleGap, JobTime, RangeReport
from gpuwitness.report.figures import MOST_UNSAMPLED


class Waited(NamedTuple):
    """These fields of a `ProcessReport`."""

    waited_ns: int | None = None
    waited_low_ns: int | None = None
    waited_high_ns: int | None = None

    @classmethod
    def between(cls, low_ns: int, high_ns: int) -> "Waited":
        return cls(low_ns if high_ns - low_ns <= MOST_UNSAMPLED * high_ns else None, low_ns, high_ns)


class Waiting:
    """`is_traced` says that the trace tells the process's stays from other people's."""

    def __init__(self, work: KernelTotals, holders: Holders, is_traced: bool) -> None:
        self._work, self._holders, self._is_traced = work, holders, is_traced
        self._unix_ns, waits = holders.ids.analysis.wall_clock.unix_ns, work.gaps.waits
        self._before_start = holders.others({holder: each.held_ns for holder, each in waits.items()})
        self._preempted = holders.others(work.busy.held_ns) if is_traced else Counter[Owner]()
        self._possible_ns = holders.others({holder: w.possible_ns for holder, w in waits.items()}).total()

    def waited(self, is_complete: bool) -> Waited:
        """Work that was not recorded may have waited too."""
        if not self._is_traced:
            return Waited()
        low_ns, work = (self._before_start + self._preempted).total(), self._work
        waited = Waited.between(
            low_ns, low_ns + self._possible_ns + work.gaps.untraced_ns + work.busy.untraced_ns
        )
        return waited if is_complete else waited._replace(waited_high_ns=None)

    def before_start_ns(self, is_span: bool, name: str) -> int | None:
        """Of the launches of one kernel or graph."""
        if not (self._is_traced and self._work.has_launch_times):
            return None
        key, waits = (is_span, self._work.name_numbers[name]), self._work.gaps.waits
        return self._holders.others({holder: each.by_launch[key] for holder, each in waits.items()}).total()

    def add_to(self, activity: ActivityReport, working_ns: int, complete_until_ns: int) -> None:
        """Where records were lost, what looks like a gap may have had work in it."""
        work, idle, unix_ns = self._work, self._work.gaps.idle, self._unix_ns
        has_losses = complete_until_ns < work.first_ns
        activity.time = time = self._time(working_ns, max(work.last_ns - complete_until_ns, 0))
        activity.has_launch_times = work.has_launch_times
        if self._is_traced:
            activity.delayed_by = self._holders.listed(self._before_start + self._preempted)
            waits = {holder: each.longest for holder, each in work.gaps.waits.items()}
            both = self._delays("wait", waits) + self._delays("preemption", work.preemptions)
            activity.delays = sorted(both, key=lambda delay: -delay.by.held_ns)
        if not has_losses:
            activity.idle_ns = time.idle_ns if time.idle_ns or not time.unknown_ns else None
            activity.idle_gaps = [
                IdleGap(unix_ns(g.start_ns), unix_ns(g.end_ns), g.name or None)
                for g in idle.longest
                if g.end_ns <= complete_until_ns
            ]
            activity.short_gaps_ns, activity.long_gaps_ns = idle.short_ns, idle.long_ns
            activity.long_gap_count = idle.long_count
        ranges = (
            RangeReport(
                name=work.ranges.names[number],
                count=count,
                duration_ns=work.ranges.durations_ns[number],
                gpu_ns=work.by_range[number] if work.has_launch_times else None,
                idle_ns=None if has_losses else idle.by_range[number],
            )
            for number, count in work.ranges.counts.items()
            if number != NO_RANGE
        )
        activity.ranges = sorted(ranges, key=lambda each: -(each.gpu_ns or 0) - (each.idle_ns or 0))

    def _time(self, working_ns: int, incomplete_ns: int) -> JobTime:
        work, gaps, costs = self._work, self._work.gaps, self._holders.ids.device.costs or UNKNOWN_COSTS
        total_ns, in_flight_ns = work.last_ns - work.first_ns, work.busy.in_flight_ns
        waiting_ns = switching_ns = 0
        unknown_ns = gaps.unrecorded_ns + gaps.untraced_ns + max(gaps.possible_ns, self._possible_ns)
        if self._is_traced:
            waiting_ns = (self._before_start + self._preempted).total()
            most_ns = gaps.waiting_stays * (costs.hand_over_ns + costs.most_ns)
            switching_ns = min(gaps.waiting_ns - self._before_start.total(), most_ns)
            switching_ns += in_flight_ns - working_ns - self._preempted.total()
        else:
            working_ns, unknown_ns = in_flight_ns, unknown_ns + gaps.waiting_ns
        return JobTime.of(total_ns, working_ns, waiting_ns, switching_ns, unknown_ns + incomplete_ns)

    def _delays(self, kind: Literal["wait", "preemption"], longest: Mapping[Owner, Longest]) -> list[Delay]:
        others = (holder for holder in longest if not self._holders.is_own(holder))
        delays: dict[int, Delay] = {}
        for stretch, holder in sorted(
            ((each, h) for h in others for each in longest[h]), key=lambda pair: -pair[0].length_ns
        ):
            if len(delays) < MOST_LISTED and stretch.start_ns not in delays:
                delays[stretch.start_ns] = Delay(
                    kind=kind,
                    start_ns=self._unix_ns(stretch.start_ns),
                    end_ns=self._unix_ns(stretch.end_ns),
                    kernel=stretch.name or None,
                    by=self._holders.named(holder, stretch.length_ns),
                )
        return list(delays.values())
