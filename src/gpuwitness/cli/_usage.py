"""`--by` and `--csv`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from gpuwitness.cli._output import say, show
from gpuwitness.report import Report
from gpuwitness.views.terminal import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])


def usage_options(command: _Command) -> _Command:
    """The command gets `by` and `as_csv`."""
    by = click.option(
        "--by",
        type=click.Choice(["user", "container", "pod", "job"]),
        help="Total the GPU seconds of each user, container, pod or Slurm job.",
    )
    return by(click.option("--csv", "as_csv", is_flag=True, help="Print the totals of --by as CSV.")(command))


def check_usage(by: str | None, as_csv: bool, as_json: bool) -> None:
    if as_csv and (as_json or not by):
        raise click.UsageError("choose --csv or --json" if as_json else "--csv needs --by")


def show_usage(report: Report, by: str, gpus: Sequence[str], as_csv: bool, as_json: bool) -> None:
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
