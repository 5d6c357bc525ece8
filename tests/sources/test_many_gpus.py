"""Eight synthetic GPUs, one of them with MIG: what our polls cost, and that they miss nothing."""

from collections import Counter

import pytest

from fakes.driver import WIDEST_LOCKS, uuid_of
from fakes.scenario_evidence import frames
from fakes.scenarios import STRANGER, USER, Staged
from gpuwitness.evidence.machine import Gauges
from gpuwitness.evidence.processes import Census
from gpuwitness.sources.nvidia.quiet import Quiet
from gpuwitness.units import MS
from tests.support.recordings import codes, report_of

OBSERVERS = {"root": {"uid": 0}, "user": {"uid": USER}, "container": {"uid": 0, "in_namespace": True}}
each_observer = pytest.mark.parametrize("observer", OBSERVERS)


def machine(observer, gpus=8, end=4000, mig=True):
    """The job works on GPU 0 throughout."""
    scene = Staged(end, gpus=gpus, mig_gpu=7 if mig else None, **OBSERVERS[observer])
    scene.hold("job", 300, end - 100, [(400, end - 600)])
    return scene


def judged(scene, **rules):
    scene.schedule()
    return report_of(frames(scene), **rules)


def calls_per_second(observer, gpus, are_others_busy=False, **polls):
    """Between two runs of unlike length, so that the start does not count."""
    counts = Counter(), Counter()
    for end, calls in zip((3000, 13_000), counts, strict=True):
        scene = machine(observer, gpus, end)
        for gpu in range(1, min(gpus, 7)) if are_others_busy else ():
            scene.hold("neighbour", bursts=[(-1000, 20_000)], gpu=gpu, uid=STRANGER)
        scene.schedule()
        frames(scene, calls, **polls)
    return Counter({name: count / 10 for name, count in (counts[1] - counts[0]).items()})


@each_observer
def test_eight_gpus_take_at_most_twice_the_calls_of_one(observer):
    one, eight = (calls_per_second(observer, gpus) for gpus in (1, 8))
    assert eight.total() <= 2 * one.total()
    assert eight["flush"] == one["flush"]


@each_observer
def test_other_peoples_jobs_hardly_add_to_the_calls_that_lock_every_gpu(observer):
    one, eight = calls_per_second(observer, 1), calls_per_second(observer, 8, are_others_busy=True)
    assert sum(eight[name] for name in WIDEST_LOCKS) <= 1.1 * sum(one[name] for name in WIDEST_LOCKS)


def test_monitor_keeps_the_gauges_of_every_gpu_and_rests_the_lists():
    polls = {"period_ns": 200 * MS, "job_is_new": False, "shows_idle_gpus": True}
    calls = calls_per_second("root", 8, are_others_busy=True, **polls)
    assert (calls["power_watts"], calls["holders"] < 5) == (8, True)


@pytest.mark.parametrize(
    ("period_ms", "bursts", "readings"),
    [(200, [(-1000, 20_000)], 25), (200, [], 50), (50, [(-1000, 20_000)], 50)],
    ids=["monitor-full", "monitor-idle", "verdict-full"],
)
def test_only_a_monitor_of_a_full_gpu_reads_gpm_less_often(period_ms, bursts, readings):
    scene, calls = Staged(10_000), Counter()
    scene.hold("neighbour", bursts=bursts)
    scene.schedule()
    frames(scene, calls, period_ns=period_ms * MS, clocks_ns=period_ms * MS)
    assert calls["gpm_rates"] == pytest.approx(readings, abs=5)


def test_the_energy_is_not_read_where_it_is_not_wanted():
    calls = calls_per_second("root", 1, reads_energy=False)
    assert (calls["energy_millijoules"], calls["power_watts"]) == (0, 1)
    assert calls_per_second("root", 1)["energy_millijoules"]


def test_monitor_reads_the_lists_no_more_often_for_the_sake_of_the_pcie_counters():
    scene, calls = Staged(5000, has_gpm=False), Counter()
    scene.hold("neighbour")
    scene.schedule()
    frames(scene, calls, period_ns=200 * MS, clocks_ns=200 * MS)
    assert calls["link_counts"] > 20 * 5 and calls["holders"] < 3 * 7 * 5


@each_observer
@pytest.mark.parametrize("at", [2510, 2560])
def test_briefest_neighbour_on_a_gpu_that_the_job_has_just_come_to(observer, at):
    scene = machine(observer, mig=False)
    scene.hold("job", at, at + 1000, [(at + 100, 800)], gpu=3)
    report = judged(scene)
    assert (report.verdict, [gpu.index for gpu in report.gpus if gpu.verdict]) == ("exclusive", [0, 3])
    scene.hold("neighbour", at + 600, at + 702, gpu=3)
    assert judged(scene).verdict == "contended"


@each_observer
@pytest.mark.parametrize("at", [2510, 2560])
def test_briefest_visit_of_the_job_to_a_gpu_that_someone_else_uses(observer, at):
    scene = machine(observer, mig=False)
    scene.hold("neighbour", bursts=[(-1000, 20_000)], gpu=3, uid=STRANGER)
    assert judged(scene).verdict == "exclusive"
    scene.hold("job", at, at + 102, gpu=3)
    # In a PID namespace the neighbour's first stay is too near the job's to tell their pids apart.
    assert judged(scene).verdict == ("unqualified" if observer == "container" else "contended")


@each_observer
@pytest.mark.parametrize("at", [2510, 2560])
def test_briefest_stranger_on_another_gpu_does_no_harm(observer, at):
    scene = machine(observer, mig=False)
    scene.hold("neighbour", at, at + 102, gpu=3, uid=STRANGER)
    assert judged(scene).verdict == "exclusive"


def test_briefest_visit_of_the_job_to_the_mig_gpu_is_seen():
    scene = machine("root")
    assert judged(scene).verdict == "exclusive"
    scene.hold("job", 2500, 2602, gpu=7)
    assert codes(judged(scene)) == {"mig"}


def test_user_who_may_not_list_the_mig_gpu_is_told_to_name_the_others():
    (reason,) = judged(machine("user")).reasons
    assert (reason.code, "--gpu" in reason.remedy) == ("mig", True)
    assert judged(machine("user"), gpus=("0",)).verdict == "exclusive"


def test_the_energy_of_a_quiet_gpu_is_read_shortly_before_the_job_comes_to_it(monkeypatch):
    monkeypatch.setattr("fakes.driver.StandInNvml.energy_millijoules", lambda *_: 1000)
    scene = machine("root")
    scene.hold("job", 2500, 3500, gpu=3)
    scene.schedule()
    own = [r for frame in frames(scene) for r in frame.records if getattr(r, "gpu", None) == uuid_of(3)]
    came_ns = next(r.t_ns for r in own if isinstance(r, Census) and r.holders)
    readings = [r for r in own if isinstance(r, Gauges) and r.energy_millijoules is not None]
    assert any(came_ns - 1100 * MS < r.t_ns < came_ns for r in readings)


def test_newcomer_that_the_used_memory_did_not_show_is_a_gap(monkeypatch):
    monkeypatch.setattr("fakes.scenario_evidence._View.used_bytes", lambda _: 0)
    scene = machine("root", gpus=2, end=13_000)
    scene.hold("job", 2500, 12_900, [(2600, 10_000)], gpu=1)
    assert "census_late" in codes(judged(scene))


def test_gpu_whose_used_memory_is_unknown_is_listed_in_full():
    quiet = Quiet(job_is_new=True)
    assert [quiet.lists_hold(0, size) for size in (5, 5, None, None)] == [False, True, False, False]


def test_a_lone_jobs_samples_are_read_seldom_and_lose_nothing():
    assert calls_per_second("root", 1)["device_samples"] <= 0.3
    late, prompt = (machine("root", 1, 20_000) for _ in range(2))
    prompt.schedule()
    expected = report_of(frames(prompt, alone_samples_ns=0)).gpus[0].job
    report = judged(late)
    assert (report.verdict, report.gpus[0].job) == ("exclusive", expected)


def test_samples_are_read_every_second_beside_another_holder():
    scene, calls = machine("root", 1, 20_000), Counter()
    scene.hold("neighbour")
    scene.schedule()
    frames(scene, calls)
    assert calls["device_samples"] >= 19
