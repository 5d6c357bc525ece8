"""Printing. Results go to stdout, and everything about a job goes to stderr."""

import os
import shutil
import sys
from contextlib import suppress

import click

from gpuwitness.views.terminal import for_encoding


def show(text: str, err: bool = False) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None)
    click.echo(for_encoding(text, encoding), err=err, color=False if os.environ.get("NO_COLOR") else None)


def say(text: str) -> None:
    """A closed stderr must not change the exit status."""
    with suppress(OSError):
        show(text, err=True)


def width() -> int:
    return max(40, min(shutil.get_terminal_size((100, 24)).columns, 120))
