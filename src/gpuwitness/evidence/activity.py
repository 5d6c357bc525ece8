"""What a profiler inside a process saw of its own work: kernels, graph launches, copies and memsets."""

from array import array
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from gpuwitness.evidence.record import Date, Record

UNKNOWN_SIZE = -1

Dimensions = tuple[int, int, int]
"""The x, y and z of a grid or a block."""


def pack_dimensions(x: int, y: int, z: int) -> int:
    """As they are stored. 0 stands for unknown, and for what CUDA cannot launch."""
    return x << 32 | y << 16 | z if 0 < x < 1 << 31 and 0 < y < 1 << 16 and 0 < z < 1 << 16 else 0


def unpack_dimensions(packed: int) -> Dimensions | None:
    return (packed >> 32, packed >> 16 & 0xFFFF, packed & 0xFFFF) if packed > 0 else None


class Operation(IntEnum):
    """The kind of an activity, as it is stored."""

    KERNEL = 0
    GRAPH = 1
    """A graph launch that was recorded as a whole, without the kernels in it."""
    MEMSET = 2
    COPY = 3
    """In a direction that was not recorded. Migrations of managed memory are not copies."""
    COPY_HTOD = 4
    COPY_DTOH = 5
    COPY_DTOD = 6
    COPY_HTOH = 7
    COPY_PTOP = 8
    GRAPH_SPAN = 9
    """A graph launch whose kernels are recorded too, from the first to the last. It adds no work to them."""


DIRECTIONS = {each: f"{each.name[5]}to{each.name[8]}" for each in Operation if each.name.startswith("COPY_")}
"""As CUDA's tools write them: HtoD, DtoH, DtoD, HtoH and PtoP."""


class Activity(NamedTuple):
    """One row of `Activities`."""

    operation: Operation
    start_ns: int
    duration_ns: int
    name: str = ""
    stream: int = 0
    size_bytes: int = UNKNOWN_SIZE


class ActivityCoverage(Record, tag="activity_coverage", frozen=True):
    """This source delivers activities, each by the first frame whose time is past its start.

    A source that hears of them late holds back the time of its frames, or sends an `ActivityHorizon`.
    """

    counts_loss: bool = True
    """False: records may be missing without an `ActivityLoss` to say so."""


class Activities(Record, tag="activities", frozen=True):
    """Work of one process on one GPU, in any order, a packed column for each field."""

    gpu: str
    pid: int | None
    """In the observer's numbering. None if the recording does not say whose work it was."""
    operations: bytes = b""
    """One `Operation` a byte."""
    starts_ns: bytes = b""
    """i64."""
    durations_ns: bytes = b""
    """i64. A duration includes any time for which the process was switched out."""
    name_indices: bytes = b""
    """u32, into `names`."""
    streams: bytes = b""
    """u32."""
    sizes_bytes: bytes = b""
    """i64, or `UNKNOWN_SIZE`."""
    names: tuple[str, ...] = ()
    """Each batch brings its own, so that a reader can start anywhere."""
    grids: bytes = b""
    blocks: bytes = b""
    """Each kernel's launch configuration: i64, by `pack_dimensions`. Empty if it was not recorded."""

    def __post_init__(self) -> None:
        count = len(self.operations)
        wide = {len(column) for column in (self.starts_ns, self.durations_ns, self.sizes_bytes)}
        narrow = {len(self.name_indices), len(self.streams)}
        wide |= {len(column) for column in (self.grids, self.blocks) if self.grids or self.blocks}
        if wide != {8 * count} or narrow != {4 * count}:
            raise ValueError("the columns of a batch of activities differ in length")

    @classmethod
    def pack(cls, gpu: str, pid: int | None, activities: Iterable[Activity]) -> "Activities":
        rows, names = list(activities), dict[str, int]()
        return cls(
            gpu,
            pid,
            operations=bytes(row.operation for row in rows),
            starts_ns=array("q", [row.start_ns for row in rows]).tobytes(),
            durations_ns=array("q", [row.duration_ns for row in rows]).tobytes(),
            name_indices=array("I", [names.setdefault(row.name, len(names)) for row in rows]).tobytes(),
            streams=array("I", [row.stream for row in rows]).tobytes(),
            sizes_bytes=array("q", [row.size_bytes for row in rows]).tobytes(),
            names=tuple(names),
        )


class ActivityLoss(Record, tag="activity_loss", frozen=True):
    """Some of a process's activities are missing."""

    pid: int | None
    """None stands for every process."""
    count: int | None
    """None: nobody counted them."""
    detail: str = ""
    """A sentence, in the profiler's own words where it has any."""


class ActivityHorizon(Record, tag="activity_horizon", frozen=True):
    """This frame completes only the activities that started before then."""

    t_ns: Date


class ActivityPause(Record, tag="activity_pause", frozen=True):
    """A stretch in which a process's profiler was off. It comes before the stretch does."""

    pid: int
    start_ns: Date
    end_ns: Date


class ActivitiesUnavailable(Record, tag="activities_unavailable", frozen=True):
    """They were asked for and cannot be had, from this frame on."""

    pid: int | None
    """None stands for every process."""
    cause: str
    remedy: str


ActivityRecord = (
    Activities | ActivityCoverage | ActivityLoss | ActivityHorizon | ActivityPause | ActivitiesUnavailable
)
