"""Timelines against the report on the same files, as scripts and as Perfetto's trace processor read them."""

import csv
import io
import re
from collections import Counter
from itertools import pairwise

import pytest
from msgspec.structs import replace

from fakes import synthetic
from fakes.synthetic import JOB, OTHER, START_NS
from fakes.wsl.machine import Machine, Program
from fakes.wsl.machine import job as wsl_job
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.activity import Activities, Activity, ActivityLoss, Operation
from gpuwitness.evidence.machine import Gauges, Gpu
from gpuwitness.evidence.memory import Access, Cause, CpuFaults, Direction, GpuFaults, Migrations
from gpuwitness.evidence.processes import Process
from gpuwitness.units import MS, US
from tests.support import recordings
from tests.support.reports import reported, sample
from tests.support.timelines import captured, end_ns, events_of, exported, held, invoke, select, stay_sums
from tests.support.trace_processor import query

ALIKE = ("mix-", "light-", "random-two", "saturated-and-5")
"""Recordings that differ from `random-three` only in their loads."""
HOLDERS = [(JOB, "compute", 150, 2900), (OTHER, "compute", 900, 1500)]


def visited(folder, name="intruder", extra=lambda gpu: []):
    """A synthetic capture with a visit of 10 µs. `extra` gives more records for a frame near its end."""

    def renamed(record):
        return replace(record, name=name) if isinstance(record, Process) and record.pid == OTHER else record

    frames = synthetic.frames(synthetic.recording(synthetic.visited_by(OTHER, length_ms=0.01), HOLDERS))
    frames = [replace(frame, records=list(map(renamed, frame.records))) for frame in frames]
    gpu = next(record.uuid for frame in frames for record in frame.records if isinstance(record, Gpu))
    frames[-10].records.extend(extra(gpu))
    return captured(folder / "visited.gpuw", frames)


def work(gpu):
    """Kernels that overlap without nesting, and come out of order."""
    t_ns = START_NS + 500 * MS
    kernels = [Activity(Operation.KERNEL, t_ns + n * 60, 100, f"k{n}", 7) for n in range(6)]
    copy = Activity(Operation.COPY_HTOD, t_ns, 0, stream=7, size_bytes=4096)
    return [
        Activities.pack(gpu, JOB, [*kernels[3:], copy]),
        Activities.pack(gpu, JOB, kernels[:3]),
        ActivityLoss(JOB, 3, "A buffer was full."),
        Gauges(gpu, t_ns, memory_used_bytes=5 << 30, power_watts=71.5),
        CpuFaults.pack(JOB, [t_ns], [0xFFFF_FFFF_FFFF_F000]),
        GpuFaults.pack(JOB, gpu, [t_ns, t_ns], [0x1000, 0x2000], [5, 6], [Access.WRITE, 99]),
        Migrations.pack(JOB, gpu, [t_ns], [70], [0], [1 << 21], [Direction.DtoH], [Cause.EVICTION]),
    ]


@pytest.mark.parametrize("name", [name for name in recordings.NAMES if not name.startswith(ALIKE)])
def test_stays_and_gaps_are_the_reports(tmp_path, name):
    capture = captured(tmp_path / "run.gpuw", recordings.frames(name))
    events, report = events_of(capture), reported(capture)
    stays = select(events, kind="stay")
    assert stay_sums(stays) == held(report)
    rows = {(row["pid"], row["driver_pid"], row["role"]) for row in report["gpus"][0]["processes"]}
    assert {(stay["pid"], stay["driver_pid"], stay["role"]) for stay in stays} <= rows
    gaps = {(gap["name"], gap["start_ns"], end_ns(gap)) for gap in select(events, kind="gap")}
    assert {(gap["code"], gap["start_ns"], gap["end_ns"]) for gap in report["gpus"][0]["gaps"]} <= gaps


def test_packets_under_wsl_are_stays_too(tmp_path):
    game = Program("game", "windows", work=[(0.9, 2.3)])
    capture = captured(tmp_path / "run.gpuw", Machine([wsl_job(), game]).frames())
    stays = select(events := events_of(capture), kind="stay")
    assert select(events, kind="clock")[0]["uncertainty_ns"] is None
    rows = reported(capture)["gpus"][0]["processes"]
    assert {row["role"] for row in rows} == {"job", "other"}
    for row in rows:
        own = select(stays, process=row["name"], pid=row["pid"], role=row["role"])
        assert sum(stay["duration_ns"] for stay in own) == row["held_ns"] > 0


def test_a_long_stay_is_one_event_and_a_short_visit_keeps_its_length(tmp_path):
    before, visit, after = select(events_of(visited(tmp_path)), kind="stay")
    assert (before["duration_ns"], before["role"]) == (800 * MS, "job")
    assert (visit["name"], visit["duration_ns"], visit["role"]) == ("intruder (pid 200)", 10 * US, "other")
    assert end_ns(after) - before["start_ns"] == 2600 * MS


def test_lost_records_leave_no_time_that_looks_idle(tmp_path):
    events = events_of(captured(tmp_path / "run.gpuw", recordings.frames("ring-overflow")))
    assert select(events, kind="gap", name="lost_records") and select(events, kind="unseen", name="not seen")
    engine = select([each for each in events if each["kind"] in ("stay", "unseen")])
    assert max(later["start_ns"] - end_ns(earlier) for earlier, later in pairwise(engine)) < 5 * MS


def test_load_counters_add_up_to_the_reports_busy_time(tmp_path):
    capture = captured(tmp_path / "run.gpuw", recordings.frames("light-5-10-20"))
    events = events_of(capture)
    for row in reported(capture)["gpus"][0]["processes"]:
        loads = select(events, kind="load", pid=row["pid"])
        busy_ns = sum(load["value"] / 100 * load["duration_ns"] for load in loads)
        assert busy_ns == pytest.approx(row["busy_ns"], rel=0.002)
        assert all(load["low"] <= load["value"] <= load["high"] for load in loads)


def test_a_process_that_leaves_takes_its_memory_along(tmp_path):
    sizes = [event["value"] for event in select(events_of(visited(tmp_path)), kind="memory", pid=OTHER)]
    assert sizes == [512 << 20, 0]


def test_perfettos_sums_are_the_reports(tmp_path):
    captures = [
        captured(tmp_path / f"{name}.gpuw", recordings.frames(name))
        for name in ("three-way", "ring-overflow", "container-visited")
    ]
    sql = """SELECT extract_arg(slice.arg_set_id, 'debug.driver_pid'), sum(dur) FROM slice
        JOIN track lane ON lane.id = track_id JOIN track gpu ON gpu.id = lane.parent_id
        JOIN track file ON file.id = gpu.parent_id WHERE category = 'stay' AND file.name = '{}' GROUP BY 1"""
    trace = exported(tmp_path / "out.pftrace", *captures)
    names, *tables = query(
        trace, "SELECT DISTINCT name FROM slice WHERE category = 'stay'", *map(sql.format, captures)
    )
    assert len({re.sub(r"\d", "", name) for (name,) in names}) == len(names) > 3, "each has its own colour"
    assert [Counter(dict(table)) for table in tables] == [held(reported(capture)) for capture in captures]


def test_perfettos_sums_are_the_reports_for_profiles(tmp_path):
    names = "nsys/ctxsw_two_processes.sqlite.xz", "nsys/um_cpu_faults.sqlite.xz"
    files = [*map(sample, names), sample("kineto/new_2026_cuda_graph.json.gz")]
    report = reported(*files)
    rows = [row for gpu in report["gpus"] for row in gpu["processes"]]
    stays, kernels, faults, migrated = query(
        exported(tmp_path / "out.pftrace", *files),
        "SELECT sum(dur) FROM slice WHERE category = 'stay'",
        "SELECT count(*), sum(dur) FROM slice WHERE category = 'kernel'",
        "SELECT count(*) FROM slice WHERE category = 'cpu_fault'",
        "SELECT sum(extract_arg(arg_set_id, 'debug.size_bytes')) FROM slice WHERE category = 'migration'",
    )
    totals = [sum(row[key] or 0 for row in rows) for key in ("held_ns", "kernel_count", "kernel_ns")]
    assert [*stays[0], *kernels[0]] == totals
    assert faults == [(reported(files[1])["unified_memory"]["cpu_faults"],)]
    assert migrated == [(sum(each["bytes"] for each in report["unified_memory"]["migrations"]),)]


def test_the_three_formats_have_the_same_events(tmp_path):
    capture = visited(tmp_path, "<script>é", work)
    events = events_of(capture)
    with exported(tmp_path / "out.csv", capture).open(encoding="utf-8", newline="") as file:
        table = [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]
    assert table == [{key: str(value) for key, value in each.items() if value is not None} for each in events]

    slices, counters = query(
        exported(tmp_path / "out.pftrace", capture),
        "SELECT category, name, ts, dur FROM slice",
        "SELECT ts, value FROM counter",
    )
    spans = (each for each in events if "value" not in each)
    assert sorted(slices) == sorted((e["kind"], e["name"], e["start_ns"], e["duration_ns"]) for e in spans)
    assert sorted(counters) == sorted(
        (each["start_ns"], each["value"]) for each in events if each.get("value") is not None
    )


def test_work_faults_and_migrations_keep_their_details(tmp_path):
    events = events_of(visited(tmp_path, extra=work))
    assert [each["name"] for each in select(events, kind="kernel", pid=JOB)] == [f"k{n}" for n in range(6)]
    for wanted in (
        {"kind": "copy", "name": "HtoD", "size_bytes": 4096, "stream": 7},
        {"kind": "gap", "name": "activities_lost", "pid": JOB},
        {"kind": "power", "value": 71.5},
        {"kind": "cpu_fault", "address": 0xFFFF_FFFF_FFFF_F000, "gpu": None, "role": "job"},
        {"kind": "gpu_fault", "name": "write", "count": 5},
        {"kind": "gpu_fault", "name": "unknown", "count": 6},
        {"kind": "migration", "name": "DtoH", "detail": "eviction", "address": None, "size_bytes": 1 << 21},
    ):
        assert len(select(events, **wanted)) == 1, wanted


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), (" @SUM(A1)", "' @SUM(A1)"), ("-2", "'-2"), ('a,"b"\n\x1b[2J', 'a,"b"\\n\\x1b[2J')],
)
def test_a_name_stays_text_in_csv(tmp_path, name, cell):
    capture = visited(tmp_path, name)
    rows = csv.DictReader(io.StringIO(invoke(capture, "--format=csv", "-o-").stdout))
    (visit,) = (row for row in rows if (row["kind"], row["pid"]) == ("stay", str(OTHER)))
    assert (visit["process"], visit["name"]) == (cell, f"{cell} (pid 200)")
    assert select(events_of(capture), kind="stay", pid=OTHER)[0]["process"] == name


def test_an_undated_file_is_put_at_the_start_and_says_so(tmp_path):
    capture, undated = visited(tmp_path), tmp_path / "undated.json"
    kernel = '{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "ts": 5, "dur": 2}'
    undated.write_text(f'{{"traceEvents": [{kernel}]}}')
    events = events_of(capture, undated)
    (dated,), (unknown,) = (select(events, kind="clock", file=str(each)) for each in (capture, undated))
    assert select(events, kind="kernel")[0]["start_ns"] == dated["start_ns"]
    assert unknown["uncertainty_ns"] is None and dated["uncertainty_ns"] is not None
    assert select(events, kind="gap", name="not_traced", file=str(undated))
    assert "undated.json has no date" in invoke(capture, undated, "-o", tmp_path / "out").stderr


def test_a_capture_that_was_cut_off_says_so(tmp_path):
    capture = captured(tmp_path / "cut.gpuw", recordings.frames("solo-30")[:40])
    assert select(events_of(capture), kind="gap", name="capture_cut_off")
    assert "cut.gpuw is cut off" in invoke(capture, "-o", tmp_path / "out").stderr


def test_a_repeated_frame_or_file_counts_once(tmp_path):
    frames = recordings.frames("solo-30")
    once = events_of(captured(tmp_path / "a.gpuw", frames))
    twice = captured(tmp_path / "b.gpuw", [frame for frame in frames for _ in range(2)])
    assert len(events_of(twice, twice)) == len(once)


def test_nothing_is_lost_to_a_mistake(tmp_path):
    capture, old, profile = visited(tmp_path), tmp_path / "old.pftrace", tmp_path / "profile.json"
    invoke(capture, "-o", old)
    earlier = old.read_bytes()
    profile.write_text("{")
    for arguments, message in (
        ([profile, "-o", profile], "it is one of the inputs"),
        ([profile, "-o", capture], "exists and is not a"),
        ([capture, profile, "-o", old], "profile.json is cut off"),
        ([capture, "-o", tmp_path / "absent" / "out"], "there is no directory"),
    ):
        with pytest.raises(GpuwitnessError, match=message):
            invoke(*arguments)
    assert (old.read_bytes(), profile.read_text()) == (earlier, "{")
    assert invoke("-o", old).exit_code == 2
