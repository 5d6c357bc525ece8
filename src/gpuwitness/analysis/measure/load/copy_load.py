"""Takes the copy engines' load out of the device's, so that it is not charged to whoever is resident.

The driver's load samples count copies, and the clearing of freed memory, as busy time.
"""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.copies.counters import SlotCounters
from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.intervals import Flags, Floats

_SLOW_COPIES = 4
"""A copy may take this many times as long as the link needs for its bytes."""
_SOME_TRAFFIC, _HEAVY_TRAFFIC = 0.0025, 0.02
"""Shares of the link's time."""
_CLEAR_EXCESS = 0.05
"""A difference between the device's load and GPM's that is more than their rounding and switching."""


class Separated(NamedTuple):
    """A step's load in two parts. The arrays have a value for each slot."""

    graphics: Slots
    copies: Floats
    """The likeliest time in which only copy engines were at work."""
    most_copies: Floats
    is_unknown: Flags
    """Copies may be much of the load, and nothing says how much."""


def proven_copies(slots: Slots, counters: SlotCounters) -> Floats:
    """For each slot, the load that GPM proves not to be the graphics and compute engine's."""
    excess = np.nan_to_num(slots.least_busy - counters.most_graphics)
    return excess * (excess > _CLEAR_EXCESS * slots.length)


def separate(
    slots: Slots, counters: SlotCounters, held: Floats, is_in_doubt: Flags, shows_copies: Flags
) -> Separated:
    """`is_in_doubt`: a holder off the engine may be copying. `shows_copies`: other signs say so."""
    has_gpm = ~np.isnan(counters.graphics) & slots.is_sampled
    length = slots.length.sum()
    has_excess = proven_copies(slots, counters).any() or (
        slots.least_busy.sum() - counters.step_most_graphics > _CLEAR_EXCESS * length
    )
    by_gpm = has_gpm & (has_excess or counters.link.sum() > _SOME_TRAFFIC * length)
    busy = slots.busy.copy()
    most = np.minimum.reduce([slots.busy, held, counters.most_graphics])
    busy[by_gpm] = _fit(most[by_gpm], counters.graphics[by_gpm])

    is_heavy = counters.link > _HEAVY_TRAFFIC * slots.length
    is_unknown = ~has_gpm & slots.is_sampled & (is_heavy | (is_in_doubt & shows_copies))
    is_unbounded = np.where(has_gpm, has_excess, is_in_doubt & (shows_copies | ~counters.is_covered))
    most_copies = np.where(is_unbounded, slots.most_busy, _SLOW_COPIES * counters.link)
    copies = np.nan_to_num(slots.busy - busy)
    least = np.fmin(np.maximum(slots.least_busy - most_copies, 0), busy)
    most = np.where(by_gpm, np.minimum(slots.most_busy, _with_margin(counters, slots)), slots.most_busy)
    graphics = Slots(slots.edges, slots.percent, busy, least_busy=least, most_busy=most)
    most_copies = np.where(by_gpm | is_unknown, np.clip(most_copies, copies, slots.most_busy), 0)
    return Separated(graphics, copies, most_copies, is_unknown)


def _with_margin(counters: SlotCounters, slots: Slots) -> Floats:
    return counters.most_graphics + _CLEAR_EXCESS * slots.length


def _fit(most: Floats, graphics: Floats) -> Floats:
    """GPM's total, whose timing is coarse, moved out of the slots that have no room for it."""
    fitted = np.minimum(most, graphics)
    room = most - fitted
    return fitted + room * min(1, (graphics - fitted).sum() / max(room.sum(), 1))
