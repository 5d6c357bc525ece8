"""Cuts the analysis into intervals."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuwitness.analysis.identity.by_count import match
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.samples import JITTER_NS
from gpuwitness.analysis.measure.totals import Step, Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.job import Job, JobEnd, JobScope, Rules
from gpuwitness.evidence.stream import Frame
from gpuwitness.intervals import Interval
from gpuwitness.pipelines.monitor.loads import Loads
from gpuwitness.report.snapshot import Snapshot
from gpuwitness.units import FOREVER, MS, SECOND

_LONGEST_STEP_NS = 5 * SECOND
"""A step keeps all of its switches in memory, so a longer interval is made of several."""
_SHORT_BY_NS = 100 * MS
_REMEMBER_NS = 10 * SECOND


class Snapshotter:
    """`feed` it frames and `take` the snapshots.

    An interval is made of whole steps, because a cut through a load sample would widen every bound. GPUs
    sample out of phase, so each has edges of its own.
    """

    def __init__(self, interval_ns: int, gpus: Sequence[str] = ()) -> None:
        self._step_ns = interval_ns if interval_ns <= _LONGEST_STEP_NS else SECOND
        self.interval_ns, self.gpus = interval_ns, tuple(gpus)
        self.analysis = Analysis(Totals(0, 0), self._step_ns)
        self.analysis.listeners.append(self._queue)
        self._waiting: dict[str, deque[Step]] = defaultdict(deque)
        self._totals, self._periods = Totals(), dict[str, Interval]()
        self._loads = Loads(self.analysis, self.gpus)
        self._forgotten_ns = self._skipped_ns = 0

    def feed(self, frame: Frame) -> None:
        """A monitor judges nobody, so the job in a replayed capture is a process like any other."""
        records = [record for record in frame.records if not isinstance(record, Job | JobScope | JobEnd)]
        self.analysis.feed(replace(frame, records=records))

    def skip_until(self, t_ns: int) -> None:
        """Leaves out the steps that end before then, as while a source is still starting."""
        self._skipped_ns = t_ns
        for queue in self._waiting.values():
            while queue and queue[0].end_ns < t_ns:
                queue.popleft()

    def next_end_ns(self) -> int:
        """When the first interval's last load sample will have closed. Never, if a GPU has none so far."""
        ends_ns = []
        for device in self.analysis.devices.values():
            due_ns = max(device.settled_ns + self.interval_ns - JITTER_NS, self._skipped_ns)
            ends_ns.append(device.samples.closed_by_ns(due_ns) or FOREVER)
        return max(ends_ns)

    def take(self) -> Iterator[Snapshot]:
        """The intervals that are complete, and after `analysis.finish` also what is left."""
        while self._add_round():
            length_ns = max(end_ns - start_ns for start_ns, end_ns in self._periods.values())
            if self._step_ns == self.interval_ns or length_ns >= self.interval_ns - _SHORT_BY_NS:
                yield self._close()
        if self.analysis.finished and self._periods:
            yield self._close()

    def _queue(self, step: Step) -> None:
        if step.end_ns >= self._skipped_ns:
            self._waiting[step.gpu].append(step)

    def _add_round(self) -> bool:
        """Moves every GPU on by a step, and one that has fallen behind by as many as it takes."""
        queues = [self._waiting[uuid] for uuid in self.analysis.devices]
        if not (queues and all(queues)):
            return False
        end_ns = max(queue[0].end_ns for queue in queues)
        for queue in queues:
            self._add(queue.popleft())
            while queue and queue[0].end_ns <= end_ns:
                self._add(queue.popleft())
        return True

    def _add(self, step: Step) -> None:
        start_ns = step.start_ns
        if step.gpu in self._periods:
            start_ns = self._periods[step.gpu].start_ns
        elif start_ns < (step.attached_ns or 0) < step.end_ns:  # what came before the trace is not idleness
            start_ns = step.attached_ns or 0
        self._periods[step.gpu] = Interval(start_ns, step.end_ns)
        self._totals.from_ns = start_ns
        self._totals.add(step)

    def _close(self) -> Snapshot:
        analysis, totals, periods = self.analysis, self._totals, self._periods
        self._totals, self._periods = Totals(), {}
        totals.from_ns = min(period.start_ns for period in periods.values())
        totals.to_ns = max(period.end_ns for period in periods.values())
        analysis.totals = totals
        snapshot = self._loads.snapshot(build_report(analysis, Rules(gpus=self.gpus)), periods)
        analysis.totals = Totals(0, 0)
        for uuid, period in periods.items():
            analysis.devices[uuid].clock_speeds.mark(period.end_ns)
        if totals.from_ns - self._forgotten_ns >= _REMEMBER_NS:
            self._forgotten_ns = totals.from_ns
            before_ns = totals.from_ns - _REMEMBER_NS
            analysis.forget(before_ns, lambda gpu: match(gpu, analysis.process_table).groups)
        return snapshot
