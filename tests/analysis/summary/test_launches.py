"""Each kernel's medians, by launch configuration."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from fakes import paths, profiles
from gpuwitness.analysis.measure.kernels.launch_times import MOST_CONFIGURATIONS
from gpuwitness.evidence.activity import Activities, Operation
from gpuwitness.evidence.engine import Switches
from gpuwitness.storage.capture.reader import CaptureReader
from tests.support import recordings
from tests.support.reports import printed, reported

DATA = paths.DATA / "kernels"


def longest(*arguments):
    rows = reported(*arguments)["gpus"][0]["processes"]
    return next(row["activity"] for row in rows if row["activity"])["kernels"][0]


def synthetic_trace(folder, launches):
    events = [
        profiles.span("kernel", "k", 1000 * (n + 1), length_us, grid=grid, block=[32, 4, 2])
        for n, (grid, length_us) in enumerate(launches)
    ]
    (path := folder / "trace.json").write_text(profiles.trace(events))
    return path


def test_the_clean_median_beside_a_full_load_is_the_time_alone():
    with CaptureReader(DATA / "long-kernel-alone.gpuw") as capture:
        batches = [r for frame in capture.frames() for r in frame.records if isinstance(r, Activities)]
    assert {operation for batch in batches for operation in batch.operations} == {Operation.KERNEL}
    alone_ns = np.median(np.frombuffer(b"".join(batch.durations_ns for batch in batches), np.int64))
    kernel = longest(path := DATA / "long-kernel-beside-matmul0.gpuw")
    assert kernel["clean_median_ns"] == pytest.approx(alone_ns, rel=0.001)
    assert kernel["clean_p25_ns"] < kernel["clean_median_ns"] < kernel["clean_p75_ns"] < kernel["median_ns"]
    assert kernel["clean_count"] == kernel["count"] - kernel["preemptions"] == 202
    assert [(each["grid"], each["count"]) for each in kernel["configurations"]] == [(None, 406)]
    assert "2.62 ms       1.44 ms" in printed(path)


def test_no_launch_is_clean_by_a_trace_that_stalled():
    with CaptureReader(DATA / "long-kernel-beside-matmul0.gpuw") as capture:
        frames = list(capture.frames())
    last = [n for n, frame in enumerate(frames) if any(isinstance(r, Activities) for r in frame.records)][2]
    frames[last:] = (
        replace(frame, records=[r for r in frame.records if not isinstance(r, Switches)])
        for frame in frames[last:]
    )
    report = recordings.report_of(frames)
    kernel = recordings.rows(report, "job")[0].activity.kernels[0]
    assert "trace_stalled" in recordings.codes(report)
    assert (kernel.count, kernel.clean_count, kernel.clean_median_ns) == (406, None, None)


def test_a_short_warm_up_does_not_stand_for_the_preempted_launches():
    kernel = longest(path := DATA / "beside-nsys.sqlite.gz")
    assert (kernel["clean_count"], kernel["preempted_were_longer"]) == (1, True)
    assert [(each["grid"], each["block"]) for each in kernel["configurations"]] == [([1, 1, 1], [1, 1, 1])]
    assert re.search(r"clean median.*\n +101 .* ms +\? ", printed(path))


def test_configurations_are_kept_apart_and_without_a_trace_nothing_is_clean(tmp_path):
    path = synthetic_trace(tmp_path, [([70_000, 2, 3], 100), ([1, 1, 1], 5), ([1, 1, 1], 5)] * 3)
    kernel = longest(path)
    found = [(c["grid"], c["block"], c["count"], c["median_ns"]) for c in kernel["configurations"]]
    assert found == [([70_000, 2, 3], [32, 4, 2], 3, 100_000), ([1, 1, 1], [32, 4, 2], 6, 5000)]
    assert (kernel["median_ns"], kernel["clean_count"], kernel["clean_median_ns"]) == (5000, None, None)
    assert "  median" in printed(path)


@pytest.mark.parametrize("grid", [None, "big", [1, 2], [0, 0, 0], [1, 1 << 16, 1], [10**30, 1, 1]], ids=str)
def test_an_odd_grid_is_unknown(tmp_path, grid):
    (only,) = longest(synthetic_trace(tmp_path, [(grid, 5)]))["configurations"]
    assert (only["grid"], only["block"], only["median_ns"]) == (None, None, 5000)


def test_configurations_beyond_the_most_count_together(tmp_path):
    path = synthetic_trace(tmp_path, [([n + 1, 1, 1], 5) for n in range(MOST_CONFIGURATIONS + 44)])
    rest, *named = longest(path)["configurations"]
    assert (rest["grid"], rest["count"], len(named)) == (None, 44, MOST_CONFIGURATIONS)


def test_a_launch_that_the_period_cuts_is_left_out(tmp_path):
    path = synthetic_trace(tmp_path, [([1, 1, 1], 800)] * 3)
    (only,) = longest(path, "--from", "1.5ms", "--to", "3.1ms")["configurations"]
    assert (only["count"], only["median_ns"]) == (1, 800_000)
