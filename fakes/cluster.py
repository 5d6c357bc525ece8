"""A synthetic machine for the monitor's tests and benchmarks: many GPUs, and processes that come and go.

Each GPU is full. Its processes take turns, each for a time that goes with its seat.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import ClockPair, LoadSamples, Switches, Tag
from gpuwitness.evidence.machine import Gauges, Gpu, Host, HostClock, XidErrors
from gpuwitness.evidence.processes import Census, Exit, Holder, Process
from gpuwitness.evidence.stream import OBSERVER, AnyRecord, Frame, Framer
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import MS, SECOND, US

START_NS = 1000 * SECOND
WALL_NS = 1_772_373_600 * SECOND
"""2026-03-01T14:00Z."""
_SAMPLE_NS, _SWITCH_NS = 200 * MS, 90 * US
_KINDS = (
    ("ada", ("/usr/bin/python", "train.py", "--epochs", "90"), "/slurm/uid_1000/job_4217/step_0/task_0"),
    ("bo", ("ollama", "serve"), f"/system.slice/docker-{'3f9a6c' * 10}abcd.scope"),
    ("cy", ("./render", "scene.json"), "/user.slice"),
    ("root", ("tritonserver",), f"/kubepods/pod7c1e52aa-0b1d-4c55-9e0e-5d2f6a1b3c4d/{'e' * 64}"),
)


@dataclass(frozen=True)
class Crowd:
    seconds: int
    gpus: int = 1
    seats: int = 3
    """Processes on each GPU."""
    lifetime_s: int = 1 << 30
    """After this long the process in the last seat makes way for a new one."""
    turns: int = 10
    """For each process in a second."""

    def share(self, seat: int) -> float:
        return (self.seats - seat) / sum(range(self.seats + 1))

    def pid(self, gpu: int, seat: int, second: int = 0) -> int:
        generation = second // self.lifetime_s if seat == self.seats - 1 else 0
        return 1000 + (generation * self.gpus + gpu) * self.seats + seat

    def frames(self) -> Iterator[Frame]:
        observer, source = Framer(OBSERVER), Framer("synthetic")
        host = Host("synthetic", "boot", "6.0", 0, shares_driver_pids=True, version="0")
        yield observer.frame(START_NS, [host, _clock(START_NS)])
        yield source.frame(START_NS, (record for gpu in range(self.gpus) for record in self._opening(gpu)))
        for second in range(self.seconds):
            t_ns, last = START_NS + (second + 1) * SECOND, second == self.seconds - 1
            records = (record for gpu in range(self.gpus) for record in self._second(gpu, second))
            yield source.frame(t_ns, records, last)
            yield observer.frame(t_ns, [_clock(t_ns)], last)

    def write(self, path: Path) -> Path:
        writer = CaptureWriter(path)
        for frame in self.frames():
            writer.feed(frame)
        writer.close()
        return path

    def _opening(self, gpu: int) -> Iterator[AnyRecord]:
        yield Gpu(uuid := _uuid(gpu), "Synthetic GPU", gpu)
        yield from (Coverage(uuid, kind) for kind in ("trace", "census", "samples"))
        yield ClockPair(uuid, START_NS, START_NS, START_NS)
        yield from (_process(self.pid(gpu, seat), seat, 0) for seat in range(self.seats))
        yield self._census(gpu, 0)

    def _second(self, gpu: int, second: int) -> Iterator[AnyRecord]:
        uuid, start_ns, seat = _uuid(gpu), START_NS + second * SECOND, self.seats - 1
        if second and second % self.lifetime_s == 0:
            yield Exit((self.pid(gpu, seat, second - 1), 1), start_ns)
            yield _process(self.pid(gpu, seat, second), seat, start_ns)
        yield self._census(gpu, second)
        yield self._switches(gpu, second)
        starts = range(start_ns, start_ns + SECOND, _SAMPLE_NS)
        yield LoadSamples(uuid, [(t_ns, t_ns + _SAMPLE_NS, 99.0) for t_ns in starts], [])
        yield Gauges(uuid, start_ns + SECOND, self.seats << 31, 80 << 30, 400.0 + gpu, 700.0, 60.0 + gpu)
        yield ClockSpeeds(uuid, start_ns, 2 * SECOND, 1980, 2619, ())
        yield XidErrors(uuid, 2 * SECOND)

    def _census(self, gpu: int, second: int) -> Census:
        seats = range(self.seats)
        holders = (Holder(self.pid(gpu, seat, second), ("compute",), (seat + 1) << 27) for seat in seats)
        return Census(_uuid(gpu), START_NS + second * SECOND, tuple(holders))

    def _switches(self, gpu: int, second: int) -> Switches:
        pids, times, shares = [], [], [self.share(seat) for seat in range(self.seats)]
        for turn in range(self.turns):
            t_ns = START_NS + second * SECOND + turn * SECOND // self.turns
            for seat, share in enumerate(shares):
                length_ns = int(share * SECOND / self.turns)
                pids += [self.pid(gpu, seat, second)] * 2
                times += t_ns + _SWITCH_NS, t_ns + length_ns - 1
                t_ns += length_ns
        return Switches.pack(_uuid(gpu), [Tag.START, Tag.END] * (len(pids) // 2), pids, pids, times)


def _uuid(gpu: int) -> str:
    return f"GPU-{gpu:08}-synthetic"


def _clock(t_ns: int) -> HostClock:
    return HostClock(t_ns, t_ns - START_NS + WALL_NS, t_ns)


def _process(pid: int, seat: int, start_ns: int) -> Process:
    user, command, cgroup = _KINDS[seat % len(_KINDS)]
    name = command[0].rpartition("/")[2]
    return Process(pid, 1, start_ns, (), name, command, 1000 + seat, user, cgroups=(cgroup,))
