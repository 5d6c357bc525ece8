"""Keeps the sources running and hands their frames on. It never calls a driver, so it cannot hang in one."""

import os
import select
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpuwitness import __version__
from gpuwitness.evidence.coverage import SourceFailed
from gpuwitness.evidence.machine import Host, HostClock
from gpuwitness.evidence.stream import OBSERVER, AnyRecord, Frame, Framer, StreamError
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner import selftest_store
from gpuwitness.sources.runner.process import Child
from gpuwitness.sources.source import RELEASE, RESUME, SourceSpec
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS, SECOND, format_duration

Sink = Callable[[Frame], None]

_LONGEST_TURN_NS = 250 * MS


class Timeouts(NamedTuple):
    """How long the observer waits for a source."""

    start_ns: int = 30 * SECOND
    """Without persistence mode the driver takes seconds to bring up each GPU."""
    silence_ns: int = 10 * SECOND
    stop_ns: int = 3 * SECOND
    restart_ns: int | None = None
    """How long after a failure to start a source again. A verdict has no use for that; a monitor has."""


def describe_host(procfs: Procfs) -> Host:
    system = os.uname()
    hostname = os.fsencode(system.nodename).decode(errors="replace")
    uid = procfs.uid()
    uid = os.geteuid() if uid is None else uid
    return Host(hostname, procfs.boot_id(), system.release, uid, procfs.in_host_pid_namespace, __version__)


def read_clocks(clock: Clock) -> HostClock:
    return HostClock(clock.now_ns(), clock.wall_ns(), clock.boot_ns())


class Observer:
    """Creating it starts the sources, so the caller can get on with its own start-up meanwhile.

    Then: add `sinks`, `begin`, `pump` in a loop, and `end`. Leaving the `with` block kills what remains.
    """

    def __init__(self, specs: Iterable[SourceSpec], timeouts: Timeouts | None = None) -> None:
        self.sinks: list[Sink] = []
        self._timeouts = timeouts or Timeouts()
        self._clock, self._framer = Clock(), Framer(OBSERVER)
        self._created = read_clocks(self._clock)
        self._turned_ns = self._clocked_ns = self._created.t_ns
        self._restarts: list[tuple[int, SourceSpec]] = []
        self._children = [Child(spec) for spec in specs]
        self.begun_ns = self._created.t_ns
        """When the last of the sources began to observe."""

    def __enter__(self) -> "Observer":
        return self

    def __exit__(self, *_: object) -> None:
        while self._children:
            self._children.pop().dispose()

    def begin(self) -> None:
        """Returns when every source is observing or has failed."""
        host = describe_host(Procfs())
        records: list[AnyRecord] = [host, self._created, *selftest_store.load(host)]
        self._deliver(self._framer.frame(self._created.t_ns, records))
        while not all(child.is_ready for child in self._children):
            self.pump()

    def emit(self, *records: AnyRecord, last: bool = False) -> None:
        self._deliver(self._framer.frame(self._clock.now_ns(), records, last))

    def release(self, is_released: bool) -> None:
        """Has the sources close the GPUs, or open them again."""
        for child in self._children:
            child.tell(RELEASE if is_released else RESUME)

    def pump(self, timeout_ns: int = _LONGEST_TURN_NS, also: Sequence[int] = ()) -> bool:
        """Delivers what has come in, waiting briefly. Returns whether one of the `also` files can be read."""
        poll = select.poll()
        for fd in [*also, *(child.output for child in self._children)]:
            poll.register(fd, select.POLLIN)
        ready = {fd for fd, _ in poll.poll(max(0, min(timeout_ns, _LONGEST_TURN_NS)) / MS)}
        now_ns = self._clock.now_ns()
        # Time in which we ourselves were stopped is not held against a source.
        waited_ns, self._turned_ns = min(now_ns - self._turned_ns, 2 * _LONGEST_TURN_NS), now_ns
        for child in list(self._children):
            if child.output in ready:
                self._read(child)
            else:
                self._note_silence(child, waited_ns)
        if now_ns - self._clocked_ns >= SECOND:
            self._clocked_ns = now_ns
            self._each_second(now_ns)
        return not ready.isdisjoint(also)

    def end(self) -> None:
        """Collects each source's final frame, and closes the stream."""
        self._restarts = []
        self._timeouts = self._timeouts._replace(restart_ns=None)
        for child in self._children:
            child.ask_to_stop()
        stop_ns = max([self._timeouts.stop_ns, *(child.spec.stop_ns for child in self._children)])
        deadline_ns = self._clock.now_ns() + stop_ns
        while self._children and self._clock.now_ns() < deadline_ns:
            self.pump()
        for child in list(self._children):
            self._fail(child, f"did not answer within {format_duration(stop_ns)}")
        self.emit(read_clocks(self._clock), last=True)

    def _each_second(self, now_ns: int) -> None:
        self.emit(read_clocks(self._clock))
        for child in self._children:
            child.read_errors()  # or a talkative library would fill the pipe and block
        self._children += [Child(spec) for due_ns, spec in self._restarts if due_ns <= now_ns]
        self._restarts = [(due_ns, spec) for due_ns, spec in self._restarts if due_ns > now_ns]

    def _read(self, child: Child) -> None:
        was_ready = child.is_ready
        try:
            frames = child.read()
        except StreamError as error:
            self._fail(child, f"sent something that is not evidence: {error}")
            return
        if frames and not was_ready:
            self.begun_ns = max(self.begun_ns, frames[0].t_ns)
        for frame in frames or ():
            self._deliver(frame)
        if child.has_ended:
            self._children.remove(child)
            child.dispose()
        elif frames is None:
            self._fail(child, child.cause_of_death())

    def _note_silence(self, child: Child, waited_ns: int) -> None:
        child.silent_ns += waited_ns
        limit_ns = self._timeouts.silence_ns if child.is_ready else self._timeouts.start_ns
        if child.silent_ns > limit_ns:
            self._fail(child, f"was silent for {format_duration(limit_ns)}")

    def _fail(self, child: Child, cause: str) -> None:
        self._children.remove(child)
        child.dispose()
        self.emit(SourceFailed(child.spec.name, cause))
        if self._timeouts.restart_ns is not None:
            self._restarts.append((self._clock.now_ns() + self._timeouts.restart_ns, child.spec))

    def _deliver(self, frame: Frame) -> None:
        for sink in self.sinks:
            sink(frame)
