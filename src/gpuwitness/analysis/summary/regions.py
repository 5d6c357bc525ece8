"""The report's regions."""

import numpy as np

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.verdict.decide import Decision, decide_regions
from gpuwitness.report import OtherInRegion, Region


def regions_of(analysis: Analysis, decision: Decision) -> list[Region]:
    """Those that touch the report's period, in order of their starts, and the outer one first."""
    totals, unix_ns = analysis.totals, analysis.wall_clock.unix_ns
    marked = [row for row in analysis.regions if row[2] >= totals.from_ns and row[1] <= totals.to_ns]
    if not (marked and analysis.job):
        return []
    marked.sort(key=lambda row: (row[1], -row[2]))
    start, end = np.array([row[1:] for row in marked], np.int64).T
    judged = decide_regions(decision, analysis.job_period, start, end)
    others: list[list[OtherInRegion]] = [[] for _ in marked]
    is_known = np.full(len(marked), bool(judged.facts))
    for gpu, facts in judged.facts.items():
        is_known &= facts.are_others_known
        for owner, held_ns in facts.others_held_ns.items():
            who = gpu.ids.identify(owner)
            for row in np.flatnonzero(held_ns).tolist():
                others[row].append(OtherInRegion(who.pid, who.driver_pid, who.name, int(held_ns[row])))
    return [
        Region(
            name,
            unix_ns(start_ns),
            unix_ns(end_ns),
            verdict,
            sum(each.held_ns for each in who) if known else None,
            tuple(sorted(who, key=lambda each: -each.held_ns)),
            codes,
        )
        for (name, start_ns, end_ns), verdict, codes, who, known in zip(
            marked, judged.verdicts, judged.codes, others, is_known.tolist(), strict=True
        )
    ]
