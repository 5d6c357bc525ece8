"""The driver's calls and entries, and the borrowing of descriptors."""

import errno
import os
import re
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest

from fakes.live_uvm import wait_for
from fakes.uvm import ENTRY, UUID, StandInUvm, StandInUvmFiles, recording, without_range_groups
from gpuwitness.evidence.job import Job, JobScope
from gpuwitness.evidence.memory import Direction, GpuFaults, Migrations
from gpuwitness.evidence.stream import Frame
from gpuwitness.sources.faults import descriptors, events, plausibility, uvm
from gpuwitness.sources.faults.follower import Follower
from gpuwitness.sources.faults.members import Members
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock

ENTRIES, COUNTERS = recording()
ROWS = np.frombuffer(ENTRIES, np.uint8).reshape(-1, ENTRY)
WANTED = ROWS[ROWS[:, 0] <= uvm.GPU_FAULT].tobytes()


@pytest.fixture
def space(tmp_path):
    with open(tmp_path / "uvm-0", "w+b", buffering=0) as file:
        file.write(bytes(ENTRY))
        yield file


@pytest.mark.parametrize(
    "version", ["515.43", "545.29", "550.40.07", "550.54", "555.58", "560.35", "565.57", "595.45", "615.71"]
)
def test_every_layout_gives_the_recorded_events_and_counts(space, version):
    driver = StandInUvm(version, pumps=False)
    tracker = uvm.Tracker(driver, uvm.layout_of(int(version[:3])), space.fileno(), entries=2048)
    for _ in range(3):  # the queue wraps around
        space.write(ENTRIES)
        tracker.flush()
        assert tracker.drain() == WANTED
    assert tracker.counts() == tuple(
        3 * COUNTERS[key] for key in ("cpu_faults", "gpu_faults", "htod", "dtoh")
    )
    assert (tracker.dropped(), list(tracker.gpus())) == (0, [(1, UUID)])
    tracker.close()
    assert not driver.trackers


def test_a_driver_that_answers_in_another_place_is_refused(space):
    driver = StandInUvm("580.65", pumps=False)
    with pytest.raises(uvm.UvmError, match="layout"):
        uvm.Tracker(driver, uvm.layout_of(560), space.fileno())
    assert not driver.trackers
    assert uvm.layout_of(510) is None


RECORDED_NS = 22_600_000_000, 22_700_000_000


def test_the_real_recording_is_plausible_and_agrees_with_its_counters():
    assert plausibility.flaw(WANTED, *RECORDED_NS) is None
    seen = reduce(plausibility.add, events.decode(WANTED, 7, {}, 0), uvm.Counts())
    assert seen == tuple(COUNTERS[key] for key in ("cpu_faults", "gpu_faults", "htod", "dtoh"))


def changed(kind, columns, value):
    rows = np.frombuffer(WANTED, np.uint8).reshape(-1, ENTRY).copy()
    rows[rows[:, 0] == kind, columns] = value
    return rows.tobytes()


SYNTHETIC_LAYOUTS = {
    "did not ask for": np.pad(ROWS[:8], ((0, 0), (0, 8))).tobytes(),
    "outside the run": changed(uvm.CPU_FAULT, slice(16, 24), 0),
    "names no GPU": changed(uvm.GPU_FAULT, 3, 0),
    "no whole pages": changed(uvm.MIGRATION, 16, 1),
    "transfer's times": without_range_groups(WANTED),
}


@pytest.mark.parametrize("words", SYNTHETIC_LAYOUTS)
def test_entries_of_another_layout_are_implausible(words):
    assert words in plausibility.flaw(SYNTHETIC_LAYOUTS[words], *RECORDED_NS)


def test_faults_that_the_driver_merged_are_one():
    doubled = np.repeat(ROWS[ROWS[:, 0] == uvm.GPU_FAULT], 2, axis=0).tobytes()
    (batch,) = events.decode(doubled, 7, {1: UUID}, 0)
    assert isinstance(batch, GpuFaults) and len(batch.accesses) == COUNTERS["gpu_faults"]


def test_a_move_between_gpus_is_the_receivers_and_one_within_the_host_is_none():
    synthetic = ROWS[ROWS[:, 0] == uvm.MIGRATION][:2].copy()
    synthetic[:, 2:4] = [[1, 2], [0, 0]]
    (batch,) = events.decode(synthetic.tobytes(), 7, {1: "first", 2: "second"}, 0)
    assert isinstance(batch, Migrations)
    assert (batch.gpu, batch.directions) == ("second", bytes([Direction.DtoD]))


@pytest.fixture
def holder(space):
    """A process that has the address space open."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=-1, pass_fds=[space.fileno()]) as process:
        yield process
        process.kill()


@pytest.fixture
def fd_client(holder):
    with descriptors.FdServer("events") as fd_server:
        fd_client = descriptors.FdClient(os.dup(fd_server.source.arguments["fd_server"]))
        fd_server.feed(Frame("observer", 0, 0, [Job(0, (), (Procfs().key(holder.pid),))]))
        yield fd_client


def refuse(monkeypatch, number, code):
    def syscall(*arguments, real=descriptors._syscall):
        if arguments[0] == number:
            raise OSError(code, os.strerror(code))
        return real(*arguments)

    monkeypatch.setattr(descriptors, "_syscall", syscall)


@pytest.mark.parametrize("has_kcmp", [True, False])
def test_a_loan_is_the_same_open_file_until_its_process_ends(space, holder, fd_client, monkeypatch, has_kcmp):
    if not has_kcmp:
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 10):
            pytest.skip("before Linux 6.10 only kcmp can compare descriptors")
        refuse(monkeypatch, descriptors._KCMP, errno.ENOSYS)
    fd = fd_client.copy_of(holder.pid, space.fileno())
    assert fd_client.is_same(fd, holder.pid, space.fileno())
    assert not fd_client.is_same(fd, holder.pid, 0)
    holder.kill()  # it stays a zombie
    wait_for(lambda: not fd_client.is_same(fd, holder.pid, space.fileno()))
    os.close(fd)


@pytest.mark.parametrize(("code", "words"), [(errno.EPERM, "SYS_PTRACE"), (errno.ENOSYS, "Linux 5.6")])
def test_a_refused_loan_is_reported_once_with_its_remedy(holder, fd_client, monkeypatch, code, words):
    refuse(monkeypatch, descriptors._PIDFD_GETFD, code)
    members = Members(StandInUvmFiles(), Clock())
    follower = Follower(fd_client, members, StandInUvm(pumps=False), uvm.layout_of(580), 0)
    records = []
    wait_for(lambda: records.extend(follower.step()) or records)
    (refusal,) = [*records, *follower.step(), *follower.finish()]
    assert refusal.pid == holder.pid and words in refusal.cause + refusal.remedy


def test_a_container_joins_the_job_when_it_is_named(holder):
    class Files(StandInUvmFiles):
        def read(self, path):
            is_in = path == f"/proc/{holder.pid}/cgroup"
            return b"0::/system.slice/docker-" + b"ab" * 32 + b".scope\n" if is_in else super().read(path)

    members = Members(Files(), Clock())
    members.extend(descriptors.Membership(roots=((1 << 30, 0),)))
    assert members.current() == []
    members.extend(descriptors.Membership(scope=JobScope(containers=("abababababab",))))
    assert members.current() == [Procfs().key(holder.pid)]


def test_a_cgroup_that_only_begins_like_the_jobs_container_stays_out(holder):
    class Files(StandInUvmFiles):
        def read(self, path):
            return b"0::/system.slice/app-cafe.service\n" if path.endswith("/cgroup") else super().read(path)

    members = Members(Files(), Clock())
    members.extend(descriptors.Membership(roots=((1 << 30, 0),), scope=JobScope(containers=("cafe",))))
    assert members.current() == []
