"""What the self-test asks of a GPU."""

from collections.abc import Callable
from typing import NamedTuple

from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.stage import run_loads
from gpuwitness.report import GpuReport, ProcessReport, Report
from gpuwitness.units import MS, SECOND, US, format_duration

JOB_WITH_INTRUDER = Plan(busy_ns=20 * MS, duration_ns=SECOND, trigger_after_ns=400 * MS)
INTRUDER = Plan(busy_ns=10 * US)
_TOLERANCE_POINTS = 3.0


class Result(NamedTuple):
    """Whether one check passed, and what it measured."""

    passed: bool
    detail: str


def lone_job(uuid: str) -> Result:
    report, truth, _ = run_loads(uuid, Plan(busy_ns=3 * MS, period_ns=10 * MS, duration_ns=3 * SECOND // 2))
    # `selftest_needed` is expected here: this is the self-test that it asks for.
    if any(reason.code != "selftest_needed" for reason in report.reasons):
        return _wrong_verdict(report, "exclusive")
    return _compare(_rows(report, uuid, "job"), truth)


def brief_intruder(uuid: str) -> Result:
    report, _, _ = run_loads(uuid, JOB_WITH_INTRUDER, INTRUDER)
    intruders = [row.in_window for row in _rows(report, uuid, "other") if row.in_window]
    if report.verdict != "contended" or not intruders:
        return _wrong_verdict(report, "contended")
    if len(intruders) > 1:
        count = len(intruders)
        return Result(False, f"{count} others ran, where there should have been one; is the GPU in use?")
    return Result(True, f"seen as a stay of {format_duration(intruders[0].held_ns or 0)}")


def known_split(uuid: str) -> Result:
    job = Plan(busy_ns=20 * MS, duration_ns=5 * SECOND // 2, trigger_after_ns=200 * MS)
    neighbours_plan = Plan(busy_ns=2 * MS, period_ns=10 * MS, duration_ns=2 * SECOND)
    report, truth, neighbour = run_loads(uuid, job, neighbours_plan)
    assert neighbour
    if report.verdict != "contended":
        return _wrong_verdict(report, "contended")
    results = _compare(_rows(report, uuid, "job"), truth), _compare(_rows(report, uuid, "other"), neighbour)
    return Result(all(each.passed for each in results), "; ".join(each.detail for each in results))


CHECKS: dict[str, Callable[[str], Result]] = {
    "a lone job is exclusive": lone_job,
    "a 10 µs intruder is caught": brief_intruder,
    "two loads are told apart": known_split,
}


def _rows(report: Report, uuid: str, role: str) -> list[ProcessReport]:
    gpu: GpuReport = next(gpu for gpu in report.gpus if gpu.uuid == uuid)
    return [row for row in gpu.processes if row.role == role]


def _compare(rows: list[ProcessReport], truth: Truth) -> Result:
    measured = 100 * sum(row.busy_ns or 0 for row in rows) / (truth.end_ns - truth.start_ns)
    true = 100 * truth.busy_ns / (truth.end_ns - truth.start_ns)
    return Result(abs(measured - true) <= _TOLERANCE_POINTS, f"{measured:.1f}% for a true {true:.1f}%")


def _wrong_verdict(report: Report, wanted: str) -> Result:
    reasons = " ".join(f"{reason.message} {reason.remedy}" for reason in report.reasons[:2])
    return Result(False, f"{report.verdict}, where it should have been {wanted}. {reasons}".strip())
