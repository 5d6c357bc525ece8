"""The part of the report that comes from a process's own kernels, graph launches, copies and memsets."""

from typing import Literal

import msgspec

from gpuwitness.units import MS, US

MOST_LISTED = 100
SHORT_GAP_NS = 250 * US
"""A framework takes less than this to launch one kernel."""
LONG_GAP_NS = 5 * MS
"""In such a gap the host was doing something other than launching."""

CopyDirection = Literal["HtoD", "DtoH", "DtoD", "HtoH", "PtoP", "unknown"]


class JobTime(msgspec.Struct, kw_only=True):
    """Where time on one GPU went, from the first work to the last. The parts add up to `total_ns`.

    `waiting_ns` has both the waits for the engine and the preemptions. `unknown_ns` is what the evidence
    does not divide between the others.
    """

    total_ns: int
    working_ns: int
    waiting_ns: int
    switching_ns: int
    idle_ns: int
    unknown_ns: int

    @classmethod
    def of(cls, total_ns: int, *parts_ns: int) -> "JobTime":
        """From working, waiting, switching and unknown time, as far as each finds room. The rest is idle."""
        left_ns, kept = total_ns, []
        for part_ns in parts_ns:
            kept.append(min(max(part_ns, 0), left_ns))
            left_ns -= kept[-1]
        names = "working_ns", "waiting_ns", "switching_ns", "unknown_ns"
        return cls(total_ns=total_ns, idle_ns=left_ns, **dict(zip(names, kept, strict=True)))


class Preemptor(msgspec.Struct, kw_only=True):
    """Someone who held the engine while a kernel was launched or under way."""

    pid: int | None
    driver_pid: int | None
    name: str | None
    held_ns: int
    script: str | None = None
    rank: int | None = None
    is_job: bool = False


class Delay(msgspec.Struct, kw_only=True):
    """A stretch in which a kernel or graph had been launched and someone else held the engine, in Unix time.

    It is a `wait` if it came before the start, and a `preemption` if after. `by` held the engine longest.
    """

    kind: Literal["wait", "preemption"]
    start_ns: int
    end_ns: int
    kernel: str | None
    by: Preemptor


class IdleGap(msgspec.Struct, frozen=True):
    """A stretch of Unix time in which the process had no work on the GPU, and the range that it fell in."""

    start_ns: int
    end_ns: int
    range: str | None

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


class RangeReport(msgspec.Struct, kw_only=True):
    """All NVTX ranges or PyTorch annotations of one name. `duration_ns` is their length on the host.

    `gpu_ns` is the duration of the work that was launched in them, and null without launch times. Work and
    idle time count for the innermost range alone.
    """

    name: str
    count: int
    duration_ns: int
    gpu_ns: int | None
    idle_ns: int | None


class Launches(msgspec.Struct, kw_only=True):
    """The durations of some launches. The clean ones are those that were not preempted.

    A median's `low` and `high` are its 95% interval, which takes six launches. The middle half of the clean
    launches lies between `clean_p25_ns` and `clean_p75_ns`. The clocks are medians over the clean launches.
    Without a context-switch trace, with one that stalled, and under MPS, no launch is known to be clean.
    """

    count: int
    duration_ns: int
    median_ns: int | None = None
    median_low_ns: int | None = None
    median_high_ns: int | None = None
    clean_count: int | None = None
    clean_median_ns: int | None = None
    clean_median_low_ns: int | None = None
    clean_median_high_ns: int | None = None
    clean_p25_ns: int | None = None
    clean_p75_ns: int | None = None
    clean_mean_ns: int | None = None
    clean_stdev_ns: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None


class Configuration(Launches, kw_only=True):
    """The launches of one kernel with one grid and block, each as x, y and z.

    Both are null where they were not recorded, and for all beyond a kernel's first 256 configurations.
    """

    grid: tuple[int, int, int] | None
    block: tuple[int, int, int] | None


class KernelReport(Launches, kw_only=True):
    """All launches of one kernel, or of one graph.

    `duration_ns` includes the time for which they were switched out, and `on_gpu_ns` is what they would
    have taken without preemptions. That lies between `on_gpu_low_ns` and `on_gpu_high_ns`. The context-switch
    trace did not cover `untraced_count` of them: those count in full, but not at all in the low bound. If
    they are all, the figures that need the trace are null.

    A long launch is more often preempted than a short one. With `preempted_were_longer` the time on the GPU
    is more than launches like the clean ones would have taken, so the clean ones do not stand for all.
    """

    name: str | None
    kind: Literal["kernel", "graph"]
    longest_ns: int
    untraced_count: int
    on_gpu_ns: int | None = None
    on_gpu_low_ns: int | None = None
    on_gpu_high_ns: int | None = None
    preemptions: int | None = None
    preempted_by: list[Preemptor] | None = None
    preempted_were_longer: bool | None = None
    waited_ns: int | None = None
    configurations: list[Configuration] = []


class Copied(msgspec.Struct, kw_only=True):
    """The copies in one direction. `bytes` is null if any one's size was not recorded."""

    direction: CopyDirection
    count: int
    bytes: int | None
    duration_ns: int


class ActivityReport(msgspec.Struct, kw_only=True):
    """One process's own work on one GPU, from the first start to the last end, in Unix time.

    `in_flight_ns` is the time in which any of it was under way, and `kernels_in_flight_ns` any kernel.
    Both count overlapping work once, and include the time for which it was switched out.

    `graphs` has each graph whose launches the recording shows, and is null if it shows none. Those that were
    recorded as a whole stand in for their kernels: only they are also in `kernels`, `graph_count` and
    `graph_ns`.

    `link_busy_percent` is the share of that period which the PCIe link needed for anyone's copies.

    `idle_ns` is the time in that period with no work in flight or waiting for others. `idle_gaps` has the
    100 longest stretches of it, and `delays` the 100 longest waits and the 100 longest preemptions, longest
    first. `delayed_by` has all of both, for each neighbour.
    A short gap is under 250 µs, and a long one 5 ms or more.
    """

    start_ns: int
    end_ns: int
    in_flight_ns: int
    kernels_in_flight_ns: int
    graph_count: int
    graph_ns: int
    memset_count: int
    memset_ns: int
    copies: list[Copied]
    kernels: list[KernelReport]
    graphs: list[KernelReport] | None = None
    link_busy_percent: float | None = None
    idle_ns: int | None = None
    idle_gaps: list[IdleGap] = []
    delays: list[Delay] = []
    delayed_by: list[Preemptor] | None = None
    ranges: list[RangeReport] = []
    time: JobTime | None = None
    short_gaps_ns: int | None = None
    long_gaps_ns: int | None = None
    long_gap_count: int | None = None
    has_launch_times: bool = False
