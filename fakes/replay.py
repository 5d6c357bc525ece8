"""Plays a raw driver recording through the real sources. Its `truth` is dropped unread."""

import gzip
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fakes.driver import RECORD, StandInClock, StandInDriver, StandInFiles, StandInNvml, Task, World
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.processes import ContextKind
from gpuwitness.evidence.stream import OBSERVER, Frame, Framer
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import describe_host, read_clocks
from gpuwitness.sources.source import Runner
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import MS

Recording = dict[str, Any]
SUBREAPER_PID = 4_000_001
_KEYS = ("gpu", "driver", "observer", "job_pids", "clocks", "drains", "polls")
_LAUNCH_BY_NS = 50 * MS
"""The job was launched right after the first poll. If the polls start later than this, it did not wait."""
_LISTS = ("compute", "graphics", "mps")


def load(path: Path) -> Recording:
    data = path.read_bytes()
    whole = json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)
    if missing := [key for key in _KEYS if key not in whole]:
        raise ValueError(f"it is not a recording of the context-switch trace: it has no {missing[0]!r}")
    return {key: whole[key] for key in _KEYS}


class RecordedWorld(World):
    """`/proc` was not recorded. The job is `job_pids`, nobody has a name, and everyone else is root's."""

    def __init__(self, recording: Recording) -> None:
        self.gpu_name, self.driver = recording["gpu"], recording["driver"]
        self.uid = 0 if recording["observer"]["root"] else 1000
        self.host_pid_namespace = recording["observer"]["host_pid_namespace"]
        self.job_pids = set(recording["job_pids"])
        self._clocks = [((before + after) // 2, gpu_ns) for before, gpu_ns, after in recording["clocks"]]
        self.now_ns = self._start_ns = self._clocks[0][0]
        self.job_has_exited = False
        early = [poll for poll in recording["polls"][:1] if poll["t_ns"] < self._start_ns + _LAUNCH_BY_NS]
        self.launch_ns = early[0]["t_ns"] if early else self._start_ns
        self.job_was_running = any(
            pid in self.job_pids for poll in early for kind in _LISTS for pid, _ in poll[kind]
        )
        self._poll: dict[str, Any] = {}
        for poll in recording["polls"][:1]:
            self.wall_offset_ns = poll["wall_us"] * 1000 - poll["t_ns"]
        self._others = _pids_in(recording, self.host_pid_namespace) - self.job_pids
        self._drains = deque(recording["drains"])
        self._device_samples: deque[Any] = deque(maxlen=100)
        self._process_samples: deque[Any] = deque(maxlen=100)

    def show(self, poll: dict[str, Any]) -> bool:
        """Returns whether it is the first."""
        is_first = not self._poll
        self._poll, self.wall_offset_ns = poll, poll["wall_us"] * 1000 - poll["t_ns"]
        self._device_samples += poll["device_samples"]
        self._process_samples += poll["process_samples"]
        return is_first

    def gpu_time_ns(self) -> int:
        (start_ns, first), (end_ns, last) = self._clocks
        return first + (self.now_ns - start_ns) * (last - first) // (end_ns - start_ns)

    def flush(self) -> tuple[bytes, int]:
        drain = self._drains.popleft() if self._drains else {"records": "", "dropped": 0}
        return bytes.fromhex(drain["records"]), drain["dropped"]

    def holders(self, kind: ContextKind) -> list[tuple[int, int]]:
        return [
            (pid, size)
            for pid, size in self._poll[kind]
            if not (self.job_has_exited and pid in self.job_pids)
        ]

    def used_bytes(self) -> int:
        """Not recorded, so this is synthetic: as if nobody outside the lists held any memory."""
        return sum({pid: size for kind in _LISTS for pid, size in self.holders(kind)}.values())

    def device_samples(self) -> deque[Any]:
        return self._device_samples

    def process_samples(self) -> deque[Any]:
        return self._process_samples

    def tasks(self) -> dict[int, Task]:
        tasks = {SUBREAPER_PID: Task(1, 0, self.uid, has_gpu_open=False)} | dict.fromkeys(
            self._others, Task(1, 0)
        )
        job = Task(SUBREAPER_PID, 0 if self.job_was_running else self._start_ns, self.uid)
        return tasks if self.job_has_exited else tasks | dict.fromkeys(self.job_pids, job)


def _pids_in(recording: Recording, with_trace: bool) -> set[int]:
    pids = {pid for poll in recording["polls"] for kind in _LISTS for pid, _ in poll[kind]}
    if with_trace:
        pids |= {
            record[7]
            for drain in recording["drains"]
            for record in RECORD.iter_unpack(bytes.fromhex(drain["records"]))
        }
    return pids - {0, 0xFFFFFFFF}


def frames(recording: Recording, world: RecordedWorld | None = None) -> Iterator[Frame]:
    """What the observer would have delivered, had it been there."""
    return filter(None, _play(recording, world or RecordedWorld(recording)))


def _play(recording: Recording, world: RecordedWorld) -> Iterator[Frame | None]:
    clock, files, observer = StandInClock(world), StandInFiles(world), Framer(OBSERVER)
    procfs = Procfs(files, clock)
    trace = Runner("trace", TraceSource(devices=StandInDriver(world), files=files, clock=clock), clock)
    nvml = Runner("nvml", NvmlSource(100 * MS, nvml=StandInNvml(world), files=files, clock=clock), clock)
    yield observer.frame(world.now_ns, [describe_host(procfs), read_clocks(clock)])
    yield trace.open()

    polls = recording["polls"]
    launch = [{"t_ns": world.launch_ns}] if world.job_pids else []
    for event in sorted([*polls, *launch, *recording["drains"]], key=lambda event: event["t_ns"]):
        world.now_ns = max(world.now_ns, event["t_ns"])
        if "records" in event:
            yield trace.poll()
        elif "compute" in event:
            is_first = world.show(event)
            yield nvml.open() if is_first else nvml.poll()
        else:
            yield observer.frame(
                world.now_ns, [Job(world.now_ns, ("recorded-job",), (procfs.key(SUBREAPER_PID),))]
            )

    world.now_ns = max(world.now_ns, recording["clocks"][-1][2])
    world.job_has_exited = not world.job_was_running
    if world.job_pids:
        yield observer.frame(world.now_ns, [JobEnd(world.now_ns, 0 if world.job_has_exited else None)])
    yield trace.poll(final=True)
    if polls:
        yield nvml.poll(final=True)
    yield observer.frame(world.now_ns, [read_clocks(clock)], last=True)


def replay(recording: Recording, out: Path) -> None:
    stream = list(frames(recording))
    writer = CaptureWriter(out)
    for frame in stream:
        writer.feed(frame)
    writer.close()
