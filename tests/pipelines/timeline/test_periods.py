"""`timeline --from --to` and histories, against the report on the same. The histories are synthetic."""

import shutil

import pytest

from fakes import paths, profiles
from fakes.cluster import WALL_NS, Crowd
from gpuwitness.errors import GpuwitnessError
from gpuwitness.storage.history.segments import segments_in
from gpuwitness.storage.history.writer import HistoryWriter, Limits
from gpuwitness.units import MS, SECOND
from tests.support.reports import reported
from tests.support.timelines import end_ns, events_of, exported, held, invoke, select, stay_sums
from tests.support.trace_processor import query

DATA = paths.DATA
CAPTURE, PROFILE = DATA / "kernels" / "profiled.gpuw", DATA / "kernels" / "profiled.json.gz"
CROWD = Crowd(70, seats=3, lifetime_s=7, turns=2)


def write_history(folder, crowd):
    writer = HistoryWriter(folder, Limits(1 << 30, 200 * SECOND), pytest.fail)
    for frame in crowd.frames():
        writer.feed(frame)
    writer.close()


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """It lacks the file for 20 s to 40 s."""
    write_history(folder := tmp_path_factory.mktemp("history"), CROWD)
    segments_in(folder)[1].path.unlink()
    return folder


@pytest.mark.parametrize(
    "period", [[], ["--from=15.1s", "--to=14:00:45.3Z"], ["--from=-10s"], ["--to=5s"]], ids=str
)
def test_a_history_has_its_reports_stays_and_gaps(history, period):
    events, report = events_of(history, *period), reported(history, *period)
    assert stay_sums(events) == held(report)
    gaps = [(gap["name"], gap["start_ns"], end_ns(gap)) for gap in select(events, kind="gap")]
    assert gaps == [(gap["code"], gap["start_ns"], gap["end_ns"]) for gap in report["gpus"][0]["gaps"]]


def test_perfetto_reads_a_history_and_the_hole_is_told(history, tmp_path):
    out = tmp_path / "out.pftrace"
    assert "lacks 20 s" in invoke(history, "--from=10s", "-o", out).stderr
    (sums,) = query(out, "SELECT sum(dur) FROM slice WHERE category = 'stay'")
    assert sums == [(held(reported(history, "--from=10s")).total(),)]


def test_a_gpu_that_part_of_a_history_lacks_has_a_gap_there(history, tmp_path):
    shutil.copy(segments_in(history)[-1].path, tmp_path)
    write_history(tmp_path, Crowd(5, gpus=2))
    second = reported(tmp_path)["gpus"][1]
    gaps = select(events_of(tmp_path), kind="gap", gpu=second["uuid"])
    assert [(gap["start_ns"], end_ns(gap)) for gap in gaps] == [(WALL_NS + 5 * SECOND, WALL_NS + 70 * SECOND)]


def test_a_period_of_a_capture_holds_all_its_events_and_the_memory_at_its_start(tmp_path):
    capture, period = CROWD.write(tmp_path / "long.gpuw"), ["--from=30.25s", "--to=30.75s"]
    events = events_of(capture, *period)
    assert stay_sums(events) == held(reported(capture, *period))
    edges = min(each["start_ns"] for each in events), max(map(end_ns, events))
    assert edges == (WALL_NS + 30_250 * MS, WALL_NS + 30_750 * MS)
    assert not select(events, kind="gap"), "a capture that we stop reading is not cut off"
    memory = {each.get("pid"): each["value"] for each in select(events, kind="memory")}
    assert memory == {None: 3 << 31, **{CROWD.pid(0, seat, 30): seat + 1 << 27 for seat in range(3)}}


def test_all_files_share_the_first_ones_period_and_kernels_stay_whole():
    whole = events_of(CAPTURE, PROFILE)
    job, kernel = select(whole, kind="job")[0], max(select(whole, kind="kernel"), key=end_ns)
    from_ms = (kernel["start_ns"] - job["start_ns"]) // MS + 20
    period = f"--from={from_ms}ms", f"--to={from_ms + 10}ms"
    events = events_of(CAPTURE, PROFILE, *period)
    assert select(events, kind="kernel") == [kernel]
    assert stay_sums(events) == held(reported(CAPTURE, *period))


def test_a_profile_outside_the_period_is_named_and_a_capture_is_refused(tmp_path):
    result = invoke(CAPTURE, PROFILE, "--to=1ms", "-o", tmp_path / "out")
    assert f"{PROFILE} lies outside the period" in result.stderr
    with pytest.raises(GpuwitnessError, match=r"the period lies outside .*injected\.gpuw"):
        invoke(CAPTURE, CAPTURE.with_name("injected.gpuw"), "--from=0s", "--to=1ms", "-o", tmp_path / "out")


@pytest.mark.parametrize("dates", [{}, {"started": None}], ids=["dated", "undated"])
def test_a_period_of_a_profile_counts_from_its_own_start(tmp_path, dates):
    kernels = [(n * SECOND, n * SECOND + n + 1, 0, profiles.global_pid(100), 1) for n in range(4)]
    export = profiles.write_export(tmp_path / "profile.sqlite", kernels=kernels, **dates)
    events = events_of(export, "--from=0.5s", "--to=2.5s")
    assert [each["duration_ns"] for each in select(events, kind="kernel")] == [2, 3]


def test_blocks_follow_their_captures_period_and_are_whole_without_one(tmp_path):
    capture, log = DATA / "blocks" / "waves.gpuw", f"--blocks={DATA / 'blocks' / 'waves.blocks'}"
    whole = events_of(capture, log)
    last_wave_ns = select(whole, kind="block")[-1]["start_ns"] + MS // 2
    start = f"--from={(last_wave_ns - select(whole, kind='job')[0]['start_ns']) // 1000}us"
    assert len(select(events_of(capture, log, start), kind="block")) == 1
    assert "is shown whole" in invoke(log, start, "-o", tmp_path / "out").stderr


def test_a_folder_that_is_no_history_is_refused(tmp_path):
    with pytest.raises(GpuwitnessError, match="holds no history"):
        exported(tmp_path / "out", tmp_path)
