"""What one GPU's used memory shows: holders that the lists leave out, and who allocates and frees."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.measure.series import Series
from gpuwitness.analysis.timing import MEMORY_LAG_NS, NEAR_LISTING_NS, NEXT_POLL_NS
from gpuwitness.evidence.processes import FULL_READING_NS, SHORTEST_CONTEXT_NS, Holder, unlisted_bytes
from gpuwitness.intervals import Interval
from gpuwitness.units import FOREVER

_LARGE_BYTES = 48 << 20
"""More than a process takes before it is listed (27 MiB), and less than any CUDA context."""
_CREATION_BYTES = 8 << 20
"""Creating a context first takes 18 MiB, in one step or two, which no list shows."""


class _Unlisted(IntEnum):
    """How much of the used memory the lists leave unexplained."""

    NONE = 0
    LITTLE = 1
    MUCH = 2


class UsedMemory:
    """Follows the device's used memory beside that of each listed process."""

    def __init__(self) -> None:
        self.changes: dict[Owner, Series[float]] = defaultdict(Series)
        """The large changes in a process's memory while it stayed listed."""
        self.freed_ns = -FOREVER
        """When memory was last seen freed although nobody had left."""
        self._listed_changes, self._listed_rises = Series[float](), Series[float]()
        self._used_falls, self._used_rises = Series[float](), Series[float]()
        self._unlisted: list[tuple[int, _Unlisted]] = []
        self._unlisted_going: list[Interval] = []
        """From the first poll without an unlisted holder to the next, as the driver may answer that late."""
        self._listed: Mapping[Owner, Holder] = {}
        self._used_bytes: int | None = None
        self._left_ns = self._came_ns = -FOREVER
        self._creations_ns: list[int] = []
        """When someone began to create a context, and nobody was listed soon after."""
        self._last_poll: tuple[int, int] | None = None
        """Its highest reading of the used memory, and the sum of its lists."""

    def add_lists(self, listed: Mapping[Owner, Holder], polls: Interval) -> None:
        before, self._listed = self._listed, listed
        if self._unlisted_going and self._unlisted_going[-1].start_ns == polls.start_ns:
            self._unlisted_going[-1] = polls
        if before.keys() - listed.keys():
            self._left_ns = polls.end_ns
        if listed.keys() - before.keys():
            self._came_ns = polls.end_ns
            del self._creations_ns[bisect_left(self._creations_ns, polls.end_ns - MEMORY_LAG_NS) :]
        for owner in before.keys() | listed.keys():
            old, new = (lists[owner].memory_bytes or 0 if owner in lists else 0 for lists in (before, listed))
            if abs(new - old) >= _LARGE_BYTES:
                self._listed_changes.add(polls, abs(new - old))
                if new > old:
                    self._listed_rises.add(polls, new - old)
                if owner in before and owner in listed:
                    self.changes[owner].add(polls, abs(new - old))
                    self.freed_ns = polls.end_ns if new < old else self.freed_ns

    def add_used(self, readings: Sequence[int], polls: Interval) -> None:
        """They were taken around the latest lists."""
        for used_bytes in readings:
            if self._used_bytes is not None and abs(change := used_bytes - self._used_bytes) >= _LARGE_BYTES:
                (self._used_rises if change > 0 else self._used_falls).add(polls, abs(change))
                if change < 0 and polls.end_ns > self._left_ns + MEMORY_LAG_NS:
                    self.freed_ns = polls.end_ns
            self._used_bytes = used_bytes
        self._note_unlisted(max(readings), polls.end_ns)
        self._note_creation(readings, polls.end_ns)

    def add_gauge(self, used_bytes: int, t_ns: int) -> None:
        """The only reading in a capture whose lists come without one."""
        if self._used_bytes is None:
            self._note_unlisted(used_bytes, t_ns)

    def _note_unlisted(self, used_bytes: int, t_ns: int) -> None:
        size = unlisted_bytes(used_bytes, list(self._listed.values()))
        level = _Unlisted((size > 0) + (size >= _LARGE_BYTES))
        since_ns, before = self._unlisted[-1] if self._unlisted else (t_ns, None)
        if level == before:
            return
        if before == _Unlisted.MUCH and (len(self._unlisted) == 1 or t_ns - since_ns > NEXT_POLL_NS):
            self._unlisted_going.append(
                Interval(t_ns, t_ns + SHORTEST_CONTEXT_NS)
            )  # a later poll is recorded
        self._unlisted.append((t_ns, level))

    def _note_creation(self, readings: Sequence[int], t_ns: int) -> None:
        """It is the only sign of a process that is killed before its context takes much."""
        listed_bytes = sum(holder.memory_bytes or 0 for holder in self._listed.values())
        if self._last_poll and t_ns != self._came_ns:
            used_rise, listed_rise = min(readings) - self._last_poll[0], listed_bytes - self._last_poll[1]
            if _CREATION_BYTES <= used_rise - max(listed_rise, 0) < _LARGE_BYTES:
                self._creations_ns.append(t_ns)
        self._last_poll = max(readings), listed_bytes

    def has_unlisted_holder(self, t_ns: int) -> bool | None:
        """At that time. A little memory that was not always there is a process that is about to be listed."""
        levels = [level for since_ns, level in self._unlisted if since_ns <= t_ns]
        return (levels[-1] == _Unlisted.MUCH or min(levels) == _Unlisted.LITTLE) if levels else None

    def unlisted_holder_is_going(self, t_ns: int) -> bool:
        return any(polls.start_ns <= t_ns < polls.end_ns for polls in self._unlisted_going)

    def may_have_unlisted_holder(self, period: Interval) -> bool:
        came = (level for t_ns, level in self._unlisted if period.start_ns < t_ns <= period.end_ns)
        is_there = self.has_unlisted_holder(period.start_ns) is not False
        return is_there or self.unlisted_holder_is_going(period.start_ns) or _Unlisted.MUCH in came

    def is_all_listed(self, period: Interval) -> bool:
        """Whether the lists explained the used memory throughout."""
        before = [level for since_ns, level in self._unlisted if since_ns <= period.start_ns][-1:]
        later = [level for since_ns, level in self._unlisted if period.start_ns < since_ns <= period.end_ns]
        return bool(before) and not any(before + later)

    def may_have_unlisted_newcomer(self, period: Interval) -> bool:
        """Whether the used memory rose, and the lists did not show it at once."""
        if any(period.start_ns <= t_ns <= period.end_ns for t_ns in self._creations_ns):
            return True
        for (t_ns, level), (until_ns, _) in pairwise([*self._unlisted, (FOREVER, _Unlisted.NONE)]):
            is_lasting = level == _Unlisted.MUCH and until_ns - t_ns > NEXT_POLL_NS
            is_inside = period.start_ns <= t_ns <= period.end_ns
            if is_lasting and is_inside and self._used_rises.touching(Interval(t_ns - 1, t_ns)):
                return True
        return any(_unexplained(self._used_rises, self._listed_rises, period))

    def may_hide_replacement(self, stays: Interval) -> bool:
        """Whether a context with these stays may have come in place of one of the same size.

        The used memory then shows only that it went, and the lists of a quiet GPU may never have had it.
        """
        unlisted = Interval(stays.start_ns, stays.start_ns + FULL_READING_NS + MEMORY_LAG_NS)
        gone = next(_unexplained(self._used_falls, self._listed_changes, unlisted), None)
        if gone is None or stays.end_ns > gone.end_ns + MEMORY_LAG_NS:
            return False
        return not self._used_rises.touching(Interval(stays.start_ns - NEAR_LISTING_NS, gone.start_ns - 1))

    def unexplained_changes(self, period: Interval) -> Iterator[Interval]:
        """When the used memory changed, and the lists show no like change at about that time.

        A rise needs a rise in the lists, or a process that leaves would cover for an unlisted one that comes.
        """
        yield from _unexplained(self._used_falls, self._listed_changes, period)
        yield from _unexplained(self._used_rises, self._listed_rises, period)

    def forget(self, before_ns: int) -> None:
        self.changes.clear()
        for series in (self._listed_changes, self._listed_rises, self._used_falls, self._used_rises):
            series.forget(before_ns)
        del self._creations_ns[: bisect_left(self._creations_ns, before_ns)]
        self._unlisted_going = [polls for polls in self._unlisted_going if polls.end_ns >= before_ns]
        del self._unlisted[: max(0, sum(since_ns < before_ns for since_ns, _ in self._unlisted) - 1)]


def _unexplained(used: Series[float], listed: Series[float], period: Interval) -> Iterator[Interval]:
    around = listed.touching(Interval(period.start_ns - MEMORY_LAG_NS, period.end_ns + MEMORY_LAG_NS))
    for polls, size in used.touching(period):
        near = Interval(polls.start_ns - MEMORY_LAG_NS, polls.end_ns + MEMORY_LAG_NS)
        if sum(amount for when, amount in around if when.touches(near)) < size - _LARGE_BYTES:
            yield polls
