"""Adds to an interval's report what only a monitor has: loads, gauges and running totals."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.evidence.machine import Gauges
from gpuwitness.intervals import Interval
from gpuwitness.report import GpuReport, ProcessReport, Report
from gpuwitness.report.accounts import workload_of
from gpuwitness.report.figures import Figures
from gpuwitness.report.snapshot import GpuLoad, ProcessLoad, Snapshot, identity
from gpuwitness.units import SECOND

_KEEP_TOTALS_NS = 600 * SECOND
"""A process that the driver does not list has no row while it pauses, and may come back."""
_GAUGES_HOLD_NS = 5 * SECOND
_NO_FIGURES = dict.fromkeys((*Figures._fields, "stays"))

_workload_of = lru_cache(maxsize=1024)(workload_of)


class Loads:
    """Turns each interval's report into a snapshot."""

    def __init__(self, analysis: Analysis, gpus: Sequence[str]) -> None:
        self._analysis, self._gpus = analysis, gpus
        self._totals: dict[tuple[str, Hashable], tuple[int | None, int]] = {}
        """Busy time, and when the process last had a row."""
        self._lost: dict[str, int] = {}

    def snapshot(self, report: Report, periods: Mapping[str, Interval]) -> Snapshot:
        chosen = {device.gpu.uuid for device in select_gpus(self._analysis.devices.values(), self._gpus)}
        shown = (gpu for gpu in report.gpus if gpu.uuid in (chosen or periods) and gpu.uuid in periods)
        gpus = [self._gpu(gpu, periods[gpu.uuid]) for gpu in shown]
        oldest_ns = self._analysis.totals.from_ns - _KEEP_TOTALS_NS
        self._totals = {key: total for key, total in self._totals.items() if total[1] >= oldest_ns}
        start_ns, end_ns = min(gpu.start_ns for gpu in gpus), min(gpu.end_ns for gpu in gpus)
        return Snapshot(**_fields(report, gpus=gpus, start_ns=start_ns, end_ns=end_ns))

    def _gpu(self, gpu: GpuReport, period: Interval) -> GpuLoad:
        analysis, length_ns = self._analysis, period.end_ns - period.start_ns
        gauges = analysis.devices[gpu.uuid].gauges
        if gauges is None or gauges.t_ns < period.end_ns - _GAUGES_HOLD_NS:
            gauges = Gauges(gpu.uuid, period.end_ns)
        rows = [self._process(row, gpu, period) for row in gpu.processes]
        return GpuLoad(
            **_fields(gpu, processes=rows, lost_records=self._newly_lost(gpu)),
            start_ns=analysis.wall_clock.unix_ns(period.start_ns),
            end_ns=analysis.wall_clock.unix_ns(period.end_ns),
            load_percent=_percent(gpu.busy_ns, analysis.totals.gpus[gpu.uuid].sampled_ns),
            switching_percent=_percent(gpu.switching_ns, length_ns),
            memory_used_bytes=gauges.memory_used_bytes,
            memory_total_bytes=gauges.memory_total_bytes,
            power_watts=gauges.power_watts,
            power_limit_watts=gauges.power_limit_watts,
            temperature_celsius=gauges.temperature_celsius,
        )

    def _newly_lost(self, gpu: GpuReport) -> int | None:
        """The report counts from the start of the stream."""
        if gpu.lost_records is None:
            return None
        if all(gap.code != "lost_records" for gap in gpu.gaps):
            return 0
        before, self._lost[gpu.uuid] = self._lost.get(gpu.uuid, 0), gpu.lost_records
        return gpu.lost_records - before or None

    def _process(self, row: ProcessReport, gpu: GpuReport, period: Interval) -> ProcessLoad:
        length_ns, key = period.end_ns - period.start_ns, (gpu.uuid, identity(row))
        fields = _fields(row, **_NO_FIGURES) if gpu.evidence == "none" else _fields(row)
        total_ns, _ = self._totals.get(key, (None, 0))
        if fields["busy_ns"] is not None:
            total_ns = (total_ns or 0) + fields["busy_ns"]
        self._totals[key] = total_ns, period.end_ns
        stays = fields["stays"]
        return ProcessLoad(
            **fields,
            **_workload_of(tuple(row.cgroups or ()))._asdict(),
            load_percent=_percent(fields["busy_ns"], length_ns),
            load_low_percent=_percent(fields["busy_low_ns"], length_ns),
            load_high_percent=_percent(fields["busy_high_ns"], length_ns),
            switches_per_second=None if stays is None else round(stays * SECOND / length_ns, 3),
            total_busy_ns=total_ns,
        )


def _fields(struct: msgspec.Struct, **changes: object) -> dict[str, Any]:
    return msgspec.structs.asdict(struct) | changes


def _percent(part_ns: int | None, whole_ns: float) -> float | None:
    """With enough digits that a kernel of a microsecond in a second is not zero."""
    return None if part_ns is None or not whole_ns else round(min(100 * part_ns / whole_ns, 100), 5)
