"""What a profiler inside a process saw of its own work: kernels, graph launches, copies and memsets,
and the ranges that its code named.
"""

from array import array
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from gpuwitness.evidence.record import Count, Date, Record

UNKNOWN_SIZE = -1
UNKNOWN_LAUNCH = 0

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
    launch_ns: int = UNKNOWN_LAUNCH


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
    launches_ns: bytes = b""
    """i64: by when the host had handed it to the driver, or `UNKNOWN_LAUNCH`. Empty if none was recorded."""

    def __post_init__(self) -> None:
        count = len(self.operations)
        wide = {len(column) for column in (self.starts_ns, self.durations_ns, self.sizes_bytes)}
        narrow = {len(self.name_indices), len(self.streams)}
        wide |= {len(column) for column in (self.grids, self.blocks) if self.grids or self.blocks}
        wide |= {len(self.launches_ns or self.starts_ns)}
        if wide != {8 * count} or narrow != {4 * count}:
            raise ValueError("the columns of a batch of activities differ in length")

    @classmethod
    def pack(cls, gpu: str, pid: int | None, activities: Iterable[Activity]) -> "Activities":
        rows, names = list(activities), dict[str, int]()
        launches = array("q", [row.launch_ns for row in rows])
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
            launches_ns=launches.tobytes() if any(launches) else b"",
        )


class RangeMark(NamedTuple):
    """One row of `RangeMarks`."""

    t_ns: int
    range_id: int
    name: str | None
    """None at the end of a range."""
    thread: int = 0


class RangeMarks(Record, tag="range_marks", frozen=True):
    """Starts and ends of the ranges that a process named on the host, with NVTX or PyTorch's annotations.

    They come in any order, each by the time that an activity which starts at the same moment would.
    """

    pid: int | None
    times_ns: bytes = b""
    """i64."""
    range_ids: bytes = b""
    """i64. It pairs a start with its end, and no other range of the process has it."""
    name_indices: bytes = b""
    """i32, into `names`, or -1 for an end."""
    threads: bytes = b""
    """u32."""
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        count = len(self.times_ns) // 8
        wide, narrow = {len(self.times_ns), len(self.range_ids)}, {len(self.name_indices), len(self.threads)}
        if wide != {8 * count} or narrow != {4 * count}:
            raise ValueError("the columns of a batch of range marks differ in length")

    @classmethod
    def pack(cls, pid: int | None, marks: Iterable[RangeMark]) -> "RangeMarks":
        rows, names = list(marks), dict[str, int]()
        indices = [-1 if row.name is None else names.setdefault(row.name, len(names)) for row in rows]
        return cls(
            pid,
            times_ns=array("q", [row.t_ns for row in rows]).tobytes(),
            range_ids=array("q", [row.range_id for row in rows]).tobytes(),
            name_indices=array("i", indices).tobytes(),
            threads=array("I", [row.thread for row in rows]).tobytes(),
            names=tuple(names),
        )


class ProcessRank(Record, tag="process_rank", frozen=True):
    """The rank that a launcher such as torchrun, mpirun or srun gave a process."""

    pid: int | None
    rank: Count


class ActivityLoss(Record, tag="activity_loss", frozen=True):
    """Some of a process's activities are missing."""

    pid: int | None
    """None stands for every process."""
    count: int | None
    """None: nobody counted them."""
    detail: str = ""
    """A sentence, in the profiler's own words where it has any."""
    from_ns: Date | None = None
    """Nothing that started before then is missing. None: any of them may be."""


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
    Activities
    | RangeMarks
    | ProcessRank
    | ActivityCoverage
    | ActivityLoss
    | ActivityHorizon
    | ActivityPause
    | ActivitiesUnavailable
)
