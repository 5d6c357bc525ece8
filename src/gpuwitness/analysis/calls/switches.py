"""The calls with a context switch in them, and what is left of those without the time away."""

from collections import Counter

import numpy as np

from gpuwitness.analysis.calls import Calls
from gpuwitness.analysis.measure.kernels.preemption import Preemptions, saves
from gpuwitness.analysis.measure.load.switch_costs import NEAR_NS, Costs
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.analysis.timing import EVENT_ERROR_NS
from gpuwitness.intervals import Flags, Intervals, Ints


class Switches:
    """Lays calls over one GPU's stays."""

    def __init__(self, calls: Calls, stays: Stays, costs: Costs) -> None:
        self._calls, self._stays, self._costs = calls, stays, costs
        start, end = calls.start - EVENT_ERROR_NS, calls.end + EVENT_ERROR_NS
        times = np.column_stack([stays.start, stays.end]).ravel()
        self.in_call: Flags = times.searchsorted(end) > times.searchsorted(start)
        # A call's events are on the engine, and so in stays of our own context. An odd place is in a stay.
        places = times.searchsorted([calls.start, calls.end])
        contexts = np.append(stays.context, -1)[places // 2]
        self._contexts = np.where((places % 2 == 1).all(0) & (contexts[0] == contexts[1]), contexts[0], -1)
        named = Counter(self._contexts[self._contexts >= 0].tolist()) if calls.are_on_gpu else Counter()
        self.own_context = max(named, key=named.__getitem__, default=None)

    def corrected(self) -> Ints:
        """Each call's time on the engine less what its switches cost: at least, likely and at most. Else 0.

        A context that leaves before its slice is over had run out of work, and would have idled alone too.
        So only a call that was always cut off can be corrected.
        """
        calls, own = self._calls, self._stays[self._stays.context == self.own_context]
        stays, costs = Intervals(own.start, own.end), self._costs
        held_ns, met = stays.overlap(calls.start, calls.end)
        was_early = (own.end - own.start < min(costs.slice_ns, costs.bare_slice_ns) - NEAR_NS).astype(
            np.int64
        )
        is_ours = (self._contexts == self.own_context) & (met > 1)
        is_ours &= stays.sum_but_last(was_early, calls.start, calls.end) == 0
        timed, saving_ns = (int(each[is_ours].sum()) for each in saves(stays, costs, calls.start, calls.end))
        each = Preemptions(Counter({(0, 1): 1}), timed, saving_ns).cost((), None, costs)
        return np.where(is_ours, np.maximum(held_ns - np.outer(each[::-1], met - 1), 1), 0)

    def others(self) -> dict[int, tuple[int, int]]:
        """For each other context: when it first came, and the number of calls that it came in."""
        calls, stays, found = self._calls, self._stays, {}
        reach_ns = EVENT_ERROR_NS + 2 * self._costs.hand_over_ns
        for context in set(stays.context[stays.context >= 0].tolist()) - {self.own_context}:
            theirs = stays[stays.context == context]
            _, met = Intervals(theirs.start, theirs.end).overlap(calls.start - reach_ns, calls.end + reach_ns)
            if count := int(((met > 0) & self.in_call).sum()):
                found[context] = int(theirs.start[0]), count
        return found
