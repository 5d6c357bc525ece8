"""The Unified Memory summary and its findings. Evidence is synthetic unless a test says that it is real."""

import json
import lzma
import random
from collections import Counter

import click
import msgspec
import pytest
from click.testing import CliRunner

from fakes import paths
from fakes.uvm import UUID, recording
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.measure.unified_memory import by_kernel
from gpuwitness.analysis.measure.unified_memory import totals as totals
from gpuwitness.analysis.measure.unified_memory.by_address import BLOCK, PAGE, Allowance
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.summary.memory.sums import merge_summaries
from gpuwitness.cli import cli
from gpuwitness.evidence.activity import Activities, Activity, Operation
from gpuwitness.evidence.coverage import SourceFailed
from gpuwitness.evidence.memory import (
    MEMORY_KINDS,
    Cause,
    CpuFaults,
    Direction,
    GpuFaults,
    MemoryCoverage,
    MemoryGap,
    MemoryUnavailable,
    Migrations,
)
from gpuwitness.evidence.stream import Frame
from gpuwitness.report.memory import bytes_moved
from gpuwitness.sources.faults import events
from gpuwitness.views import memory as view

SAMPLES = paths.SAMPLES / "nsys"
MIB, BASE = 1 << 20, 0x7F00_0000_0000
EVERYTHING = MemoryCoverage(MEMORY_KINDS)
IN, OUT = (Direction.HtoD, Cause.PAGE_FAULT), (Direction.DtoH, Cause.PAGE_FAULT)
EVICT, PREFETCH = (Direction.DtoH, Cause.EVICTION), (Direction.HtoD, Cause.USER_PREFETCH)


def summary(*records, totals=None):
    return build_report(Analysis.of([Frame("faults", 0, 0, list(records), last=True)], totals)).unified_memory


def move(t_ns, kind, offset=0, size=4 * MIB, pid=1):
    return Migrations.pack(pid, UUID, [t_ns], [1000], [BASE + offset], [size], [kind[0]], [kind[1]])


def story(*kinds):
    """The same 4 MiB move in these ways, one after the other."""
    return [move(1000 * n, kind) for n, kind in enumerate(kinds)]


def faults(times_ns, pid=1, count=1):
    rows = len(times_ns)
    return GpuFaults.pack(pid, UUID, times_ns, [BASE] * rows, [count] * rows, [2] * rows)


def codes(memory):
    return [finding.code for finding in memory.findings]


def text(memory):
    return " ".join(click.unstyle(" ".join(sum(view.blocks(memory, 0, 100), []))).split())  # noqa: RUF017


def test_the_real_recording_of_16_mib_there_and_back():
    entries, counters = recording()
    memory = summary(EVERYTHING, *events.decode(entries, 710, {1: UUID}, 0))
    assert (memory.cpu_faults, memory.gpu_faults.total) == (counters["cpu_faults"], counters["gpu_faults"])
    assert bytes_moved(memory.migrations, "HtoD") == bytes_moved(memory.migrations, "DtoH") == 16 * MIB
    assert all(1e9 < row.bytes_per_second < 64e9 for row in memory.migrations)  # PCIe 5
    assert (memory.reuse.round_trip_bytes, memory.reuse.moved_again_bytes) == (16 * MIB, 0)
    assert [(each.address, each.size_bytes) for each in memory.hottest_ranges] == [
        ("0x7f55e0000000", 16 * MIB)
    ]
    assert sum(step.to_gpu_bytes for step in memory.course) == 16 * MIB
    assert codes(memory) == ["first_touch"]


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ([PREFETCH], []),
        ([IN], ["first_touch"]),
        ([PREFETCH, EVICT], ["oversubscription", "no_cpu_faults"]),
        ([EVICT, IN], ["oversubscription", "thrashing", "no_cpu_faults"]),
        ([PREFETCH, EVICT, IN], ["oversubscription", "thrashing", "no_cpu_faults"]),
        ([PREFETCH, OUT, IN], ["first_touch"]),
        ([IN, OUT, IN, OUT], ["ping_pong", "first_touch"]),
        ([PREFETCH, (Direction.DtoH, Cause.USER_PREFETCH)] * 3, []),
    ],
)
def test_findings_follow_the_story_of_the_pages(kinds, expected):
    assert codes(summary(EVERYTHING, *story(*kinds))) == expected


def test_reuse_matches_a_count_page_by_page_in_any_order():
    chance, moves, visits = random.Random(1), [], Counter()
    for _ in range(100):
        kind, first, pages = (
            chance.choice([IN, OUT, EVICT]),
            chance.randrange(7_000),
            chance.randrange(1, 700),
        )
        moves.append(move(chance.randrange(10**10), kind, first * PAGE, pages * PAGE))
        visits.update((page, kind[0]) for page in range(first, first + pages))
    memory, ways = summary(EVERYTHING, *moves), Counter(page for page, _ in visits)
    assert memory.reuse.distinct_bytes == PAGE * len(ways)
    assert memory.reuse.round_trip_bytes == PAGE * list(ways.values()).count(2)
    assert memory.reuse.moved_again_bytes == PAGE * (visits.total() - len(visits))
    assert sum(step.to_gpu_bytes + step.to_host_bytes for step in memory.course) == PAGE * visits.total()
    assert summary(EVERYTHING, *reversed(moves)) == memory


def test_a_gpu_on_which_a_late_tracker_saw_no_faults_has_an_unknown_number():
    (process,) = summary(EVERYTHING, MemoryGap("attached_late", 1), move(0, PREFETCH)).processes
    assert (process.gpu_faults, process.gpus[0].gpu_faults) == (None, None)


def test_traffic_without_an_address_or_beyond_what_is_kept_still_counts(monkeypatch):
    monkeypatch.setattr(totals, "Allowance", lambda: Allowance(blocks=7))
    memory = summary(EVERYTHING, move(0, IN, -BASE), move(0, IN, size=10 * BLOCK))
    assert bytes_moved(memory.migrations) == 12 * BLOCK
    assert memory.reuse.unplaced_bytes == 5 * BLOCK
    assert "leaves out 10 MiB" in text(memory)


def test_absurd_numbers_in_a_damaged_file_still_give_a_summary():
    chance = random.Random(2)
    wide = [chance.randbytes(8 * 500) for _ in range(4)]
    wide[3] = wide[3][: 8 * 250] + MIB.to_bytes(8, "little") * 250
    moves = Migrations(1, UUID, *wide, bytes(500), chance.randbytes(500))
    noise = GpuFaults(1, None, *wide[:2], chance.randbytes(4 * 500), chance.randbytes(500))
    assert "By process" in text(summary(EVERYTHING, moves, noise, CpuFaults(1, *wide[1:3])))


def test_a_count_is_a_number_or_none_occurred_or_not_collected():
    refusal = MemoryUnavailable(("gpu_faults",), "nobody asked", "Add --the-flag.")
    memory = summary(MemoryCoverage(("cpu_faults", "migrations")), refusal, *story(IN))
    assert (memory.cpu_faults, memory.gpu_faults, memory.exact) == (0, None, True)
    assert "GPU faults: not collected CPU faults: none occurred Migrations: 4 MiB" in text(memory)
    assert "nobody asked. [not_collected] Add --the-flag." in text(memory)
    assert memory.course[0].gpu_faults is memory.hottest_ranges[0].gpu_faults is None
    assert summary() is None


def test_one_refused_process_makes_lower_bounds_of_numbers_and_unknowns_of_zeros():
    memory = summary(EVERYTHING, MemoryUnavailable(MEMORY_KINDS, "denied", "Ask.", pid=2), faults([5]))
    assert (memory.gpu_faults.total, memory.cpu_faults, memory.migrations_collected) == (1, None, False)
    assert "GPU faults: at least 1" in text(memory) and "Not collected for pid 2: denied" in text(memory)


@pytest.mark.parametrize("ending", [[], [Frame("observer", 0, 1, [SourceFailed("faults", "crashed")])]])
def test_a_source_that_broke_off_does_not_say_that_none_occurred(ending):
    memory = build_report(Analysis.of([Frame("faults", 0, 0, [EVERYTHING]), *ending])).unified_memory
    assert (memory.cpu_faults, memory.gpu_faults, memory.exact) == (None, None, False)
    assert [gap.code for gap in memory.gaps] == ["tracker_failed"]


def test_only_the_period_counts():
    cpu = CpuFaults.pack(1, [999, 1000, 2000], [BASE] * 3)
    memory = summary(EVERYTHING, cpu, faults([0]), *story(IN, OUT, IN), totals=Totals(1000, 2000))
    assert (memory.cpu_faults, memory.gpu_faults.total) == (1, 0)
    assert [(row.direction, row.bytes) for row in memory.migrations] == [("DtoH", 4 * MIB)]


LAUNCHES = Activities.pack(
    UUID,
    1,
    [
        Activity(Operation.KERNEL, 100, 100, "a\x1b[2J"),
        Activity(Operation.KERNEL, 300, 100, "b"),
        Activity(Operation.KERNEL, 500, 100, "b"),
        Activity(Operation.COPY, 0, 1000, "copy"),
    ],
)


def test_faults_fall_in_their_own_process_s_kernels():
    records = EVERYTHING, LAUNCHES, faults([150, 250, 310, 320], count=5), faults([550], pid=2)
    memory = summary(*records)
    assert [msgspec.structs.astuple(each)[1:] for each in memory.kernels] == [(10, 1, 100), (5, 1, 100)]
    assert summary(*reversed(records)).kernels == memory.kernels
    assert "a\\x1b[2J" in text(memory)


def test_kernels_that_could_not_wait_for_their_faults_are_called_approximate(monkeypatch):
    monkeypatch.setattr(by_kernel, "_MOST_WAITING", 2)
    assert summary(EVERYTHING, faults([310]), LAUNCHES).gaps == []
    assert [gap.code for gap in summary(EVERYTHING, LAUNCHES, faults([310])).gaps] == ["kernels_approximate"]


def test_merged_files_add_up_as_one_would():
    first, second = [*story(EVICT, IN), faults([1])], [move(10**9, OUT, pid=2), faults([2, 3], pid=2)]
    merged = merge_summaries([summary(EVERYTHING, *first), summary(EVERYTHING, *second)])
    assert merged == summary(EVERYTHING, *first, *second)


def test_a_file_that_says_nothing_makes_a_merge_inexact():
    merged = merge_summaries([summary(EVERYTHING, faults([1])), None])
    assert (merged.gpu_faults.total, merged.cpu_faults, merged.exact) == (1, None, False)
    assert merge_summaries([None, None]) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("um_gpu_faults_evictions", ["oversubscription", "thrashing", "first_touch", "no_cpu_faults"]),
        ("um_cpu_faults", ["first_touch"]),
        ("um_swapped_device_ids", ["ping_pong"]),
        ("um_no_enum_tables", []),
    ],
)
def test_findings_in_real_exports(tmp_path, name, expected):
    if not (sample := SAMPLES / f"{name}.sqlite.xz").exists():
        pytest.skip(f"{sample.name} is not ours to distribute, and is not beside the repository")
    (path := tmp_path / "export.sqlite").write_bytes(lzma.decompress(sample.read_bytes()))
    memory = json.loads(CliRunner().invoke(cli, ["report", "--json", str(path)]).stdout)["unified_memory"]
    assert [finding["code"] for finding in memory["findings"]] == expected
    assert [bool(process["pid"]) for process in memory["processes"]] == [True]
