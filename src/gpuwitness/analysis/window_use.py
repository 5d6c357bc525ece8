"""Each party's busy time over the course of a job, so that it can be added up over the job's window."""

from collections import defaultdict

import numpy as np

from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.series import Period, Series
from gpuwitness.analysis.stays import Floats
from gpuwitness.analysis.totals import Step, Use


class UseOverTime:
    """An entry for each slot in which a party may have worked, from its first moment there to its last."""

    def __init__(self) -> None:
        self._series: dict[Party, Series[Floats]] = defaultdict(Series)

    def add(self, step: Step) -> None:
        shares = step.shares
        figures = np.dstack([shares.busy, shares.low, shares.high, shares.unknown])
        for column, party in enumerate(shares.parties):
            slots = np.flatnonzero(shares.high[:, column] + shares.busy[:, column])
            since, until = shares.slots.edges[slots], shares.slots.edges[slots + 1]
            if party in step.stays and party != step.copy_owner:
                start, end = step.stays[party]
                first = np.minimum(end.searchsorted(since, "right"), len(end) - 1)
                since, until = np.clip((start[first], end[start.searchsorted(until) - 1]), since, until)
            for slot, *period in zip(slots.tolist(), since.tolist(), until.tolist(), strict=True):
                self._series[party].add(Period(*period), figures[slot, column].copy())

    def within(self, party: Party, window: Period) -> Use:
        """Where an edge of the window cuts an entry, the work may have been on either side."""
        use = Use()
        for period, figures in self._series[party].touching(window) if party in self._series else ():
            busy_ns, low_ns, high_ns, unknown_ns = figures.tolist()
            inside_ns = period.shared_ns(window)
            use.busy_ns += busy_ns * inside_ns / max(period.length_ns, 1)
            use.low_ns += max(0, low_ns - (period.length_ns - inside_ns))
            use.high_ns += min(high_ns, inside_ns)
            use.unknown_ns += min(unknown_ns, inside_ns)
        return use
