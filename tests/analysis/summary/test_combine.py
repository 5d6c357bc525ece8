"""Joining the reports of periods that follow each other, as those of a history's files do."""

import pytest
from msgspec.structs import fields

from gpuwitness.analysis.summary.combine import join
from gpuwitness.analysis.summary.waiting import Waited
from gpuwitness.report import GpuReport, ProcessReport
from tests.support import recordings

NOT_ADDED = {"pid", "driver_pid", "start_ticks", "index", "memory_bytes", "peak_memory_bytes", "rank"}
ONLY_WITH_A_JOB = {"display_peak_percent", "copy_bound_percent", "kernel_count", "kernel_ns", *Waited._fields}
"""Or with its kernels. A history has neither."""


def figures(kind):
    numbers = (int, float, int | None, float | None)
    return [f.name for f in fields(kind) if f.type in numbers and f.name not in NOT_ADDED | ONLY_WITH_A_JOB]


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in (GpuReport, ProcessReport) for name in figures(kind)]
)
def test_every_figure_adds_up(kind, name):
    """A new column fails here until `join` adds it, or it is named above."""
    parts = [recordings.report_of(recordings.frames("solo-30")) for _ in range(2)]

    def row(report):
        return report.gpus[0] if kind is GpuReport else report.gpus[0].processes[0]

    for part, value in zip(parts, (3, 4), strict=True):
        setattr(row(part), name, value)
    assert getattr(row(join(parts)), name) == 7
