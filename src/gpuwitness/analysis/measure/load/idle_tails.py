"""Where the idle time is on a GPU that unloads a context soon after it runs out of work, and says so.

Such a stay cannot hold a long pause. It is work, and then a tail that is about equally long for everyone
and that another context may cut short. The device's load says how long the tails were.
"""

import numpy as np

from gpuwitness.analysis.measure.load.pieces import Pieces
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.evidence.engine import Tag
from gpuwitness.intervals import Floats
from gpuwitness.units import MS, US

_VACANT_NS = 300 * US
"""No switch takes this long."""
_TAIL_NS = MS
"""Only its order of magnitude matters."""
_PAUSE_ODDS = 0.02
"""How much less likely the rest of a stay is to be idle, as it is between small kernels."""


def tails(
    stays: Stays, pieces: Pieces, room: Floats, solid: Floats, device_busy: Floats
) -> tuple[Floats, Floats] | None:
    """For each piece, the idle time to assume, and its claim to what the device's load leaves idle.

    `solid` is each stay's chance of having been busy throughout. None unless contexts are seen to leave.
    """
    ended_idle = stays.ending == Tag.END_IDLE.value
    if not ended_idle.any():
        return None
    unloaded = ended_idle & np.append(stays.start[1:] - stays.end[:-1] > _VACANT_NS, False)
    # To leave once is what a process does that exits.
    if unloaded.sum() == len(np.unique(stays.context[unloaded])) or np.isnan(device_busy).all():
        return None
    tail = np.where(unloaded, 1, ended_idle * (1 - solid) / 2)[pieces.stay] * pieces.closes
    return np.zeros_like(room), _TAIL_NS * (_TAIL_NS * tail + _PAUSE_ODDS * room)
