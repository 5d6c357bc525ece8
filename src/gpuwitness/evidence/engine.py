"""What happened on a GPU's graphics and compute engine."""

import sys
from array import array
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise

from gpuwitness.evidence.record import Count, Date, Percent, Record, Time
from gpuwitness.units import SECOND

LATEST_SAMPLES_NS = 5 * SECOND
"""How long load samples may be left unread while a job is alone. The driver keeps them for 12 s or more."""
HIDDEN_PID = 0
"""A context of another user."""
KERNEL_PID = 0xFFFFFFFF
"""A context of the kernel's own, or one that the driver could not place."""

assert sys.byteorder == "little", "columns are stored in native order"


class Tag(IntEnum):
    """What a switch record says, as it is stored."""

    START = 0
    END = 1
    END_IDLE = 2
    """An end, from hardware that says that the context had run out of work."""
    END_PREEMPTED = 3
    """An end, from hardware that says that the context was cut off at work."""


class ClockPair(Record, tag="clock_pair", frozen=True):
    """A reading of the GPU's clock between two of the host's. One comes before the first switches."""

    gpu: str
    before_ns: Time
    gpu_ns: Date
    after_ns: Time


class Switches(Record, tag="switches", frozen=True):
    """Consecutive records of the context-switch trace, a packed column for each field."""

    gpu: str
    tags: bytes = b""
    """One `Tag` a byte."""
    pids: bytes = b""
    """u32, in the driver's numbering."""
    contexts: bytes = b""
    """u32."""
    steps_ns: bytes = b""
    """i64 GPU time since the record before, and since 0 for the first. A time of 0 is unknown."""
    lost_before: Count | None = 0
    """Records lost just ahead of these. None: some may be lost, and nobody counted."""

    def __post_init__(self) -> None:
        if not 8 * len(self.tags) == 2 * len(self.pids) == 2 * len(self.contexts) == len(self.steps_ns):
            raise ValueError("the columns of a batch of switches differ in length")

    @classmethod
    def pack(
        cls,
        gpu: str,
        tags: Sequence[int],
        pids: Sequence[int],
        contexts: Sequence[int],
        gpu_ns: Sequence[int],
        lost_before: int | None = 0,
    ) -> "Switches":
        steps = array("q", [later - earlier for earlier, later in pairwise((0, *gpu_ns))])
        columns = array("I", pids).tobytes(), array("I", contexts).tobytes(), steps.tobytes()
        return cls(gpu, bytes(tags), *columns, lost_before)

    def last(self) -> "Switches":
        """The final record alone: it says who holds the engine."""
        gpu_ns = array("q", [sum(array("q", self.steps_ns))])
        return Switches(self.gpu, self.tags[-1:], self.pids[-4:], self.contexts[-4:], gpu_ns.tobytes())


class LoadSamples(Record, tag="load_samples", frozen=True):
    """The driver's samples of load, of the device and of its processes."""

    gpu: str
    device: list[tuple[Time, Time, Percent]]
    """(start, end, percent busy). The percentage is cut off, not rounded, and counts switching."""
    processes: list[tuple[Time, int, Percent]]
    """(time, pid as in the census, percent). The device's load, put down to whoever was resident."""
