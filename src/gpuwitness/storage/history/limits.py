"""A history's limits. Its folder remembers them, so that a restart without the options removes nothing."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import write_whole
from gpuwitness.storage.history.segments import segments_in
from gpuwitness.units import SECOND, format_bytes

PARTS = 10
"""A file takes at most this part of either limit."""
_FILE = ".limits"
_DAY_NS = 86400 * SECOND
_Positive = Annotated[int, msgspec.Meta(gt=0)]


class Limits(NamedTuple):
    """How much a history keeps, and for how long."""

    size_bytes: _Positive
    age_ns: _Positive

    @property
    def room_bytes(self) -> int:
        """For the finished files. The rest is for the next, and the second by which that may overshoot."""
        return self.size_bytes * (PARTS - 2) // PARTS


class GivenLimits(NamedTuple):
    """The limits that the user has named."""

    size_bytes: int | None
    age_ns: int | None


DEFAULT = Limits(4 << 30, 7 * _DAY_NS)


def limits_for(folder: Path, given: Limits | GivenLimits, tell: Callable[[str], None]) -> Limits:
    """What is not given stays as it was. The result is remembered."""
    remembered = _remembered(folder)
    earlier = remembered or _enough_for_the_files(folder)
    limits = Limits(given.size_bytes or earlier.size_bytes, given.age_ns or earlier.age_ns)
    if limits != Limits(given.size_bytes or DEFAULT.size_bytes, given.age_ns or DEFAULT.age_ns):
        kept = f"{format_bytes(limits.size_bytes)} and {limits.age_ns / _DAY_NS:g} days"
        why = "as before" if remembered else "enough for the files that it has"
        tell(f"the history keeps {kept}, {why}; --history-size and --history-age change that")
    if limits != remembered:
        try:
            write_whole(folder / _FILE, msgspec.json.encode(limits))
        except GpuwitnessError as error:  # a full disk must not cost the metrics
            tell(f"the history's limits will not be remembered: {error}")
            with suppress(OSError):
                (folder / _FILE).unlink()
    return limits


def _remembered(folder: Path) -> Limits | None:
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=Limits)
    except (OSError, ValueError):
        return None


def _enough_for_the_files(folder: Path) -> Limits:
    """The defaults, or more where they would remove a file: it may have been kept under wider limits."""
    files, now_ns = [segment.path.stat() for segment in segments_in(folder)], time.time_ns()
    size_bytes = sum(file.st_size for file in files) * PARTS // (PARTS - 2) + 1
    days = max((now_ns - file.st_mtime_ns for file in files), default=0) // _DAY_NS + 1
    return Limits(max(DEFAULT.size_bytes, size_bytes), max(DEFAULT.age_ns, days * _DAY_NS))
