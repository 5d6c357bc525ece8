"""Rules that are kept in a file: a project's `pyproject.toml`, or the user's own."""

import os
import pwd
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Rules
from gpuwitness.pipelines.run.request import as_text
from gpuwitness.units import parse_duration

_Name = Annotated[str, msgspec.Meta(min_length=1)]
_MOST_BYTES = 1 << 20


class _Table(msgspec.Struct, rename="kebab"):
    """The keys are named as the options of `run` are."""

    gpu: tuple[_Name | Annotated[int, msgspec.Meta(ge=0)], ...] = ()
    allow: tuple[_Name, ...] = ()
    display: tuple[_Name, ...] = ()
    display_budget: Annotated[float, msgspec.Meta(ge=0, le=100)] = Rules().display_budget_percent
    tolerate: str = "0s"
    strict: bool = False
    accept: Literal["sampled"] | None = None


def find_rules(folder: Path | None = None, user: pwd.struct_passwd | None = None) -> Rules:
    """Those of the nearest `pyproject.toml` that has some, from `folder` upwards, or else the user's."""
    for path in _projects(folder):
        if (data := _read(path)) and b"gpuwitness" in data:  # a project's other faults are not our business
            tools = _parse(path, data).get("tool")
            if isinstance(tools, dict) and "gpuwitness" in tools:
                return _rules(path, tools["gpuwitness"])
    own = "" if user else os.environ.get("XDG_CONFIG_HOME", "")
    home = user.pw_dir if user else os.path.expanduser("~")
    path = Path(own if os.path.isabs(own) else Path(home, ".config"), "gpuwitness", "config.toml")
    return read_rules(path) if os.path.lexists(path) else Rules()


def read_rules(path: Path) -> Rules:
    """Under `[tool.gpuwitness]`, or at the top of a file of our own."""
    document = _parse(path, _read(path))
    tools = document.get("tool")
    if isinstance(tools, dict) and "gpuwitness" in tools:
        if stray := document.keys() & set(_Table.__struct_encode_fields__):
            raise GpuwitnessError(f"{path}: move {', '.join(sorted(stray))} under [tool.gpuwitness]")
        document = tools["gpuwitness"]
    return _rules(path, document)


def _projects(folder: Path | None) -> Iterator[Path]:
    """Not a file that someone else has left in a folder where anyone may, such as /tmp."""
    with suppress(FileNotFoundError):  # the working directory has been removed
        folder = folder or Path.cwd()
    for each in (folder, *folder.parents) if folder else ():
        if os.path.isfile(path := each / "pyproject.toml"):
            is_public = each.stat().st_mode & (stat.S_ISVTX | stat.S_IWOTH)
            if not is_public or path.lstat().st_uid in (0, os.geteuid()):
                yield path


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise GpuwitnessError(f"cannot read the rules in {path}: {error.strerror}") from None
    if len(data) > _MOST_BYTES:
        raise GpuwitnessError(f"{path} is too large for a file of rules")
    if b"\0" in data:
        raise GpuwitnessError(f"{path} is not UTF-8 text; save it as that")
    return data


def _parse(path: Path, data: bytes) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return dict(tomllib.loads(data.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise GpuwitnessError(f"{path} is not UTF-8 text; save it as that") from None
    except (ValueError, RecursionError) as error:
        raise GpuwitnessError(f"{path} is not valid TOML: {error}") from None


def _rules(path: Path, given: object) -> Rules:
    keys = _Table.__struct_encode_fields__
    try:
        table = msgspec.convert(given, _Table)
        if isinstance(given, dict) and (unknown := [key for key in given if key not in keys]):
            raise ValueError(f"{unknown[0]} is not a rule; the keys are {', '.join(keys)}")
        if pid := next(filter(str.isdecimal, table.allow), None):
            raise ValueError(f"allow has the pid {pid}, which will be someone else's one day; give a name")
        tolerate_ns = parse_duration(table.tolerate)
    except (ValueError, msgspec.ValidationError) as error:
        raise GpuwitnessError(f"the rules in {path}: {str(error).replace('`$.', '`')}") from None
    return Rules(
        gpus=tuple(map(str, table.gpu)),
        allow=table.allow,
        display=table.display,
        display_budget_percent=table.display_budget,
        tolerate_ns=tolerate_ns,
        strict=table.strict,
        accept_sampled=table.accept == "sampled",
        file=as_text(os.path.abspath(path)) if given else None,
    )
