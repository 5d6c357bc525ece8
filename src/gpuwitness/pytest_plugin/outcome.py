"""What is known of one test. It travels on pytest's report as JSON, which xdist can carry."""

import msgspec
import pytest

from gpuwitness.report import Reason, Report, Verdict
from gpuwitness.report.timing import Timing

NOT_ON_GPU = "not seen on the GPU"


class Outcome(msgspec.Struct):
    """One test's verdict and timings."""

    verdict: Verdict | None = None
    """None for a test that was not watched."""
    reasons: list[Reason] = []
    used_gpu: bool | None = None
    runs: int = 1
    timings: list[Timing] = []

    @classmethod
    def of(cls, report: Report) -> "Outcome":
        return cls(report.verdict, report.reasons, _used_gpu(report))

    @classmethod
    def on(cls, report: pytest.TestReport) -> "Outcome | None":
        data = getattr(report, "gpuwitness", None)
        return msgspec.json.decode(data, type=cls) if data else None

    def put_on(self, report: pytest.TestReport) -> None:
        vars(report)["gpuwitness"] = msgspec.json.encode(self).decode()

    @property
    def word(self) -> str | None:
        return NOT_ON_GPU if self.used_gpu is False else self.verdict

    @property
    def why(self) -> str:
        return " ".join(f"{reason.message} [{reason.code}]" for reason in self.reasons)


def _used_gpu(report: Report) -> bool | None:
    """The process may hold a context from an earlier test, so a verdict alone does not say."""
    roles = {
        row.role for gpu in report.gpus for row in gpu.processes if row.in_window and row.in_window.stays
    }
    codes = {reason.code for reason in report.reasons}
    if "job" in roles or report.verdict == "exclusive":
        return True
    if "no_gpu_work" not in codes:
        is_named = "unknown" not in roles and codes.isdisjoint({"mps", "host_pids_listed", "hidden_job"})
        return True if report.verdict == "contended" and is_named else None
    is_traced = report.evidence == "traced" and not any(gpu.gaps for gpu in report.gpus)
    has_no_context = report.evidence != "none" and not any(gpu.window for gpu in report.gpus)
    return False if is_traced or has_no_context else None
