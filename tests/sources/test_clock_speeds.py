"""How the NVML source reads clocks and Xid errors."""

from types import SimpleNamespace

import numpy as np
import pynvml
import pytest

from fakes.driver import StandInClock, StandInFiles, StandInNvml, World
from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.evidence.machine import XidErrors
from gpuwitness.sources.nvidia import nvml
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.units import MS, SECOND


class Steady(World):
    now_ns, asked, cost_ns = 100 * SECOND, 0, 0

    def clocks(self):
        self.asked += 1
        self.now_ns += self.cost_ns
        return 1980, 2619, 0

    def next_xid(self):
        return None


def opened(world, **options):
    layers = {"nvml": StandInNvml(world), "files": StandInFiles(world), "clock": StandInClock(world)}
    source = NvmlSource(50 * MS, **layers, **options)
    return source, list(source.open())


def polled(world, source, length_ns, kind):
    records, end_ns = [], world.now_ns + length_ns
    while world.now_ns < end_ns:
        world.now_ns += source.period_ns
        records += source.poll(False)
    return [record for record in records if isinstance(record, kind)]


@pytest.mark.parametrize(("clocks_ns", "readings"), [(100 * MS, 100), (20 * MS, 500)])
def test_steady_clocks_are_read_as_often_as_asked_and_sent_once_a_second(clocks_ns, readings):
    source, _ = opened(world := Steady(), clocks_ns=clocks_ns)
    world.asked = 0
    records = polled(world, source, 10 * SECOND, ClockSpeeds | XidErrors)
    assert (world.asked, len(records)) == (3 * readings, 2 * 10)


def test_slow_readings_take_about_a_tenth_of_the_time():
    source, _ = opened(world := Steady(), clocks_ns=20 * MS)
    world.asked, world.cost_ns = 0, 5 * MS
    assert all(record.sm_mhz for record in polled(world, source, 10 * SECOND, ClockSpeeds))
    assert 0.08 < world.asked * world.cost_ns / (10 * SECOND) < 0.12


def test_the_clocks_are_unknown_while_a_poll_is_late():
    source, records = opened(world := Steady())
    start_ns, log = world.now_ns, ClockSpeedLog()
    world.now_ns += 800 * MS
    for record in (*records, *source.poll(False)):
        if isinstance(record, ClockSpeeds):
            log.add(record)
    np.testing.assert_equal(log.sm_mhz(start_ns + np.array([50, 400, 850]) * MS), [1980, np.nan, 1980])


def test_an_nvml_that_refuses_sends_nothing():
    source, records = opened(world := World())
    assert not polled(world, source, 3 * SECOND, ClockSpeeds | XidErrors)
    assert not [record for record in records if isinstance(record, ClockSpeeds | XidErrors)]


def test_the_error_of_a_gpu_that_is_then_lost_is_kept_and_the_watch_ends():
    source, _ = opened(world := Steady())
    waiting = [79]
    world.next_xid = lambda: waiting.pop() if waiting else World.next_xid(world)
    assert [(r.xids, r.valid_ns) for r in polled(world, source, 3 * SECOND, XidErrors)] == [((79,), 0)]


def test_a_flood_of_errors_does_not_hold_up_the_poll():
    source, _ = opened(world := Steady())
    world.next_xid = lambda: 13
    assert [len(record.xids) for record in polled(world, source, 200 * MS, XidErrors)] == [100, 100]


def test_the_calls_to_nvml(monkeypatch):
    answers, calls = [pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_TIMEOUT, pynvml.NVML_ERROR_GPU_IS_LOST], []

    def wait(events, timeout_ms):
        assert (events, timeout_ms) == ("set", 0)
        if status := answers.pop(0):
            raise pynvml.NVMLError(status)
        return SimpleNamespace(eventData=31)

    def missing(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    monkeypatch.setattr(nvml, "_handle", lambda index: "gpu")
    monkeypatch.setattr(pynvml, "nvmlEventSetCreate", lambda: "set")
    monkeypatch.setattr(pynvml, "nvmlDeviceRegisterEvents", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(pynvml, "nvmlEventSetWait_v2", wait)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", missing)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda handle: 0x4)
    layer = nvml.Nvml()
    assert (layer.next_xid(0), layer.next_xid(0), calls) == (31, None, [("gpu", 0x8, "set")])
    with pytest.raises(nvml.NvmlError):
        layer.next_xid(0)
    assert layer.clock_event_reasons(0) == 0x4
