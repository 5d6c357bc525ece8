"""What the self-test asks of a GPU whose trace shows each switch."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.trials import Loads, Seen
from gpuwitness.report import ProcessReport, Reason
from gpuwitness.units import MS, SECOND, US, format_duration

LONE = Loads("lone", Plan(busy_ns=3 * MS, period_ns=10 * MS, duration_ns=3 * SECOND // 2))
INTRUSION = Loads(
    "intrusion", Plan(busy_ns=20 * MS, duration_ns=SECOND, trigger_after_ns=400 * MS), Plan(busy_ns=10 * US)
)
SPLIT = Loads(
    "split",
    Plan(busy_ns=20 * MS, duration_ns=5 * SECOND // 2, trigger_after_ns=200 * MS),
    Plan(busy_ns=2 * MS, period_ns=10 * MS, duration_ns=2 * SECOND),
)
_TOLERANCE_POINTS = 3.0
_EXCUSE = re.compile(r".*--(wait|retry|allow|display|tolerate)\b.*")
_OPTION_OF_RUN = re.compile(r"--(accept|container|user)\b")
_ALONE = "Run the self-test while nobody else uses the GPU."


class Result(NamedTuple):
    """Whether one check passed, and what it measured."""

    passed: bool
    detail: str


class Check(NamedTuple):
    """Some loads, and what must be seen of them."""

    title: str
    loads: Loads
    judge: Callable[[Seen], Result]


def lone_job(seen: Seen) -> Result:
    if reasons := reasons_of(seen):
        return _wrong_verdict(seen, reasons, "exclusive")
    return _compare(seen.rows("job"), seen.job)


def brief_intruder(seen: Seen) -> Result:
    intruders = [row.in_window for row in seen.rows("other") if row.in_window]
    if seen.report.verdict != "contended" or not intruders:
        return _wrong_verdict(seen, reasons_of(seen), "contended")
    if len(intruders) > 1:
        count = len(intruders)
        return Result(False, f"{count} others ran, where there should have been one; is the GPU in use?")
    return Result(True, f"seen as a stay of {format_duration(intruders[0].held_ns or 0)}")


def known_split(seen: Seen) -> Result:
    assert seen.neighbour
    if seen.report.verdict != "contended":
        return _wrong_verdict(seen, reasons_of(seen), "contended")
    return together(_compare(seen.rows("job"), seen.job), _compare(seen.rows("other"), seen.neighbour))


OF_SWITCHES = (
    Check("a lone job is exclusive", LONE, lone_job),
    Check("a 10 µs intruder is caught", INTRUSION, brief_intruder),
    Check("two loads are told apart", SPLIT, known_split),
)


def reasons_of(seen: Seen) -> list[Reason]:
    """All but `selftest_needed`: this is the self-test that it asks for."""
    return [reason for reason in seen.report.reasons if reason.code != "selftest_needed"]


def explained(reasons: Sequence[Reason]) -> str:
    """The first two, without advice that needs an option which `selftest` lacks."""
    words: list[str] = []
    for reason in reasons[:2]:
        advice = (_EXCUSE.sub(_ALONE, sentence) for sentence in re.split(r"(?<=\.) ", reason.remedy))
        words += reason.message, *(each for each in advice if not _OPTION_OF_RUN.search(each))
    return " ".join(dict.fromkeys(words))


def together(*results: Result) -> Result:
    return Result(all(each.passed for each in results), "; ".join(each.detail for each in results))


def _compare(rows: list[ProcessReport], truth: Truth) -> Result:
    measured = 100 * sum(row.busy_ns or 0 for row in rows) / (truth.end_ns - truth.start_ns)
    true = 100 * truth.busy_ns / (truth.end_ns - truth.start_ns)
    return Result(abs(measured - true) <= _TOLERANCE_POINTS, f"{measured:.1f}% for a true {true:.1f}%")


def _wrong_verdict(seen: Seen, reasons: list[Reason], wanted: str) -> Result:
    verdict = seen.report.verdict
    return Result(False, f"{verdict}, where it should have been {wanted}. {explained(reasons)}".strip())
