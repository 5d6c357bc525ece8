"""What preemptions cost a kernel within its own stays: saving its state, and restoring it.

The self-test's kernel has next to no state, and one that fills the GPU has tens of megabytes. The timer that
ends a time slice fires on time, so what a stay lasts beyond the slice is the time to save that state.
Restoring moves the same state back. docs/kernels.md has the measurements.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.switch_costs import DEAREST_EXIT, NEAR_NS, Costs
from gpuwitness.intervals import Intervals, Ints
from gpuwitness.units import US


class Cost(NamedTuple):
    """The time that some preemptions took: at least, likely, and at most."""

    least_ns: int = 0
    likely_ns: int = 0
    most_ns: int = 0

    def capped(self, held_ns: int) -> "Cost":
        return Cost(*(min(each, held_ns) for each in self))


def saves(stays: Intervals, costs: Costs, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """For each interval: how many of the stays ended in it with their time slice, and by how much they
    outlasted the slice.
    """
    beyond = stays.end - stays.start - costs.bare_slice_ns
    timed = (beyond > -NEAR_NS) & (beyond <= costs.longest_save_ns)
    count = stays.sum_but_last(timed.astype(np.int64), start, end)
    return count, stays.sum_but_last(beyond * timed, start, end)


@dataclass
class Preemptions:
    """Those of one kernel's launches."""

    launches: Counter[tuple[int, int]] = field(default_factory=Counter)
    """By the microseconds for which a launch held the engine, and how often it was preempted."""
    timed: int = 0
    """How many came at the end of a time slice. Only they show how long the save took."""
    saving_ns: int = 0

    @classmethod
    def join(cls, parts: Iterable["Preemptions"]) -> "Preemptions":
        whole = cls()
        for part in parts:
            whole.launches.update(part.launches)
            whole.timed += part.timed
            whole.saving_ns += part.saving_ns
        return whole

    @property
    def count(self) -> int:
        return sum(times * launches for (_, times), launches in self.launches.items())

    @property
    def save_ns(self) -> float | None:
        return max(self.saving_ns / self.timed, 0) if self.timed else None

    def cost(self, clean_us: Collection[int], usual_save_ns: float | None, costs: Costs) -> Cost:
        """`clean_us` are the durations of the kernel's launches that were not preempted. `usual_save_ns` is
        that of the process's other kernels, which helps the estimate but bounds nothing.
        """
        save_ns = (usual_save_ns or 0) if self.save_ns is None else self.save_ns
        longest_save_ns = costs.longest_save_ns if self.save_ns is None else self.save_ns
        each_ns = costs.entry_ns + costs.exit_ns + 2 * save_ns
        count = self.count
        likely_ns = count * each_ns + self._correction_ns(clean_us, each_ns, longest_save_ns + NEAR_NS)
        least_ns, most_ns = count * costs.least_ns, count * (costs.most_ns + DEAREST_EXIT * longest_save_ns)
        return Cost(least_ns, round(min(max(likely_ns, least_ns), most_ns)), round(most_ns))

    def _correction_ns(self, clean_us: Collection[int], each_ns: float, error_ns: float) -> float:
        """A launch is taken to be as long as the nearest clean one, if that is within the estimate's error.

        The nearest and not the mean, because launches of one name can differ in size.
        """
        if not (clean_us and self.launches):
            return 0
        clean = np.array(sorted(clean_us)) * US
        held_us, times = np.array(list(self.launches)).T
        alone = held_us * US - times * each_ns
        nearest = clean[((clean[1:] + clean[:-1]) / 2).searchsorted(alone)]
        excess = np.where(abs(alone - nearest) <= times * error_ns, alone - nearest, 0)
        return float(excess @ np.array(list(self.launches.values())))
