"""`gpuwitness report`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuwitness.cli import _files
from gpuwitness.cli._options import FILE, arguments_option, rule_options, rules_from, top_option
from gpuwitness.cli._output import say, show, width
from gpuwitness.cli._period import period_options
from gpuwitness.files import Output
from gpuwitness.pipelines.read.period import Moment
from gpuwitness.report import Report
from gpuwitness.report.arguments import without_others_arguments
from gpuwitness.views import json, text
from gpuwitness.views.terminal import printable


def _print_schema(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(json.schema(), nl=False)
        context.exit()


@click.command("report")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@_files.option
@arguments_option
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of the report and exit.",
)
@top_option
@period_options
@click.option(
    "--by",
    type=click.Choice(["user", "container", "pod", "job"]),
    help="Total the GPU seconds of each user, container, pod or Slurm job.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the totals of --by as CSV.")
@rule_options
def command(
    files: tuple[Path, ...],
    as_json: bool,
    html_path: Path | None,
    start: Moment | None,
    end: Moment | None,
    **options: Any,
) -> None:
    """Say who used the GPU, from captures or profiles.

    A FILE is a capture, an Nsight Systems file, a PyTorch profiler trace or a history of `serve`;
    a folder of them; or - for standard input. Several give one report, with the worst verdict among them.
    The options that a capture's job ran under still hold, and those given here are added to them.

    \b
    Examples:
      gpuwitness report run.gpuw
      gpuwitness report run.gpuw --allow ollama --json
      gpuwitness report run.gpuw --from 1s --to 2s --html run.html
      gpuwitness report /var/lib/gpuwitness --from 03:00 --to 03:10 --by user
      gpuwitness report profile.nsys-rep
      gpuwitness report rank*.pt.trace.json.gz
    """
    from gpuwitness.analysis.summary.bars import Lanes
    from gpuwitness.pipelines.read.report import report_of
    from gpuwitness.views.progress import ProgressLine

    _check_usage(by := options["by"], options["as_csv"], as_json)
    page = html_path and click.get_current_context().with_resource(Output(html_path, _files.PAGE, files))
    lanes = Lanes() if html_path else None
    with ProgressLine(sys.stderr) as progress:
        report = report_of(files, partial(rules_from, options), start, end, progress, lanes)
    if not options["arguments"]:
        without_others_arguments(report)
    if by:
        _show_usage(report, by, options["gpus"], options["as_csv"], as_json)
    elif as_json:
        click.echo(json.render(report), nl=False)
    else:
        show(text.render(report, width(), options["top"]))
    if page and lanes:
        _files.write(page, report, lanes.timelines)


def _check_usage(by: str | None, as_csv: bool, as_json: bool) -> None:
    if as_csv and (as_json or not by):
        raise click.UsageError("choose --csv or --json" if as_json else "--csv needs --by")


def _show_usage(report: Report, by: str, gpus: Sequence[str], as_csv: bool, as_json: bool) -> None:
    """What the totals lack goes to stderr."""
    from gpuwitness.analysis.summary.usage import usage_by
    from gpuwitness.views import usage

    totals = usage_by(report, by, gpus)
    if as_json:
        click.echo(usage.as_json(totals, by, report), nl=False)
        return
    show(usage.as_csv(totals, by).removesuffix("\n") if as_csv else usage.as_text(totals, by))
    for reason in [*report.reasons, *report.notes]:
        say(f"gpuwitness: {printable(reason.message)}")
