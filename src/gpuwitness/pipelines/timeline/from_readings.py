"""Events from what the analysis makes of a GPU's readings: throttling, and the energy used so far."""

from collections.abc import Iterator

import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.intervals import Interval
from gpuwitness.pipelines.timeline.raw_events import RawEvents, instants

THROTTLED, ENERGY = "Throttled", "Energy"


class ReadingConverter:
    """For one GPU."""

    def __init__(self, gpu: str, clock_speeds: ClockSpeedLog) -> None:
        self._gpu, self._clock_speeds = gpu, clock_speeds
        self._throttled: tuple[Interval, str] | None = None
        """The latest stretch and its reasons. It may go on in the next step."""
        self._joules: float | None = None
        """Since the counter has been known without a break."""

    def add(self, step: Step) -> Iterator[RawEvents]:
        for stretch, reasons in self._clock_speeds.throttled(Interval(step.start_ns, step.end_ns)):
            name, latest = ", ".join(reasons), self._throttled
            if latest and (latest[0].end_ns, latest[1]) == (stretch.start_ns, name):
                stretch = stretch._replace(start_ns=latest[0].start_ns)
            else:
                yield from self.finish()
            self._throttled = stretch, name
        before, self._joules = self._joules, None
        if step.energy:
            joules, first = np.append(before or 0, step.energy.whole).cumsum(), int(before is not None)
            self._joules, values = float(joules[-1]), joules[first:].round(3).tolist()
            times = instants(step.shares.slots.edges[first:])
            yield RawEvents("energy", self._gpu, ENERGY, *times, {"name": "energy", "value": values})

    def finish(self) -> Iterator[RawEvents]:
        if self._throttled:
            (stretch, name), self._throttled = self._throttled, None
            times = np.array([stretch.start_ns]), np.array([stretch.length_ns])
            yield RawEvents("throttled", self._gpu, THROTTLED, *times, {"name": name})
