"""Synthetic runs in which one check alone stands between them and `exclusive`."""

import pytest
from msgspec.structs import replace

from fakes.driver import UUID
from fakes.synthetic import (
    ALONE,
    JOB,
    JOB_LISTED,
    OTHER,
    START_NS,
    THERE_ALL_ALONG,
    frames,
    recording,
    visited_by,
)
from gpuwitness.evidence.activity import Activities, Activity, ActivityCoverage, Operation
from gpuwitness.evidence.coverage import SourceFailed
from gpuwitness.evidence.engine import HIDDEN_PID
from gpuwitness.evidence.job import JobEnd
from gpuwitness.evidence.stream import OBSERVER
from gpuwitness.units import MS
from tests.support.recordings import changed, codes, report_of


def with_pause(raw, from_ms, to_ms):
    raw["polls"] = [p for p in raw["polls"] if not from_ms < (p["t_ns"] - START_NS) / MS < to_ms]
    return frames(raw)


def with_records(stream, *records):
    """In the observer's last frame."""
    at = max(n for n, frame in enumerate(stream) if frame.source == OBSERVER)
    return [*stream[:at], replace(stream[at], records=[*records, *stream[at].records]), *stream[at + 1 :]]


def test_no_gpu_and_why():
    stream = [frame for frame in frames(recording(ALONE, [JOB_LISTED])) if frame.source == OBSERVER]
    assert codes(report_of(stream)) == {"no_gpu"}
    assert codes(report_of(with_records(stream, SourceFailed("nvml", "crashed")))) == {
        "no_gpu",
        "source_failed",
    }


@pytest.mark.parametrize(
    ("to_ms", "strict", "expected"),
    [(1000, False, set()), (1000, True, {"census_incomplete"}), (2700, False, {"census_late"})],
)
def test_a_pause_of_the_process_list(to_ms, strict, expected):
    assert codes(report_of(with_pause(recording(ALONE, [JOB_LISTED]), 600, to_ms), strict=strict)) == expected


@pytest.mark.parametrize(("visit_ms", "expected"), [(1050, {"census_late"}), (2000, set())])
def test_a_short_pause_can_hide_a_process_behind_the_display(visit_ms, expected):
    stays, holders = visited_by(HIDDEN_PID, visit_ms, 5), [JOB_LISTED, (OTHER, "graphics", 0, None)]
    assert codes(report_of(with_pause(recording(stays, holders, root=False), 1010, 1190))) == expected


def test_kernels_that_nothing_else_saw():
    kernel = Activity(Operation.KERNEL, START_NS + 500 * MS, MS, "kernel", 7)
    stream = frames(recording([], [(JOB, "graphics", 150, 2850)]))
    stream = with_records(stream, ActivityCoverage(), Activities.pack(UUID, JOB, [kernel]))
    assert codes(report_of(stream)) == {"kernels_only"}


def test_an_existing_context_and_nobody_known_to_hold_the_engine():
    raw = recording([(JOB, 1000, None)], [(JOB, "compute", 0, None), THERE_ALL_ALONG])
    (reason,) = report_of(frames(raw)).reasons
    assert (reason.code, "cannot tell who was running" in reason.message) == ("resident_unproven", True)


def test_a_pid_of_the_job_that_computes_after_it_has_left_the_list():
    stays = [(JOB, 200, 1500), (JOB, 1700, 1702), (JOB + 1, 1800, 2800)]
    holders = [(JOB, "compute", 150, 1550), (JOB + 1, "compute", 1750, 2850)]
    assert codes(report_of(frames(recording(stays, holders, job=(JOB, JOB + 1))))) == {"pid_reused"}


@pytest.mark.parametrize(("last_ms", "expected"), [(900, set()), (1150, {"pid_reused"})])
def test_more_pids_at_work_than_remain_of_the_processes_that_came_together(last_ms, expected):
    stays = [(7001, 200, 300), (7002, 301, 800), (7001, last_ms, last_ms + 50), (7002, 1250, 2800)]
    holders = [(3, "compute", 150, 1000), (4, "compute", 150, 2850)]
    assert codes(report_of(frames(recording(stays, holders, job=(3, 4), host=False)))) == expected


def test_a_descendant_that_outlives_the_command():
    stream = frames(
        recording([(JOB, 200, 1000), (JOB, 1000.1, None)], [(JOB, "compute", 150, None)]),
        job_was_running=True,
    )
    assert codes(report_of(stream)) == set()
    assert codes(report_of(changed(stream, JobEnd, lambda end: replace(end, status=0)))) == {
        "descendant_remains"
    }


def test_a_match_by_count_is_noted():
    report = report_of(
        frames(recording([(7001, 200, 2800)], [(3, "compute", 150, 2850)], job=(3,), host=False))
    )
    assert (report.verdict, [note.code for note in report.notes]) == ("exclusive", ["matched_by_count"])
