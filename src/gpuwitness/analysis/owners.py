"""Whose each stay on one GPU is."""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.roster import RESIDENT, UNSEEN, Party, Roster
from gpuwitness.analysis.stays import RESIDENT_CONTEXT, UNSEEN_CONTEXT, Ints, Stays, pid_of

_LIFE_BIT = 24


class Owned(NamedTuple):
    stays: Stays
    contexts: Ints
    """Each one once, and sorted."""
    owners: list[Party]
    """Of each of those."""
    by_party: dict[Party, tuple[Ints, Ints]]
    """Starts and ends."""


class Owners:
    def __init__(self, roster: Roster) -> None:
        self.resident = RESIDENT
        """Who held the engine when the trace began, once a sample has named them."""
        self.first_started: Party | None = None
        """Whom the trace's first record names."""
        self.seated: Party | None = None
        """The same party, if that record only says who was resident as the trace began."""
        self.attached_ns: int | None = None
        """When the trace began."""
        self._roster = roster

    def attach(self, t_ns: int) -> None:
        self.attached_ns, self.resident = t_ns, RESIDENT

    def of(self, context: int, t_ns: int) -> Party:
        if context == RESIDENT_CONTEXT:
            return self.resident
        return UNSEEN if context == UNSEEN_CONTEXT else self._roster.traced(pid_of(context), t_ns)

    def assign(self, stays: Stays) -> Owned:
        stays = self._with_lives_apart(stays)
        contexts, first, index = np.unique(stays.context, return_index=True, return_inverse=True)
        owners = list(map(self.of, contexts.tolist(), stays.start[first].tolist()))
        numbers: dict[Party, int] = {}
        number = np.array([numbers.setdefault(owner, len(numbers)) for owner in owners])[index]
        rows = {party: np.flatnonzero(number == n) for party, n in numbers.items()}
        by_party = {party: (stays.start[at], stays.end[at]) for party, at in rows.items()}
        return Owned(stays, contexts, owners, by_party)

    def note_first(self, stays: Stays) -> None:
        if self.first_started is None and len(named := stays[stays.context >= 0]):
            self.first_started = self.of(int(named.context[0]), int(named.start[0]))
            if named.start[0] == self.attached_ns < named.end[0]:
                self.seated = self.first_started

    def _with_lives_apart(self, stays: Stays) -> Stays:
        """The driver reuses a context's number too, so each life of a reused pid gets numbers of its own."""
        if not (reused := self._roster.reused):
            return stays
        context, pids = stays.context.copy(), pid_of(stays.context)
        for pid in reused.intersection(np.unique(pids).tolist()):
            life = np.searchsorted(self._roster.births_ns(pid)[1:], stays.start[pids == pid], "right")
            context[pids == pid] ^= life % 128 << _LIFE_BIT
        return Stays(stays.start, stays.end, context, stays.ending)
