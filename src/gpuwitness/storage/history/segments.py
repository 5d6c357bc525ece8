"""The files of a history. Each is a whole capture, named for its start, its series and its place in that."""

import re
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from gpuwitness.errors import CaptureError
from gpuwitness.units import SECOND

NAME = re.compile(r"(\d{8}T\d{6}Z)-([0-9a-f]{8})-(\d+)\.gpuw")
_COMPRESSED_NAME = re.compile(NAME.pattern + r"(?:\.(?:gz|xz|bz2|zst|lz4|zip))?")


class Segment(NamedTuple):
    """One file of a history."""

    series: str
    """Shared by the files of one unbroken stream."""
    number: int
    path: Path


def segment_name(unix_ns: int, series: str, number: int) -> str:
    return f"{datetime.fromtimestamp(unix_ns // SECOND, timezone.utc):%Y%m%dT%H%M%SZ}-{series}-{number}.gpuw"


def named_start_ns(path: Path) -> int:
    """The Unix time in a file's name, which is rounded down to a second."""
    try:
        return int(datetime.strptime(path.name[:16], "%Y%m%dT%H%M%S%z").timestamp()) * SECOND
    except ValueError:
        raise CaptureError(f"{path} is named like a file of a history, but for no real date") from None


def segments_in(folder: Path, compressed: bool = False) -> list[Segment]:
    """Other files are not ours, to read or to remove. Those that someone has `compressed` are only read."""
    found = (((_COMPRESSED_NAME if compressed else NAME).fullmatch(p.name), p) for p in folder.iterdir())
    return sorted(Segment(name[2], int(name[3]), path) for name, path in found if name)
