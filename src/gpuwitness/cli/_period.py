"""`--from` and `--to`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpuwitness.pipelines.read.period import parse_moment

_Command = TypeVar("_Command", bound=Callable[..., Any])


def period_options(command: _Command) -> _Command:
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
