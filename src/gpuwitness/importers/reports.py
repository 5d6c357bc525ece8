"""One report from any number of files."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gpuwitness.analysis.lanes import Lanes
from gpuwitness.analysis.merging import merge
from gpuwitness.analysis.reasons import reason
from gpuwitness.analysis.reporting import build_report
from gpuwitness.analysis.session import Analysis
from gpuwitness.capture.format import is_capture
from gpuwitness.evidence.job import Rules
from gpuwitness.evidence.origin import Origin
from gpuwitness.excerpt import analyse
from gpuwitness.history.reports import history_report
from gpuwitness.importers.formats import opened
from gpuwitness.importers.joining import Joined, Placed, lay_in
from gpuwitness.importers.recording import Imported
from gpuwitness.periods import Moment
from gpuwitness.report import FileReport, Report


def report_of(
    paths: Iterable[Path],
    rules: Callable[[Rules | None], Rules | None] = lambda recorded: recorded,
    start: Moment | None = None,
    end: Moment | None = None,
    progress: Callable[[Path, float | None], None] = lambda path, fraction: None,
    lanes: Lanes | None = None,
) -> Report:
    """Each file is judged by itself, but for a PyTorch trace that belongs to one of the captures.

    `rules` gets those that a file's job ran under, if it has one, and gives those to judge it by.
    """
    paths, parts = _distinct(paths), dict[Path, tuple[FileReport, Report]]()
    follow = lanes.follow if lanes else None

    def judge(path: Path, analysis: Analysis, origin: Origin | None = None) -> None:
        report = build_report(analysis, rules(analysis.job.rules if analysis.job else None))
        if lanes:
            lanes.conclude(report, path)
        if origin:
            _mark_imported(report, origin)
        parts[path] = _file(path, report, origin), report

    captures: dict[Path, Analysis] = {}
    traces: dict[Path, list[Placed]] = {}
    for path in sorted(paths, key=lambda path: not _is_capture(path)):
        tell = partial(progress, path)
        if path.is_dir():
            report = history_report(path, start, end, rules(None), lanes, tell)
            parts[path] = _file(path, report, None), report
            continue
        with opened(path, tell) as source:
            if not isinstance(source, Imported):
                captures[path] = analyse(source, start, end, follow=follow, progress=tell)
                judge(path, captures[path])
            elif not lay_in(source, captures, traces):
                judge(path, analyse(source, start, end, source.outline, follow), source.recording.origin)
    for path, placed in traces.items():
        with opened(path) as source:
            judge(path, analyse(Joined(source, placed), start, end, source, follow))
    reports = [parts[path] for path in paths if path in parts]
    if len(reports) > 1:
        return merge(reports)
    file, report = reports[0]
    if file.format != "capture":  # a capture's report is the very one that `run` gave
        report.files = [file]
    return report


def _is_capture(path: Path) -> bool:
    try:
        return path.is_file() and is_capture(path)
    except OSError:  # opening it will say why
        return False


def _distinct(paths: Iterable[Path]) -> list[Path]:
    firsts: dict[str, Path] = {}
    for path in paths:
        firsts.setdefault(os.path.realpath(path), path)
    return list(firsts.values())


def _mark_imported(report: Report, origin: Origin) -> None:
    """Our records always have these fields, and another tool's file has none of them."""
    report.hostname = None
    report.notes += map(reason, origin.caveats)
    for row in (row for gpu in report.gpus for row in gpu.processes):
        row.start_ticks = row.command = row.cgroups = None
        if row.unnamed_because and (row.pid or row.activity):
            row.unnamed_because = "the file does not name it"


def _file(path: Path, report: Report, origin: Origin | None) -> FileReport:
    return FileReport(
        path=os.fsencode(path).decode(errors="replace"),
        format=origin.format if origin else "capture",
        verdict=report.verdict,
        start_ns=report.start_ns,
        end_ns=report.end_ns,
        rank=origin.rank if origin else None,
        hostname=report.hostname,
        job=report.job,
    )
