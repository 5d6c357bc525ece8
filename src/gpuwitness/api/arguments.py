"""Checks what callers pass, since a wrong type could quietly change a verdict."""

import os
from pathlib import Path

import msgspec

from gpuwitness.evidence.job import Rules
from gpuwitness.files import output_path
from gpuwitness.pipelines.run.rules_file import find_rules
from gpuwitness.units import FOREVER, SECOND

PathLike = str | os.PathLike[str]


def checked(rules: Rules) -> Rules:
    """`Rules(allow="ollama")` would excuse every process named after one of its letters."""
    try:
        return msgspec.convert(msgspec.to_builtins(rules), Rules)
    except msgspec.ValidationError as error:
        raise TypeError(f"rules: {error}") from None


def given_or_kept(rules: Rules | None) -> Rules:
    """Without any, those of the project's or the user's file."""
    return find_rules() if rules is None else checked(rules)


def capture_path(output: PathLike | None) -> Path | None:
    return None if output is None else output_path(os.fspath(output))


def nanoseconds(name: str, seconds: float, least_ns: int = 1) -> int:
    if not least_ns <= seconds * SECOND < FOREVER:
        raise ValueError(f"{name} must be a number of seconds from {least_ns / SECOND:g} up, not {seconds!r}")
    return round(seconds * SECOND)
