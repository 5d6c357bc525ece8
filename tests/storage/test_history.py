"""Writing a history, and `report` on it. The streams are synthetic."""

import csv
import gzip
import json
import os
import resource
import shutil
import signal
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import gpuwitness
from fakes import paths
from fakes.cluster import START_NS, WALL_NS, Crowd
from gpuwitness.cli import cli
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import OBSERVER
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.storage.history.reader import History
from gpuwitness.storage.history.segments import segments_in
from gpuwitness.storage.history.writer import HistoryWriter, Limits
from gpuwitness.units import SECOND
from tests.support.histories import LIMITS, write


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """The same stream as a history and as one capture."""
    folder, crowd = tmp_path_factory.mktemp("originals"), Crowd(70, seats=4, lifetime_s=7)
    assert not write(folder / "history", crowd.frames())
    return folder / "history", crowd.write(folder / "whole.gpuw")


@pytest.fixture
def history(originals, tmp_path):
    return shutil.copytree(originals[0], tmp_path / "history")


def report(*arguments):
    return CliRunner().invoke(cli, ["report", *map(str, arguments)])


def held_s(found):
    return {row.pid: round(row.held_ns / SECOND, 3) for row in found.gpus[0].processes}


def gaps_s(found):
    return [
        (g.code, (g.start_ns - WALL_NS) / SECOND, (g.end_ns - WALL_NS) / SECOND) for g in found.gpus[0].gaps
    ]


@pytest.mark.parametrize(
    "period", [{}, {"start": "14:00:15Z", "end": "14:00:45Z"}, {"start": "-10s"}, {"end": "40s"}], ids=str
)
def test_its_files_read_as_one_capture(originals, period):
    history, capture = originals
    assert len(segments_in(history)) == 4
    found = gpuwitness.load(history, **period)
    assert held_s(found) == held_s(gpuwitness.load(capture, **period)) and not found.reasons


def test_each_file_is_a_capture_and_private(history, tmp_path):
    assert held_s(gpuwitness.load(segments_in(history)[1].path))[1000] == pytest.approx(8, abs=0.1)
    write(shared := tmp_path / "shared", Crowd(2).frames(), shared=True)
    modes = [
        stat.S_IMODE(path.stat().st_mode) for f in (history, shared) for path in (f, segments_in(f)[0].path)
    ]
    assert modes[:2] == [0o700, 0o600] and modes[2:] == [0o750, 0o640]


def test_a_missing_file_and_time_beyond_the_ends_are_gaps(history):
    segments_in(history)[1].path.unlink()
    found = gpuwitness.load(history, start="13:59Z", end="14:02Z")
    assert gaps_s(found) == [("not_recorded", -60, 0), ("not_recorded", 19, 39), ("not_recorded", 70, 120)]
    assert held_s(found)[1000] == pytest.approx(0.4 * 50, rel=0.01)


@pytest.mark.parametrize(("number", "size"), [(0, 0), (0, 5000), (1, 0), (2, 5000), (3, 0), (3, 5000)])
def test_a_damaged_file_costs_only_its_own_time(history, number, size):
    os.truncate(segments_in(history)[number].path, size)
    found = gpuwitness.load(history, start="14:00Z", end="14:01:10Z")
    assert found.reasons and 0.4 * 49 < held_s(found)[1000] < 0.4 * 62
    assert any(start <= 20 * number + 5 <= end for _, start, end in gaps_s(found))


def test_damage_inside_the_last_file_is_a_gap(history):
    with closing(sqlite3.connect(segments_in(history)[-1].path)) as db, db:
        db.execute("UPDATE chunks SET frames = x'00' WHERE id = 5")
    found = gpuwitness.load(history)
    assert any(start <= 65 and end >= 70 for _, start, end in gaps_s(found)) and found.reasons


def test_damage_before_the_last_checkpoint_is_a_gap(tmp_path):
    write(tmp_path, Crowd(40).frames(), LIMITS._replace(age_ns=3600 * SECOND))
    with closing(sqlite3.connect(segments_in(tmp_path)[0].path)) as db, db:
        db.execute("UPDATE chunks SET frames = x'00' WHERE id = 10")
    found = gpuwitness.load(tmp_path)
    assert gaps_s(found) == [("not_recorded", pytest.approx(10, abs=1), 40)] and found.reasons


def test_a_file_that_is_removed_while_we_read_is_a_gap(history, monkeypatch):
    list_files = History.__init__

    def list_and_lose_one(self, folder):
        list_files(self, folder)
        segments_in(folder)[0].path.unlink()

    monkeypatch.setattr(History, "__init__", list_and_lose_one)
    assert gaps_s(gpuwitness.load(history)) == [("not_recorded", 0, 19)]


def total_held_s(found):
    return sum(row.held_ns for gpu in found.gpus for row in gpu.processes) / SECOND


def stays_s(folder):
    result = CliRunner().invoke(cli, ["timeline", str(folder), "--format", "jsonl", "-o", "-"])
    events = map(json.loads, result.stdout.splitlines())
    return sum(event["duration_ns"] for event in events if event["kind"] == "stay") / SECOND


@pytest.mark.parametrize(("later_s", "length_s"), [(0, 20), (5, 25), (19, 39)])
def test_time_that_two_writers_recorded_counts_once(tmp_path, monkeypatch, later_s, length_s):
    write(tmp_path, Crowd(20).frames())
    share = total_held_s(gpuwitness.load(tmp_path)) / 20
    monkeypatch.setattr("fakes.cluster.WALL_NS", WALL_NS + later_s * SECOND)
    write(tmp_path, Crowd(20).frames())
    found = gpuwitness.load(tmp_path)
    assert total_held_s(found) == pytest.approx(share * length_s, abs=0.1) and not gaps_s(found)
    assert stays_s(tmp_path) == pytest.approx(total_held_s(found), abs=0.001)
    assert "history_overlap" in [note.code for note in found.notes]


@pytest.mark.parametrize("keeps_the_plain_file", [False, True])
@pytest.mark.parametrize("number", [0, 1, 3])
def test_a_compressed_file_is_read_and_counts_once(history, number, keeps_the_plain_file):
    whole, path = gpuwitness.load(history), segments_in(history)[number].path
    path.with_suffix(".gpuw.gz").write_bytes(gzip.compress(path.read_bytes()))
    if not keeps_the_plain_file:
        path.unlink()
    found = gpuwitness.load(history)
    assert held_s(found) == pytest.approx(held_s(whole), abs=0.01) and not found.reasons


@pytest.mark.parametrize("later_s", [-100, 100])
def test_a_series_that_cannot_be_read_is_a_named_gap(tmp_path, monkeypatch, later_s):
    write(tmp_path, Crowd(5).frames())
    (readable,) = segments_in(tmp_path)
    monkeypatch.setattr("fakes.cluster.WALL_NS", WALL_NS + later_s * SECOND)
    write(tmp_path, Crowd(5).frames())
    (path,) = (each.path for each in segments_in(tmp_path) if each != readable)
    path.write_bytes(b"lost")
    ((code, start_s, end_s),) = gaps_s(gpuwitness.load(tmp_path))
    assert code == "not_recorded" and start_s <= later_s < end_s
    assert path.name in report(tmp_path, "--by", "user").stderr
    assert not gpuwitness.load(tmp_path, start="14:00:02Z", end="14:00:04Z").reasons


def test_a_capture_that_is_not_its_own_is_named(history, originals):
    shutil.copy(originals[1], history / "run.gpuw")
    assert "run.gpuw" in gpuwitness.load(history).notes[-1].message


def test_a_gpu_that_a_restart_did_not_find_has_a_gap(tmp_path, monkeypatch):
    write(tmp_path, Crowd(5, gpus=2).frames())
    monkeypatch.setattr("fakes.cluster.WALL_NS", WALL_NS + 5 * SECOND)
    write(tmp_path, Crowd(5).frames())
    found = gpuwitness.load(tmp_path)
    stayed, lost = found.gpus
    assert not stayed.gaps and [(gap.code, gap.start_ns - WALL_NS) for gap in lost.gaps] == [
        ("not_recorded", 5 * SECOND)
    ]
    assert [lost.uuid in reason.message for reason in found.reasons] == [True]


def test_progress_runs_through_every_stretch(history):
    segments_in(history)[1].path.unlink()
    told = []
    report_of([history], progress=lambda path, fraction: told.append(fraction))
    assert told == sorted(told) and told[0] < 0.1 and told[-1] == 1 and len(set(told)) > 40


def test_a_time_of_day_is_the_latest(tmp_path, monkeypatch):
    write(tmp_path, Crowd(5).frames())
    monkeypatch.setattr("fakes.cluster.WALL_NS", later_ns := WALL_NS + 2 * 86400 * SECOND)
    write(tmp_path, Crowd(5).frames())
    assert gpuwitness.load(tmp_path, start="14:00Z", end="14:01Z").start_ns == later_ns
    assert gpuwitness.load(tmp_path, start="23:00Z", end="14:01Z").start_ns == later_ns - 15 * 3600 * SECOND
    with pytest.raises(GpuwitnessError, match="has nothing from"):
        gpuwitness.load(tmp_path, start="03:00Z", end="03:10Z")


def test_it_keeps_within_its_size_and_age_and_leaves_other_files_alone(tmp_path):
    write(tmp_path, Crowd(2).frames())
    (old,) = segments_in(tmp_path)
    (other := tmp_path / "mine.gpuw").touch()
    for path in (old.path, other):
        os.utime(path, (0, time.time() - 300))
    writer = HistoryWriter(tmp_path, Limits(200_000, 200 * SECOND), pytest.fail)
    for frame in Crowd(300, turns=80).frames():
        writer.feed(frame)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 200_000
        assert frame.sequence == 0 or not old.path.exists()
    writer.close()
    assert other.exists()
    found = gpuwitness.load(tmp_path)
    assert found.end_ns == WALL_NS + 300 * SECOND and found.start_ns > WALL_NS and not found.reasons


def test_it_stops_while_it_cannot_write_and_then_goes_on(tmp_path):
    usual, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def frames():
        for frame in Crowd(60).frames():
            is_full = 10 < (frame.t_ns - START_NS) / SECOND < 20
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]) if is_full else usual)
            yield frame

    try:
        stopped, resumed = write(tmp_path, frames())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        signal.signal(signal.SIGXFSZ, handler)
    assert "has stopped" in stopped and "again" in resumed
    ((code, start, end),) = gaps_s(gpuwitness.load(tmp_path))
    assert (code, start, end) == ("not_recorded", pytest.approx(10, abs=1), pytest.approx(40, abs=1))


def test_a_start_that_finds_no_gpu_leaves_no_file(tmp_path):
    write(tmp_path, (frame for frame in Crowd(3).frames() if frame.source == OBSERVER))
    assert not segments_in(tmp_path)


def test_one_writer_at_a_time(tmp_path):
    first = HistoryWriter(tmp_path, LIMITS, pytest.fail)
    with pytest.raises(GpuwitnessError, match="another gpuwitness"):
        HistoryWriter(tmp_path, LIMITS, pytest.fail)
    first.close()
    with pytest.raises(GpuwitnessError, match="holds no history"):
        gpuwitness.load(tmp_path)


def test_totals(history):
    rows = list(csv.DictReader(report(history, "--by", "job", "--csv").stdout.splitlines()))
    busy_s = {row["job"]: float(row["busy_seconds"]) for row in rows}
    assert busy_s == pytest.approx({"(none)": 0.6 * 70, "4217": 0.4 * 70}, rel=0.02)
    totals = json.loads(report(history, "--by", "pod", "--json").stdout)["totals"]
    assert (totals[1]["name"][:8], totals[1]["processes"]) == ("7c1e52aa", 10)
    lines = report(history, "--by", "user", "--from", "-10s").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["user", "ada", "bo", "cy", "root"]
    assert report(history, "--csv").exit_code == report(history, "--by=job", "--csv", "--json").exit_code == 2


def test_copy_load_is_not_a_process():
    capture = paths.ROOT / "tests" / "data" / "engines" / "tenth-beside-copier.format-1.gpuw"
    totals = json.loads(report(capture, "--by", "user", "--json").stdout)["totals"]
    assert {each["name"]: each["processes"] for each in totals} == {"(unknown)": 0, "root": 2}


def test_the_summary_says_what_its_seconds_count_from(history):
    lines = report(history, "--from", "2026-03-01T14:00:30Z").stdout.splitlines()
    assert lines[1] == "  Times are seconds since 2026-03-01 14:00:30 UTC"


def test_totals_do_not_count_a_gpu_twice(history):
    assert "count twice" in str(report(history, segments_in(history)[0].path, "--by", "user").exception)


def test_totals_of_one_gpu(tmp_path):
    write(tmp_path, Crowd(4, gpus=2, seats=1).frames())
    every, one = (
        json.loads(report(tmp_path, "--by=user", "--json", *options).stdout)["totals"][0]
        for options in ([], ["--gpu", 1])
    )
    assert (every["processes"], one["processes"]) == (2, 1) and every["held_ns"] == 2 * one["held_ns"]


def test_a_start_without_evidence_does_not_cost_the_totals_of_the_others(tmp_path, monkeypatch):
    def is_listing(record):
        return isinstance(record, Gpu) or getattr(record, "kind", None) == "census"

    write(tmp_path, Crowd(4, seats=1).frames())
    monkeypatch.setattr("fakes.cluster.WALL_NS", WALL_NS + 60 * SECOND)
    write(
        tmp_path,
        (
            frame
            if frame.source == OBSERVER
            else replace(frame, records=[*filter(is_listing, frame.records)])
            for frame in Crowd(4, seats=1).frames()
        ),
    )
    found = json.loads(report(tmp_path, "--by=user", "--json").stdout)
    assert found["evidence"] == "none" and found["reasons"]
    assert found["totals"][0]["busy_ns"] == pytest.approx(4 * SECOND, rel=0.02)
