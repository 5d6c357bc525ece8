"""A monitor on a synthetic laptop, whose GPU turns off after 10 s without work or a call to the driver."""

import pytest

from fakes import live
from fakes.laptop import Laptop, monitor
from gpuwitness.evidence.coverage import Coverage, Unavailable
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.sources import platforms
from gpuwitness.sources.nvidia.power import RuntimePower
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import SECOND


def snapshots(laptop, seconds):
    """Each with the second in which it ends."""
    snapshotter, found = Snapshotter(SECOND), {}
    for frame in monitor(laptop, seconds):
        snapshotter.feed(frame)
        found |= {laptop.second_of(each.end_ns): each for each in snapshotter.take()}
    return found


def test_idle_gpu_sleeps_and_is_observed_again_when_it_works():
    laptop = Laptop(work=(40, 46))
    seen = snapshots(laptop, 75)
    assert {*range(22, 40), *range(70, 75)} <= laptop.seconds_asleep
    (asleep,), (working,) = seen[30].gpus, seen[44].gpus
    assert (asleep.evidence, asleep.load_percent) == ("sampled", 0)
    assert "to let it sleep" in seen[30].reasons[0].message
    assert (working.evidence, working.load_percent, seen[44].reasons) == ("traced", 99.5, [])
    assert working.processes[0].name == "worker" and working.processes[0].load_percent > 99
    assert {reason.code for each in seen.values() for reason in each.reasons} == {"trace_unavailable"}


def test_time_in_which_it_falls_asleep_is_unknown():
    (gpu,) = snapshots(Laptop(), 22)[15].gpus
    assert gpu.load_percent is None


def test_gpu_at_work_is_never_released():
    assert {each.gpus[0].evidence for each in snapshots(Laptop(work=(1, 99)), 30).values()} == {"traced"}


def test_gpu_that_something_else_keeps_awake_is_soon_observed_again_and_for_longer():
    laptop = Laptop(is_kept_awake=True)
    records = [record for frame in monitor(laptop, 100) for record in frame.records]
    of_trace = [type(r) for r in records if isinstance(r, Coverage | Unavailable) and r.kind == "trace"]
    assert of_trace == [Coverage, Unavailable, Coverage]


@pytest.mark.parametrize(
    ("facts", "can_sleep"),
    [({}, True), ({"runtime_d3": "Disabled by default"}, False), ({"control": "on"}, False)],
)
def test_only_a_gpu_with_runtime_power_management_is_released(facts, can_sleep):
    assert RuntimePower(Laptop(**facts).files).can_sleep == can_sleep


def test_real_source_processes_release_and_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHETIC_GPU", str(tmp_path))
    live.install(monkeypatch.setattr)
    records = []
    with Observer(platforms.plan(platforms.PollIntervals())) as observer:
        observer.sinks.append(lambda frame: records.extend(frame.records))
        observer.begin()
        observer.release(True)
        observer.release(False)
        observer.end()
    for kind in ("trace", "census"):
        said = [type(r) for r in records if isinstance(r, Coverage | Unavailable) and r.kind == kind]
        assert said == [Coverage, Unavailable, Coverage]
