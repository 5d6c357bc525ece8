"""Which timed calls had the GPU to themselves. It needs no pid, so it holds in any container.

evidence   the periods in which no call can be vouched for, or another engine may have been at work
switches   the calls with a context switch in them, and what is left of those without the time away
summary    each call's disturbance, and the `Timing` of them all
"""

from typing import NamedTuple

from gpuwitness.intervals import Ints


class Calls(NamedTuple):
    """When each call began and ended, on the monotonic clock and in order."""

    start: Ints
    end: Ints
    are_on_gpu: bool = True
    """They are the times of CUDA events. Those taken on the host include the wait for the engine."""
