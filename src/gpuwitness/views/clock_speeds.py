"""The summary's lines on throttling and Xid errors."""

from collections.abc import Iterator

from gpuwitness.evidence.clock_speeds import ThrottleReason
from gpuwitness.report import GpuReport
from gpuwitness.report.clock_speeds import XidError
from gpuwitness.units import SECOND, format_duration

_REASONS: dict[ThrottleReason, str] = {
    "power_cap": "the power cap",
    "thermal": "the temperature limit",
    "hw_thermal": "hardware thermal slowdown",
    "hw_power_brake": "the power brake",
    "hw_slowdown": "hardware slowdown",
    "sync_boost": "sync boost",
}
_XIDS = {
    13: "graphics engine exception",
    31: "memory page fault",
    43: "GPU stopped processing",
    45: "cleanup after an earlier error",
    48: "double-bit ECC error",
    74: "NVLink error",
    79: "GPU has fallen off the bus",
    94: "contained memory error",
    95: "uncontained memory error",
    109: "context switch timeout",
    119: "GSP timeout",
}
_MOST_XIDS = 5


def lines(gpu: GpuReport, origin_ns: int) -> Iterator[str]:
    if gpu.throttled_ns:
        yield f"Throttled for {format_duration(gpu.throttled_ns)} by {_reasons(gpu)}{_fall(gpu)}"
    if errors := gpu.xid_errors:
        more = f"; and {len(errors) - _MOST_XIDS:,} more" * (len(errors) > _MOST_XIDS)
        yield f"Xid errors: {'; '.join(_xid(error, origin_ns) for error in errors[:_MOST_XIDS])}{more}"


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


def _xid(error: XidError, origin_ns: int) -> str:
    meaning = f" ({_XIDS[error.xid]})" if error.xid in _XIDS else ""
    when = f"{error.count:,} times from" if error.count > 1 else "at"
    return f"{error.xid}{meaning} {when} {(error.first_ns - origin_ns) / SECOND:.1f} s"
