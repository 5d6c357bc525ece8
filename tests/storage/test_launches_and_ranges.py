"""Launch times, ranges and ranks in profiles: synthetic ones, and real ones against plain SQL and JSON."""

import gzip
import json
import lzma
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal

import numpy as np
import pytest

from fakes import paths
from fakes.profiles import (
    NVTX_MARK,
    NVTX_PUSH_POP,
    NVTX_START_END,
    global_pid,
    span,
    trace,
    write_export,
)
from gpuwitness.evidence.activity import UNKNOWN_LAUNCH, Activities, ProcessRank, RangeMarks
from gpuwitness.pipelines.read.attach_profile import Placed, ProfiledCapture
from gpuwitness.storage import calls, formats, profile
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.nsys import export
from gpuwitness.units import SECOND
from tests.storage.test_public_profiles import samples

JOB, OTHER = global_pid(100), global_pid(200)


class Facts:
    """What some frames hold, with `shift_ns` added to each time."""

    def __init__(self, frames, shift_ns):
        self.launches, self.ranks, starts, ends, latest_ns = Counter(), [], {}, {}, {}
        for frame in frames:
            for record in frame.records:
                if isinstance(record, ProcessRank):
                    self.ranks.append((record.pid, record.rank))
                elif isinstance(record, Activities):
                    launches = record.launches_ns or bytes(len(record.starts_ns))
                    for start, launch in zip(column(record.starts_ns), column(launches), strict=True):
                        launch = None if launch == UNKNOWN_LAUNCH else launch + shift_ns
                        self.launches[record.pid, start + shift_ns, launch] += 1
                elif isinstance(record, RangeMarks):
                    wide = column(record.times_ns), column(record.range_ids)
                    narrow = column(record.name_indices, np.int32), column(record.threads, np.uint32)
                    for t_ns, number, name, thread in zip(*wide, *narrow, strict=True):
                        assert latest_ns.get(frame.source, 0) <= t_ns <= frame.t_ns
                        marks, key = ends if name < 0 else starts, (record.pid, number)
                        assert key not in marks
                        marks[key] = t_ns + shift_ns, thread, None if name < 0 else record.names[name]
            latest_ns[frame.source] = frame.t_ns
        assert ends.keys() <= starts.keys()
        self.ranges = Counter(
            (key[0], thread, name, t_ns, ends[key][0] if key in ends else None)
            for key, (t_ns, thread, name) in starts.items()
        )


def column(packed, kind=np.int64):
    return np.frombuffer(packed, kind).tolist()


def facts_of(path):
    """On the file's own clock."""
    with formats.opened(path) as source:
        return Facts(source.frames(), source.unix_span_ns[0] - source.recording.epoch_ns - profile.START_NS)


def written(tmp_path, text):
    (tmp_path / "trace.json").write_text(text)
    return tmp_path / "trace.json"


def test_an_exports_work_is_launched_when_its_own_processs_call_returns(tmp_path):
    path = write_export(
        tmp_path / "x",
        calls=[(1, 10, JOB, 1), (1, 15, OTHER, 1), (20, 900, JOB, 2), (31, 35, JOB, 3), (30, 40, JOB, 3)],
        launched_kernels=[
            (100, 110, 0, JOB, 1, 1),
            (200, 210, 0, OTHER, 1, 1),
            (300, 310, 0, JOB, 1, 2),
            (400, 410, 0, OTHER, 1, 2),
            (500, 510, 0, JOB, 1, None),
        ],
        launched_graphs=[(600, 610, 0, JOB, 1, 3)],
    )
    expected = [(100, 100, 10), (200, 200, 15), (100, 300, 300), (200, 400, None), (100, 500, None)]
    assert facts_of(path).launches == Counter([*expected, (100, 600, 40)])


def test_calls_and_ranges_are_found_in_any_piece_of_a_large_export(tmp_path, monkeypatch):
    for module in (export, profile):
        monkeypatch.setattr(module, "CHUNK_ROWS", 16)
    monkeypatch.setattr(calls, "_MOST_BYTES_IN_MEMORY", 64)
    numbers = [1 + n * 77 % 200 for n in range(200)]
    path = write_export(
        tmp_path / "x",
        calls=[(10 * n, 10 * n + 3, JOB, n) for n in numbers],
        launched_kernels=[(5000 + n, 5001 + n, 0, JOB, 1, n) for n in range(1, 201)],
        ranges=[(n, 6000 - n, NVTX_PUSH_POP, JOB | 7, f"step {n}", None) for n in numbers],
    )
    facts = facts_of(path)
    assert facts.launches == Counter((100, 5000 + n, 10 * n + 3) for n in numbers)
    assert facts.ranges == Counter((100, 7, f"step {n}", n, 6000 - n) for n in numbers)


def test_an_export_has_both_kinds_of_range_and_registered_strings(tmp_path):
    rows = [
        (-50, 20, NVTX_PUSH_POP, JOB | 7, "open before", None),
        (-50, -20, NVTX_PUSH_POP, JOB | 7, "over before", None),
        (30, 90, NVTX_START_END, JOB | 8, None, 2),
        (40, None, NVTX_PUSH_POP, OTHER | 9, "never ended", None),
        (50, None, NVTX_MARK, JOB | 7, "a mark", None),
        (60, 60, NVTX_PUSH_POP, JOB | 7, None, None),
    ]
    facts = facts_of(write_export(tmp_path / "x", ranges=rows, kernels=[(10, 20, 0, JOB, 1)]))
    expected = [(100, 7, "open before", 0, 20), (100, 8, "multiply", 30, 90), (100, 7, "", 60, 60)]
    assert facts.ranges == Counter([*expected, (200, 9, "never ended", 40, None)])


STEP = [
    span("user_annotation", "step", 5, 100, 100),
    span("gpu_user_annotation", "step", 50, 20),
    span("cuda_runtime", "cudaGraphLaunch", 10, 2.5, 100, correlation=1),
    span("kernel", "add", 50, 5, correlation=1),
    span("kernel", "add", 60, 5, correlation=1),
    span("gpu_memcpy", "Memcpy HtoD", 70, 5, correlation=2),
    span("cuda_driver", "cuMemcpy", 20, 60, 100, correlation=2, stream="0x0"),
    span("kernel", "add", 90, 5, correlation=3),
]


@pytest.mark.parametrize("name", ["step", 'step "warm"'])
def test_a_trace_has_launches_annotations_and_its_rank(tmp_path, name):
    text = trace(STEP, distributedInfo={"rank": 3}).replace('"step"', f'"{name}"')
    facts = facts_of(written(tmp_path, text))
    expected = [(100, 50_000, 12_500), (100, 60_000, 12_500), (100, 70_000, 70_000), (100, 90_000, None)]
    assert facts.launches == Counter(expected)
    assert (facts.ranges, facts.ranks) == ({(100, 7, name, 5000, 105_000): 1}, [(100, 3)])


def test_a_call_or_an_annotation_without_a_time_is_left_out(tmp_path):
    broken = [
        span("cuda_runtime", "cudaLaunchKernel", 80, None, 100, correlation=3),
        span("user_annotation", "no length", 6, None, 100),
        span("user_annotation", "backwards", 7, -1, 100),
    ]
    whole, facts = (facts_of(written(tmp_path, trace(events))) for events in (STEP, STEP + broken))
    assert (facts.launches, facts.ranges) == (whole.launches, whole.ranges)


def test_a_trace_of_two_processes_does_not_mix_their_calls(tmp_path):
    facts = facts_of(written(tmp_path, trace([*STEP, span("cuda_runtime", "cudaLaunchKernel", 1, 1, 200)])))
    assert {launch for _, _, launch in facts.launches} == {None} and not facts.ranges


def test_attached_traces_move_to_the_captures_clock_and_keep_their_ranges_apart(tmp_path):
    path = written(tmp_path, trace(STEP, distributedInfo={"rank": 3}))
    with CaptureReader(paths.DATA / "kernels" / "profiled.gpuw") as capture, formats.opened(path) as source:
        starts_ns = [capture.span_ns()[0] + n * SECOND for n in (1, 2)]
        placed = [Placed(source, 100, "GPU-0", t_ns, t_ns + 100_000) for t_ns in starts_ns]
        facts = Facts(ProfiledCapture(capture, placed).frames(), 5000 - starts_ns[0])
    assert facts.ranges == Counter((100, 7, "step", t + 5000, t + 105_000) for t in (0, SECOND))
    assert facts.launches[100, SECOND + 50_000, SECOND + 12_500] == facts.launches[100, 90_000, None] == 1
    assert set(facts.ranks) == {(100, 3)}


@pytest.mark.parametrize(("path", "_"), samples("nsys"))
def test_a_real_export_matches_plain_sql(path, _, tmp_path):
    (tmp_path / "x").write_bytes(lzma.decompress(path.read_bytes()))
    with closing(sqlite3.connect(tmp_path / "x")) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}

        def rows(table, columns, rest=""):
            return db.execute(f"SELECT {columns} FROM {table} {rest}").fetchall() if table in tables else []

        kind, pid = "CUPTI_ACTIVITY_KIND_{}".format, "{} / 0x1000000 % 0x1000000".format
        returns = rows(kind("RUNTIME"), f"{pid('globalTid')}, correlationId, max(end)", "GROUP BY 1, 2")
        returned = {(process, call): end for process, call, end in returns}
        columns = f"{pid('globalPid')}, correlationId, start"
        work = [row for table in ("KERNEL", "GRAPH_TRACE", "MEMSET") for row in rows(kind(table), columns)]
        work += rows(kind("MEMCPY"), columns, "WHERE copyKind NOT IN (11, 12, 13)")
        ranges = rows(
            "NVTX_EVENTS",
            f"{pid('globalTid')}, globalTid % 0x1000000, ifnull(text, value), start, end",
            "LEFT JOIN StringIds ON textId = id WHERE eventType IN (59, 60)",
        )
    facts = facts_of(tmp_path / "x")
    assert facts.ranges == Counter(ranges)
    assert facts.launches == Counter(
        (process, start, min(start, returned[process, call]) if (process, call) in returned else None)
        for process, call, start in work
    )


@pytest.mark.parametrize(("path", "expected"), samples("kineto"))
def test_a_real_trace_matches_plain_json(path, expected):
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    events = [each for each in json.loads(text, parse_float=Decimal)["traceEvents"] if each["ph"] == "X"]

    def spans(*categories):
        these = (each for each in events if each.get("cat", "").lower() in categories)
        return [(each, int(each["ts"] * 1000), int((each["ts"] + each["dur"]) * 1000)) for each in these]

    returned = {
        e["args"]["correlation"]: end for e, _, end in spans("runtime", "cuda_runtime", "cuda_driver")
    }
    work = spans("kernel", "memcpy", "memset", "gpu_memcpy", "gpu_memset")
    facts = facts_of(path)
    assert facts.ranges == Counter((e["pid"], e["tid"], e["name"], *t) for e, *t in spans("user_annotation"))
    assert facts.launches == Counter(
        (expected["host_pids"][0], start, min(start, returned[call]) if call in returned else None)
        for call, start in ((event["args"]["correlation"], start) for event, start, _ in work)
    )
    assert [rank for _, rank in facts.ranks] == ([] if expected["rank"] is None else [expected["rank"]])
