"""A synthetic Windows machine with WSL2, in place of the thin layer and on a clock of its own.

Times in a scene are seconds from the job's start.
"""

import errno
import itertools
from dataclasses import dataclass, field

import msgspec

from fakes.wsl import etw
from fakes.wsl.etw import LUID, NODES, OTHER_LUID, OUR_VM, UUID, VMWP
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.coverage import SourceFailed
from gpuwitness.evidence.job import Job, JobEnd, JobScope, Rules
from gpuwitness.evidence.machine import Host, HostClock, SelftestOutcome
from gpuwitness.evidence.stream import OBSERVER, Decoder, Framer, encode
from gpuwitness.sources.source import Runner
from gpuwitness.sources.wsl import events, messages
from gpuwitness.sources.wsl.distro import DistroSource
from gpuwitness.sources.wsl.docker import DockerSource
from gpuwitness.sources.wsl.host import HostSource
from gpuwitness.units import MS, SECOND

KERNEL = "6.6.87.2-microsoft-standard-WSL2"
JOB_CONTAINER, OTHER_CONTAINER = "a1" * 32, "b2" * 32
BEFORE, NEVER = -50.0, 1000.0
_ZERO_NS, _BOOTED_NS, _KEEPER = 100 * SECOND, 195_000 * SECOND, 50


def ns(seconds):
    return _ZERO_NS + round(seconds * SECOND)


def bursts(start, end, length, period):
    return [(start + i * period, start + i * period + length) for i in range(round((end - start) / period))]


@dataclass
class Program:
    name: str
    where: str
    """windows, job, distro, elsewhere (another distro), vm (another VM), docker-ce or desktop."""
    opens: float = BEFORE
    ends: float = NEVER
    work: list = field(default_factory=list)
    container: str | None = None
    uses_gpu: bool = True
    thread: str | None = None
    """The name that Windows is told, if we never see it."""
    traced: bool = True
    luid: int = LUID
    engine: str = "3D"
    packet_type: int = 0
    pid: int = 0
    reopens: float | None = None
    """When it closes the GPU and opens it again at once, as across `exec`."""
    forked_from: "Program | None" = None
    """It has that one's descriptor, and so keeps that one's objects alive."""

    def is_alive(self, t_ns):
        return ns(max(self.opens - 0.05 * self.uses_gpu, min(self.opens, 0))) <= t_ns < ns(self.ends)


@dataclass
class Machine:
    programs: list
    length: float = 3.0
    hags: bool = True
    trace_error: int = 0
    counter_error: int = 0
    windows_10: bool = False
    has_interop: bool = True
    adapters: tuple = ((LUID, 10, 0, 0), (OTHER_LUID, 0, 2, 0))
    loses: tuple = (NEVER, 0, 0)
    """When, how many events, how many buffers."""
    dies: float = NEVER
    hangs: float = NEVER
    trace_stalls: float = NEVER
    lag: float = 0.0
    """How long an event takes to reach the observer."""
    lingers: float = 0.0
    """How long Windows takes to end the trace."""
    drift: float = 0.0
    """Of Windows' clock against ours."""
    date_set: tuple = (NEVER, 0.0)
    """When the distro's date is set, as it is twice a minute beside a fast clock, and by how much."""
    vm_name: str = "vmwp"
    step: tuple = (NEVER, 0.0)
    """When Windows' clock jumps against ours, and by how much."""
    stopped: tuple = (NEVER, NEVER)
    """From when to when our sources do not get to run."""
    counter_prefix: str = "pid"
    counter_lead: float = 0.0
    """How much too late the counters' stamps look, as they do if the clocks' offset is a little off."""
    selftest: str | None = "traced"
    extra: list = field(default_factory=list)
    """(seconds, event)."""

    def __post_init__(self):
        self.t_ns, self.is_tracing, self._ended_ns = ns(-0.1), False, 0
        self._lines, self._sequence, self._counted_ns, self._queue = [], itertools.count(), 0, []
        for index, program in enumerate(self.programs):
            program.pid = program.pid or 1000 + 4 * index

    def frames(self, transcript=None):
        """The stream that `run` would get, through its real encoding."""
        observer, clocks = Framer(OBSERVER), HostClock(self.t_ns, self.t_ns, self.t_ns)
        outcome = SelftestOutcome(
            UUID, "591.86", KERNEL, bool(self.selftest), 0, sampled=self.selftest == "sampled"
        )
        frames = [observer.frame(self.t_ns, [Host("pc", "boot", KERNEL, 1000, False, "0"), clocks, outcome])]
        sources = {
            "distro": DistroSource(files=self, clock=self),
            "docker": DockerSource(interop=self, clock=self),
            "windows": HostSource(self, self, transcript),
        }
        runners = {name: Runner(name, source, self) for name, source in sources.items()}
        frames += [runner.open() for runner in reversed(runners.values())]  # Windows can take seconds
        self.t_ns = max(self.t_ns, ns(-0.02))
        frames.append(runners["distro"].poll())
        self.t_ns = start_ns = max(self.t_ns, ns(0))
        job = Job(start_ns, ("job",), (self._key(_KEEPER, BEFORE),)), JobScope((JOB_CONTAINER,))
        frames.append(observer.frame(start_ns, job))
        due = dict.fromkeys(runners, start_ns)
        while (t_ns := min(due.values())) < ns(self.length):
            name = min(due, key=due.get)
            if ns(self.stopped[0]) <= t_ns < ns(self.stopped[1]):
                due[name] = ns(self.stopped[1])
                continue
            self.t_ns = max(self.t_ns, t_ns)
            due[name] = self.t_ns + sources[name].period_ns
            frames.append(self._poll(runners, name, observer))
            if name not in runners:
                del due[name]
        self.t_ns = max(self.t_ns, ns(self.length))
        frames.append(observer.frame(self.t_ns, [JobEnd(self.t_ns, 0)]))
        if self.stopped[0] < self.length:
            self.t_ns = max(self.t_ns, ns(self.stopped[1]))
        frames += [self._poll(runners, name, observer, final=True) for name in list(runners)]
        wall_ns = self.t_ns + round(self.date_set[1] * SECOND) * (self.t_ns >= ns(self.date_set[0]))
        frames.append(observer.frame(self.t_ns, [HostClock(self.t_ns, wall_ns, self.t_ns)], last=True))
        return Decoder().feed(b"".join(encode(frame) for frame in frames if frame))

    def _poll(self, runners, name, observer, final=False):
        try:
            return runners[name].poll(final)
        except SystemExit as death:
            del runners[name]
            return observer.frame(self.t_ns, [SourceFailed(name, f"crashed: {death}")])

    def report(self, **rules):
        return build_report(Analysis.of(self.frames()), Rules(**rules))

    # The clock.

    def now_ns(self):
        return self.t_ns

    boot_ns = wall_ns = now_ns

    # /proc.

    def own_pid(self):
        return 40

    def listdir(self, path):
        if path == "/proc":
            return [str(_KEEPER), *map(str, self._local())]
        _, _, pid, folder = path.split("/")
        if not (program := self._local().get(int(pid))):
            raise FileNotFoundError(path)
        if folder == "task":
            return [pid]
        if program.where == "docker-ce":
            raise PermissionError(path)
        return ["3"] if program.forked_from or (program.uses_gpu and self.t_ns >= ns(program.opens)) else []

    def readlink(self, path):
        return {"/proc/self": "40"}.get(path, "/dev/dxg" if "/fd/" in path else "")

    def read(self, path):
        pid = int(path.split("/")[2])
        program = Program("subreaper", "distro") if pid == _KEEPER else self._local().get(pid)
        if program is None:
            raise FileNotFoundError(path)
        parent, ticks = _KEEPER if program.where == "job" else 0, self._key(pid, program.opens)[1]
        if (forebear := program.forked_from) and forebear.is_alive(self.t_ns):
            parent = forebear.pid - 700
        return {
            "stat": f"{pid} ({program.name}) S {parent} 0 0 0 0 {0x40 if forebear else 0}{' 0' * 12} {ticks}",
            "status": "Uid:\t1000\t1000",
            "cmdline": f"{program.name}\0",
            "comm": f"{program.name}\n",
            "cgroup": f"0::/docker/{program.container}" if program.container else "0::/",
        }[path.rpartition("/")[2]].encode()

    def _key(self, pid, opens):
        return pid, ns(opens - 0.05) // (10 * MS)

    def _local(self):
        here = (p for p in self.programs if p.where in ("job", "distro", "docker-ce"))
        return {program.pid - 700: program for program in here if program.is_alive(self.t_ns)}

    # Interop.

    def ask(self, tool, *arguments, timeout_ns):
        if tool == "nvidia-smi":
            return etw.SMI
        inside = [program for program in self.programs if program.where == "desktop"]
        alive = [program for program in inside if program.is_alive(self.t_ns)]
        if arguments[0] == "info":
            return "Docker Desktop\n" if inside else None
        if arguments[0] == "ps":
            return "".join(f"{container}\n" for container in dict.fromkeys(p.container for p in alive))
        return "PID   COMMAND\n" + "".join(
            f"{p.pid + 5}  {p.name}\n" for p in alive if p.container == arguments[1]
        )

    def probe(self, token):
        self._queue += [(self.t_ns, raw) for raw in etw.probe(token)]

    def start(self, program, files, arguments):
        if not self.has_interop:
            raise OSError(errno.ENOEXEC, "Exec format error")
        self.is_tracing = not self.trace_error
        self._queue = [*self._script(), *((ns(t), raw) for t, raw in self.extra)]
        self._say(messages.Hello, 10**7, self.trace_error, self.adapters)
        return self

    # The observer on Windows.

    def send(self, command):
        self.t_ns += MS // 2
        self.is_tracing &= command != "untrace"
        if command == "untrace" or self.t_ns >= ns(min(self.dies, self.hangs)):
            return
        self._say(messages.Clock)
        until_ns = self.t_ns - round(self.lag * SECOND) * (command != "stop" and self.t_ns > ns(0))
        due = [entry for entry in self._queue if entry[0] <= until_ns]
        self._queue = [entry for entry in self._queue if entry[0] > until_ns]
        # Two CPUs' buffers, one after the other.
        for t_ns, raw in (
            sorted(due, key=lambda entry: (entry[0] // MS % 2, entry[0])) if self.is_tracing else ()
        ):
            if t_ns < ns(self.trace_stalls) and not (self.windows_10 and raw.id > 470):
                old = self.windows_10 and raw.id in events.DEVICE
                self._say(messages.Event, raw.id, 1 if old else raw.version, raw.payload, t_ns=t_ns)
        if command == "stop" or self.t_ns - self._counted_ns >= SECOND:
            self._counted_ns = self.t_ns
            t_ns = self.t_ns + round(self.counter_lead * SECOND)
            self._say(messages.Counters, self.counter_error, list(self._instances()), t_ns=t_ns)
        names = {p.pid: p.name for p in self.programs if p.where == "windows" and p.is_alive(self.t_ns)}
        self._say(messages.Names, names | {VMWP: self.vm_name, VMWP + 4: self.vm_name})
        if command == "stop":
            self._ended_ns = self.t_ns + round(self.lingers * SECOND)
        self._say(messages.Tally, *self.loses[1:] if self.t_ns >= ns(self.loses[0]) else ())

    def receive(self, timeout_ns):
        if self.t_ns < self._ended_ns:  # all but the tally has come
            lines, self._lines = self._lines[:-1], self._lines[-1:]
            self.t_ns = self.t_ns if lines else min(self._ended_ns, self.t_ns + max(0, timeout_ns))
            if lines or self.t_ns < self._ended_ns:
                return lines
        lines, self._lines = self._lines, []
        self.t_ns += MS // 10 if lines else max(0, timeout_ns) * (self.t_ns < ns(self.dies))
        return lines or (None if self.t_ns >= ns(self.dies) else [])

    def close(self):
        self.is_tracing = False

    def _say(self, kind, *fields, t_ns=None):
        t_ns = t_ns or self.t_ns
        stepped_ns = round(self.step[1] * SECOND) * (t_ns >= ns(self.step[0]))
        qpc = (_BOOTED_NS + round(t_ns * (1 + self.drift)) + stepped_ns) // 100
        self._lines.append(msgspec.json.encode(kind(next(self._sequence), qpc, *fields)))

    def _script(self):
        for index, p in enumerate(program for program in self.programs if program.uses_gpu):
            vm = {"windows": None, "vm": OUR_VM + 1}.get(p.where, OUR_VM)
            user = etw.User(0x1000 + 16 * index, p.pid, p.thread or p.name, vm, p.luid, p.engine, self.hags)
            was_there = ns(p.opens) < self.t_ns
            yield from (
                (max(ns(p.opens), self.t_ns), r) for r in user.objects("rundown" if was_there else "start")
            )
            for start, end in p.work if p.traced else ():
                for t_ns, raws in zip((ns(start), ns(end)), user.packet(p.packet_type), strict=True):
                    yield from ((t_ns, raw) for raw in raws if t_ns >= self.t_ns)
            if p.reopens:
                yield from ((ns(p.reopens), raw) for raw in user.objects("stop"))
                yield from ((ns(p.reopens + 0.001), raw) for raw in user.objects("start"))
            closes = max(each.ends for each in self.programs if each is p or each.forked_from is p)
            yield from ((ns(closes), raw) for raw in user.objects("stop"))
        yield from ((self.t_ns, raw) for raw in etw.adapter_rundown())

    def _instances(self):
        for p in self.programs:
            ran_ns = sum(
                min(ns(end), self.t_ns) - ns(start) for start, end in p.work if ns(start) < self.t_ns
            )
            if ran_ns and p.is_alive(self.t_ns) and not p.packet_type:
                pid = {"windows": p.pid, "vm": VMWP + 4}.get(p.where, VMWP)
                luid = f"0x{p.luid >> 32:08X}_0x{p.luid & 0xFFFFFFFF:08X}"
                engine = f"eng_{NODES[p.engine][0]}_engtype_{p.engine}"
                yield f"{self.counter_prefix}_{pid}_luid_{luid}_phys_0_{engine}", ran_ns // 100


DENIED = 5
BLIP = [(1.505, 1.50501)]
"""10 µs, between two of the job's bursts."""


def job(where="job", **changes):
    container = None if where == "job" else JOB_CONTAINER
    usual = {"opens": 0.4, "ends": 2.6, "work": bursts(0.5, 2.5, 0.003, 0.01), "container": container}
    return Program("python", where, **usual | changes)


def sampled(*programs):
    return Machine(list(programs), trace_error=DENIED, selftest="sampled").report(accept_sampled=True)
