"""Brings kernels and saved timings into one form."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from gpuwitness.analysis.medians import Estimate, mean
from gpuwitness.analysis.verdict.copies import COPY_BUDGET_PERCENT
from gpuwitness.evidence.activity import Dimensions
from gpuwitness.report import GpuReport, Reason, Report
from gpuwitness.report.activity import ActivityReport, KernelReport, Launches
from gpuwitness.report.comparison import reason
from gpuwitness.report.timing import Timing

SLOWING_WITHOUT_PREEMPTION = {
    *("mps", "mig", "vgpu"),
    *("trace_stalled", "trace_inconsistent", "clock_jump", "kernels_only", "selftest_needed"),
    *("copies_possible", "other_copies", "other_allocations", "other_engine_work", "engine_work_unproven"),
}
"""The verdict's reasons under which a launch that shows no switch may still have been slowed by others."""
_BUSY_LINK_PERCENT = 10
_HALF_TICK_NS, _HALF_BIN = 16, 0.0005
"""How far the GPU's timer and our histograms can move a median."""


class Key(NamedTuple):
    """What makes a row of one file the same as a row of the other."""

    name: str
    grid: Dimensions | None = None
    block: Dimensions | None = None


class Measurement(NamedTuple):
    """One file's side of a row."""

    median_ns: int | None
    estimate: Estimate | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    gpus: frozenset[str]
    duration_ns: int = 0
    """Of all launches."""
    doubt: Reason | None = None
    """Why the median may be too high, or why there is no estimate."""
    may_be_low: bool = False
    """The doubt holds in both directions."""
    timer: str | None = None
    mean: Estimate | None = None
    """Of the clean launches. Where they have two lengths, it is steadier than a median between those."""


Measurements = dict[Key, Measurement]


def of_timings(timings: Iterable[Timing], side: str) -> Measurements:
    def measure(timing: Timing) -> Measurement:
        estimate = _estimate(timing.median_ns, timing.low_ns, timing.high_ns)
        clocks, gpus = (timing.sm_clock_mhz, timing.memory_clock_mhz), _named(timing.gpu)
        doubt = None if estimate else reason("no_median", side=side)
        return Measurement(timing.median_ns, estimate, *clocks, gpus, doubt=doubt, timer=timing.timer)

    return _by_key((Key(timing.name), measure(timing)) for timing in timings)


def without_configurations(report: Report) -> set[str | None]:
    """The kernels that can be matched only by name."""
    kernels = (kernel for _, activity in _activities(report) for kernel in activity.kernels)
    return {kernel.name for kernel in kernels if not any(each.grid for each in kernel.configurations)}


def of_kernels(
    report: Report, side: str, by_name: Collection[str | None], assume_alone: bool
) -> Measurements:
    found = []
    for gpu, activity in _activities(report):
        codes = [] if assume_alone else _disturbances(report, gpu, activity)
        for kernel in activity.kernels:
            for key, launches in _parts(kernel, kernel.name in by_name):
                measurement = _of_launches(launches, gpu)
                if measurement.estimate is None:
                    doubt = reason("too_few", side=side)
                elif kernel.preempted_were_longer or (key.grid is None and kernel.name not in by_name):
                    code = "preempted_were_longer" if kernel.preempted_were_longer else "mixed_configurations"
                    doubt, measurement = reason(code, side=side), measurement._replace(may_be_low=True)
                elif codes:
                    doubt = reason("disturbed", side=side, codes=", ".join(codes))
                elif launches.clean_count is None and not assume_alone:
                    doubt = reason("untraced", side=side)
                else:
                    doubt = None
                found.append((key, measurement._replace(doubt=doubt)))
    return _by_key(found)


def _activities(report: Report) -> Iterator[tuple[GpuReport, ActivityReport]]:
    return ((gpu, row.activity) for gpu in report.gpus for row in gpu.processes if row.activity)


def _disturbances(report: Report, gpu: GpuReport, activity: ActivityReport) -> list[str]:
    """A contended verdict does not go on to ask who else may have copied, so that is asked here."""
    codes = {each.code for each in report.reasons} & SLOWING_WITHOUT_PREEMPTION
    is_link_busy = (activity.link_busy_percent or 0) > _BUSY_LINK_PERCENT
    if gpu.verdict == "contended" and (is_link_busy or (gpu.copy_bound_percent or 0) > COPY_BUDGET_PERCENT):
        codes.add("copies_possible")
    return sorted(codes)


def _parts(kernel: KernelReport, by_name: bool) -> Sequence[tuple[Key, Launches]]:
    name = kernel.name or "(unnamed)"
    if by_name:
        return [(Key(name), kernel)]
    return [(Key(name, each.grid, each.block), each) for each in kernel.configurations]


def _of_launches(launches: Launches, gpu: GpuReport) -> Measurement:
    """Of the clean ones, or of all where nobody can tell which those are."""
    if launches.clean_count is None:
        times = launches.median_ns, launches.median_low_ns, launches.median_high_ns
    else:
        times = launches.clean_median_ns, launches.clean_median_low_ns, launches.clean_median_high_ns
    if estimate := _estimate(*times):
        error_ns = max(_HALF_TICK_NS, _HALF_BIN * estimate.value)
        estimate = Estimate(estimate.value, max(estimate.low - error_ns, 1), estimate.high + error_ns)
    clocks = launches.sm_clock_mhz, launches.memory_clock_mhz
    average = mean(launches.clean_mean_ns or 0, launches.clean_stdev_ns or 0, launches.clean_count or 0)
    return Measurement(times[0], estimate, *clocks, _named(gpu.name), launches.duration_ns, mean=average)


def _estimate(median_ns: int | None, low_ns: int | None, high_ns: int | None) -> Estimate | None:
    if median_ns is None or low_ns is None or high_ns is None or not 0 < low_ns <= median_ns <= high_ns:
        return None
    return Estimate(median_ns, low_ns, high_ns)


def _named(gpu: str | None) -> frozenset[str]:
    return frozenset([gpu] if gpu else [])


def _by_key(measurements: Iterable[tuple[Key, Measurement]]) -> Measurements:
    parts = defaultdict(list)
    for key, measurement in measurements:
        parts[key].append(measurement)
    return {key: _joined(each) for key, each in parts.items()}


def _joined(parts: list[Measurement]) -> Measurement:
    """Of several processes, GPUs or repeats. The interval takes in all of theirs."""
    duration_ns, gpus = sum(part.duration_ns for part in parts), frozenset().union(*(p.gpus for p in parts))
    if lacking := [part for part in parts if part.estimate is None]:
        return lacking[0]._replace(duration_ns=duration_ns, gpus=gpus)
    values, lows, highs = zip(*(part.estimate for part in parts if part.estimate), strict=True)
    most_doubted = max(parts, key=lambda part: (part.may_be_low, part.doubt is not None))
    return most_doubted._replace(
        median_ns=round(median(values)),
        estimate=Estimate(median(values), min(lows), max(highs)),
        sm_clock_mhz=_clock_mhz([part.sm_clock_mhz for part in parts]),
        memory_clock_mhz=_clock_mhz([part.memory_clock_mhz for part in parts]),
        gpus=gpus,
        duration_ns=duration_ns,
        mean=parts[0].mean if len(parts) == 1 else None,
    )


def _clock_mhz(clocks: list[float | None]) -> float | None:
    known = [mhz for mhz in clocks if mhz is not None and mhz > 0]
    return median(known) if len(known) == len(clocks) else None
