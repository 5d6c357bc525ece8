"""Parses `--from` and `--to` as people type them, and places them in the time that an input covers."""

import re
import time as system
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from typing import NamedTuple

from gpuwitness.errors import GpuwitnessError
from gpuwitness.units import FOREVER, SECOND, US, parse_duration


class Offset(NamedTuple):
    """A time that is given as a duration: `90s`, `-5m` or `+90s`."""

    ns: int
    before_the_end: bool = False
    after_from: bool = False


Moment = Offset | time | datetime | int
"""A time or date without a zone is local. A number is Unix time in nanoseconds."""


class Extent(NamedTuple):
    """The time that an input covers, on its own clock."""

    start_ns: int
    end_ns: int
    origin_ns: int
    """What `90s` counts from."""
    unix_ns: Callable[[int], int] = int
    latest_ns: int | None = None
    """With this, a time of day means its last occurrence up to then. Without, its first in the input."""


_CLOCK = re.compile(
    r"""(?:(?P<day>\d{4}-\d\d-\d\d)(?:T|\s+))?
    (?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?|(?=\s*[AP]\.?M))
    \s*(?:(?P<half>[AP])\.?M\b\.?)?
    \s*(?P<zone>Z|[A-Z]{3,5})?\s*(?P<offset>[+-]\d\d?(?::?\d\d)?)?""",
    re.VERBOSE,
)
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)")
_UNIX_TIME = re.compile(r"@?(\d{10})\.?(\d{0,9})")
_DOTTED_CLOCK = re.compile(r"(?:[1-9]|[01]\d|2[0-3])\.[0-5]\d")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}(?!\d))(?=\d)")
_FORMS = "90s (after the start), -5m (before the end), 14:30:05, 14:30 UTC or 2026-03-01T14:30+02:00"


def parse_moment(text: str) -> Moment:
    word = _COMPACT.sub(r"\1-\2-\3T\4:\5:\6", text.strip())
    if _DOTTED_CLOCK.fullmatch(word):
        raise ValueError(f"{text!r} is ambiguous: write {word.replace('.', ':')} or {word}s")
    if found := _UNIX_TIME.fullmatch(word):
        return int(f"{found[1]}{found[2]:0<9}")
    if re.fullmatch(r"\d{4}-\d\d-\d\d", word):
        word += "T00:00"
    try:
        if found := _CLOCK.fullmatch(word.upper()):
            return _clock_time(found)
        duration = _DECIMAL_COMMA.sub(".", re.sub(r"^[+-]", "", word))
        return Offset(parse_duration(duration), word.startswith("-"), word.startswith("+"))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as {_FORMS}") from None


def place(start: Moment | None, end: Moment | None, extent: Extent) -> tuple[int, int]:
    """The period on the input's own clock. An end that is not given is `FOREVER` away."""
    from_ns = -FOREVER if start is None else _place(start, extent, None)
    to_ns = FOREVER if end is None else _place(end, extent, None if start is None else from_ns)
    if from_ns >= to_ns and start is not None and end is not None:
        raise GpuwitnessError("the period is empty: --from must come before --to")
    return from_ns, to_ns


def in_words(start_ns: int, end_ns: int) -> str:
    """Two Unix times, in the reader's zone."""
    start, end = (datetime.fromtimestamp(t // SECOND, timezone.utc).astimezone() for t in (start_ns, end_ns))
    zone = "" if start.tzname() == end.tzname() else f" {start:%Z}"
    day = "" if start.date() == end.date() else f"{end:%F} "
    return f"{start:%F %T}{zone} to {day}{end:%T %Z}"


def _clock_time(found: re.Match[str]) -> time | datetime:
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    microsecond = int(f"{found['fraction'] or 0:0<6}"[:6])
    if found["half"]:
        hour = datetime.strptime(found["hour"], "%I").hour + (12 if found["half"] == "P" else 0)
    ends_the_day = (hour, minute, second, microsecond) == (24, 0, 0, 0)
    zone = _zone(*found.group("zone", "offset"))
    clock = time(0 if ends_the_day else hour, minute, second, microsecond, zone)
    if not found["day"]:
        return clock
    moment = datetime.combine(date.fromisoformat(found["day"]) + timedelta(days=ends_the_day), clock)
    moment.timestamp()  # the calendar has years that the system's clock has not
    return moment


def _zone(name: str | None, offset: str | None) -> timezone | None:
    """Of the abbreviations, only the reader's own are known: most stand for several zones."""
    universal = {"Z": 0, "UTC": 0, "GMT": 0}
    if offset and name in (None, *universal):
        digits = offset[1:].replace(":", "")
        hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        return timezone(timedelta(hours=hours, minutes=time(minute=minutes).minute) * int(f"{offset[0]}1"))
    if name is None:
        return None
    west_s = {system.tzname[1].upper(): system.altzone, system.tzname[0].upper(): system.timezone} | universal
    if offset or name not in west_s:
        raise ValueError(name)
    return timezone(timedelta(seconds=-west_s[name]))


def _place(moment: Moment, extent: Extent, from_ns: int | None) -> int:
    """`from_ns` is the start of the period, if this is its end."""
    if isinstance(moment, Offset) and moment.before_the_end:
        return extent.end_ns - moment.ns
    if isinstance(moment, Offset):
        origin_ns = from_ns if moment.after_from and from_ns is not None else extent.origin_ns
        return min(origin_ns + moment.ns, FOREVER)
    t_ns = extent.start_ns if from_ns is None else max(extent.start_ns, min(from_ns, extent.end_ns))
    wanted_ns = moment if isinstance(moment, int) else _occurrence(moment, extent, t_ns, from_ns)
    for _ in range(3):  # the two clocks part in a suspend, so ask again where the last answer led
        t_ns += wanted_ns - extent.unix_ns(t_ns)
    return max(-FOREVER, min(t_ns, FOREVER))


def _occurrence(moment: time | datetime, extent: Extent, earliest_ns: int, from_ns: int | None) -> int:
    """The Unix time that is meant. Failing one inside the input, it is the nearest."""
    first_ns, last_ns = extent.unix_ns(earliest_ns), extent.unix_ns(extent.end_ns)
    after_ns = None if from_ns is None else extent.unix_ns(from_ns)
    if isinstance(moment, datetime):
        times_ns = _unix_times(moment)
        if sum(first_ns <= t_ns <= last_ns for t_ns in times_ns) > 1:
            raise GpuwitnessError(
                f"{moment} came twice, since the clocks went back; "
                f"add its zone, {' or '.join(system.localtime(t // SECOND).tm_zone for t in times_ns)}"
            )
    else:
        near_ns = first_ns if extent.latest_ns is None else after_ns or extent.latest_ns
        day = datetime.fromtimestamp(near_ns / SECOND, moment.tzinfo).date()
        times_ns = [t for n in (-1, 0, 1) for t in _unix_times(datetime.combine(day + timedelta(n), moment))]
        if moment.replace(tzinfo=None) == time(0) and after_ns in times_ns:  # from 00:00 to 24:00
            times_ns.remove(after_ns)
        if extent.latest_ns is not None:
            if after_ns is None:
                return max(t_ns for t_ns in times_ns if t_ns <= extent.latest_ns)
            return min(t_ns for t_ns in times_ns if t_ns >= after_ns)
    return min(times_ns, key=lambda t_ns: max(first_ns - t_ns, t_ns - last_ns, 0))


def _unix_times(moment: datetime) -> list[int]:
    """A local time has two in the hour that is repeated when daylight saving ends."""
    first, second = (round(each.timestamp() * SECOND / US) * US for each in (moment, moment.replace(fold=1)))
    return [first, second] if second > first and moment.tzinfo is None else [first]
