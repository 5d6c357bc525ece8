"""Where a timeline is empty because we could not see."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuwitness.analysis.session import Analysis
from gpuwitness.analysis.verdict import Judge
from gpuwitness.evidence.activity import ActivityLoss
from gpuwitness.evidence.memory import MemoryGap
from gpuwitness.units import FOREVER


class Blind(NamedTuple):
    code: str
    start_ns: int
    end_ns: int
    detail: str
    pid: int | None = None


def of_gpu(judge: Judge) -> Iterator[Blind]:
    """The report's gaps, those outside the job's life, and the time without a trace."""
    uuid, continuity = judge.scene.uuid, judge.scene.analysis.continuity
    for gap in dict.fromkeys([*judge.doubts.gaps, *continuity.gaps, *continuity.failures()]):
        if gap.gpu in (None, uuid):
            yield Blind(gap.code, gap.start_ns, min(gap.end_ns, continuity.end_ns), gap.detail)
    refusal, since_ns = continuity.refusal(uuid, "trace"), continuity.start_ns or 0
    traced = sorted((watch.start_ns, watch.end_ns) for watch in continuity.watches(uuid, "trace"))
    for start_ns, end_ns in [*traced, (continuity.end_ns, FOREVER)]:
        if start_ns > since_ns:
            yield Blind("not_traced", since_ns, start_ns, refusal.cause if refusal and not traced else "")
        since_ns = max(since_ns, end_ns)


def of_file(analysis: Analysis, losses: Iterable[ActivityLoss | MemoryGap]) -> Iterator[Blind]:
    """Profilers do not say when they lost something, so such a gap spans the file."""
    start_ns, end_ns = analysis.continuity.start_ns or 0, analysis.continuity.end_ns
    if not analysis.devices:
        causes = sorted({refusal.cause for refusal in analysis.continuity.refusals.values()})
        yield Blind("no_gpu", start_ns, end_ns, "; ".join(causes))
    for loss in losses:
        code = "activities_lost" if isinstance(loss, ActivityLoss) else f"memory_{loss.code}"
        yield Blind(code, start_ns, end_ns, loss.detail, loss.pid)
    for each in analysis.workloads.refusals:
        yield Blind("activities_unavailable", start_ns, end_ns, each.cause, each.pid)
