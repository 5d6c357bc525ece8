"""The median and spread of a kernel's launches, for all of them and for each launch configuration."""

from collections.abc import Collection

from gpuwitness.analysis.measure.kernels.histograms import Histogram
from gpuwitness.analysis.measure.kernels.launch_times import Configurations, LaunchTimes
from gpuwitness.evidence.activity import unpack_dimensions
from gpuwitness.report.activity import Configuration, KernelReport, Launches

_LONGER = 1.02
"""The least time on the GPU, over what launches like the clean ones take, that is no longer chance."""


def add_medians(kernel: KernelReport, numbers: Configurations, times: LaunchTimes, knows_clean: bool) -> None:
    _fill(kernel, times, numbers.values(), knows_clean)
    like_clean_ns = float(kernel.duration_ns)
    for shape, number in sorted(numbers.items()):
        every, (grid, block) = times.durations.of([number]), map(unpack_dimensions, shape)
        configuration = Configuration(grid=grid, block=block, count=every.count, duration_ns=every.sum)
        _fill(configuration, times, [number], knows_clean)
        kernel.configurations.append(configuration)
        if (clean := times.clean_durations.of([number])).count:
            like_clean_ns += every.count * clean.sum / clean.count - every.sum
    kernel.configurations.sort(key=lambda each: -each.duration_ns)
    if kernel.clean_count:
        kernel.preempted_were_longer = (kernel.on_gpu_low_ns or 0) > _LONGER * like_clean_ns


def _fill(launches: Launches, times: LaunchTimes, numbers: Collection[int], knows_clean: bool) -> None:
    every = times.durations.of(numbers)
    launches.median_ns = every.quantile(0.5)
    launches.median_low_ns, launches.median_high_ns = every.median_interval()
    if knows_clean:
        clean = times.clean_durations.of(numbers)
        launches.clean_count, launches.clean_median_ns = clean.count, clean.quantile(0.5)
        launches.clean_median_low_ns, launches.clean_median_high_ns = clean.median_interval()
        launches.clean_p25_ns, launches.clean_p75_ns = clean.quantile(0.25), clean.quantile(0.75)
        launches.clean_mean_ns = round(clean.sum / clean.count) if clean.count else None
        launches.clean_stdev_ns = clean.deviation()
        launches.sm_clock_mhz = _clock_mhz(times.sm_clocks.of(numbers), clean.count)
        launches.memory_clock_mhz = _clock_mhz(times.memory_clocks.of(numbers), clean.count)


def _clock_mhz(readings: Histogram, launch_count: int) -> int | None:
    """Unknown, unless most launches have a reading."""
    return readings.quantile(0.5) if 2 * readings.count > launch_count else None
