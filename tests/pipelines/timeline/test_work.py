"""Launches, waits, idle gaps, ranges, clocks and energy, against known times and against the report."""

import csv
from collections import Counter

import pytest

from fakes import paths, profiles, synthetic
from fakes.profiles import NVTX_PUSH_POP, NVTX_START_END
from fakes.synthetic import START_NS
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.evidence.activity import RangeMark, RangeMarks
from gpuwitness.units import MS, US
from tests.pipelines.timeline.test_events import visited
from tests.support.reports import reported, row_of, sample
from tests.support.timelines import captured, end_ns, events_of, exported, select
from tests.support.trace_processor import query

JOB = profiles.global_pid(100)
RANGES = paths.DATA / "compatibility" / "ranges.gpuw"
THROTTLED = paths.DATA / "compatibility" / "throttled.gpuw"
FIGURES = "on_gpu_ns", "preemptions", "waited_ns"


def shared(folder, **tables):
    """Synthetic, in ms. The second kernel waits, the third is preempted, and the last has no call."""
    stays = [(100, 1, 10), (200, 10, 12), (100, 12, 41), (200, 41, 43), (100, 43, 50)]
    kernels = [(2, 3, 1), (13, 14, 2), (40, 44, 3), (45, 46, 9)]
    usual = {
        "switches": profiles.switches((pid, start * MS, end * MS) for pid, start, end in stays),
        "launched_kernels": [(start * MS, end * MS, 0, JOB, 1, call) for start, end, call in kernels],
        "calls": [(t * MS - 5, t * MS, JOB, call) for call, t in enumerate((2, 11, 40), 1)],
        "ranges": [
            (1 * MS, 47 * MS, NVTX_PUSH_POP, JOB | 7, "step", None),
            (1 * MS, 15 * MS, NVTX_PUSH_POP, JOB | 7, "100% <forward>", None),
            (15 * MS, 39 * MS, NVTX_PUSH_POP, JOB | 7, "load", None),
            (2 * MS, None, NVTX_START_END, JOB | 8, "request", None),
        ],
    }
    return profiles.write_export(folder / "shared.sqlite", **usual | tables)


def in_ms(event):
    return tuple((t_ns - profiles.EPOCH_NS) / MS for t_ns in (event["start_ns"], end_ns(event)))


def test_each_launch_has_its_wait_and_its_preemptions(tmp_path):
    events = events_of(path := shared(tmp_path))
    kernels = select(events, kind="kernel")
    assert [each["launch_ns"] for each in kernels] == [
        *(profiles.EPOCH_NS + t * MS for t in (2, 11, 40)),
        None,
    ]
    assert [(each["waited_ns"], each["preemptions"]) for each in kernels] == [
        (0, 0),
        (MS, 0),
        (0, 1),
        (None, 0),
    ]
    assert [each["on_gpu_ns"] for each in kernels] == pytest.approx([MS, MS, 2 * MS, MS], abs=200 * US)
    (row,) = row_of(reported(path))["activity"]["kernels"]
    assert [sum(each[key] or 0 for each in kernels) for key in FIGURES] == [row[key] for key in FIGURES]
    (wait,) = select(events, kind="wait", pid=100)
    assert (in_ms(wait), wait["name"], wait["waited_ns"]) == ((11, 13), "behind neighbour (pid 200)", MS)


def test_a_launch_too_short_for_the_mean_cost_of_a_preemption_has_no_time_on_the_gpu(tmp_path):
    end = MS + UNKNOWN_COSTS.bare_slice_ns + 30 * US  # it took that long to save the kernel's state
    stays = [(100, MS, end), (200, end, 10 * MS), (100, 10 * MS, 41 * MS), (200, 41 * MS, 43 * MS)]
    switches = profiles.switches([*stays, (100, 43 * MS, 50 * MS)])
    kernels = [(2 * MS, 11 * MS, 0, JOB, 1, 9), (41 * MS - 50, 43 * MS + 50, 0, JOB, 1, 9)]
    events = events_of(shared(tmp_path, launched_kernels=kernels, switches=switches))
    long, short = select(events, kind="kernel")
    assert 0 < long["on_gpu_ns"] < end - MS and (short["on_gpu_ns"], short["preemptions"]) == (None, 1)


def test_without_context_switches_nothing_is_said_of_others(tmp_path):
    events = events_of(shared(tmp_path, switches=None))
    assert {each[key] for each in select(events, kind="kernel") for key in FIGURES} == {None}
    assert not select(events, kind="wait")


def test_a_kernel_that_reaches_beyond_the_period_has_no_time_on_the_gpu(tmp_path):
    kernels = select(events_of(shared(tmp_path), "--to", "42ms"), kind="kernel")
    assert [each["on_gpu_ns"] for each in kernels] == [MS, MS, None]


def test_idle_gaps_have_their_ranges_unless_records_were_lost(tmp_path):
    gaps = select(events_of(shared(tmp_path)), kind="idle")
    assert [(in_ms(gap), gap["detail"]) for gap in gaps] == [((3, 11), "request"), ((14, 40), "load")]
    (tmp_path / "lossy").mkdir()
    lossy = shared(tmp_path / "lossy", diagnostics=[(JOB, "CUPTI events dropped: 3")])
    assert not select(events_of(lossy), kind="idle")


def test_ranges_nest_in_a_lane_for_each_thread(tmp_path):
    ranges = select(events_of(shared(tmp_path)), kind="range", pid=100, gpu=None)
    assert {
        each["name"]: (in_ms(each), each["thread"], each["depth"], each["detail"]) for each in ranges
    } == {
        "step": ((1, 47), 7, 0, None),
        "100% <forward>": ((1, 15), 7, 1, None),
        "load": ((15, 39), 7, 1, None),
        "request": ((2, 50), 8, 0, "no end recorded"),
    }


def test_marks_may_come_in_any_order(tmp_path):
    t_ns = START_NS + 500 * MS
    marks = [(30, 1, None), (40, 2, None), (20, 2, "second"), (10, 1, "first"), (99, 3, None)]
    batches = [RangeMarks.pack(100, [RangeMark(t_ns + ns, *rest)]) for ns, *rest in marks]
    first, second = select(events_of(visited(tmp_path, extra=lambda gpu: batches)), kind="range")
    assert [(each["name"], each["duration_ns"]) for each in (first, second)] == [
        ("first", 20),
        ("second", 20),
    ]
    assert first["depth"] != second["depth"]


def test_a_mark_with_an_absurd_time_does_not_stop_the_timeline(tmp_path):
    marks = RangeMarks.pack(100, [RangeMark(-(1 << 63), 1, "damaged"), RangeMark(START_NS, 1, None)])
    assert select(events_of(visited(tmp_path, extra=lambda gpu: [marks])), kind="range", name="damaged")


@pytest.mark.parametrize("name", ["graph.gpuw", "injected.gpuw", "injected-in-namespace.gpuw"])
def test_real_launches_add_up_to_the_reports_rows(name):
    path = paths.DATA / "kernels" / name
    (job,) = (row for row in reported(path)["gpus"][0]["processes"] if row["role"] == "job")
    events, activity = events_of(path), job["activity"]
    assert activity["kernels"][0]["preemptions"]
    for row in [*activity["kernels"], *(activity["graphs"] or ())]:
        own = select(events, kind=row["kind"], name=row["name"])
        assert sum(each["preemptions"] for each in own) == row["preemptions"]
        assert sum(each["on_gpu_ns"] for each in own) == pytest.approx(row["on_gpu_ns"], abs=len(own))
    assert sum(gap["duration_ns"] for gap in select(events, kind="idle")) == activity["long_gaps_ns"]


def test_a_real_traces_ranges_and_configurations_are_the_reports():
    path = sample("kineto/new_2023_rank0.json.gz")
    events, activity = events_of(path), row_of(reported(path), 4037)["activity"]
    counts = Counter(each["name"] for each in select(events, kind="range"))
    assert counts == {each["name"]: each["count"] for each in activity["ranges"]} != {}
    assert Counter((e["name"], e["grid"], e["block"]) for e in select(events, kind="kernel")) == {
        (row["name"], *("x".join(map(str, each[key])) for key in ("grid", "block"))): each["count"]
        for row in activity["kernels"]
        for each in row["configurations"]
    }


def test_throttling_is_the_reports_and_leaves_out_idle_time(tmp_path):
    def speeds(t_ms):
        return (1400, 2000, 0x4) if t_ms > 1000 else (1980, 2000, 0)

    recording = synthetic.recording([(100, 200, 2000)], [synthetic.JOB_LISTED])
    path = captured(tmp_path / "run.gpuw", synthetic.frames(recording, speeds=speeds))
    events, (gpu,) = events_of(path), reported(path)["gpus"]
    assert [each["value"] for each in select(events, kind="sm_clock")] == [1980, 1400]
    (stretch,) = select(events, kind="throttled", name="power_cap")
    assert stretch["duration_ns"] == gpu["throttled_ns"] < 1500 * MS


def test_energy_rises_with_the_counter():
    """The synthetic counter rises by 200 J a second."""
    first, *_, last = select(events_of(RANGES), kind="energy")
    assert first["value"] == 0
    assert last["value"] == pytest.approx(200 * (last["start_ns"] - first["start_ns"]) / 1e9, abs=0.01)
    assert last["value"] == pytest.approx(600, rel=0.01)


def test_perfetto_and_csv_have_the_same_facts(tmp_path):
    files = shared(tmp_path), RANGES, THROTTLED
    events = events_of(*files)
    with exported(tmp_path / "out.csv", *files).open(encoding="utf-8", newline="") as file:
        table = [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]
    assert table == [{key: str(value) for key, value in each.items() if value is not None} for each in events]

    kinds, keys = ("kernel", "wait", "idle", "range", "throttled"), ("launch_ns", *FIGURES, "thread")
    arguments = ", ".join(f"extract_arg(arg_set_id, 'debug.{key}')" for key in keys)
    slices, counters = query(
        exported(tmp_path / "out.pftrace", *files),
        f"SELECT category, name, ts, dur, {arguments} FROM slice WHERE category IN {kinds}",
        """SELECT unit, ts, value FROM counter JOIN counter_track lane ON lane.id = track_id
        WHERE unit IN ('J', 'MHz')""",
    )
    columns = "kind", "name", "start_ns", "duration_ns", *keys
    assert Counter(slices) == Counter(tuple(map(e.get, columns)) for e in events if e["kind"] in kinds)
    assert {each[0] for each in slices} == set(kinds)
    units = {"energy": "J", "sm_clock": "MHz"}
    assert Counter(counters) == Counter(
        (units[each["kind"]], each["start_ns"], each["value"]) for each in events if each["kind"] in units
    )
