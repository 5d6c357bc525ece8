import os
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest

from fakes import replay
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.errors import CaptureError
from gpuwitness.evidence.stream import Decoder, StreamError, encode
from gpuwitness.storage.capture import writer
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import SECOND
from tests.support.recordings import codes, frames, recording, report_of
from tests.support.timelines import captured


def read(path, **period):
    with CaptureReader(path) as capture:
        return list(capture.frames(**period))


def test_round_trip_in_one_file_whatever_its_name(tmp_path):
    path = captured(tmp_path / "é #1?.gpuw", frames("three-way"))
    assert read(path) == list(frames("three-way"))
    assert os.listdir(tmp_path) == [path.name]


def test_stream_can_be_split_anywhere():
    decoder, data = Decoder(), b"".join(map(encode, frames("solo-30")))
    pieces = (data[start : start + 7] for start in range(0, len(data), 7))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == list(frames("solo-30"))


@pytest.mark.parametrize("data", [b"\xff\xff\xff\xff", b"\x01\0\0\0\xc1", b"\x01\0\0\0\x90"])
def test_stream_refuses_what_is_not_evidence(data):
    with pytest.raises(StreamError):
        Decoder().feed(data)


def test_reader_can_start_at_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY_NS", 5 * SECOND)
    stream = list(replay.frames(recording("hit-and-run") | {"job_pids": []}))
    from_ns = stream[0].t_ns + 13 * SECOND
    late = read(captured(tmp_path / "c", stream), from_ns=from_ns)
    assert len(late) < 0.7 * len(stream)
    (whole,), (joined,) = (
        build_report(Analysis.of(s, Totals(from_ns))).gpus[0].processes for s in (stream, late)
    )
    assert (joined.pid, joined.start_ticks) == (whole.pid, whole.start_ticks)
    assert (joined.held_ns, joined.busy_ns) == pytest.approx((whole.held_ns, whole.busy_ns), rel=0.002)


def test_job_read_from_a_checkpoint_is_never_exclusive(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY_NS", 5 * SECOND)
    stream = frames("hit-and-run")
    assert (
        report_of(read(captured(tmp_path / "c", stream), from_ns=stream[-1].t_ns - 5 * SECOND)).verdict
        == "unqualified"
    )


def test_file_that_was_cut_short_opens_and_says_so(tmp_path):
    path = captured(tmp_path / "c", frames("mix-07"))
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert "capture_cut_off" in codes(report_of(read(path)))


def test_writer_killed_inside_a_commit(tmp_path):
    path, copy = captured(tmp_path / "c", frames("solo-30")), tmp_path / "copy"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA cache_size = 1")  # so that the unfinished commit reaches the file
        db.execute("UPDATE chunks SET frames = randomblob(100000)")
        shutil.copy(path, copy)
        shutil.copy(f"{path}-journal", f"{copy}-journal")
    before = copy.read_bytes()
    assert read(copy) == list(frames("solo-30"))
    assert copy.read_bytes() == before


def test_reader_that_holds_the_lock_costs_no_evidence_and_no_work(tmp_path, monkeypatch):
    capture, stream, packed = CaptureWriter(tmp_path / "c"), frames("solo-30"), []
    for frame in stream[:20]:
        capture.feed(frame)
    monkeypatch.setattr(zlib, "compress", lambda data, real=zlib.compress: packed.append(1) or real(data))
    with closing(sqlite3.connect(capture.path)) as db:
        db.executescript("BEGIN; SELECT * FROM chunks")
        for frame in stream[20:]:
            capture.feed(frame)
    capture.close()
    assert read(capture.path) == list(stream) and len(packed) == 1


def test_unreadable_input_is_named(tmp_path):
    with closing(sqlite3.connect(captured(tmp_path / "newer", frames("solo-30")))) as db:
        db.execute("PRAGMA user_version = 99")
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("hello")
    (tmp_path / "stump").write_bytes(captured(tmp_path / "whole", frames("solo-30")).read_bytes()[:200])
    causes = {
        "newer": "format 99",
        "empty": "is empty",
        "text": "not a gpuwitness",
        "stump": "damaged",
        "gone": "No such",
        ".": "directory",
    }
    for name, cause in causes.items():
        with pytest.raises(CaptureError, match=cause):
            read(tmp_path / name)


def test_only_a_capture_is_replaced(tmp_path):
    (script := tmp_path / "train.py").write_text("precious")
    with pytest.raises(CaptureError, match="not a capture"):
        CaptureWriter(script)
    assert script.read_text() == "precious"
    captured(tmp_path / "c", frames("mix-07"))
    assert read(captured(tmp_path / "c", frames("solo-30"))) == list(frames("solo-30"))
