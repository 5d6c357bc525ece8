"""The one wording of a GPU's throttling."""

from gpuwitness.evidence.clock_speeds import ThrottleReason
from gpuwitness.report import GpuReport
from gpuwitness.units import format_duration

_REASONS: dict[ThrottleReason, str] = {
    "power_cap": "the power cap",
    "thermal": "the temperature limit",
    "hw_thermal": "hardware thermal slowdown",
    "hw_power_brake": "the power brake",
    "hw_slowdown": "hardware slowdown",
    "sync_boost": "sync boost",
}


def throttling_text(gpu: GpuReport) -> str:
    """To follow the word "throttled"."""
    return f"for {format_duration(gpu.throttled_ns or 0)} by {_reasons(gpu)}{_fall(gpu)}"


def _reasons(gpu: GpuReport) -> str:
    return " and ".join(
        _REASONS[reason] + f" ({format_duration(ns)})" * (ns != gpu.throttled_ns)
        for reason, ns in (gpu.throttled_by or {}).items()
    )


def _fall(gpu: GpuReport) -> str:
    if not (gpu.sm_clock_mhz and gpu.throttled_sm_clock_mhz):
        return ""
    high, low = gpu.sm_clock_mhz.high, gpu.throttled_sm_clock_mhz.low
    return f": the SM clock {f'fell from {high:,} to' if low < high else 'stayed at'} {low:,} MHz"
