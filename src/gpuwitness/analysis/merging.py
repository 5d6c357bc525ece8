"""One report from those of several files, such as a job's ranks or nodes.

A GPU that is in two files is listed for each. Its figures are not added: both may tell of the same time.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpuwitness.analysis.memory.merge import merge_summaries
from gpuwitness.analysis.reasons import reason
from gpuwitness.analysis.succession import weakest
from gpuwitness.report import FileReport, Reason, Report, Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("contended", "unqualified", "exclusive")


def merge(parts: Sequence[tuple[FileReport, Report]]) -> Report:
    """A file without a job has no say in the verdict. Beside one with a job, its reasons become notes."""
    judged = [part for part in parts if part[1].verdict] or parts
    aside = [(file, report) for file, report in parts if judged is not parts and not report.verdict]
    verdicts, hostnames = {file.verdict for file, _ in parts}, {file.hostname for file, _ in parts}
    notes = [(file, [reason("not_judged"), *report.reasons]) for file, report in aside]
    return Report(
        schema=1,
        verdict=next((verdict for verdict in _WORST_FIRST if verdict in verdicts), None),
        evidence=weakest(report.evidence for _, report in judged),
        reasons=_attributed((file, report.reasons) for file, report in judged),
        gpus=[replace(gpu, file=file.path) for file, report in parts for gpu in report.gpus],
        unified_memory=merge_summaries(report.unified_memory for _, report in parts),
        notes=_attributed([*notes, *((file, report.notes) for file, report in parts)]),
        hostname=hostnames.pop() if len(hostnames) == 1 else None,
        start_ns=min((file.start_ns for file, _ in parts if file.start_ns is not None), default=None),
        end_ns=max((file.end_ns for file, _ in parts if file.end_ns is not None), default=None),
        files=[file for file, _ in parts],
    )


def _attributed(given: Iterable[tuple[FileReport, list[Reason]]]) -> list[Reason]:
    """What many ranks have in common is said once."""
    paths: dict[Reason, list[str]] = defaultdict(list)
    for file, reasons in given:
        for each in reasons:
            paths[each].append(file.path)
    return [
        replace(each, message=f"{first}{f' and {len(more):,} more' if more else ''}: {each.message}")
        for each, (first, *more) in paths.items()
    ]
