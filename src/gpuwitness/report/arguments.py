"""Leaves other people's arguments out of a finished report or snapshot."""

import os
import posixpath
import pwd
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

from gpuwitness.report import Report

_Report = TypeVar("_Report", bound=Report)

_PYTHON = re.compile(r"(python|pypy)[\d.]*[dt]?")
_SCRIPT_SUFFIXES = (".py", ".sh", ".jl", ".js", ".lua", ".pl", ".rb", ".R", ".jar")


def without_others_arguments(report: _Report) -> _Report:
    """The job keeps its arguments. Where there is no job, the reader's own processes keep theirs."""
    has_job = report.verdict is not None
    for row in (row for gpu in report.gpus for row in gpu.processes):
        is_own = row.role == "job" if has_job else row.user in _own_names(os.geteuid())
        if row.command and not is_own:
            row.command = program_and_script(row.command)
    return report


def program_and_script(command: list[str]) -> list[str]:
    # A process that has set its own title has all of it in the first word.
    program, *arguments = [*(command[0].split() or [""]), *command[1:]]
    is_python = _PYTHON.fullmatch(posixpath.basename(program))
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            is_script = is_python or (word.endswith(_SCRIPT_SUFFIXES) and " " not in word)
            return [program, word] if is_script else [program]
        if not is_python or word == "-" or re.match(r"-[a-zA-VYZ]*?c", word):
            break
        if module := re.fullmatch(r"-[a-zA-VYZ]*?m(.*)", word):
            return [program, "-m", module[1] or next(words, "")]
        if word.endswith(("W", "X")):
            next(words, None)
    return [program]


def script_of(name: str | None, command: Sequence[str]) -> str | None:
    """The file or module that an interpreter runs, unless the process is named after it."""
    _, *script = program_and_script(list(command)) if command else [""]
    short = " ".join(map(posixpath.basename, script))
    return short if short and not (name and short.startswith(name)) else None


@cache
def _own_names(uid: int) -> list[str]:
    """Root has none: its processes are those of anybody's containers."""
    names = [str(uid)]
    with suppress(KeyError):
        names.append(pwd.getpwuid(uid).pw_name)
    return names if uid else []
