"""The least and the most that each owner can have worked. No model goes into these."""

import numpy as np

from gpuwitness.analysis.measure.load.pieces import Pieces
from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.load.stay_patterns import StayPatterns
from gpuwitness.analysis.measure.load.switch_costs import Costs
from gpuwitness.intervals import Floats


def bounds(pieces: Pieces, patterns: StayPatterns, slots: Slots, costs: Costs) -> tuple[Floats, Floats]:
    """With a row for each slot and a column for each owner.

    An owner worked at least its proved stays, and at least its stays less all the time that the device was
    idle. It worked at most its stays, and at most what switching and the others' proved stays leave of the
    device's load.
    """
    least = np.maximum(pieces.held - costs.most_ns, 0)
    most = np.maximum(pieces.held - costs.least_ns * pieces.opens, 0)
    proved = patterns.proved[pieces.stay]
    # If the device's load has no room for a slot's proofs, their lengths were a coincidence.
    proved &= (pieces.by_slot(least * proved) <= slots.most_busy)[pieces.slot]

    longest_hand_over_ns = 2 * costs.hand_over_ns
    idle = pieces.by_slot(pieces.held + np.minimum(pieces.gap, longest_hand_over_ns)) - slots.least_busy
    beyond_idle = pieces.by_slot_and_owner(least) - np.maximum(idle, 0)[:, None]
    low = np.maximum(pieces.by_slot_and_owner(least * proved), beyond_idle)

    switching = pieces.held - most + pieces.gap * (pieces.gap < longest_hand_over_ns)
    taken = pieces.by_slot_and_owner(most * proved)
    left_over = slots.most_busy - pieces.by_slot(switching) - taken.sum(1)
    high = np.minimum(pieces.by_slot_and_owner(most), taken + left_over[:, None])
    return low, np.maximum(low, high)
