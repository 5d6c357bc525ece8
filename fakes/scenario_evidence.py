"""The evidence that the real sources would give of a synthetic scenario."""

from functools import partial

from fakes.driver import (
    KERNEL_PID,
    PCIE_BYTES_PER_SECOND,
    RECORD,
    VIDEO_RECORD,
    StandInClock,
    StandInDriver,
    StandInFiles,
    StandInNvml,
    Task,
    World,
    uuid_of,
)
from fakes.replay import SUBREAPER_PID
from fakes.scenarios import LONG_AGO, after
from fakes.synthetic import START_NS
from gpuwitness.evidence.engine import LATEST_SAMPLES_NS
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.evidence.stream import OBSERVER, Framer
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import describe_host, read_clocks
from gpuwitness.sources.source import Runner
from gpuwitness.units import MS, US

_SAMPLE_MS = 200


def _ns(t_ms):
    return START_NS + round(t_ms * MS)


class _View(World):
    """The scenario at the time of one source, which has a clock of its own. There is one for each GPU."""

    def __init__(self, scenario, gpu=0, beside=None):
        self.scenario, self._time = scenario, beside._time if beside else [scenario.opened]
        self.driver, self.has_watchdog = scenario.driver, scenario.has_watchdog
        self.uid, self.host_pid_namespace = scenario.uid, not scenario.in_namespace
        self.architecture = 0x170 if scenario.loses_silently else 0x180
        self.layers = {"files": StandInFiles(self), "clock": StandInClock(self)}
        # Whoever holds the engine as the trace begins has neither a start nor an end.
        stays = [stay for stay in scenario.stays[gpu] if stay.start > scenario.opened]
        self._records = [(t, tag, s.context) for s in stays for t, tag in ((s.start, 6), (s.end, 7))]
        self._drained = 0
        self.has_gpm, self.has_pcie_counts, self.gpu = scenario.has_gpm, scenario.has_pcie_counts, gpu
        self._video_ms = scenario.opened
        self.has_mig = gpu == scenario.mig_gpu or None

    @property
    def t_ms(self):
        return self._time[0]

    @t_ms.setter
    def t_ms(self, t_ms):
        self._time[0] = t_ms

    @property
    def now_ns(self):
        return _ns(self.t_ms)

    @now_ns.setter
    def now_ns(self, t_ns):
        self.t_ms = (t_ns - START_NS) / MS

    def transfers(self, *kinds):
        return [
            each for each in self.scenario.transfers if each.kind in kinds and each.context.gpu == self.gpu
        ]

    def memory_bytes(self, context):
        """A context gets most of its memory once it has been on the engine."""
        is_made = context.listed == LONG_AGO or min(self.t_ms, context.destroyed) > context.bursts[0][0] + 25
        return (520 if is_made else 16) << 20

    def used_bytes(self):
        """A loop of allocations shows here, and not in the lists."""
        there = [
            c for c in self.scenario.contexts if c.gpu == self.gpu and c.listed <= self.t_ms < c.unlisted
        ]
        loops = sum(each.start <= self.t_ms < each.end for each in self.transfers("allocate"))
        sizes = {c.actor: self.memory_bytes(c) + (6 << 20) for c in reversed(there)}
        return sum(sizes.values()) + (loops << 32) * (int(self.t_ms / 7) % 2)

    def totals(self, t_ns):
        t_ms = (t_ns - START_NS) / MS
        work_ms, copy_ms = (
            sum(max(0, min(each.end, t_ms) - each.start) for each in turns)
            for turns in (self.scenario.work[self.gpu], self.transfers("copy"))
        )
        return work_ms * MS, copy_ms / 1000 * 0.9 * PCIE_BYTES_PER_SECOND

    def flush_video(self):
        since, self._video_ms = self._video_ms, self.t_ms
        return b"".join(
            VIDEO_RECORD.pack(
                n % 2, 0, 1, 0 if self.uid not in (0, actor.uid) else actor.host_pid, _ns(t_ms) + 10**18, 2, 0
            )
            for each in self.transfers("decode")
            for actor in [each.context.actor]
            for n in range(2 * int((each.end - each.start) / 6))
            if since < (t_ms := each.start + 3 * n) <= self.t_ms
        )

    def _turns(self, actor):
        """It runs to hand in work, all the time while it feeds another engine, and when it wakes."""
        now, own = self.t_ms, [c for c in self.scenario.contexts if c.actor is actor]
        turns = sum(t <= now for c in own for t in (c.listed, c.destroyed, *(t for t, _ in c.bursts)))
        for each in (each for each in self.scenario.transfers if each.context in own and each.start <= now):
            turns += 1 if each.queued else 1 + int(min(now, each.end) - each.start)
        return turns + (int((now - LONG_AGO) / actor.wakes_ms) if actor.wakes_ms else 0)

    def tasks(self):
        tasks = {SUBREAPER_PID: Task(1, 0, self.uid, has_gpu_open=False)}
        for actor in self.scenario.actors:
            is_hidden = self.scenario.has_hidepid and self.uid not in (0, actor.uid)
            if actor.local_pid and not is_hidden and actor.born <= self.t_ms < actor.died:
                parent = SUBREAPER_PID if actor.part == "job" else 1
                name = (
                    b"successor" if self.t_ms > actor.execs and actor.part == "job" else actor.part.encode()
                )
                tasks[actor.local_pid] = Task(
                    parent, _ns(actor.born), actor.uid, name, turns=_Lazy(self._turns, actor)
                )
        return tasks

    def flush(self):
        raw = b""
        while self._drained < len(self._records) and self._records[self._drained][0] <= self.t_ms:
            t_ms, tag, context = self._records[self._drained]
            is_hidden = self.uid not in (0, context.actor.uid)
            names = (0, 0) if is_hidden else (context.number, context.actor.host_pid)
            names = (KERNEL_PID, KERNEL_PID) if context.actor.host_pid == KERNEL_PID else names
            raw += RECORD.pack(0, 0, 0, tag, 0, self._drained, *names, 0, 255, 255, _ns(t_ms) + 10**18)
            self._drained += 1
        return raw, 0


class _Lazy:
    """A number that is worked out only if it is printed."""

    def __init__(self, function, argument):
        self._call = partial(function, argument)

    def __index__(self):
        return self._call()


class _Nvml(StandInNvml):
    def __init__(self, *views):
        super().__init__(*views)
        self._view, self._scenario = views[0], views[0].scenario

    def holders(self, index, kind):
        now = self._view.t_ms = after(self._scenario.slow_lists, self._view.t_ms)
        there = [c for c in self._scenario.contexts if c.gpu == index and c.listed <= now < c.unlisted]
        return [
            (c.actor.local_pid, self._whole_gpu(index).memory_bytes(c))
            for c in reversed(there)
            if c.actor.local_pid and kind == ("graphics" if c.actor.part == "display" else "compute")
        ] + self._whole_gpu(index).holders(kind)

    def device_samples(self, index, after_us):
        return [(wall_us, percent) for wall_us, _, percent in self._samples(index, after_us)]

    def process_samples(self, index, after_us):
        """The whole load goes to whoever is resident. Before release 570 that is named by its host pid."""
        is_old = int(self._scenario.driver[:3]) < 570
        return [
            (wall_us, pid, percent)
            for wall_us, t_ms, percent in self._samples(index, after_us)
            for stay in self._scenario.stays[index]
            for pid in [stay.context.actor.host_pid if is_old else stay.context.actor.local_pid]
            if stay.start <= t_ms < stay.end and pid not in (None, KERNEL_PID)
        ]

    def _samples(self, index, after_us):
        view = self._without_mig(index)
        for t_ms in range(self._scenario.seed % _SAMPLE_MS - 3000, int(self._view.t_ms), _SAMPLE_MS):
            if (wall_us := (_ns(t_ms) + World.wall_offset_ns) // US) > after_us:
                turns = [*self._scenario.work[index], *view.transfers("copy", "allocate")]
                spans = (min(w.end, t_ms) - max(w.start, t_ms - _SAMPLE_MS) for w in turns)
                yield wall_us, t_ms, min(99, int(100 * sum(ms for ms in spans if ms > 0) / _SAMPLE_MS))


class _Counted:
    """Counts the calls to NVML."""

    def __init__(self, nvml, calls):
        self._nvml, self._calls = nvml, calls

    def __getattr__(self, name):
        def call(*arguments):
            self._calls[name] += 1
            return getattr(self._nvml, name)(*arguments)

        return call


def periods_ms(scenario):
    """Of the census and the trace, as `run` sets them."""
    return (20, 100) if scenario.in_namespace else (20 if scenario.uid else 50, 200)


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


def _views(scenario):
    first = _View(scenario)
    return first, *(_View(scenario, gpu, first) for gpu in range(1, scenario.gpus))


def frames(scenario, calls=None, **polls):
    """`calls` counts the calls to the driver by name. `polls` are arguments for NVML's source."""
    end_ms, (census_ms, drain_ms) = scenario.noticed_end, periods_ms(scenario)
    usual = {"period_ns": census_ms * MS, "alone_samples_ns": LATEST_SAMPLES_NS}
    views, polls = _views(scenario), usual | {"job_is_new": not scenario.attaches} | polls
    nvml = _Nvml(*views) if calls is None else _Counted(_Nvml(*views), calls)
    source = NvmlSource(nvml=nvml, **views[0].layers, **polls)
    sent = list(_polled("nvml", source, views[0], scenario.stopped["nvml"], end_ms))
    views = _views(scenario)
    driver = StandInDriver(*views)
    driver.calls = driver.calls if calls is None else calls
    source = TraceSource(drain_ms * MS, devices=driver, **views[0].layers)
    sent += _polled("trace", source, views[0], scenario.stopped["trace"], end_ms)

    view, observer = _View(scenario), Framer(OBSERVER)
    procfs, clock = Procfs(**view.layers), view.layers["clock"]
    host = describe_host(procfs)
    passed = [SelftestOutcome(uuid_of(n), view.driver, host.kernel, True, 0) for n in range(scenario.gpus)]
    first = observer.frame(view.now_ns, [host, read_clocks(clock), *passed])
    sent.append((0, observer.frame(_ns(0), [Job(_ns(0), ("job",), (procfs.key(SUBREAPER_PID),))])))
    # An observer that wakes says that the job has ended before it reads its backlog.
    sent.append(
        (end_ms - 1e-6, observer.frame(_ns(end_ms), [JobEnd(_ns(end_ms), None if scenario.attaches else 0)]))
    )
    sent.sort(
        key=lambda pair: (
            after(scenario.stopped["observer"], pair[0]) if pair[1].source != OBSERVER else pair[0]
        )
    )
    view.t_ms = max(t_ms for t_ms, _ in sent)
    return [
        first,
        *(frame for _, frame in sent),
        observer.frame(view.now_ns, [read_clocks(clock)], last=True),
    ]
