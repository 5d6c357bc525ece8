"""The timelines of a history, from those of its contiguous parts."""

from collections.abc import Sequence

from gpuwitness.report import GpuReport, Period, Report
from gpuwitness.report.lanes import Timeline
from gpuwitness.snapshot import identity

Part = tuple[Report, list[Timeline]]


def join_timelines(joined: Report, parts: Sequence[Part]) -> list[Timeline]:
    """One for each GPU of `joined`, the report that was made from the parts' reports."""
    return [_timeline(gpu, parts) for gpu in joined.gpus]


def _timeline(gpu: GpuReport, parts: Sequence[Part]) -> Timeline:
    """A GPU that is in one part only has kept its rows."""
    whole, kept = Timeline([], []), set(map(id, gpu.processes))
    rows = {(identity(row), row.user): row for row in gpu.processes}
    for report, timelines in parts:
        by_uuid = {each.uuid: timeline for each, timeline in zip(report.gpus, timelines, strict=True)}
        absent = Timeline([], [Period(report.start_ns or 0, report.end_ns or 0)])
        lanes, untraced = by_uuid.get(gpu.uuid, absent)
        for lane in lanes:
            row = lane.process
            whole.lanes.append(
                lane if id(row) in kept else lane._replace(process=rows[identity(row), row.user])
            )
        whole.untraced.extend(untraced)
    return whole
