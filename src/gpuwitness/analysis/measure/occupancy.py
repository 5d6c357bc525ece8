"""Who was on one GPU's engine and when, kept so that any window can be asked about afterwards.

A window's edges are known only at the end, when we know who the job was. But each is a moment at which
somebody came or went, so it is enough to add up what lies between such moments.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import RESIDENT, UNSEEN, Owner, ProcessTable
from gpuwitness.analysis.measure.stays import RESIDENT_CONTEXT, UNSEEN_CONTEXT, Stays, pid_of
from gpuwitness.intervals import Ints


@dataclass(slots=True)
class Span:
    """Several stays of one owner."""

    start_ns: int
    last_start_ns: int
    end_ns: int
    held_ns: int
    stays: int

    def begins_within(self, start_ns: int, end_ns: int) -> bool:
        return self.last_start_ns >= start_ns and self.start_ns <= end_ns

    def merged(self, other: "Span") -> "Span":
        return Span(
            min(self.start_ns, other.start_ns),
            max(self.last_start_ns, other.last_start_ns),
            max(self.end_ns, other.end_ns),
            self.held_ns + other.held_ns,
            self.stays + other.stays,
        )


class Occupancy:
    """Each owner's stays, added up between the moments that were marked."""

    def __init__(self) -> None:
        self.spans: dict[Owner, list[Span]] = defaultdict(list)
        self._edges_ns: list[int] = []

    def mark(self, t_ns: int) -> None:
        """A window may start or end here. It must be known before the stays after it are added."""
        insort(self._edges_ns, t_ns)

    def add(self, owner: Owner, start: Ints, end: Ints) -> None:
        """In order of their starts."""
        edges = self._edges_ns
        inside = edges[bisect_right(edges, int(start[0])) : bisect_right(edges, int(start[-1]))]
        cuts = start.searchsorted(inside).tolist() if inside else []
        for first, stop in zip([0, *cuts], [*cuts, len(start)], strict=True):
            if first < stop:
                held_ns = int(np.sum(end[first:stop] - start[first:stop]))
                times = int(start[first]), int(start[stop - 1]), int(end[first:stop].max())
                self.add_span(owner, Span(*times, held_ns, stop - first))

    def add_span(self, owner: Owner, span: Span) -> None:
        spans, edges = self.spans[owner], self._edges_ns
        if spans and bisect_right(edges, spans[-1].start_ns) == bisect_right(edges, span.start_ns):
            span = spans.pop().merged(span)
        spans.append(span)

    def whole(self, owner: Owner) -> Span | None:
        return _total(self.spans.get(owner, []))

    def within(self, owner: Owner, start_ns: int, end_ns: int) -> Span | None:
        """The stays that start in the period. A stay starts with work, but may go on long after it."""
        total = _total([span for span in self.spans.get(owner, []) if span.begins_within(start_ns, end_ns)])
        if total is None or total.end_ns <= end_ns or total.last_start_ns > end_ns:
            return total
        held_ns = total.held_ns - total.end_ns + end_ns
        return Span(total.start_ns, total.last_start_ns, end_ns, held_ns, total.stays)

    def has_any_within(self, owner: Owner, start_ns: int, end_ns: int) -> bool:
        """It looks first where the answer usually is, since pid 0 has a span for each of its newcomers."""
        spans = self.spans.get(owner, [])
        likely = bisect_left(spans, start_ns, key=lambda span: span.last_start_ns)
        return any(span.begins_within(start_ns, end_ns) for span in chain(spans[likely : likely + 1], spans))

    def holders_at(self, t_ns: int) -> list[Owner]:
        """Who had the engine from before an edge until after it."""
        return [p for p, spans in self.spans.items() if any(s.start_ns < t_ns < s.end_ns for s in spans)]

    def condense(self) -> None:
        """Without a job there is no window. A bare pid keeps its spans, since it may stand for a newcomer."""
        for owner, spans in self.spans.items():
            if owner.process and (total := _total(spans)):
                spans[:] = [total]

    def forget(self, before_ns: int, keep: Collection[Owner] = ()) -> None:
        """Without a job there is no window, so an owner's past collapses into one span."""
        totals = {owner: _total(spans) for owner, spans in self.spans.items()}
        kept = {p: [t] for p, t in totals.items() if t and (t.end_ns >= before_ns or p in keep)}
        self.spans = defaultdict(list, kept)
        del self._edges_ns[: bisect_right(self._edges_ns, before_ns)]


def _total(spans: list[Span]) -> Span | None:
    return reduce(Span.merged, spans) if spans else None


_LIFE_BIT = 24


class Owned(NamedTuple):
    """Stays with their owners."""

    stays: Stays
    contexts: Ints
    """Each one once, and sorted."""
    owners: list[Owner]
    """Of each of those."""
    by_owner: dict[Owner, tuple[Ints, Ints]]
    """Starts and ends."""


class StayOwners:
    """Turns the contexts of one GPU's trace into owners."""

    def __init__(self, process_table: ProcessTable) -> None:
        self.resident = RESIDENT
        """Who held the engine when the trace began, once a sample has named them."""
        self.first_started: Owner | None = None
        """Whom the trace's first record names."""
        self.named_resident: Owner | None = None
        """The same owner, if that record only says who was resident as the trace began."""
        self.attached_ns: int | None = None
        """When the trace began."""
        self._process_table = process_table

    def attach(self, t_ns: int) -> None:
        self.attached_ns, self.resident = t_ns, RESIDENT

    def of(self, context: int, t_ns: int) -> Owner:
        if context == RESIDENT_CONTEXT:
            return self.resident
        return UNSEEN if context == UNSEEN_CONTEXT else self._process_table.traced(pid_of(context), t_ns)

    def assign(self, stays: Stays) -> Owned:
        stays = self._with_lives_apart(stays)
        contexts, first, index = np.unique(stays.context, return_index=True, return_inverse=True)
        owners = list(map(self.of, contexts.tolist(), stays.start[first].tolist()))
        numbers: dict[Owner, int] = {}
        number = np.array([numbers.setdefault(owner, len(numbers)) for owner in owners])[index]
        rows = {owner: np.flatnonzero(number == n) for owner, n in numbers.items()}
        by_owner = {owner: (stays.start[at], stays.end[at]) for owner, at in rows.items()}
        return Owned(stays, contexts, owners, by_owner)

    def note_first(self, stays: Stays) -> None:
        if self.first_started is None and len(named := stays[stays.context >= 0]):
            self.first_started = self.of(int(named.context[0]), int(named.start[0]))
            if named.start[0] == self.attached_ns < named.end[0]:
                self.named_resident = self.first_started

    def _with_lives_apart(self, stays: Stays) -> Stays:
        """The driver reuses a context's number too, so each life of a reused pid gets numbers of its own."""
        if not (reused := self._process_table.reused):
            return stays
        context, pids = stays.context.copy(), pid_of(stays.context)
        for pid in reused.intersection(np.unique(pids).tolist()):
            life = np.searchsorted(self._process_table.births_ns(pid)[1:], stays.start[pids == pid], "right")
            context[pids == pid] ^= life % 128 << _LIFE_BIT
        return Stays(stays.start, stays.end, context, stays.ending)
