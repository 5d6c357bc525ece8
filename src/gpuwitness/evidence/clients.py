"""Evidence from a driver that lies outside our operating system, as Windows' does under WSL2.

It knows its users by numbers and names of its own, and tells their time instead of its switches.
"""

import msgspec

from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.evidence.record import Count, Record, Time

FIRST_NUMBER = 1 << 32
"""Clients are numbered above every pid."""


class Metered(Record, tag="metered", frozen=True):
    """This GPU's time comes as `Work` or `RunningTime`. It is the first record about the GPU."""

    gpu: str


class Client(Record, tag="client", frozen=True):
    """One of the driver's users. It is sent again when it ends."""

    number: int
    """Stands for it in `Work`, `RunningTime` and `Census`, and is never used again."""
    pid: int
    """As the driver has it. It means nothing in our `/proc`."""
    name: str | None
    place: str
    """Where it runs, in a word or two for people."""
    start_ns: Time | None = None
    """When it opened the GPU. None: before we looked."""
    end_ns: Time | None = None
    may_be_ours: bool = False
    """It runs under our kernel, so it may be the process of an `OpenDevice`."""
    encloses_us: bool = False
    """It is a whole virtual machine, perhaps the one that we are in."""

    @property
    def key(self) -> int:
        return self.number

    @property
    def has_ended(self) -> bool:
        return self.end_ns is not None


class OpenDevice(Record, tag="sighting", frozen=True):
    """A stretch in which a process of ours had the GPU open, or may have. Sent again when it changes."""

    pid: int
    names: tuple[str, ...]
    """Every name that its threads have had."""
    absent_ns: Time | None
    """The last look before the stretch. None: it began before we looked."""
    first_ns: Time
    holds_device: bool = False
    """False: we may not see its files."""
    process: ProcessKey | None = None
    container: str | None = None
    """Its container's id, if the process is outside our `/proc`."""
    last_ns: Time | None = None
    gone_ns: Time | None = None
    """With `last_ns`, the looks on either side of the stretch's end."""

    @property
    def key(self) -> tuple[str | None, int, int]:
        return self.container, self.pid, self.first_ns

    @property
    def has_ended(self) -> bool:
        return self.gone_ns is not None


class Work(Record, tag="work", frozen=True):
    """Traced packets of work, up to `until_ns`. They may overlap, since a packet in flight may be waiting."""

    gpu: str
    until_ns: Time
    packets: list[tuple[int, Time, Time]]
    """(client, start, end), with `KERNEL_PID` for an unknown owner. One that goes on is cut at `until_ns`."""
    lost: Count | None = 0
    """Records lost since the last of these. None: some, and nobody counted."""


class RunningTime(Record, tag="running_time", frozen=True):
    """What each client's counters of time on the GPU gained between two readings."""

    gpu: str
    start_ns: Time
    end_ns: Time
    busy_ns: dict[int, Time]
    cut_short: tuple[int, ...] = ()
    """Clients that may have run for longer than that."""
    summed_ns: dict[int, Time] = msgspec.field(default_factory=dict)
    """For a client that used several engines, their sum. `busy_ns` is that of the busiest."""


class DisplayList(Record, tag="display_list", frozen=True):
    """The names of the programs that draw this platform's desktop."""

    names: tuple[str, ...]


class Caveat(Record, tag="caveat", frozen=True):
    """A limit of this evidence, which each report passes on as a note."""

    code: str
    message: str
    remedy: str
