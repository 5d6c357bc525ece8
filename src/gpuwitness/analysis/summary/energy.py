"""The report's joules. Those of the rows, the idle ones and the unallocated ones add up to the GPU's."""

from collections.abc import Sequence

from gpuwitness.analysis.measure.totals import GpuTotals
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.intervals import Interval
from gpuwitness.report import GpuReport, ProcessReport

_NEXT_TO_NOTHING = 0.005
"""Of the time: the least load that a sample can show."""
_OF_THE_READINGS = 0.9


def add_energy(gpu: GpuReport, facts: GpuFacts, totals: GpuTotals) -> None:
    """The rows come with their allocations."""
    if totals.joules is None or _is_short_block(facts):
        for row in gpu.processes:
            row.energy_joules = None
        return
    gpu.energy_joules, gpu.idle_energy_joules, gpu.energy_is_allocated = (
        totals.joules,
        totals.idle_joules,
        True,
    )
    own = [row for row in gpu.processes if row.role == "job"]
    if gpu.job and own:
        if (alone := _joules_alone(gpu, facts, totals)) is not None:
            _give(min(alone, totals.joules - _sum(gpu.processes) + _sum(own)), own, gpu)
        if all(row.energy_joules is not None for row in own):
            gpu.job.energy_joules = _sum(own)
    rest = gpu.energy_joules - _sum(gpu.processes)
    gpu.idle_energy_joules = max(min(gpu.idle_energy_joules, rest), 0)
    gpu.unallocated_energy_joules = round(max(rest - gpu.idle_energy_joules, 0), 6)


def _is_short_block(facts: GpuFacts) -> bool:
    """The GPU idles before and after a block, and the counter's readings cannot tell that from its work."""
    analysis = facts.ids.analysis
    if not (analysis.job and analysis.job.is_block):
        return False
    around = analysis.energy[facts.ids.uuid].readings_around(analysis.job_period)
    return analysis.job_period.length_ns < _OF_THE_READINGS * around.length_ns


def _joules_alone(gpu: GpuReport, facts: GpuFacts, totals: GpuTotals) -> float | None:
    """The counter from the job's start to its end, if nobody else worked in that time."""
    analysis, over_time = facts.ids.analysis, facts.device.use_over_time
    start_ns, end_ns = analysis.job_period
    period = Interval(max(start_ns, analysis.totals.from_ns), min(end_ns, analysis.totals.to_ns))
    if gpu.verdict != "exclusive" or not over_time or period.length_ns <= 0:
        return None
    counter = analysis.energy[gpu.uuid]
    others = (owner for owner in totals.uses if owner not in facts.ids.job_owners)
    others_ns = sum(over_time.within(owner, period).busy_ns for owner in others)
    return counter.over(period) if others_ns <= _NEXT_TO_NOTHING * period.length_ns else None


def _give(joules: float, rows: Sequence[ProcessReport], gpu: GpuReport) -> None:
    """By their allocations, or equally."""
    allocated = _sum(rows)
    for row in rows:
        row.energy_joules = joules * ((row.energy_joules or 0) / allocated if allocated else 1 / len(rows))
    gpu.idle_energy_joules = (gpu.idle_energy_joules or 0) - (joules - allocated)
    gpu.energy_is_allocated = False


def _sum(rows: Sequence[ProcessReport]) -> float:
    return sum(row.energy_joules or 0 for row in rows)
