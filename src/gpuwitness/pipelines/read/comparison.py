"""From two paths to their comparison."""

from collections.abc import Collection
from pathlib import Path

from gpuwitness.analysis.comparison import measurements
from gpuwitness.analysis.comparison.decide import Criteria, decide
from gpuwitness.analysis.comparison.measurements import Measurements
from gpuwitness.errors import GpuwitnessError
from gpuwitness.pipelines.read.inputs import Progress, inputs_of
from gpuwitness.pipelines.read.report import report_of_inputs
from gpuwitness.report import Report
from gpuwitness.report.comparison import FileComparison
from gpuwitness.report.timing import Timing
from gpuwitness.storage.input_files import STDIN

_SIDES = "BASE", "NEW"
_INCOMPLETE = "activities_lost", "kernels_unavailable", "files_skipped"


def comparison_of(
    base: Path, new: Path, criteria: Criteria, only: Collection[str], progress: Progress
) -> FileComparison:
    """With `only`, a row's name must contain one of those texts."""
    if base == new == STDIN:
        raise GpuwitnessError("only one of BASE and NEW can be standard input")
    contents = {side: _read(path, progress) for side, path in zip(_SIDES, (base, new), strict=True)}
    reports = {side: each for side, each in contents.items() if isinstance(each, Report)}
    if len(reports) == 1:
        saved, recorded = (new, base) if "BASE" in reports else (base, new)
        raise GpuwitnessError(f"{saved} holds timings of calls and {recorded} kernels; give two of one kind")
    by_name = {name for report in reports.values() for name in measurements.without_configurations(report)}
    sides = [
        measurements.of_kernels(each, side, by_name, "alone" in criteria.assume)
        if isinstance(each, Report)
        else measurements.of_timings(each, side)
        for side, each in contents.items()
    ]
    for path, found in zip((base, new), sides, strict=True):
        if not found:
            lack = "kernels; record it with gpuwitness run --kernels" if reports else "timings"
            raise GpuwitnessError(f"{path} has no {lack}")
    of_base, of_new = _chosen(sides, only) if only else sides
    comparison = decide(of_base, of_new, criteria, are_kernels=bool(reports))
    for side, report in reports.items():
        comparison.notes += (f"{side}: {note.message}" for note in report.notes if note.code in _INCOMPLETE)
    return comparison


def _read(path: Path, progress: Progress) -> Report | list[Timing]:
    with inputs_of([path], progress) as inputs:
        if not (saved := list(filter(None, map(inputs.saved_timings, inputs.paths)))):
            return report_of_inputs(inputs)
        if len(saved) < len(inputs.paths):
            raise GpuwitnessError(f"{path} holds both saved timings and other files; name one file")
        return [timing for each in saved for timing in each.timings]


def _chosen(sides: list[Measurements], only: Collection[str]) -> list[Measurements]:
    for text in only:
        if not any(text in key.name for side in sides for key in side):
            raise GpuwitnessError(f"--only {text}: no name in either file contains that")
    return [{key: side[key] for key in side if any(text in key.name for text in only)} for side in sides]
