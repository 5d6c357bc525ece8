"""The evidence that the real sources would give of a synthetic scene."""

from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.evidence.stream import OBSERVER, Framer
from gpuwitness.observe.observer import describe_host, read_clocks
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.source import Runner
from gpuwitness.units import MS, US
from tests.scenes import after
from tests.synthetic import START_NS
from tools.replay import KEEPER_PID
from tools.standins import RECORD, UUID, StandInClock, StandInDriver, StandInFiles, StandInNvml, Task, World

_OPENED_MS, _SAMPLE_MS = -30, 200
_UUIDS = UUID, UUID[:-1] + "1"


def _ns(t_ms):
    return START_NS + round(t_ms * MS)


class _View(World):
    """The scene at the time of one source, which has a clock of its own."""

    def __init__(self, scene, gpu=0):
        self.scene, self.t_ms = scene, _OPENED_MS
        self.uid, self.host_pid_namespace = scene.uid, not scene.in_namespace
        self.architecture = 0x170 if scene.loses_silently else 0x180
        self.layers = {"files": StandInFiles(self), "clock": StandInClock(self)}
        # Whoever holds the engine as the trace begins has neither a start nor an end.
        stays = [stay for stay in scene.stays[gpu] if stay.start > _OPENED_MS]
        self._records = [(t, tag, s.context) for s in stays for t, tag in ((s.start, 6), (s.end, 7))]
        self._drained = 0

    @property
    def now_ns(self):
        return _ns(self.t_ms)

    def tasks(self):
        tasks = {KEEPER_PID: Task(1, 0, self.uid, has_gpu_open=False)}
        for actor in self.scene.actors:
            is_hidden = self.scene.has_hidepid and self.uid not in (0, actor.uid)
            if actor.local_pid and not is_hidden and actor.born <= self.t_ms < actor.died:
                parent = KEEPER_PID if actor.part == "job" else 1
                name = (
                    b"successor" if self.t_ms > actor.execs and actor.part == "job" else actor.part.encode()
                )
                tasks[actor.local_pid] = Task(parent, _ns(actor.born), actor.uid, name)
        return tasks

    def flush(self):
        raw = b""
        while self._drained < len(self._records) and self._records[self._drained][0] <= self.t_ms:
            t_ms, tag, context = self._records[self._drained]
            is_hidden = self.uid not in (0, context.actor.uid)
            names = (0, 0) if is_hidden else (context.number, context.actor.host_pid)
            raw += RECORD.pack(0, 0, 0, tag, 0, self._drained, *names, 0, 255, 255, _ns(t_ms) + 10**18)
            self._drained += 1
        return raw, 0


class _Driver(StandInDriver):
    def __init__(self, view, gpu):
        super().__init__(view)
        self._uuid = _UUIDS[gpu].encode()

    def _control(self, command, parameters):
        status = super()._control(command, parameters)
        if command == 0x2080014A:
            parameters[12 : 12 + len(self._uuid)] = self._uuid
        return status


class _Nvml(StandInNvml):
    def __init__(self, view):
        self._view, self._scene = view, view.scene

    def start(self):
        return self._scene.gpus

    def driver(self):
        return World.driver

    def uuid(self, index):
        return _UUIDS[index]

    def name(self, index):
        return World.gpu_name

    def holders(self, index, kind):
        now = self._view.t_ms = after(self._scene.slow_lists, self._view.t_ms)
        there = (c.actor for c in self._scene.contexts if c.gpu == index and c.listed <= now < c.unlisted)
        return [
            (actor.local_pid, 1 << 20)
            for actor in there
            if actor.local_pid and kind == ("graphics" if actor.part == "display" else "compute")
        ]

    def device_samples(self, index, after_us):
        return [(wall_us, percent) for wall_us, _, percent in self._samples(index, after_us)]

    def process_samples(self, index, after_us):
        """The whole load goes to whoever is resident."""
        return [
            (wall_us, stay.context.actor.local_pid, percent)
            for wall_us, t_ms, percent in self._samples(index, after_us)
            for stay in self._scene.stays[index]
            if stay.start <= t_ms < stay.end and stay.context.actor.local_pid
        ]

    def _samples(self, index, after_us):
        for t_ms in range(self._scene.seed % _SAMPLE_MS - 1000, int(self._view.t_ms), _SAMPLE_MS):
            if (wall_us := (_ns(t_ms) + World.wall_offset_ns) // US) > after_us:
                spans = (min(w.end, t_ms) - max(w.start, t_ms - _SAMPLE_MS) for w in self._scene.work[index])
                yield wall_us, t_ms, min(99, int(100 * sum(ms for ms in spans if ms > 0) / _SAMPLE_MS))


def periods_ms(scene):
    """Of the census and the trace, as `run` sets them."""
    return (20, 100) if scene.in_namespace else (50, 200)


def _polled(name, source, view, stopped, end_ms):
    """Each frame with the time at which it was sent."""
    runner = Runner(name, source, view.layers["clock"])
    yield view.t_ms, runner.open()
    while (due_ms := after(stopped, view.t_ms + source.period_ns / MS)) < end_ms:
        view.t_ms = due_ms
        if frame := runner.poll():
            yield view.t_ms, frame
    view.t_ms = after(stopped, max(view.t_ms, end_ms + 1))
    frame = runner.poll(final=True)
    yield view.t_ms, frame


def frames(scene):
    end_ms, (census_ms, drain_ms) = scene.noticed_end, periods_ms(scene)
    view = _View(scene)
    source = NvmlSource(census_ms * MS, nvml=_Nvml(view), **view.layers)
    sent = list(_polled("nvml", source, view, scene.stopped["nvml"], end_ms))
    for gpu in range(scene.gpus):
        view = _View(scene, gpu)
        source = TraceSource(drain_ms * MS, 4096, _Driver(view, gpu), **view.layers)
        sent += _polled(f"trace{gpu}", source, view, scene.stopped["trace"], end_ms)

    view, observer = _View(scene), Framer(OBSERVER)
    procfs, clock = Procfs(**view.layers), view.layers["clock"]
    host = describe_host(procfs)
    passed = [SelftestOutcome(uuid, World.driver, host.kernel, True, 0) for uuid in _UUIDS]
    first = observer.frame(view.now_ns, [host, read_clocks(clock), *passed])
    sent.append((0, observer.frame(_ns(0), [Job(_ns(0), ("job",), (procfs.key(KEEPER_PID),))])))
    # An observer that wakes says that the job has ended before it reads its backlog.
    sent.append((end_ms - 1e-6, observer.frame(_ns(end_ms), [JobEnd(_ns(end_ms), 0)])))
    sent.sort(
        key=lambda pair: after(scene.stopped["observer"], pair[0]) if pair[1].source != OBSERVER else pair[0]
    )
    view.t_ms = max(t_ms for t_ms, _ in sent)
    return [
        first,
        *(frame for _, frame in sent),
        observer.frame(view.now_ns, [read_clocks(clock)], last=True),
    ]
