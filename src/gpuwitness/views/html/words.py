"""Wordings that the page's timeline and its tables share."""

from collections.abc import Sequence

from gpuwitness.report import GpuReport, ProcessReport
from gpuwitness.report.activity import Delay
from gpuwitness.report.labels import title
from gpuwitness.views.terminal import printable, shorten


def role(gpu: GpuReport, row: ProcessReport) -> str:
    """Without a job there is nobody to be other than."""
    return "" if row.role == "other" and not (gpu.verdict or gpu.job) else row.role


def kernel_names(names: Sequence[str | None]) -> list[str]:
    return [(name or "(unnamed)").removeprefix("void ") for name in names]


def delay(delay: Delay) -> str:
    (kernel,), verb = kernel_names([delay.kernel]), "waited for" if delay.kind == "wait" else "was preempted by"
    return printable(f"{shorten(kernel, 60)} {verb} {shorten(title(delay.by), 120)}")


def joules(energy: float | None) -> str | None:
    return None if energy is None else f"{energy:,.1f} J"
