"""The part of the report that comes from a process's own kernels, graph launches, copies and memsets."""

from typing import Literal

import msgspec

CopyDirection = Literal["HtoD", "DtoH", "DtoD", "HtoH", "PtoP", "unknown"]


class Preemptor(msgspec.Struct, kw_only=True):
    """Someone who held the engine between a kernel's start and its end."""

    pid: int | None
    driver_pid: int | None
    name: str | None
    held_ns: int


class KernelReport(msgspec.Struct, kw_only=True):
    """All launches of one kernel, or of one graph.

    `duration_ns` includes the time for which they were switched out, and `on_gpu_ns` is what they would
    have taken without preemptions. That lies between `on_gpu_low_ns` and `on_gpu_high_ns`. The context-switch
    trace did not cover `untraced_count` of them: those count in full, but not at all in the low bound. If
    they are all, the figures that need the trace are null.
    """

    name: str | None
    kind: Literal["kernel", "graph"]
    count: int
    duration_ns: int
    longest_ns: int
    untraced_count: int
    on_gpu_ns: int | None = None
    on_gpu_low_ns: int | None = None
    on_gpu_high_ns: int | None = None
    preemptions: int | None = None
    preempted_by: list[Preemptor] | None = None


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
