"""Wordings that the page's timeline and its tables share."""

from collections.abc import Sequence

from gpuwitness.report import GpuReport, ProcessReport
from gpuwitness.report.activity import Delay
from gpuwitness.views import job_time
from gpuwitness.views.kernel_names import short_names


def role(gpu: GpuReport, row: ProcessReport) -> str:
    """Without a job there is nobody to be other than."""
    return "" if row.role == "other" and not (gpu.verdict or gpu.job) else row.role


def kernel_names(names: Sequence[str | None]) -> list[str]:
    return short_names(names, 80)


def delay(delay: Delay) -> str:
    (kernel,), verb = (
        kernel_names([delay.kernel]),
        "waited for" if delay.kind == "wait" else "was preempted by",
    )
    return f"{kernel} {verb} {job_time.who(delay.by)}"
