"""Measures a GPU's time slice and the cost of a context switch, by running a known load beside a busy job.

A stay is one residency of a context on the engine, from switching in to switching out.
"""

from collections.abc import Callable, Iterable
from statistics import median_low

import msgspec

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.load.switch_costs import NEAR_NS
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.trials import Loads, Seen, Trial
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import Calibration
from gpuwitness.evidence.stream import Frame
from gpuwitness.report import Report
from gpuwitness.units import MS, US, format_duration

_JOB = Plan(busy_ns=50 * MS, duration_ns=700 * MS, trigger_after_ns=100 * MS)
BRIEF = Plan(busy_ns=200 * US, period_ns=5 * MS, duration_ns=300 * MS)
"""Each stay is one kernel plus the cost of switching in."""
LONG = Plan(busy_ns=200 * MS)
"""Each stay but the last is preempted, and so lasts one time slice."""
_FEWEST_STAYS = 10


def calibrate(uuid: str, run: Callable[[Loads], Trial]) -> Calibration:
    brief, _ = _stays_beside_job(uuid, run(Loads("brief-stays", _JOB, BRIEF)))
    long, truth = _stays_beside_job(uuid, run(Loads("long-stays", _JOB, LONG)))
    return derive(brief, long, truth.busy_ns)


def derive(brief: list[int], long: list[int], long_busy_ns: int) -> Calibration:
    """From the lengths of the two loads' stays, and the GPU time that the long one's kernel measured."""
    entry_ns, slice_ns = _typical_length(brief) - BRIEF.busy_ns, _typical_length(long)
    preempted = sum(length > slice_ns - NEAR_NS for length in long)
    # What the long stays took beyond switching in and the kernel is the cost of its preemptions.
    exit_ns = (sum(long) - len(long) * entry_ns - long_busy_ns) // preempted
    is_negative = min(entry_ns, exit_ns) < -NEAR_NS
    is_over_half_a_slice = entry_ns + exit_ns > slice_ns // 2
    if is_negative or is_over_half_a_slice:
        raise GpuwitnessError("the stays do not fit the work that the loads counted")
    return Calibration(slice_ns, max(entry_ns, 0), max(exit_ns, 0))


def describe(calibration: Calibration) -> str:
    whole, entry, more = map(format_duration, msgspec.structs.astuple(calibration))
    return f"a time slice is {whole}; a switch costs {entry}, and {more} more in mid-kernel"


def neighbours_stays(frames: Iterable[Frame], report: Report) -> list[int]:
    """The lengths of the stays of the only other process that ran beside the job."""
    others = [row for gpu in report.gpus for row in gpu.processes if row.role == "other" and row.in_window]
    if len(others) != 1:
        raise GpuwitnessError(f"{len(others)} others ran beside the job, where there should have been one")
    lengths: dict[int, int] = {}  # by start time, because two steps can report the same stay

    def collect(step: Step) -> None:
        for owner, (start, end) in step.stays.items():
            if owner.driver_pid == others[0].driver_pid:
                lengths.update(zip(start.tolist(), (end - start).tolist(), strict=True))

    Analysis.of(frames, follow=lambda analysis: analysis.listeners.append(collect))
    return list(lengths.values())


def _stays_beside_job(uuid: str, trial: Trial) -> tuple[list[int], Truth]:
    seen = Seen(uuid, trial)
    assert seen.neighbour
    return neighbours_stays(trial.frames, seen.report), seen.neighbour


def _typical_length(lengths: list[int]) -> int:
    """The median, provided that three quarters of the stays are close to it."""
    if len(lengths) < _FEWEST_STAYS:
        raise GpuwitnessError(f"the test load had only {len(lengths)} stays")
    typical = median_low(lengths)
    if sum(abs(length - typical) < NEAR_NS for length in lengths) < 0.75 * len(lengths):
        raise GpuwitnessError("equal work did not give equal stays")
    return typical
