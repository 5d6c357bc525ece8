"""The time slice and the cost of a switch: measured by `selftest`, or else learnt from the trace."""

from dataclasses import dataclass, replace

import numpy as np

from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.evidence.engine import Tag
from gpuwitness.evidence.machine import Calibration, Gpu, SelftestOutcome
from gpuwitness.intervals import Ints
from gpuwitness.units import FOREVER, US

NEAR_NS = 8 * US
"""The play in a time slice and in the cost of a switch."""
SAME_NS = 3 * US
"""Two stays this close in length count as equally long."""

_H200 = Calibration(slice_ns=2168 * US, entry_ns=62 * US, exit_ns=13 * US)
_H200_HAND_OVER_NS = 80 * US
_LONGEST_HAND_OVER_NS = 400 * US
"""After a longer time between two stays, the engine was empty."""
DEAREST_EXIT = 3
"""The most that a preemption adds to a switch, as a multiple of the time to leave the engine: the same
state has to be restored, and the caches are cold."""
_H200_LONGEST_SAVE_NS = 60 * US
"""For the registers and shared memory of a kernel that fills the GPU. PyTorch's have taken up to 51 µs."""
_ENOUGH = 4
"""One stay may be a fluke, or span a correction of the clock."""


@dataclass(frozen=True)
class Costs:
    """How one GPU switches. Entry and exit are those of a kernel with next to no state to save."""

    slice_ns: int
    hand_over_ns: int
    """From the end of one stay to the start of the next."""
    entry_ns: int
    exit_ns: int
    least_ns: int
    """The least that a stay can lose to switching."""
    most_ns: int
    bare_slice_ns: int
    """A stay that is cut off with no state to save. `slice_ns` may be learnt from stays that had some."""

    @property
    def longest_save_ns(self) -> int:
        return round(max(self.hand_over_ns / _H200_HAND_OVER_NS, 1) * _H200_LONGEST_SAVE_NS)

    @property
    def longest_turn_ns(self) -> int:
        """For how long a stay can go on while another context has work."""
        return self.slice_ns + self.longest_save_ns + NEAR_NS


def calibration_of(gpu: Gpu, outcome: SelftestOutcome | None) -> Calibration | None:
    """Another driver may switch at another cost."""
    fits = outcome and (outcome.gpu, outcome.driver) == (gpu.uuid, gpu.driver)
    return outcome.calibration if outcome and fits else None


class CostFinder:
    """Follows one GPU's stays, and keeps what they show of its switching."""

    def __init__(self) -> None:
        self.has_seen_switches = False
        self._hand_over_ns = _H200_HAND_OVER_NS
        self._shortest_stay_ns = FOREVER
        self._found_slice_ns: int | None = None

    def find(self, stays: Stays, slots: Slots, measured: Calibration | None) -> Costs:
        duration, gaps = stays.end - stays.start, stays.start[1:] - stays.end[:-1]
        if len(gaps := gaps[(gaps > 0) & (gaps < _LONGEST_HAND_OVER_NS)]) >= _ENOUGH:
            self._hand_over_ns, self.has_seen_switches = _ranked(gaps, len(gaps) // 2), True
        slice_ns = self._slice_ns(stays, duration, slots, (measured or _H200).slice_ns)
        if measured:
            entry_ns, exit_ns = measured.entry_ns, measured.exit_ns
            least_ns, most_ns = max(entry_ns - NEAR_NS, 0), entry_ns + DEAREST_EXIT * exit_ns + NEAR_NS
            return Costs(
                slice_ns, self._hand_over_ns, entry_ns, exit_ns, least_ns, most_ns, measured.slice_ns
            )

        # Other users' times are blurred, and a stay of no length stands for a missing record.
        if len(exact := duration[(stays.context > 0) & (duration > 0)]) >= _ENOUGH:
            self._shortest_stay_ns = min(self._shortest_stay_ns, _ranked(exact, 1))
        return self.guess(slice_ns)

    def guess(self, slice_ns: int = _H200.slice_ns) -> Costs:
        """A GPU that hands over slowly is taken to enter and exit slowly too, and no stay is shorter than
        its entry. The bounds allow for any entry from none to twice the guess.
        """
        pace = self._hand_over_ns / _H200_HAND_OVER_NS
        slowest = 2 * max(pace, 1)
        return Costs(
            slice_ns=slice_ns,
            hand_over_ns=self._hand_over_ns,
            entry_ns=min(round(pace * _H200.entry_ns), self._shortest_stay_ns),
            exit_ns=round(pace * _H200.exit_ns),
            least_ns=0,
            most_ns=min(round(slowest * _H200.entry_ns), self._shortest_stay_ns + NEAR_NS)
            + round(max(pace, 1) * DEAREST_EXIT * _H200.exit_ns),
            bare_slice_ns=_H200.slice_ns,
        )

    def _slice_ns(self, stays: Stays, duration: Ints, slots: Slots, expected_ns: int) -> int:
        """Even a measured slice can be changed later, with `nvidia-smi compute-policy`."""
        if _is_common(expected_ns, duration):
            self._found_slice_ns = None
        else:
            cut_off = duration[stays.ending == Tag.END_PREEMPTED.value]
            found_ns = _shortest_if_common(cut_off) or _equal_turns_ns(duration, slots, expected_ns)
            self._found_slice_ns = found_ns or self._found_slice_ns
        return self._found_slice_ns or expected_ns


UNKNOWN_COSTS = replace(CostFinder().guess(), entry_ns=0, exit_ns=0)
"""With no calibration and too few switches to go by, only the bounds allow for any."""


def _equal_turns_ns(duration: Ints, slots: Slots, expected_ns: int) -> int | None:
    """Contexts that take equal turns show a slice that is longer than expected.

    Shorter turns could as well be equal kernels, and the model copes with them as such. Turns that add up
    to more than the device's load are loops in step with each other.
    """
    equal = abs(duration[1:] - duration[:-1]) < SAME_NS
    turns = duration[2:][equal[1:] & equal[:-1] & (duration[2:] > expected_ns)]
    if len(turns) < 2 or not slots.is_sampled.all() or turns.sum() > slots.most_busy.sum():
        return None
    return _ranked(turns, len(turns) // 2)


def _shortest_if_common(duration: Ints) -> int | None:
    if len(duration) < _ENOUGH:
        return None
    shortest_ns = _ranked(duration, 1)
    return shortest_ns if _is_common(shortest_ns, duration) else None


def _is_common(length_ns: int, duration: Ints) -> bool:
    return bool(np.count_nonzero(abs(duration - length_ns) < NEAR_NS) >= _ENOUGH)


def _ranked(values: Ints, rank: int) -> int:
    return int(np.partition(values, rank)[rank])
