"""One holder and its followers, over real sockets. The Jetson is synthetic."""

import os
import socket as sockets
import stat
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from fakes.driver import StandInClock
from fakes.jetson import scenarios
from fakes.jetson.nvgpu import Client, Context, Jetson, JetsonFiles, JetsonNodes, Switch
from fakes.jetson.scenarios import JOB, OTHER, T0, by_pid, load, scene, why_no_trace
from fakes.jetson.schedules import SUBREAPER
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.evidence.stream import OBSERVER, Frame, Framer, encode
from gpuwitness.sources.jetson import UUID, subscription
from gpuwitness.sources.jetson.load import LoadSource
from gpuwitness.sources.jetson.publisher import Publisher
from gpuwitness.sources.jetson.refusals import Refused
from gpuwitness.sources.jetson.subscription import Subscription
from gpuwitness.sources.jetson.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import Observer, describe_host, read_clocks
from gpuwitness.sources.source import Runner, SourceSpec
from gpuwitness.sources.system import Clock
from gpuwitness.units import FOREVER, MS
from tests.support.recordings import codes, report_of

socket = scenarios.socket
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to play another user")
STRANGER = 54_321


class Shared:
    """A root holder and one follower. Time moves only when `step` says so."""

    def __init__(self, jetson, socket):
        jetson.clients.append(SUBREAPER)
        self.jetson, self._socket, self._clock = jetson, socket, StandInClock(jetson)
        self._observer, self._runners, self.frames = Framer(OBSERVER), [], []
        self.holder = self._source(uid=0)
        list(self.holder.open())

    def join(self, uid, job=True):
        files = JetsonFiles(self.jetson, uid)
        self.follower = self._source(uid)
        self._runners = [Runner("trace", self.follower, self._clock)]
        self._runners.append(Runner("load", LoadSource(files, self._clock), self._clock))
        host = describe_host(procfs := Procfs(files, self._clock))
        self._say(host, read_clocks(self._clock), SelftestOutcome(UUID, "L4T 32.7.0", host.kernel, True, 0))
        opening = threading.Thread(target=lambda: self.frames.extend(each.open() for each in self._runners))
        opening.start()
        while opening.is_alive():  # the holder greets at its next poll
            list(self.holder.poll(final=False))
            opening.join(0.01)
        self.jetson.now_ns += MS
        if job:
            self._say(Job(self.jetson.now_ns, ("job",), (procfs.key(SUBREAPER.pid),)))

    def step(self, count):
        for _ in range(count):
            for _ in range(3):
                self.jetson.now_ns += 50 * MS // 3
                self.frames += filter(None, [runner.poll() for runner in self._runners[1:]])
            if self.holder:
                list(self.holder.poll(final=False))
            self.frames += filter(None, [runner.poll() for runner in self._runners[:1]])

    def end_holder(self):
        self.holder.close()
        self.holder = None

    def report(self):
        self._say(JobEnd(self.jetson.now_ns))
        self.frames += [runner.poll(final=True) for runner in self._runners]
        self.frames.append(self._observer.frame(self.jetson.now_ns, [], last=True))
        for source in filter(None, (self.follower, self.holder)):
            source.close()
        return report_of(self.frames)

    def _source(self, uid):
        return TraceSource(
            [self._socket], JetsonNodes(self.jetson, uid), JetsonFiles(self.jetson, uid), self._clock
        )

    def _say(self, *records):
        self.frames.append(self._observer.frame(self.jetson.now_ns, records))


@pytest.mark.parametrize("linger_ns", [800_000, FOREVER])
@pytest.mark.parametrize("visited", [False, True])
def test_a_follower_without_root_gets_a_full_verdict(socket, linger_ns, visited):
    earlier = load(OTHER + 1, 1, 100_000, from_s=0.1, until_s=9)
    visits = [load(OTHER, 0.01, 10_000, from_s=1.2, until_s=1.3)] * visited
    jetson, truth = scene(earlier, load(JOB, from_s=0.8), *visits, linger_ns=linger_ns)
    shared = Shared(jetson, socket)
    shared.step(8)
    shared.join(uid=1000)
    shared.step(32)
    report = shared.report()
    rows = by_pid(report)
    assert (report.verdict, report.gpus[0].gaps) == ("contended" if visited else "exclusive", [])
    assert (rows[JOB].name, rows[JOB].peak_memory_bytes) == (f"p{JOB}", 1 << 20)
    assert rows[JOB].busy_ns == pytest.approx(truth[JOB], rel=0.1)
    assert rows[earlier.pid].role == "bystander"


def test_a_late_follower_learns_the_resident_that_never_switches(socket):
    shared = Shared(scene(load(OTHER, 10, 10, until_s=9), linger_ns=FOREVER)[0], socket)
    shared.step(20)
    shared.join(uid=1000, job=False)
    shared.step(20)
    assert by_pid(shared.report())[OTHER].busy_ns == pytest.approx(1000 * MS, rel=0.05)


@pytest.mark.parametrize("uid", [0, 1000])
def test_a_holder_that_ends_is_a_gap_and_root_takes_over(socket, uid):
    shared = Shared(scene(load(JOB), load(OTHER, from_s=1.5))[0], socket)
    shared.join(uid)
    shared.step(16)
    shared.end_holder()
    shared.step(24)
    report = shared.report()
    assert codes(report) >= {"evidence_missing", "trace_unavailable"}
    assert "trace_inconsistent" not in codes(report)
    assert report.verdict == ("unqualified" if uid else "contended")
    assert not (shared.jetson.deadlocked or shared.jetson.reader.is_held or os.path.exists(socket))


def test_a_follower_that_was_stopped_keeps_what_the_holder_said_before_it_ended(socket):
    shared = Shared(scene(load(JOB), load(OTHER, from_s=1.0))[0], socket)
    shared.join(uid=1000)
    shared.step(12)
    shared.jetson.now_ns += 600 * MS
    list(shared.holder.poll(final=True))
    shared.end_holder()
    shared.step(2)
    assert codes(shared.report()) >= {"other_process", "evidence_missing"}


def test_only_what_the_driver_said_is_shared(socket):
    jetson = Jetson([Switch(T0 + MS, None, T0 + MS, Context(1, JOB))], [Client(JOB, "secret")])
    shared = Shared(jetson, socket)
    with sockets.socket(sockets.AF_UNIX) as reader:
        reader.connect(socket)
        shared.step(2)
        shared.end_holder()
        data = reader.makefile("rb").read()
    assert b"switches" in data
    assert b"secret" not in data


def test_a_slow_follower_is_dropped_and_holds_nobody_up(socket):
    clock = StandInClock(jetson := Jetson())
    with closing(Publisher(socket, None)) as publisher, ExitStack() as stack:
        slow, quick = (stack.enter_context(closing(Subscription.connect(socket, clock))) for _ in range(2))
        publisher.publish(jetson.now_ns, [], False)
        for _ in range(40):
            jetson.now_ns += MS
            publisher.publish(jetson.now_ns, [Gap(UUID, "clock_jump", 0, 0, "x" * 50_000)], False)
            assert len(quick.read()) == 1
        with pytest.raises(Refused, match="too slowly"):
            slow.read()


GREETING = Frame("trace", 7, 0, [], checkpoint=True)


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"", "did not answer"),
        (b"\x02\0\0\0no", "cannot read"),
        (encode(replace(GREETING, checkpoint=False)), "left out"),
        (encode(GREETING) + encode(Frame("trace", 9, 1, [])), "left out"),
        (encode(replace(GREETING, t_ns=1 << 58)), "another clock"),
    ],
    ids=["silent", "garbage", "no greeting", "a frame missing", "from the future"],
)
def test_a_holder_that_misbehaves_is_not_believed(monkeypatch, sent, words):
    monkeypatch.setattr(subscription, "TIMEOUT_S", 0.05)
    ours, theirs = sockets.socketpair()
    with ours, theirs, pytest.raises(Refused, match=words):
        theirs.sendall(sent)
        Subscription(ours, Clock()).read()


@pytest.mark.parametrize(("group", "mode"), [(None, 0o600), (os.getegid(), 0o660)])
def test_the_socket_is_closed_to_others_and_replaces_a_stale_one(socket, group, mode):
    Publisher(socket, group)._listener.close()  # as if it had been killed
    assert Subscription.connect(socket, Clock()) is None
    with closing(Publisher(socket, group)), closing(Subscription.connect(socket, Clock())):
        assert stat.S_IMODE(os.stat(socket).st_mode) == mode


def test_nothing_is_served_from_a_folder_that_others_can_write(socket):
    Path(socket).parent.mkdir()
    Path(socket).parent.chmod(0o777)
    with pytest.raises(PermissionError):
        Publisher(socket, None)


@contextmanager
def as_stranger(socket):
    Path(socket).parents[1].chmod(0o777)
    os.seteuid(STRANGER)
    try:
        yield
    finally:
        os.seteuid(0)


@needs_root
def test_another_users_stream_is_not_believed(socket):
    with as_stranger(socket):
        publisher = Publisher(socket, None)
    with closing(publisher):
        refusal = why_no_trace(Jetson(has_trace_node=False), socket)
    assert f"user {STRANGER}" in refusal.cause


@needs_root
def test_only_the_permitted_group_gets_in(socket):
    with closing(Publisher(socket, STRANGER)), as_stranger(socket):
        assert "usermod" in why_no_trace(Jetson(uid=STRANGER), socket).remedy
    with closing(Publisher(socket, os.getegid())), as_stranger(socket):
        Subscription.connect(socket, Clock()).close()


def tattling_source(socket, note):
    """Runs in a source's process, and leaves word of how the device was closed."""

    class Nodes(JetsonNodes):
        def close(self, fd):
            super().close(fd)
            if not self.open_files:
                Path(f"{note}.new").write_text("enabled" if jetson.deadlocked else "disabled")
                Path(f"{note}.new").rename(note)

    jetson = Jetson()
    return TraceSource([socket], Nodes(jetson), JetsonFiles(jetson))


def test_an_observer_that_leaves_in_a_hurry_still_gets_the_trace_disabled(socket, tmp_path):
    note = tmp_path / "note"
    arguments = {"socket": socket, "note": str(note)}
    with Observer(
        [SourceSpec("trace", f"{__name__}:tattling_source", arguments, needs_closing=True)]
    ) as observer:
        observer.begin()
    deadline = time.monotonic() + 10
    while not note.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert note.read_text() == "disabled"
