"""The names of outputs. `{host}` and `{rank}` in one let the tasks of a launch each have their own."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuwitness.files import output_path
from gpuwitness.sources.ranks import RANK_VARIABLES

_VARIABLES = {"rank": RANK_VARIABLES, "job": ("SLURM_JOB_ID",)}


def expand(template: str) -> str:
    """`{{host}}` stands for `{host}` itself."""
    return re.sub(r"\{(\{\w+\})\}|\{([a-zA-Z_]+)\}", lambda found: found[1] or _value(found[2]), template)


def _value(name: str) -> str:
    if name == "pid":
        return str(os.getpid())
    if name == "host":
        return os.uname().nodename.replace("/", "_")
    if name not in _VARIABLES:
        raise ValueError(f"{{{name}}} is not one of {{host}}, {{rank}}, {{job}} and {{pid}}")
    if value := next(filter(None, map(os.environ.get, _VARIABLES[name])), None):
        return value.replace("/", "_")
    raise ValueError(f"{{{name}}} needs a launcher that sets {' or '.join(_VARIABLES[name])}")


class _Output(click.Path):
    """The name of an output. One that begins with a dash is the next option, after a forgotten name."""

    def __init__(self, parse: Callable[[str], Path], may_be_stdout: bool = False) -> None:
        super().__init__(path_type=Path, readable=False)
        self._parse, self._may_be_stdout = parse, may_be_stdout

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        if value == "-" and not self._may_be_stdout:
            self.fail("it needs a file's name, and - is not stdout here", param, ctx)
        if value != "-" and value.startswith("-"):
            self.fail(f"it needs a file's name; write ./{value} if that is one", param, ctx)
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


OUTPUT = _Output(lambda name: output_path(expand(name)))
OUTPUT_FOLDER = _Output(lambda name: Path(expand(name)))
LITERAL_OUTPUT = _Output(output_path)
LITERAL_OUTPUT_OR_STDOUT = _Output(output_path, may_be_stdout=True)
