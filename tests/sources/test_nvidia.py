"""The Linux sources against the stand-in driver, and `/proc` as it really is."""

import os
import shutil
import subprocess

import psutil
import pytest

from fakes.driver import RECORD, UUID, StandInClock, StandInDriver, StandInFiles, StandInNvml, World
from gpuwitness.evidence.coverage import Coverage, Unavailable
from gpuwitness.evidence.engine import LoadSamples, Switches
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.other_engines import DeviceCounters
from gpuwitness.evidence.processes import Census, Holder
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.sources.nvidia.nvml import NvmlError
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.units import MS, SECOND


def made_up(**facts):
    world = World()
    vars(world).update(facts)
    return world


def trace_in(world, **arguments):
    driver = StandInDriver(world)
    return TraceSource(
        devices=driver, files=StandInFiles(world), clock=StandInClock(world), **arguments
    ), driver


def nvml_in(world, nvml=None):
    return NvmlSource(nvml=nvml or StandInNvml(world), files=StandInFiles(world), clock=StandInClock(world))


def only(kind, records):
    return [record for record in records if isinstance(record, kind)]


def records(numbers, mig=255):
    return b"".join(RECORD.pack(0, 0, 0, 6 + n % 2, 0, n % 65536, 1, 9, 0, mig, mig, 1 + n) for n in numbers)


@pytest.mark.parametrize("driver", ["515.43.04", "530.41.03", "535.54.03", "545.23.06", "595.45.04"])
def test_every_layout_opens_and_reports_failure(driver):
    source, device = trace_in(made_up(driver=driver, most_contiguous_bytes=200_000))
    opened = list(source.open())
    assert only(Gpu, opened) == [Gpu(UUID, minor=StandInDriver.MINOR, driver=driver)]
    assert only(Coverage, opened)
    assert device.switches[0].capacity == 4096, "the ring is halved until it can be had"
    source.close()
    assert device.open_files == {}


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"bind_refusal": 1}, "too old"),
        ({"bind_refusal": 2}, "turned off"),
        ({"bind_refusal": 3}, "MIG instance"),
        ({"bind_refusal": 4}, "administrators"),
        ({"bind_refusal": 5}, "host has not enabled profiling"),
        ({"bind_refusal": 9}, "status 0x56"),
        ({"driver": "470.256.02"}, "driver 470.256.02 is too old"),
    ],
)
def test_refusal_says_why_and_is_not_retried(facts, cause):
    source, device = trace_in(made_up(**facts))
    (refusal,) = only(Unavailable, [*source.open(), *source.poll(False), *source.poll(True)])
    assert cause in refusal.cause
    assert device.binds <= 1


@pytest.mark.parametrize(
    ("flushes", "kept", "lost"),
    [
        ([range(65500, 65560), range(65560, 65620)], 120, [0, 0]),
        ([range(10), range(17, 20)], 13, [0, 7]),
        ([range(100), range(100, 110)], 73, [0, 37, 0]),
        ([range(70_000), range(70_000, 70_002)], 65, [0, 69_937, 0]),
        ([range(63)], 63, [0, None]),
        ([range(10), range(5, 10)], 15, [0, None]),
    ],
    ids=[
        "both wrap",
        "in hardware",
        "ring overflows",
        "more than the numbers count",
        "ring just full",
        "repeat",
    ],
)
def test_each_lost_record_is_counted_once(flushes, kept, lost):
    pending = iter(flushes)
    source, _ = trace_in(made_up(flush=lambda: (records(next(pending)), 0)), capacity=64)
    list(source.open())
    batches = only(Switches, [record for _ in flushes for record in source.poll(False)])
    assert (sum(len(batch.tags) for batch in batches), [batch.lost_before for batch in batches]) == (
        kept,
        lost,
    )


def test_records_of_mig_instances_are_not_taken_for_one_engine():
    source, _ = trace_in(made_up(flush=lambda: (records(range(4), mig=1), 0)))
    list(source.open())
    (refusal,) = source.poll(False)
    assert "MIG" in refusal.cause


def test_unavailable_memory_is_null_and_lists_are_merged():
    source = nvml_in(made_up(holders=lambda kind: [] if kind == "mps" else [(23, 2**64 - 1)]))
    assert only(Census, source.open())[0].holders == (Holder(23, ("compute", "graphics"), None),)


def test_garbled_list_is_unknown_until_it_is_sound_again():
    world = made_up(holders=lambda _: [(1234, 5), (545259520, 1235)])
    source = nvml_in(world)
    opened = list(source.open())
    assert (only(Census, opened), [refusal.kind for refusal in only(Unavailable, opened)]) == ([], ["census"])
    world.holders = lambda _: []
    assert [coverage.kind for coverage in only(Coverage, source.poll(False))] == ["census"]


@pytest.mark.parametrize(("code", "remedy"), [(18, "Reboot"), (999, "daemon-reload"), (9, "Install")])
def test_nvml_that_will_not_start(code, remedy):
    class Broken(StandInNvml):
        def start(self):
            raise NvmlError(code, "")

    (refusal,) = nvml_in(World(), Broken(World())).open()
    assert remedy in refusal.remedy


def test_lost_gpu_does_not_hide_the_others():
    class OneLost(StandInNvml):
        def start(self):
            return 2

        def uuid(self, index):
            if index == 0:
                raise NvmlError(15, "")
            return UUID

    opened = list(nvml_in(World(), OneLost(World(), World())).open())
    assert [refusal.gpu for refusal in only(Unavailable, opened)] == ["unknown-0"]
    assert {coverage.gpu for coverage in only(Coverage, opened)} == {UUID}


def test_samples_go_on_after_the_date_is_set_back():
    world = made_up(now_ns=100 * SECOND)
    world.device_samples = lambda: [
        ((world.now_ns + world.wall_offset_ns) // 1000 - ago, 50) for ago in (600_000, 100_000)
    ]
    source = nvml_in(world)
    list(source.open())
    world.now_ns += SECOND
    world.wall_offset_ns -= 3600 * SECOND
    assert len(only(LoadSamples, source.poll(False))[0].device) == 2


def test_identity_agrees_with_psutil_and_survives_odd_names(tmp_path):
    program = os.fsencode(tmp_path) + b"/a) (\xf8\x95\n"
    os.symlink(shutil.which("sleep"), program)
    with subprocess.Popen([program, "30"]) as child:
        peer = psutil.Process(child.pid)
        while not peer.cmdline():  # `exec` is still under way
            pass
        process = Procfs().describe(child.pid)
        assert [pid for pid, _ in process.ancestors] == [parent.pid for parent in peer.parents()]
        assert (process.uid, process.user) == (peer.uids().effective, peer.username())
        assert (process.name, process.command[1]) == ("a) (\ufffd\ufffd\n", "30")
        assert process.pid_namespace == os.stat("/proc/self/ns/pid").st_ino
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert Procfs().describe(child.pid).key == process.key, "a zombie is still somebody"
    assert Procfs().describe(child.pid) is None


def test_pcie_counts_are_not_lost_while_the_lists_wait_for_the_driver():
    """Here they wrap after 134 ms, which a period and the waits of one poll can exceed together."""
    world = made_up(has_pcie_counts=True, now_ns=SECOND)

    def holders(kind):
        world.now_ns += 30 * MS
        return [(77, 500 << 20)] * (kind == "compute")

    world.holders = holders
    source = nvml_in(world)
    list(source.open())
    readings = []
    for _ in range(5):
        world.now_ns += 40 * MS
        readings += only(DeviceCounters, source.poll(False))
    assert readings[-1].end_ns == world.now_ns
    assert [each.start_ns for each in readings[1:]] == [each.end_ns for each in readings[:-1]]
