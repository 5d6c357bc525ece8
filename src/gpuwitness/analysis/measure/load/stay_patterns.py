"""What the lengths and the order of stays say by themselves, with no model of any process."""

from dataclasses import dataclass

import numpy as np

from gpuwitness.analysis.measure.load.switch_costs import NEAR_NS, SAME_NS, Costs
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.evidence.engine import Tag
from gpuwitness.intervals import Flags, Floats, Ints
from gpuwitness.units import SECOND

_LONGEST_NS = 1e12
"""Stands for the length of a stay that is still open."""


@dataclass(frozen=True)
class StayPatterns:
    """One value for each stay."""

    length: Floats
    """Without the cost of entering."""
    short: Flags
    """At most a time slice, so another context may have been waiting all along."""
    full: Flags
    """Exactly a time slice."""
    yielded: Flags
    """It was not cut off: it ended before its slice did, or the trace says so."""
    preempted: Flags
    """The trace says that it was cut off."""
    repeats: Flags
    """Short, and as long as one of its context's last four: it probably ended with its kernel."""
    by_context: Ints
    """The indices, grouped by context and in order of time."""
    previous: Ints
    """The index of the same context's stay before, or -1."""
    left: Ints
    back: Ints
    """Pairs of indices: a context that left was back at once, after a single round of short stays."""
    proved: Flags
    """Busy throughout. A context that is cut off at its slice and is back at once had work waiting, and
    so had those in between, since an idle context yields at once."""


def measure(stays: Stays, costs: Costs) -> StayPatterns:
    count, seen, preempted = len(stays), stays.context >= 0, stays.ending == Tag.END_PREEMPTED.value
    duration = np.minimum(stays.end - stays.start, _LONGEST_NS)
    short = (duration < costs.slice_ns + NEAR_NS) & seen
    yielded = (duration <= costs.slice_ns - NEAR_NS) & ~preempted | (stays.ending == Tag.END_IDLE.value)
    full = short & ~yielded & (duration > costs.slice_ns - NEAR_NS)

    by_context = stays.context.argsort(kind="stable")
    same = stays.context[by_context[1:]] == stays.context[by_context[:-1]]
    earlier, later = by_context[:-1][same], by_context[1:][same]
    previous = np.full(count, -1)
    previous[later] = earlier

    at_once = _one_short_round(earlier, later, previous, short) & seen[earlier]
    left, back = earlier[at_once], later[at_once]
    proved_until = np.zeros(count, np.int64)
    proved_until[left] = back * full[left]
    return StayPatterns(
        length=np.maximum(duration - costs.entry_ns, 1e3),
        short=short,
        full=full,
        yielded=yielded,
        preempted=preempted,
        repeats=_repeats(duration, stays.context, by_context[(short & yielded)[by_context]]),
        by_context=by_context,
        previous=previous,
        left=left,
        back=back,
        proved=np.maximum.accumulate(proved_until) > np.arange(count),
    )


def _one_short_round(earlier: Ints, later: Ints, previous: Ints, short: Flags) -> Flags:
    """Whether the stays between each pair are all short, and no context had two of them."""
    last = later - 1
    long_so_far, latest_repeated = (~short).cumsum(), np.maximum.accumulate(previous)
    all_short = long_so_far[last] == long_so_far[earlier]
    one_round: Flags = all_short & (last > earlier) & (latest_repeated[last] < earlier)
    return one_round


def _repeats(duration: Floats, context: Ints, candidates: Ints) -> Flags:
    """`candidates` are indices, grouped by context."""
    # Moving the contexts far apart keeps one's lengths from matching another's.
    owner = context[candidates]
    length = duration[candidates] + SECOND * owner.searchsorted(owner)
    alike = np.zeros(len(candidates), np.bool_)
    for back in range(1, 5):
        alike[back:] |= abs(length[back:] - length[:-back]) < SAME_NS
    repeats = np.zeros(len(duration), np.bool_)
    repeats[candidates] = alike
    return repeats
