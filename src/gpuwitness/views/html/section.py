"""All that the page says of one GPU."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuwitness.report import GpuReport, Report
from gpuwitness.report.bars import Timeline
from gpuwitness.report.labels import title
from gpuwitness.views import clock_speeds, job_time, text
from gpuwitness.views.html import tables
from gpuwitness.views.html.links import Links
from gpuwitness.views.html.plot import Plot

_MOST_PROFILED, _MOST_ROWS_OF_A_PAGE = 8, 800
_ONE_LINE = 10_000
_PARTS = {
    "working": "at work",
    "waiting": "waiting for others",
    "switching": "switching",
    "idle": "idle",
    "unknown": "unknown",
}


class Part(NamedTuple):
    """Of the job's time."""

    name: str
    words: str
    ns: int
    share: float


class Section:
    """`number` is its place among the report's GPUs."""

    def __init__(self, report: Report, number: int, gpu: GpuReport, timeline: Timeline) -> None:
        zero_ns, profiled = text.origin_of(report, gpu.file), [row for row in gpu.processes if row.activity]
        on_the_page = sum(
            min(sum(bool(r.activity) for r in g.processes), _MOST_PROFILED) for g in report.gpus
        )
        most = max(10, min(100, _MOST_ROWS_OF_A_PAGE // max(on_the_page, len(report.gpus))))
        self.gpu, self.plot, self.links = gpu, Plot(report, gpu, timeline), Links(number, zero_ns)
        self.has_timeline = bool(timeline.lanes) or gpu.evidence != "none"
        self.clock_lines = list(clock_speeds.lines(gpu, zero_ns))
        of_job = [row for row in gpu.processes if row.role == "job"]
        self.costs = [*job_time.waits(of_job, "", _ONE_LINE), *job_time.energy(gpu, _ONE_LINE)]
        self.account = list(_account(gpu))
        self.processes, self.gaps = (
            tables.of_processes(gpu, self.links),
            tables.of_gaps(gpu, self.links, most),
        )
        self.work = [
            (title(row), list(tables.of_work(row.activity, self.links, most)))
            for row in profiled[:_MOST_PROFILED]
            if row.activity
        ]
        self.more_work = len(profiled) - len(self.work)


def _account(gpu: GpuReport) -> Iterator[Part]:
    """A part of 0 is left out: it may be among the unknown."""
    if (time := gpu.job and gpu.job.time) and time.total_ns:
        for name, words in _PARTS.items():
            if ns := getattr(time, f"{name}_ns"):
                yield Part(name, words, ns, ns / time.total_ns)
