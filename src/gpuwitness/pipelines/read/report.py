"""One report from any number of files."""

from collections.abc import Callable, Iterable
from pathlib import Path

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.bars import Lanes, join_timelines
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.summary.combine import join, merge
from gpuwitness.evidence.job import JobScope, Rules
from gpuwitness.evidence.origin import Origin
from gpuwitness.pipelines.read.attach_profile import Placed, ProfiledCapture, attach, explain_apart
from gpuwitness.pipelines.read.inputs import Inputs, Progress, Source, inputs_of, name_of
from gpuwitness.pipelines.read.parts import Analysed
from gpuwitness.pipelines.read.period import Moment, in_words
from gpuwitness.report import CoverageGap, FileReport, Period, Reason, Report
from gpuwitness.report.bars import Timeline
from gpuwitness.report.notes import note
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.profile import Imported
from gpuwitness.units import format_duration

RulesFor = Callable[[Rules | None], Rules | None]


def report_of(
    paths: Iterable[Path],
    rules: RulesFor = lambda recorded: recorded,
    start: Moment | None = None,
    end: Moment | None = None,
    progress: Progress = lambda path, fraction: None,
    lanes: Lanes | None = None,
) -> Report:
    with inputs_of(paths, progress) as inputs:
        return report_of_inputs(inputs, rules, start, end, lanes)


def report_of_inputs(
    inputs: Inputs,
    rules: RulesFor = lambda recorded: recorded,
    start: Moment | None = None,
    end: Moment | None = None,
    lanes: Lanes | None = None,
) -> Report:
    """Each file is judged by itself, but for a capture's PyTorch traces and the other ranks of its launch.

    `rules` gets those that a file's job ran under, if it has one, and gives those to analyse it by.
    """
    reports: dict[Path, tuple[FileReport, Report]] = {}
    timelines: dict[Path, list[Timeline]] = {}
    captures: dict[Path, Analysis] = {}
    traces: dict[Path, list[Placed]] = {}
    apart: list[Imported] = []

    def analyse(
        source: Source | ProfiledCapture,
        more_of_job: Iterable[JobScope] = (),
        missing_ranks: Iterable[int] = (),
    ) -> Analysis:
        own_lanes: list[Lanes] = []

        def follow(analysis: Analysis, parts: int) -> None:
            analysis.job_scopes += more_of_job
            analysis.missing_ranks += missing_ranks
            if lanes:
                own_lanes.append(lanes.share(len(inputs.paths) * parts))
                own_lanes[-1].follow(analysis)

        analysed = inputs.analyse(source, start, end, follow)
        options = [rules(part.job.rules if part.job else None) for part in analysed.parts]
        parts = [*map(Lanes.conclude, own_lanes, options)] or [*map(build_report, analysed.parts, options)]
        report = join(parts) if analysed.period else parts[0]
        if lanes:
            drawn = [(part, each.timelines) for each, part in zip(own_lanes, parts, strict=True)]
            timelines[source.path] = join_timelines(report, drawn)
        if analysed.period:
            _mark_history(report, analysed, analysed.period)
        if origin := source.recording.origin if isinstance(source, Imported) else None:
            _mark_imported(report, origin)
        report.notes += analysed.notes
        reports[source.path] = _file(source.path, report, origin, analysed.parts), report
        return analysed.parts[0]

    def attach_or_analyse(source: Source) -> None:
        if isinstance(source, CaptureReader):
            captures[source.path] = analyse(source)
        elif not (isinstance(source, Imported) and attach(source, captures, traces)):
            analyse(source)
            apart.extend([source.outline] if isinstance(source, Imported) else ())

    inputs.read(attach_or_analyse, captures_first=True)
    for path, analysis in captures.items():
        missed = _missed_ranks(analysis, captures.values())
        missing = _ranks_without_a_capture(analysis, captures.values()) if len(captures) > 1 else []
        if missed or missing or path in traces:
            with inputs.opened(path) as source:
                assert isinstance(source, CaptureReader)
                analyse(ProfiledCapture(source, traces[path]) if path in traces else source, missed, missing)
    if lanes:
        lanes.timelines = [timeline for path in inputs.paths for timeline in timelines.get(path, ())]
    (file, report), *others = in_order = [reports[path] for path in inputs.paths if path in reports]
    if others:
        report = merge(in_order)
    elif file.format != "capture":  # a capture's report is the very one that `run` gave
        report.files = [file]
    report.notes = [*explain_apart(report.notes, apart), *inputs.notes()]
    return report


def _missed_ranks(analysis: Analysis, captures: Iterable[Analysis]) -> list[JobScope]:
    """The other ranks of its launch that its own observer did not find in time."""
    if not ((own := analysis.job) and own.launch):
        return []
    jobs = (each.job for each in captures if each.job and each.job.launch == own.launch)
    ranks = {(root, job.rank) for job in jobs if job.rank != own.rank for root in job.roots[:1]}
    ranks.difference_update(*(scope.ranks for scope in analysis.job_scopes))
    return [JobScope(ranks=((root, rank),)) for root, rank in ranks if rank is not None]


def _ranks_without_a_capture(analysis: Analysis, captures: Iterable[Analysis]) -> list[int]:
    """It left their GPUs to their own observers."""
    launch = analysis.job and analysis.job.launch
    given = {each.job.rank for each in captures if each.job and each.job.launch == launch}
    return sorted({rank for scope in analysis.job_scopes for _, rank in scope.ranks if rank not in given})


def _mark_history(report: Report, analysed: Analysed, period: Period) -> None:
    report.start_ns, report.end_ns = period.start_ns, period.end_ns
    for gpu in report.gpus:
        gpu.gaps = sorted([*gpu.gaps, *analysed.gaps[gpu.uuid]], key=lambda gap: gap.start_ns)
    of_parts = (each for each in report.reasons if each.code != "capture_cut_off")
    report.reasons = [*(_explain(*each) for each in analysed.distinct_gaps()), *analysed.reasons, *of_parts]
    report.notes.append(note("history_period", when=in_words(period.start_ns, period.end_ns)))


def _explain(gpu: str | None, gap: CoverageGap) -> Reason:
    lacks = format_duration(gap.end_ns - gap.start_ns) + (f" of {gpu}" if gpu else "")
    return note(gap.code, lacks=lacks, when=in_words(gap.start_ns, gap.end_ns))


def _mark_imported(report: Report, origin: Origin) -> None:
    """Our records always have these fields, and another tool's file has none of them."""
    report.hostname = None
    report.notes += map(note, origin.caveats)
    for row in (row for gpu in report.gpus for row in gpu.processes):
        row.start_ticks = row.command = row.cgroups = None
        if row.unnamed_because and (row.pid or row.activity):
            row.unnamed_because = "not named in the file"


def _file(path: Path, report: Report, origin: Origin | None, parts: list[Analysis]) -> FileReport:
    own_rank = next((part.job.rank for part in parts if part.job), None)
    return FileReport(
        path=name_of(path),
        format=origin.format if origin else "capture",
        verdict=report.verdict,
        start_ns=report.start_ns,
        end_ns=report.end_ns,
        rank=origin.rank if origin else own_rank,
        hostname=report.hostname,
        job=report.job,
    )
