"""What has been released keeps working: stored captures, and the names that the user docs show."""

import json
import sqlite3
import zlib
from collections import Counter
from contextlib import closing

import msgspec
import pytest
from msgspec.inspect import type_info

import gpuwitness
from gpuwitness.evidence.checkpoint import Checkpoint
from gpuwitness.evidence.stream import AnyRecord, Decoder
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.history.segments import segments_in
from tests.contracts import public
from tests.support import recordings

KEPT = json.loads((public.FOLDER / "captures.json").read_text())


def records_in(path):
    """How many of each type."""
    if path.is_dir():
        return sum((records_in(segment.path) for segment in segments_in(path)), Counter())
    with CaptureReader(path) as capture:
        return Counter(r.__struct_config__.tag for frame in capture.frames() for r in frame.records)


@pytest.mark.parametrize("name", KEPT)
def test_a_capture_opens_whole_and_keeps_its_verdict(name):
    path, then = public.FOLDER / name, KEPT[name]
    assert sum(records_in(path).values()) == then["records"]
    report = gpuwitness.load(path)
    assert report.verdict == then["verdict"]
    assert recordings.codes(report) >= set(then["reasons"])
    assert [row.pid for row in recordings.rows(report, "job")] == then["job"]


@pytest.mark.parametrize("name", [name for name in KEPT if name.endswith(".gpuw")])
def test_no_stored_field_is_dropped_and_a_checkpoint_knows_each_record(name):
    """Decoding passes over a field that it does not know, as it would over one that had been renamed."""
    with closing(sqlite3.connect(f"file:{public.FOLDER / name}?mode=ro", uri=True)) as db:
        data = b"".join(
            zlib.decompress(chunk) for (chunk,) in db.execute("SELECT frames FROM chunks ORDER BY rowid")
        )
    at, checkpoint = 0, Checkpoint()
    for frame in Decoder().feed(data):
        length = int.from_bytes(data[at : at + 4], "little")
        stored = msgspec.msgpack.decode(data[at + 4 : (at := at + 4 + length)])[3]
        assert [set(record) for record in stored] == [
            set(msgspec.to_builtins(record)) for record in frame.records
        ]
        checkpoint.feed(frame)


def test_a_history_is_read_from_a_checkpoint_and_across_its_files():
    (gpu,) = gpuwitness.load(public.FOLDER / "history", start="32s", end="38s").gpus
    held_s = {row.pid: row.held_ns / 1e9 for row in gpu.processes}
    assert held_s == pytest.approx({1000: 4, 1003: 2}, abs=0.05)
    assert not gpu.gaps and all(row.name for row in gpu.processes)


def test_the_captures_hold_every_type_of_record():
    lacking = {each.tag for each in type_info(AnyRecord).types}.difference(
        *(records_in(public.FOLDER / name) for name in KEPT)
    )
    assert not lacking, f"Add a capture with these to {public.FOLDER}, and enter it in captures.json."


@pytest.fixture(scope="module")
def found():
    return public.found()


def test_nothing_public_has_gone(found):
    if gone := sorted(public.listed() - found):
        pytest.fail("\n".join(["Users rely on these. Bring them back, beside what replaces them:", *gone]))


def test_all_that_the_docs_show_is_listed(found):
    if new := sorted(filter(public.is_documented, found - public.listed())):
        advice = "If these new names are to last, list them with `./dev python -m tests.contracts.public`:"
        pytest.fail("\n".join([advice, *new]))
