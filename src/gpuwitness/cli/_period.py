"""`--from` and `--to`."""

import click

from gpuwitness.cli._options import Command
from gpuwitness.pipelines.read.period import parse_moment


def period_options(command: Command) -> Command:
    """The command gets `start` and `end`, each a `period.Moment` or None."""
    start = click.option(
        "--from",
        "start",
        type=parse_moment,
        metavar="TIME",
        help="Count from here: 90s after the start, -5m before the end, 14:30 or 2026-03-01T14:30.",
    )
    end = click.option(
        "--to", "end", type=parse_moment, metavar="TIME", help="Count up to here; +90s is after --from."
    )
    return start(end(command))
