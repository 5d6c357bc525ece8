"""What the report says of a GPU's clocks, its throttling and its Xid errors, and how periods add up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.evidence.clock_speeds import ThrottleReason
from gpuwitness.intervals import Interval
from gpuwitness.report import GpuReport
from gpuwitness.report.clock_speeds import ClockRange, XidError
from gpuwitness.report.figures import MOST_UNSAMPLED
from gpuwitness.units import SECOND

_OPENING_NS = 2 * SECOND
"""A stream begins before all of its sources have opened. A job begins after that."""
_XID_DELAY_NS = SECOND
"""The error that ends a job can arrive after its context has gone."""


class ClockColumns(NamedTuple):
    """These fields of a `GpuReport`. Finding nothing counts only if the whole period was observed."""

    sm_clock_mhz: ClockRange | None
    memory_clock_mhz: ClockRange | None
    throttled_ns: int | None
    throttled_by: dict[ThrottleReason, int] | None
    throttled_sm_clock_mhz: ClockRange | None
    xid_errors: list[XidError] | None


def summarise_clocks(analysis: Analysis, device: Device, window: Interval | None) -> ClockColumns:
    """Over the job's window, as far as that is in the report's period."""
    totals, stream_ns = analysis.totals, analysis.coverage_log.start_ns or 0
    own = None if analysis.job else totals.gpus.get(device.gpu.uuid)
    start_ns, end_ns = window or (own and own.period) or analysis.job_period
    period = Interval(max(start_ns, totals.from_ns), min(end_ns, totals.to_ns))
    opening_ns = 0 if analysis.job else period.shared_ns(Interval(stream_ns, stream_ns + _OPENING_NS))
    enough_ns = max(1, (1 - MOST_UNSAMPLED) * period.length_ns - opening_ns)

    states = device.clock_speeds.time_by_state(period).items()
    throttled = [(state, ns) for state, ns in states if state.throttled_by and not state.idle]
    is_known = throttled or sum(ns for state, ns in states if state.throttled_by is not None) >= enough_ns
    reasons = ((reason, ns) for state, ns in throttled for reason in state.throttled_by or ())

    reach_ns = min(end_ns + _XID_DELAY_NS * bool(analysis.job), totals.to_ns)
    errors = device.xids.errors(Interval(period.start_ns, reach_ns))
    xids = _by_xid(XidError(xid, count, analysis.wall_clock.unix_ns(t_ns)) for t_ns, xid, count in errors)
    return ClockColumns(
        sm_clock_mhz=_range((state.sm_mhz, state.idle, ns) for state, ns in states),
        memory_clock_mhz=_range((state.memory_mhz, state.idle, ns) for state, ns in states),
        throttled_ns=sum(ns for _, ns in throttled) if is_known else None,
        throttled_by=_by_reason(reasons) if is_known else None,
        throttled_sm_clock_mhz=_range((state.sm_mhz, False, ns) for state, ns in throttled),
        xid_errors=xids if xids or device.xids.watched_ns(period) >= enough_ns else None,
    )


def join_clocks(parts: Sequence[GpuReport]) -> ClockColumns:
    throttled_ns = sum(part.throttled_ns or 0 for part in parts)
    is_known = throttled_ns or all(part.throttled_ns is not None for part in parts)
    reasons = (each for part in parts for each in (part.throttled_by or {}).items())
    xids = _by_xid(error for part in parts for error in part.xid_errors or ())
    return ClockColumns(
        sm_clock_mhz=_joined(part.sm_clock_mhz for part in parts),
        memory_clock_mhz=_joined(part.memory_clock_mhz for part in parts),
        throttled_ns=throttled_ns if is_known else None,
        throttled_by=_by_reason(reasons) if is_known else None,
        throttled_sm_clock_mhz=_joined(part.throttled_sm_clock_mhz for part in parts),
        xid_errors=xids if xids or all(part.xid_errors is not None for part in parts) else None,
    )


def _range(times: Iterable[tuple[int | None, bool, int]]) -> ClockRange | None:
    """From each reading's MHz, whether the GPU was idle, and how long it held."""
    by_idleness = {False: Counter[int](), True: Counter[int]()}
    for mhz, idle, ns in times:
        if mhz:
            by_idleness[idle][mhz] += ns
    return next((ClockRange.of(each, idle) for idle, each in by_idleness.items() if each), None)


def _joined(ranges: Iterable[ClockRange | None]) -> ClockRange | None:
    return _range((mhz, each.idle, ns) for each in ranges if each for mhz, ns in each.ns_by_mhz.items())


def _by_reason(times: Iterable[tuple[ThrottleReason, int]]) -> dict[ThrottleReason, int]:
    """The longest first."""
    sums = Counter[ThrottleReason]()
    for reason, ns in times:
        sums[reason] += ns
    return dict(sums.most_common())


def _by_xid(errors: Iterable[XidError]) -> list[XidError]:
    """The earliest first."""
    sums: dict[int, XidError] = {}
    for error in sorted(errors, key=lambda error: error.first_ns):
        earlier = sums.get(error.xid)
        sums[error.xid] = (
            XidError(error.xid, earlier.count + error.count, earlier.first_ns) if earlier else error
        )
    return list(sums.values())
