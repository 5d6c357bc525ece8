"""Splits the device's load between the stays of the trace."""

import numpy as np

from gpuwitness.analysis.load.bounds import bounds
from gpuwitness.analysis.load.costs import CostFinder, Costs
from gpuwitness.analysis.load.guess import Case, Guess
from gpuwitness.analysis.load.habits import Habits, Memory
from gpuwitness.analysis.load.pieces import Pieces
from gpuwitness.analysis.load.shapes import measure
from gpuwitness.analysis.load.shares import Shares, Slots
from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.stays import Floats, Ints, Stays
from gpuwitness.evidence.machine import Calibration

_MARGIN = 24
"""The stays on either side of a step that help to judge those in it."""
_MOST_ROUNDS = 5
_STALE, _SETTLED = 0.12, 0.04
"""If the habits behind the work move by more than the first part, rounds go on down to the second."""


class Splitter:
    """Takes one GPU's steps in order, and carries what it learns from each to the next."""

    def __init__(self) -> None:
        self.costs: Costs | None = None
        """The latest, once there is a calibration or a few switches to go by."""
        self._cost_finder, self._memory = CostFinder(), Memory()
        self._last_load = np.nan
        """Of the time for which the engine was held, in the last slot that had a sample."""

    def split(
        self,
        stays: Stays,
        contexts: Ints,
        owners: list[Party],
        slots: Slots,
        calibration: Calibration | None = None,
    ) -> Shares:
        """`stays` reach a little beyond the slots on both sides. `contexts` are theirs, sorted."""
        first, stop = stays.end.searchsorted(slots.edges[0]), stays.start.searchsorted(slots.edges[-1])
        stays = stays[max(first - _MARGIN, 0) : stop + _MARGIN]
        context, columns = contexts.searchsorted(stays.context), dict[Party, int]()
        party = np.array([columns.setdefault(owner, len(columns)) for owner in owners])[context]

        costs = self._cost_finder.find(stays, slots, calibration)
        self.costs = costs if calibration or self._cost_finder.has_seen_switches else None
        shapes, pieces = measure(stays, costs), Pieces.cut(stays, party, len(columns), slots, costs)
        entering = pieces.by_slot(np.minimum(pieces.gap, 2 * costs.hand_over_ns) + pieces.held - pieces.span)
        device_busy, load = self._device_busy(slots, entering + pieces.by_slot(pieces.span))
        case = Case(stays, context, costs, shapes, pieces, device_busy - entering, load)
        guess = self._solve(case, contexts, int(slots.edges[-1] - slots.edges[0]))

        low, high = bounds(pieces, shapes, slots, costs)
        busy = np.minimum(np.maximum(pieces.by_slot_and_party(guess.work), low), high)
        return Shares.of(slots, list(columns), (busy, low, high), entering + guess.exiting)

    def _device_busy(self, slots: Slots, held: Floats) -> tuple[Floats, Floats]:
        """And the load before each slot, which stands in where a sample is missing, as at the very end."""
        load = np.empty(len(slots))
        for slot in range(len(slots)):
            load[slot] = self._last_load
            if slots.is_sampled[slot] and held[slot]:
                self._last_load = min(slots.busy[slot] / held[slot], 1)
        return np.where(slots.is_sampled, slots.busy, load * held), load

    def _solve(self, case: Case, contexts: Ints, elapsed_ns: int) -> Guess:
        """Guesses from the habits and learns from the guess, until the two agree. Mostly they do at once."""
        past = self._memory.recall(contexts, elapsed_ns)
        habits, context = Habits.fit(past), case.context[case.pieces.stay]
        for tolerance in [_STALE] + [_SETTLED] * (_MOST_ROUNDS - 1):
            guess = case.guess(habits)
            tallies = past + [np.bincount(context, each, len(contexts)) for each in case.tally(guess)]
            habits, before = Habits.fit(tallies), habits
            guessed = guess.work * (1 - guess.odds.solid[case.pieces.stay])
            if habits.change_from(before)[context] @ guessed <= tolerance * guess.work.sum():
                break
        self._memory.keep(contexts, tallies)
        return guess
