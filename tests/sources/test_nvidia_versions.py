"""What differs between drivers and machines, by NVIDIA's sources, and a trace that fails for a time."""

import pynvml
import pytest

from fakes.driver import UUID, StandInClock, StandInDriver, StandInFiles, StandInNvml, World, uuid_of
from fakes.laptop import Laptop, monitor
from fakes.scenario_evidence import frames
from fakes.scenarios import Staged
from gpuwitness.evidence.checkpoint import Checkpoint
from gpuwitness.evidence.coverage import Coverage, Unavailable
from gpuwitness.evidence.engine import ClockPair, Switches
from gpuwitness.evidence.machine import Gpu
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.sources.nvidia import nvml
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.source import Runner
from gpuwitness.units import MS, SECOND
from tests.sources.test_nvidia import made_up, nvml_in, only, records, trace_in
from tests.support.recordings import codes, report_of


def traces_in(*worlds):
    driver = StandInDriver(*worlds)
    return TraceSource(devices=driver, files=StandInFiles(worlds[0]), clock=StandInClock(worlds[0])), driver


def polled(source, world, seconds):
    found = []
    for _ in range(5 * seconds):
        world.now_ns += 200 * MS
        found += source.poll(False)
    return found


def test_mig_gpu_is_never_bound():
    source, driver = traces_in(world := World(), made_up(has_mig=True))
    (refusal,) = only(Unavailable, [*source.open(), *polled(source, world, 60)])
    assert (refusal.gpu, "MIG" in refusal.cause) == (uuid_of(1), True)
    assert (driver.binds, list(driver.switches)) == (1, [0])


def test_driver_that_refuses_the_questions_is_traced_all_the_same():
    source, _ = trace_in(made_up(refused_controls=["mig", "watchdog"], has_watchdog=True))
    opened = list(source.open())
    assert only(Coverage, opened) and not any(gpu.watchdog for gpu in only(Gpu, opened))


@pytest.mark.parametrize(("driver", "blames_version"), [("580.178.04", False), ("615.71.09", True)])
def test_failed_call_is_put_down_to_the_version_only_on_a_newer_driver(driver, blames_version):
    source, _ = trace_in(made_up(driver=driver, refused_controls=["enable"]))
    (refusal,) = only(Unavailable, source.open())
    assert ("595" in refusal.remedy) == blames_version


@pytest.mark.parametrize(("driver", "is_silent"), [("525.147.05", True), ("530.30.02", False)])
def test_hopper_counts_its_losses_only_from_530(driver, is_silent):
    source, _ = trace_in(made_up(driver=driver))
    assert only(Coverage, source.open())[0].silent_loss == is_silent


@pytest.mark.parametrize(("driver", "period_ms"), [("535.288.01", 33), ("545.23.06", 100)])
def test_we_drain_often_where_the_driver_does_not(driver, period_ms):
    flushes = iter([range(40), range(0)])
    source, _ = trace_in(made_up(driver=driver, flush=lambda: (records(next(flushes)), 0)))
    list(source.open())
    periods = [(list(source.poll(False)), source.period_ns // MS)[1] for _ in range(2)]
    assert periods == [period_ms, 100]


def test_records_are_given_back_in_batches_and_a_full_ring_still_shows():
    flushes = iter([range(20), range(20, 40), range(40, 1023), range(1023, 1030)])
    source, driver = trace_in(made_up(flush=lambda: (records(next(flushes)), 0)), capacity=1024)
    list(source.open())
    batches = [batch for _ in range(4) for batch in only(Switches, source.poll(False))]
    assert [(len(b.tags), b.lost_before) for b in batches] == [(20, 0), (20, 0), (983, 0), (0, None), (7, 0)]
    assert driver.calls["update_get"] == 1


def test_gpu_with_records_has_a_fresh_clock_although_silent_ones_take_turns():
    source, _ = traces_in(first := World(), *(World() for _ in range(6)), last := World())
    list(source.open())
    assert len(only(ClockPair, polled(source, first, 3))) == 3
    last.flush = lambda: (records(range(2)), 0)
    assert [type(r) for r in source.poll(False) if r.gpu == uuid_of(7)] == [ClockPair, Switches]


@pytest.mark.parametrize("control", ["time", "flush"])
def test_lost_trace_comes_back_and_the_other_gpu_goes_on(control):
    source, driver = traces_in(world := World(), made_up(flush=lambda: (records(range(2)), 0)))
    list(source.open())
    files = len(driver.open_files)
    world.refused_controls = [control]
    broken = polled(source, world, 2)
    assert [refusal.gpu for refusal in only(Unavailable, broken)] == [UUID]
    assert sum(bool(batch.tags) for batch in only(Switches, broken)) == 10
    world.refused_controls = []
    assert [coverage.gpu for coverage in only(Coverage, polled(source, world, 5))] == [UUID]
    assert len(driver.open_files) == files


def test_monitor_names_who_holds_the_engine_when_the_trace_comes_back():
    laptop, snapshotter = Laptop(work=(3, 99), control="on", refused_controls=["enable"]), Snapshotter(SECOND)
    for frame in monitor(laptop, 9):
        laptop.refused_controls = ["enable"] if frame.source == "observer" else []
        snapshotter.feed(frame)
    first, *_, last = (snapshot.gpus[0] for snapshot in snapshotter.take())
    assert (first.evidence, last.evidence) == ("sampled", "traced")
    assert last.processes[0].name == "worker" and last.processes[0].load_percent > 99


def test_retries_grow_seldom_and_withdraw_nobody():
    source, driver = traces_in(world := World(), made_up(refused_controls=["bind"]), made_up(has_nodes=False))
    list(source.open())
    assert {refusal.gpu for refusal in only(Unavailable, polled(source, world, 600))} == {uuid_of(1)}
    assert driver.calls["bind"] == 2 + 6


def test_checkpoint_forgets_the_resident_of_a_lost_trace():
    world, checkpoint = made_up(flush=lambda: (records(range(1)), 0)), Checkpoint()
    runner = Runner("trace", trace_in(world)[0], StandInClock(world))
    checkpoint.feed(runner.open())
    checkpoint.feed(runner.poll())
    assert only(Switches, checkpoint.frames()[0].records)
    world.refused_controls = ["flush"]
    checkpoint.feed(runner.poll())
    assert not only(Switches, checkpoint.frames()[0].records)


def test_device_nodes_that_nvml_makes_as_we_start_are_waited_for():
    class Booting(World):
        has_nodes = property(lambda self: self.now_ns > 300 * MS)

    opened = list(trace_in(Booting())[0].open())
    assert only(Coverage, opened) and not only(Unavailable, opened)


def test_gpu_without_samples_of_processes_keeps_those_of_the_device():
    class DeviceOnly(StandInNvml):
        def process_samples(self, index, after_us):
            raise nvml.NvmlError(nvml.NOT_SUPPORTED, "NVML: Not Supported")

    world = made_up(now_ns=SECOND)
    assert not only(Unavailable, nvml_in(world, DeviceOnly(world)).open())


def test_temperature_outlives_the_removal_of_its_first_call(monkeypatch):
    monkeypatch.setattr(nvml, "_handle", lambda index: index)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperatureV", lambda *_: 61, raising=False)
    assert nvml.Nvml().temperature_celsius(0) == 61
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperatureV")
    assert nvml.optional(nvml.Nvml().temperature_celsius, 0) is None


def in_container_on_550():
    scene = Staged(8000, uid=0, in_namespace=True, driver="550.163.01")
    scene.hold("job", 300, 7900, [(400, 1000), (7000, 800)])
    return scene


def test_samples_with_host_pids_do_not_spoil_a_clean_run_in_a_container():
    scene = in_container_on_550()
    scene.schedule()
    assert report_of(frames(scene)).verdict == "exclusive"


def test_they_expose_a_trace_that_misses_an_outsider():
    scene = in_container_on_550()
    outsider = scene.hold("neighbour", 4000, 6000, [(4100, 1800)])
    outsider.actor.local_pid = None
    scene.schedule()
    stream = [frame for frame in frames(scene) if frame.source != "trace"]
    scene.contexts.remove(outsider)
    scene.schedule()
    stream += [frame for frame in frames(scene) if frame.source == "trace"]
    stream[1:] = sorted(stream[1:], key=lambda frame: frame.t_ns)
    assert "trace_stalled" in codes(report_of(stream, allow=("outside",)))
