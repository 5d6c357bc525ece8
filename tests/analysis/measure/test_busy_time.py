"""Busy time against the truth: on real recordings, and on a simulated scheduler (synthetic)."""

import gzip
import json
import random
from functools import cache
from statistics import mean

import numpy as np
import pytest
from msgspec.structs import replace

from fakes import paths
from fakes.scheduler import H200, Run, bursts, loop, mix, simulate
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.load.from_trace import Splitter
from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.stays import RESIDENT_CONTEXT, Stays
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.doctor.selftest import calibration
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.engine import Tag
from gpuwitness.evidence.machine import Calibration, SelftestOutcome
from gpuwitness.pipelines.monitor import feeds
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import MS, SECOND, US
from tests.support import recordings

SHARED_AND_FULL = ["both-saturated", "saturated-and-5", "three-way"]
PARTLY_IDLE = [
    name
    for name in recordings.NAMES
    if name.startswith(("light", "mix", "random")) or name in ("graphics-newcomer", "with-display")
]
# A neighbour that hardly runs leaves the job as good as alone.
LONE = sorted({*recordings.NAMES} - {*SHARED_AND_FULL, *PARTLY_IDLE, "mps", "ring-overflow"})
STEPS = pytest.mark.parametrize("step_ns", [200 * MS, SECOND, 10 * SECOND])


class Scores:
    """In points of the GPU, for each process."""

    def __init__(self, rows):
        self.truth, self.busy, self.low, self.high = np.array(list(rows)).T
        self.error, self.width = abs(self.busy - self.truth), self.high - self.low

    def bounds_hold(self):
        return ((self.low <= self.truth) & (self.truth <= self.high)).all()


def analyse(frames, step_ns=SECOND):
    analysis = Analysis(step_ns=step_ns)
    for frame in frames:
        analysis.feed(frame)
    analysis.finish()
    return build_report(analysis)


def recorded(names, step_ns):
    return Scores(row for name in names for row in _recorded(name, step_ns))


def _recorded(name, step_ns):
    rows = {row.driver_pid: row for row in analyse(recordings.frames(name), step_ns).gpus[0].processes}
    (first_ns, _, _), (_, _, last_ns) = recordings.recording(name)["clocks"]
    for load in recordings.truth(name)["processes"]:
        if load["busy_ns"] is not None:
            row, start_ns, end_ns = rows[load["driver_pid"]], load["start_ns"], load["end_ns"]
            seen_ns = min(end_ns, last_ns) - max(start_ns, first_ns)
            figures = (100 * ns / seen_ns for ns in (row.busy_ns, row.busy_low_ns, row.busy_high_ns))
            yield 100 * load["busy_ns"] / (end_ns - start_ns), *figures


def split(run, slots_a_step=5, measured=None):
    """Truth, busy, low and high, each by slot and load."""
    splitter, slots, found = Splitter(), run.slots, np.zeros((3, *run.work_ns.shape))
    for first in range(0, len(slots), slots_a_step):
        rows = slice(first, first + slots_a_step)
        step = Slots.of_samples(slots.edges[first : rows.stop + 1], slots.percent[rows], slots.length[rows])
        stays = run.stays.between(step.edges[0] - 450 * MS, step.edges[-1] + 100 * MS)
        contexts = np.unique(stays.context)
        shares = splitter.split(stays, contexts, contexts.tolist(), step, measured)
        found[:, rows, contexts - 1] = shares.busy, shares.low, shares.high
    return np.array([run.work_ns, *found])


def simulated(runs, **options):
    return Scores(row for run in runs for row in 100 * split(run, **options).sum(1).T / run.slots.edges[-1])


def by_second(runs, measured=None):
    """Each second of each load counts as one."""
    figures = (split(run, measured=measured) for run in runs)
    seconds = [each.reshape(4, -1, 5, each.shape[-1]).sum(2).reshape(4, -1) for each in figures]
    return Scores(100 * np.concatenate(seconds, 1).T / SECOND)


@cache
def mixes(*kinds, seeds=8, **gpu):
    return [simulate(mix(kind, seed), **gpu) for kind in kinds for seed in range(seeds)]


@STEPS
def test_a_full_gpu_is_split_almost_exactly(step_ns):
    scores = recorded(SHARED_AND_FULL, step_ns)
    assert scores.error.max() <= 0.6 and scores.width.mean() <= 4 and scores.bounds_hold()


@STEPS
def test_a_lone_process_gets_the_devices_load(step_ns):
    """Beside another holder these recordings prove no lower bound: they lack the evidence on its copies."""
    scores = recorded(LONE, step_ns)
    assert scores.error.max() <= 0.6 and scores.bounds_hold()
    assert recorded(["solo-30", "solo-saturated", "container-alone"], step_ns).width.max() <= 4


@STEPS
def test_a_partly_idle_gpu_is_split_closely(step_ns):
    scores = recorded(PARTLY_IDLE, step_ns)
    assert scores.error.mean() <= 0.6 and scores.error.max() <= 2
    assert scores.width.mean() <= 17 and scores.bounds_hold()


def test_lost_records_leave_only_bounds_and_go_to_nobody():
    report = recordings.report_of(recordings.frames("ring-overflow"))
    rows = {row.driver_pid: row for row in report.gpus[0].processes}
    for load in recordings.truth("ring-overflow")["processes"]:
        for row in (rows[load["driver_pid"]], rows[load["driver_pid"]].in_window):
            assert row.busy_ns is None and row.busy_low_ns < load["busy_ns"] < row.busy_high_ns
    assert "computed for up to 2.66 s" in report.reasons[0].message


def test_an_earlier_holder_is_not_idle_while_work_has_no_owner():
    path = paths.ROOT / "tests/data/kernels/requests-beside-trainer.gpuw"
    snapshot = next(filter(None, feeds.replay(path, Snapshotter(200 * MS))))
    loads = {row.pid: row.load_percent for row in snapshot.gpus[0].processes}
    assert loads[1125] is None and loads[None] > 20


def drawn(path):
    data = json.loads(gzip.decompress(path.read_bytes()))
    start, end, load = np.array(data["stays"]).T
    edges, stays = np.array(data["edges_ns"]), Stays(start, end, load + 1, np.full(len(load), Tag.END))
    return Run(
        stays,
        Slots.of_samples(edges, np.array(data["percent"]), np.diff(edges) * 1.0),
        np.array(data["work_ns"]),
    )


@pytest.mark.parametrize("measured", [None, H200])
def test_the_benchmarks_real_loads_second_by_second(measured):
    runs = [drawn(path) for path in sorted(recordings.FOLDER.with_name("drawn").glob("*.gz"))]
    scores = by_second(runs, measured)
    assert len(runs) == 6 and scores.error.mean() <= 1 and scores.bounds_hold()


def test_an_idle_resident_gets_none_of_a_newcomers_load():
    edges, contexts = np.arange(4) * 200 * MS, np.array([RESIDENT_CONTEXT, 1])
    stays = Stays(np.array([0, 300 * MS]), np.array([300 * MS, SECOND]), contexts, np.full(2, Tag.END))
    slots = Slots.of_samples(edges, np.array([0.0, 49, 99]), np.full(3, 200.0 * MS))
    resident_ns, newcomer_ns = Splitter().split(stays, contexts, [0, 1], slots).busy.sum(0)
    assert resident_ns < 3 * MS and newcomer_ns > 290 * MS


@pytest.mark.parametrize("slots_a_step", [5, 1])
def test_the_shares_add_up_to_the_devices_load_also_with_tiny_pauses(slots_a_step):
    chance = random.Random(0)
    run = simulate([loop(chance, 363 * US, 734 * US), loop(chance, 307 * US, 2388 * US)])
    scores = simulated([run], slots_a_step=slots_a_step)
    assert scores.busy.sum() == pytest.approx(scores.truth.sum(), abs=1.5)


@pytest.mark.parametrize("slots_a_step", [5, 1])
@pytest.mark.parametrize(
    ("kind", "most_error"), [("full", 0.2), ("random", 0.7), ("loops", 0.8), ("trains", 0.8), ("locked", 4)]
)
def test_simulated_loads(kind, most_error, slots_a_step):
    scores = simulated(mixes(kind), slots_a_step=slots_a_step)
    assert scores.error.mean() <= most_error and scores.bounds_hold()


OTHER_GPUS = {
    "half the slice": {"gpu": replace(H200, slice_ns=1084 * US)},
    "twice the slice": {"gpu": replace(H200, slice_ns=4336 * US)},
    "half the cost": {"gpu": Calibration(2168 * US, 31 * US, 6 * US)},
    "twice the cost": {"gpu": Calibration(2168 * US, 124 * US, 26 * US)},
    "slow all round": {"gpu": Calibration(2600 * US, 186 * US, 39 * US), "hand_over_ns": 240 * US},
}


@pytest.mark.parametrize("other", OTHER_GPUS.values(), ids=OTHER_GPUS)
def test_bounds_hold_on_another_gpu_and_a_calibration_narrows_them(other):
    runs = mixes("full", "random", "trains", seeds=3, **other)
    guessed, measured = simulated(runs), simulated(runs, measured=other["gpu"])
    assert guessed.bounds_hold() and guessed.error.mean() <= 3
    assert measured.bounds_hold() and measured.error.mean() <= 1.2
    assert measured.width.mean() < guessed.width.mean()


def test_a_longer_slice_is_learnt_from_equal_turns():
    chance = random.Random(0)
    loads = [loop(chance, 15 * MS, 100 * MS), loop(chance, 15 * MS, 100 * MS, 1 * MS)]
    longer = replace(H200, slice_ns=3 * MS)
    scores = simulated([simulate(loads, gpu=longer)])
    assert scores.bounds_hold() and (scores.low > scores.truth / 2).all()


@pytest.mark.parametrize("turn_ns", [H200.slice_ns + 80 * US, 5 * MS])
def test_idle_loops_that_take_equal_turns_prove_nothing(turn_ns):
    chance = random.Random(0)
    loads = [loop(chance, 200 * US, 2 * turn_ns), loop(chance, 600 * US, 2 * turn_ns, turn_ns)]
    assert simulated([simulate(loads)]).bounds_hold()


def test_a_trace_that_says_how_stays_ended_gives_a_better_estimate():
    gpu, kinds = replace(H200, slice_ns=1084 * US), ("loops", "random", "trains", "locked")
    plain, tagged = (simulated(mixes(*kinds, seeds=4, gpu=gpu, tagged=tagged)) for tagged in (False, True))
    assert tagged.bounds_hold() and tagged.error.mean() < plain.error.mean()


def test_a_change_of_habits_is_followed_within_seconds():
    def changing(chance):
        small, large, done_ns = bursts(chance, 300 * US, 10 * MS), bursts(chance, 6 * MS, 10 * MS), 0
        next(small), next(large)
        while True:
            done_ns = yield (small if done_ns < 4 * SECOND else large).send(done_ns)

    chance = random.Random(0)
    truth, busy, _, _ = split(simulate([changing(chance), bursts(chance, 2 * MS, 10 * MS)], 8 * SECOND))
    assert abs((busy - truth)[-15:].sum(0)).max() < 0.02 * 3 * SECOND


def test_without_samples_the_bounds_still_hold():
    run = simulate(mix("random", 0))
    run.slots = Slots.of_samples(run.slots.edges, run.slots.percent * np.nan, run.slots.length * np.nan)
    scores = simulated([run])
    assert scores.bounds_hold() and ((scores.low <= scores.busy) & (scores.busy <= scores.high)).all()


def test_a_stored_calibration_is_used_for_its_own_gpu_and_driver_only():
    first, *rest = recordings.frames("both-saturated")
    plain = analyse([first, *rest]).gpus[0]
    outcome = SelftestOutcome(plain.uuid, recordings.recording("both-saturated")["driver"], "", True, 0, H200)

    def width_with(outcome):
        (gpu,) = analyse([replace(first, records=[*first.records, outcome]), *rest]).gpus
        return width(gpu)

    def width(gpu):
        return mean(row.busy_high_ns - row.busy_low_ns for row in gpu.processes)

    assert width_with(outcome) < 0.8 * width(plain)
    assert width_with(replace(outcome, driver="1.0")) == width(plain)
    assert width_with(replace(outcome, gpu="GPU-other")) == width(plain)


def stays_beside_a_busy_job(gpu, busy_ns, period_ns):
    chance = random.Random(0)
    run = simulate([loop(chance, 50 * MS, 0), loop(chance, busy_ns, period_ns, MS)], SECOND, gpu)
    stays = run.stays[run.stays.context == 2]
    return (stays.end - stays.start).tolist(), int(run.work_ns[:, 1].sum())


@pytest.mark.parametrize("gpu", [H200, Calibration(1024 * US, 15 * US, 140 * US)])
def test_the_calibration_recovers_a_simulated_gpu(gpu):
    brief, _ = stays_beside_a_busy_job(gpu, calibration.BRIEF.busy_ns, calibration.BRIEF.period_ns)
    found = calibration.derive(brief, *stays_beside_a_busy_job(gpu, calibration.LONG.busy_ns, 2 * SECOND))
    for field in ("slice_ns", "entry_ns", "exit_ns"):
        assert getattr(found, field) == pytest.approx(getattr(gpu, field), abs=2 * US)


@pytest.mark.parametrize(
    ("brief", "long", "message"),
    [
        ([262 * US] * 3, [2 * MS] * 100, "only 3 stays"),
        (list(range(260 * US, 900 * US, 10 * US)), [2 * MS] * 100, "did not give equal stays"),
        ([262 * US] * 50, [2 * MS] * 50, "do not fit the work"),
    ],
)
def test_the_calibration_refuses_stays_that_make_no_sense(brief, long, message):
    with pytest.raises(GpuwitnessError, match=message):
        calibration.derive(brief, long, 190 * MS)


def test_the_calibration_finds_the_neighbours_stays_in_a_capture():
    frames = recordings.frames("saturated-and-5")
    lengths = calibration.neighbours_stays(frames, analyse(frames))
    assert len(lengths) == 414 and np.median(lengths) == pytest.approx(561 * US, abs=US)
