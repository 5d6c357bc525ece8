"""Who may have copied or allocated in the job's window, which needs no context switch and is not traced."""

from collections.abc import Iterable
from functools import cached_property

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.copies.counters import QUIET_SHARE
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.analysis.measure.series import busiest_second_percent
from gpuwitness.analysis.timing import ONE_READING_NS
from gpuwitness.analysis.verdict.coverage import CoverageFacts
from gpuwitness.analysis.verdict.neighbours import EXCUSED, Neighbours
from gpuwitness.analysis.verdict.roles import Roles
from gpuwitness.evidence.job import Rules
from gpuwitness.intervals import Interval

COPY_BUDGET_PERCENT = 1.0
"""Of the link's time, over the window and in each of its seconds, for the job's copies and anyone else's."""
OUTSIDE = "outside"
"""The word for --allow that stands for the holders that the process list leaves out."""
_HEAVY_SHARE = 10 * QUIET_SHARE


class CopyFacts:
    """The suspects are the holders of a context that are neither excused nor proven idle."""

    def __init__(
        self,
        ids: Resolver,
        options: Rules,
        window: Interval,
        roles: Roles,
        coverage: CoverageFacts,
        neighbours: Neighbours,
    ) -> None:
        self._ids, self._window, self._roles = ids, window, roles
        self._coverage, self._neighbours = coverage, neighbours
        self._engines, self._memory = ids.device.other_engines, ids.device.process_list.memory
        self._has_counters = bool(self._engines.counters.pcie_bytes_per_second)
        self._is_untraced = is_untraced = "copy" in (coverage.untraced_engines or ())
        self.suspects = list(filter(self._is_suspect, ids.lifetimes)) if is_untraced else []
        may_be_unlisted = is_untraced and not ids.lists_everyone and OUTSIDE not in options.allow
        self._may_be_unlisted = may_be_unlisted
        opening = Interval(window.start_ns, window.start_ns)
        self.has_unlisted_suspect = may_be_unlisted and self._memory.may_have_unlisted_holder(opening)
        """The device's used memory shows a holder that is not listed, or could not be read."""
        self.has_any_suspect = bool(self.suspects) or self.has_unlisted_suspect

    def _is_suspect(self, owner: Owner) -> bool:
        """Idle is: only the driver's own thread ran, from a moment without copies until the window's end."""
        lifetime, neighbours = self._ids.lifetimes[owner], self._neighbours
        if self._roles[owner] in EXCUSED or not lifetime.may_overlap(*self._window):
            return False
        if not neighbours.are_tolerated:  # a tolerated intruder stays a suspect; any other is contention
            has_computed = neighbours.intruders.keys() & {owner, *self._ids.candidate_pids(owner)}
            # A newcomer can copy only once it has created its context, which the trace would show.
            is_newcomer = lifetime.kinds == {"compute"} and lifetime.absent_ns >= self._window.start_ns
            if has_computed or (is_newcomer and self._coverage.evidence == "traced"):
                return False
        return not self._engines.is_idle(owner, self._window)

    def can_tolerate(self, intruder: Owner) -> bool:
        """Whether --tolerate, which excuses no copies, can be enough."""
        return not self._is_untraced or (self._has_counters and not self.allocated(intruder))

    def allocated(self, owner: Owner) -> bool:
        """Whether its listed memory changed by much between two polls in the window."""
        changes = self._memory.changes[owner].touching(self._window)
        return any(self._window.contains(when) for when, _ in changes)

    @property
    def began_before_the_job(self) -> bool:
        """Heavy copying from before the job had a context until after, of nobody excused or just gone."""
        start_ns, link = self._window.start_ns, self._engines.counters.link
        earlier = (owner for owner, lifetime in self._ids.lifetimes.items() if lifetime.first_ns < start_ns)
        if self._ids.job_had_context_before or any(self._roles[owner] in EXCUSED for owner in earlier):
            return False
        around = Interval(start_ns - 2 * ONE_READING_NS, start_ns + 2 * ONE_READING_NS)
        if any(around.start_ns < each.gone_by_ns <= start_ns for each in self._ids.lifetimes.values()):
            return False
        if self._memory.unlisted_holder_is_going(start_ns):
            return False
        near = link.touching(around)
        last = [ns / when.length_ns for when, ns in near if when.end_ns <= start_ns][-1:]
        across = [ns / when.length_ns for when, ns in near if when.start_ns < start_ns < when.end_ns]
        first = [ns / when.length_ns for when, ns in near if self._window.contains(when)][:1]
        return bool(last and first) and min(last + across + first) > _HEAVY_SHARE

    @cached_property
    def bound_percent(self) -> float | None:
        """The most of the window that all copies can have taken on the link, while there was a suspect."""
        if not (self.has_any_suspect and self._has_counters):
            return None
        link_ns = sum(ns for _, ns in self._engines.counters.most_link_ns(self._suspects_period))
        return min(100, 100 * link_ns / max(self._window.length_ns, 1))

    def most_foreign_ns(self, part: Interval) -> float:
        """The most that others can have copied or allocated in a part of the window.

        An intruder is a suspect here too, since it may copy between its stays.
        """
        ids, roles = self._ids, self._roles
        holders = (p for p, t in ids.lifetimes.items() if roles[p] not in EXCUSED and t.may_overlap(*part))
        awake = [owner for owner in holders if not self._engines.is_idle(owner, part)]
        spans = (ids.device.traced.whole(p) for p in self._neighbours.intruders if not ids.lifetime(p))
        has_unlisted = any(
            span.start_ns <= part.end_ns and (self._may_be_unlisted or span.end_ns >= part.start_ns)
            for span in filter(None, spans)
        )
        if not (self._is_untraced and (awake or has_unlisted or self.has_unlisted_suspect)):
            return 0
        if any(self.room(part)) or any(self._memory.changes[owner].touching(part) for owner in awake):
            return self._window.length_ns + 1
        return sum(ns for _, ns in self._engines.counters.most_link_ns(part))

    def room(self, part: Interval | None = None) -> Iterable[str]:
        """Each reason why the device's counters do not rule out work of the suspects."""
        engines, period = self._engines, part or self._suspects_period
        if not self._has_counters:
            yield "there are no counters of the GPU's traffic"
        has_video_gap = engines.work["video", UNSEEN].touching(period)
        if has_video_gap or "video" in (self._coverage.untraced_engines or ()):
            yield "the video engines were not traced"
        percent = busiest_second_percent(engines.counters.most_link_ns(period))
        percent = percent if part else max(percent, self.bound_percent or 0)
        if percent > COPY_BUDGET_PERCENT:
            yield f"the link may have been up to {percent:.1f}% busy with copies, the job's included"
        if any(engines.copy_load.touching(Interval(period.start_ns - ONE_READING_NS, period.end_ns))):
            yield "the GPU had load that was not on its graphics and compute engine"
        # Without GPM, such load may be a loop of allocations that the job's own load then hides.
        opening = Interval(self._window.start_ns - ONE_READING_NS, self._window.start_ns)
        if any(ns > slot.shared_ns(self._window) for slot, ns in engines.unknown_load.touching(opening)):
            yield "the GPU was under load just before the job came"
        if any(map(period.touches, self._ids.census_pauses)):
            yield "the used memory went unread for long enough to hide allocations"
        if any(self._memory.unexplained_changes(period)):
            yield "memory was allocated or freed that the lists do not account for"

    @cached_property
    def _suspects_period(self) -> Interval:
        """The part of the window in which any suspect held a context."""
        if self.has_unlisted_suspect:
            return self._window
        lifetimes = [self._ids.lifetimes[owner] for owner in self.suspects]
        start_ns, end_ns = min(t.absent_ns for t in lifetimes), max(t.gone_by_ns for t in lifetimes)
        return Interval(max(start_ns, self._window.start_ns), min(end_ns, self._window.end_ns))
