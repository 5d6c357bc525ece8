"""What happens on the stand-in Jetson, and the way from there to frames. Every scene is synthetic."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from fakes.driver import RECORD, StandInClock
from fakes.jetson import nvgpu
from fakes.jetson.nvgpu import Client, Context, Jetson, JetsonFiles, JetsonNodes, Switch
from fakes.replay import SUBREAPER_PID, Recording
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.evidence.stream import OBSERVER, Frame, Framer
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.jetson.load import LoadSource
from gpuwitness.sources.jetson.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import describe_host, read_clocks
from gpuwitness.sources.source import Runner
from gpuwitness.units import MS, US

SUBREAPER = Client(SUBREAPER_PID, "subreaper", kib=None)
"""The parent of the job's processes."""


def play(
    jetson: Jetson, duration_ns: int, socket: str, job: bool = True, selftest: bool = True
) -> Iterator[Frame]:
    """What the observer would deliver. `selftest` says whether one has passed on this machine."""
    jetson.clients.append(SUBREAPER)
    clock, files, observer = StandInClock(jetson), JetsonFiles(jetson), Framer(OBSERVER)
    procfs, gpu = Procfs(files, clock), Board(files).gpu()
    host = describe_host(procfs)
    passed = [SelftestOutcome(gpu.uuid, gpu.driver, host.kernel, True, 0)] if selftest else []
    yield observer.frame(jetson.now_ns, [host, read_clocks(clock), *passed])
    with closing(TraceSource([socket], JetsonNodes(jetson), files, clock)) as source:
        trace, load = Runner("trace", source, clock), Runner("load", LoadSource(files, clock), clock)
        yield from (trace.open(), load.open())
        start_ns = jetson.now_ns = jetson.now_ns + MS
        if job:
            yield observer.frame(
                start_ns, [Job(start_ns, ("(synthetic job)",), (procfs.key(SUBREAPER_PID),))]
            )
        turns = [(t, trace) for t in range(100 * MS, duration_ns, 100 * MS)]
        turns += [(t, load) for t in range(17 * MS, duration_ns, 17 * MS)]
        for t_ns, runner in sorted(turns, key=lambda turn: turn[0]):
            jetson.now_ns = start_ns + t_ns
            if jetson.now_ns not in jetson.stopped and (frame := runner.poll()):
                yield frame
        jetson.now_ns = start_ns + duration_ns
        if job:
            yield observer.frame(jetson.now_ns, [JobEnd(jetson.now_ns)])
        jetson.now_ns = max(jetson.now_ns, jetson.stopped.stop)
        yield from (trace.poll(final=True), load.poll(final=True))
    yield observer.frame(jetson.now_ns, [read_clocks(clock)], last=True)


def reencode(recording: Recording, **settings) -> tuple[Jetson, int]:
    """A desktop GPU's real schedule as a Jetson would tell it, and its length.

    The recordings do not say why a context stopped, so neither do the entries. The gauge shows NVML's load.
    """
    (before, gpu_ns, after), (end_ns, _, _) = recording["clocks"]
    polls, offset_ns = recording["polls"], (before + after) // 2 - gpu_ns
    data = b"".join(bytes.fromhex(drain["records"]) for drain in recording["drains"])
    marks = [
        (r[3] == 6, Context(r[6] or 1, r[7] % 0xFFFFFFFF), r[-1] + offset_ns)
        for r in RECORD.iter_unpack(data)
    ]
    sampled = [pid for _, pid, _ in polls[0]["process_samples"]]
    listed = [pid for kind in ("compute", "graphics") for pid, _ in polls[0][kind]]
    resident = next((Context(77, pid) for pid in [*sampled[::-1], *listed] if pid in listed), None)
    if resident and marks:  # the desktop driver leaves out the end of the stay that was under way
        marks.insert(0, (False, resident, marks[0][2] - 30 * US))
    jetson = Jetson(_pair_up(marks), _clients(recording), resident, now_ns=before, **settings)
    samples = sorted(
        {
            (wall_us * US - p["wall_us"] * US + p["t_ns"], load)
            for p in polls
            for wall_us, load in p["device_samples"]
        }
    )

    def gauge(t_ns: int) -> int:
        index = bisect_left(samples, (t_ns - nvgpu.FIRMWARE_PERIOD_NS // 2,))
        percent = samples[index][1] if index < len(samples) else 0
        return percent and min(10 * percent + 5, 1000)  # NVML cuts its percentages off

    jetson.gauge = gauge
    return jetson, end_ns - before


def _pair_up(marks: list[tuple[bool, Context, int]]) -> list[Switch]:
    switches: list[Switch] = []
    for is_start, context, t_ns in marks:
        last = switches[-1] if switches else None
        t_ns = max(t_ns, last.start_ns if last else 0)
        if is_start and last and not last.incoming and t_ns - last.stop_ns < MS:
            switches[-1] = last._replace(start_ns=t_ns, incoming=context)
        else:
            switches.append(
                Switch(t_ns, None, t_ns, context) if is_start else Switch(t_ns, context, t_ns, None)
            )
    return switches


def _clients(recording: Recording) -> list[Client]:
    """A process opens nvmap some time before it has a context."""
    polls, times = recording["polls"], {}
    for poll in polls:
        for pid, _ in (*poll["compute"], *poll["graphics"]):
            times.setdefault(pid, []).append(poll["t_ns"])
    start_ns, end_ns = recording["clocks"][0][0], recording["clocks"][1][0]
    clients = []
    for pid, (first_ns, *rest) in times.items():
        from_ns = 0 if first_ns == polls[0]["t_ns"] else max(first_ns - 300 * MS, start_ns + 20 * MS)
        is_job, last_ns = pid in recording["job_pids"], max([first_ns, *rest])
        stays = last_ns == polls[-1]["t_ns"] and (not is_job or from_ns == 0)
        until_ns = 1 << 62 if stays else min(last_ns + 150 * MS, end_ns)
        clients.append(Client(pid, f"p{pid}", from_ns, until_ns, parent=SUBREAPER_PID if is_job else 1))
    return clients


class Load(NamedTuple):
    """A process that wants `busy_ns` of the engine in every `period_ns`, and waits for each to finish."""

    pid: int
    busy_ns: int
    period_ns: int
    from_ns: int
    until_ns: int
    context: int = 0
    """By default a pid always gets the same number, also when it is used again."""


class Schedule(NamedTuple):
    switches: list[Switch]
    gauge: Callable[[int], int]
    busy_ns: Counter[int]
    """The truth, by pid."""


def schedule(
    loads: Sequence[Load], linger_ns: int = 800 * US, averaged: int = 1, slice_ns: int = 2048 * US
) -> Schedule:
    """Round robin, with the reason for each stop.

    An idle context that nobody displaces stays for `linger_ns`, and the gauge averages that many of the
    firmware's samples. What a real board does is not known for either.
    """
    due = {load: load.from_ns for load in loads}
    left = {load: load.busy_ns for load in loads}
    switches, work, truth = [], [(0, 0)], Counter()
    now_ns, resident, queue = 0, None, list(loads)

    def switch(stop_ns: int, incoming: Load | None) -> int:
        ack = nvgpu.ACK_CILP if resident in due and due[resident] <= stop_ns else nvgpu.ACK_WFI
        outgoing, incoming = (x and Context(x.context or x.pid + 5000, x.pid) for x in (resident, incoming))
        switches.append(Switch(stop_ns, outgoing, stop_ns + 40 * US, incoming, (ack,)))
        return stop_ns + 40 * US

    while due:
        ready_ns = max(now_ns, min(due.values()))
        if resident and ready_ns > (leave_ns := min(now_ns + linger_ns, max(resident.until_ns, now_ns))):
            ready_ns, resident = max(ready_ns, switch(leave_ns, None)), None
        queue.remove(load := next(load for load in queue if load in due and due[load] <= ready_ns))
        queue.append(load)
        start_ns, resident = ready_ns if load == resident else switch(ready_ns, load), load
        run_ns = min(left[load], slice_ns)
        now_ns, left[load] = start_ns + run_ns, left[load] - run_ns
        work += [(ready_ns, work[-1][1]), (now_ns, work[-1][1] + now_ns - ready_ns)]
        truth[load.pid] += run_ns
        if not left[load]:
            left[load], due[load] = load.busy_ns, max(due[load] + load.period_ns, now_ns)
            if due[load] >= load.until_ns:
                del due[load]
    if resident:
        switch(min(now_ns + linger_ns, max(resident.until_ns, now_ns)), None)
    times, totals = np.array(work, np.float64).T

    def gauge(t_ns: int) -> int:
        end_ns, window_ns = t_ns - t_ns % nvgpu.FIRMWARE_PERIOD_NS, averaged * nvgpu.FIRMWARE_PERIOD_NS
        before, after = np.interp([end_ns - window_ns, end_ns], times, totals)
        return round(1000 * (after - before) / window_ns)

    return Schedule(switches, gauge, truth)
