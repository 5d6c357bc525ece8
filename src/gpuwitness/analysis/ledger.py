"""When each party was on one GPU, kept so that any window can be asked about afterwards.

A window's edges are known only at the end, when we know who the job was. But each is a moment at which
somebody came or went, so it is enough to add up what lies between such moments.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.stays import Ints


@dataclass(slots=True)
class Span:
    """Several stays of one party."""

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


class Ledger:
    def __init__(self) -> None:
        self.spans: dict[Party, list[Span]] = defaultdict(list)
        self._edges_ns: list[int] = []

    def mark(self, t_ns: int) -> None:
        """A window may start or end here. It must be known before the stays after it are added."""
        insort(self._edges_ns, t_ns)

    def add(self, party: Party, start: Ints, end: Ints) -> None:
        """In order of their starts."""
        edges = self._edges_ns
        inside = edges[bisect_right(edges, int(start[0])) : bisect_right(edges, int(start[-1]))]
        cuts = start.searchsorted(inside).tolist() if inside else []
        for first, stop in zip([0, *cuts], [*cuts, len(start)], strict=True):
            if first < stop:
                held_ns = int(np.sum(end[first:stop] - start[first:stop]))
                times = int(start[first]), int(start[stop - 1]), int(end[first:stop].max())
                self.add_span(party, Span(*times, held_ns, stop - first))

    def add_span(self, party: Party, span: Span) -> None:
        spans, edges = self.spans[party], self._edges_ns
        if spans and bisect_right(edges, spans[-1].start_ns) == bisect_right(edges, span.start_ns):
            span = spans.pop().merged(span)
        spans.append(span)

    def whole(self, party: Party) -> Span | None:
        return _total(self.spans.get(party, []))

    def within(self, party: Party, start_ns: int, end_ns: int) -> Span | None:
        """The stays that start in the period. A stay starts with work, but may go on long after it."""
        total = _total([span for span in self.spans.get(party, []) if span.begins_within(start_ns, end_ns)])
        if total is None or total.end_ns <= end_ns or total.last_start_ns > end_ns:
            return total
        return Span(
            total.start_ns, total.last_start_ns, end_ns, total.held_ns - total.end_ns + end_ns, total.stays
        )

    def has_any_within(self, party: Party, start_ns: int, end_ns: int) -> bool:
        """It looks first where the answer usually is, since pid 0 has a span for each of its newcomers."""
        spans = self.spans.get(party, [])
        likely = bisect_left(spans, start_ns, key=lambda span: span.last_start_ns)
        return any(span.begins_within(start_ns, end_ns) for span in chain(spans[likely : likely + 1], spans))

    def holders_at(self, t_ns: int) -> list[Party]:
        """Who had the engine from before an edge until after it."""
        return [p for p, spans in self.spans.items() if any(s.start_ns < t_ns < s.end_ns for s in spans)]

    def condense(self) -> None:
        """Without a job there is no window. A bare pid keeps its spans, since it may stand for a newcomer."""
        for party, spans in self.spans.items():
            if party.process and (total := _total(spans)):
                spans[:] = [total]

    def forget(self, before_ns: int, keep: Collection[Party] = ()) -> None:
        """Without a job there is no window, so a party's past collapses into one span."""
        totals = {party: _total(spans) for party, spans in self.spans.items()}
        kept = {p: [t] for p, t in totals.items() if t and (t.end_ns >= before_ns or p in keep)}
        self.spans = defaultdict(list, kept)
        del self._edges_ns[: bisect_right(self._edges_ns, before_ns)]


def _total(spans: list[Span]) -> Span | None:
    return reduce(Span.merged, spans) if spans else None
