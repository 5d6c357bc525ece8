"""What the self-test asks under WSL2. The desktop is always there, so only our own loads are judged.

A packet is in flight while it waits as well, so the trace cannot say how two loads shared the GPU. It can
show that each load's packets lasted no less than its kernels ran, and no longer than it waited for them.
"""

from msgspec.structs import replace

from gpuwitness.analysis.timing import GUEST_SLACK_NS
from gpuwitness.doctor.selftest.checks import (
    INTRUSION,
    LONE,
    SPLIT,
    Check,
    Result,
    explained,
    reasons_of,
    together,
)
from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.trials import Loads, Seen
from gpuwitness.errors import GpuwitnessError
from gpuwitness.report import Presence
from gpuwitness.units import MS, SECOND, US, format_duration

_OTHERS_WORK = {"other_process", "other_engine_work", "display_over_budget"}
_EXPECTED_OF_COUNTERS = {"sampled_only", "trace_unavailable"}
_CLOCK_ERROR = 0.1
"""Kernels time themselves by the GPU's clock, and the report is on the distro's."""
_OVERHEAD = 0.1
"""Of a load's length, for the packets that create its context and for Windows noting a packet's end late."""
_COUNTED = Loads("counted", Plan(busy_ns=3 * MS, period_ns=10 * MS, duration_ns=4 * SECOND))
_VISITED = Plan(busy_ns=20 * MS, duration_ns=3 * SECOND, trigger_after_ns=3 * SECOND // 2)


def lone_job(seen: Seen) -> Result:
    _require_no_doubt(seen)
    return _compare(sum(row.held_ns or 0 for row in seen.rows("job")), seen.job)


def brief_intruder(seen: Seen) -> Result:
    _require_no_doubt(seen)
    return Result(True, f"seen in flight for {format_duration(_neighbour(seen).held_ns or 0)}")


def two_loads(seen: Seen) -> Result:
    assert seen.neighbour
    return together(lone_job(seen), _compare(_neighbour(seen).held_ns or 0, seen.neighbour))


def counted_job(seen: Seen) -> Result:
    """Windows drops a process's counter when it exits, so the last of the job's 4 s may be missing."""
    _require_no_doubt(seen, *_EXPECTED_OF_COUNTERS)
    busy_ns, true_ns = sum(row.busy_ns or 0 for row in seen.rows("job")), seen.job.busy_ns
    detail = f"{format_duration(busy_ns)} for a true {format_duration(true_ns)}"
    return Result(0.6 * true_ns <= busy_ns <= 1.2 * true_ns, detail)


def windows_intruder(seen: Seen) -> Result:
    """The report must name the intruder itself. Contention from another Windows program does not count."""
    report, pid = seen.report, seen.windows_pid
    row = next((row for row in seen.rows("other") if (row.place, row.driver_pid) == ("Windows", pid)), None)
    if report.verdict == "contended" and row and (row.in_window or report.evidence == "sampled"):
        return Result(True, f"seen as {row.name or 'a process'}, for {format_duration(row.busy_ns or 0)}")
    return Result(False, f"the kernel of Windows' pid {pid} was not seen beside the job")


def _itemised(loads: Loads) -> Loads:
    neighbour = loads.neighbour and replace(loads.neighbour, itemise=True)
    return loads._replace(job=replace(loads.job, itemise=True), neighbour=neighbour)


OF_PACKETS = (
    Check("a lone job is recognised", _itemised(LONE), lone_job),
    Check("a 10 µs intruder is caught", INTRUSION, brief_intruder),
    Check("two loads are told apart", _itemised(SPLIT), two_loads),
    Check(
        "a 10 µs intruder on Windows is caught", Loads("windows", _VISITED, None, 10 * US), windows_intruder
    ),
)
OF_COUNTERS = (
    Check("a lone job shows in the counters", _COUNTED, counted_job),
    Check(
        "a 50 ms intruder on Windows is caught", Loads("windows", _VISITED, None, 50 * MS), windows_intruder
    ),
)


def _require_no_doubt(seen: Seen, *expected: str) -> None:
    if doubts := [reason for reason in reasons_of(seen) if reason.code not in {*_OTHERS_WORK, *expected}]:
        raise GpuwitnessError(explained(doubts))


def _neighbour(seen: Seen) -> Presence:
    """It had the GPU open before the trace, so only its time tells it from others in the VM."""
    assert seen.neighbour
    start_ns = seen.unix_ns(seen.neighbour.start_ns) - GUEST_SLACK_NS
    end_ns = seen.unix_ns(seen.neighbour.end_ns) + GUEST_SLACK_NS
    guests = (row.in_window for row in seen.rows("other") if row.place == "WSL")
    found = [each for each in guests if each and start_ns <= each.start_ns and each.end_ns <= end_ns]
    if not found:
        raise GpuwitnessError("the second load was not seen beside the job at the time when it ran")
    if len(found) > 1:
        raise GpuwitnessError(f"{len(found)} others in WSL ran just when the second load did; try again")
    return found[0]


def _compare(held_ns: int, truth: Truth) -> Result:
    waited_ns = sum(finished_ns - launched_ns for launched_ns, finished_ns, _ in truth.bursts)
    held, ran, waited = (ns / (truth.end_ns - truth.start_ns) for ns in (held_ns, truth.busy_ns, waited_ns))
    detail = f"{held:.1%} in flight, for kernels that ran {ran:.1%} and were awaited {waited:.1%}"
    return Result((1 - _CLOCK_ERROR) * ran <= held <= waited + _OVERHEAD, detail)
