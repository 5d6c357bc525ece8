"""The summary's lines on throttling and Xid errors."""

from collections.abc import Iterator

from gpuwitness.report import GpuReport
from gpuwitness.report.clock_speeds import XidError
from gpuwitness.report.throttling import throttling_text
from gpuwitness.units import SECOND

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
        yield f"Throttled {throttling_text(gpu)}"
    if errors := gpu.xid_errors:
        more = f"; and {len(errors) - _MOST_XIDS:,} more" * (len(errors) > _MOST_XIDS)
        yield f"Xid errors: {'; '.join(_xid(error, origin_ns) for error in errors[:_MOST_XIDS])}{more}"


def _xid(error: XidError, origin_ns: int) -> str:
    meaning = f" ({_XIDS[error.xid]})" if error.xid in _XIDS else ""
    when = f"{error.count:,} times from" if error.count > 1 else "at"
    return f"{error.xid}{meaning} {when} {(error.first_ns - origin_ns) / SECOND:.1f} s"
