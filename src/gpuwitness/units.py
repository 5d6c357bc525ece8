"""Durations and sizes, as people type and read them."""

import re

US = 1_000
MS = 1_000_000
SECOND = 1_000_000_000
FOREVER = 1 << 62
"""Later than any clock reading, with room left for arithmetic in 64 bits."""

_NS_PER = {
    "ns": 1,
    "us": US,
    "µs": US,
    "μs": US,
    "ms": MS,
    "s": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": 86400 * SECOND,
}
_TERM = r"(\d+\.?\d*|\.\d+)\s*(ns|[uµμ]s|ms|s|min|m|h|d)\s*"


def parse_duration(text: str) -> int:
    """Nanoseconds in `250us`, `1.5s` or `1h30m`. A bare number is seconds."""
    terms = text.strip()
    if re.fullmatch(r"[\d.]+", terms):
        terms += "s"
    if not re.fullmatch(f"(?:{_TERM})+", terms):
        raise ValueError(f"{text!r} is not a duration such as 250us, 20ms, 1.5s, 10m or 1h30m")
    total = sum(float(number) * _NS_PER[unit] for number, unit in re.findall(_TERM, terms))
    if total >= FOREVER:
        raise ValueError(f"{text!r} is longer than a century")
    return round(total)


def format_duration(ns: float) -> str:
    """Three significant digits up to 100 s, then whole units."""
    if ns == 0:
        return "0 s"
    for unit, limit in (("ns", 999.5), ("µs", 999.5), ("ms", 999.5), ("s", 99.95)):
        if abs(value := ns / _NS_PER[unit]) < limit:
            return f"{value:.3g} {unit}"
    minutes, seconds = divmod(round(ns / SECOND), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def round_up(ns: float) -> str:
    """A longer duration that is easy to type, such as `73us` or `2877ms`."""
    unit = "s" if ns >= 10 * SECOND else "ms" if ns >= 10 * MS else "us"
    return f"{int(ns) // _NS_PER[unit] + 1}{unit}"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if size >= 100 else f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def format_energy(joules: float) -> str:
    size, unit = (1e6, "MJ") if joules >= 1e6 else (1e3, "kJ") if joules >= 1e3 else (1, "J")
    return f"{float(f'{joules / size:.3g}'):g} {unit}"


def format_share(part: float, whole: float) -> str:
    """Neither a little nor nearly all is rounded to the end of the scale."""
    share = part / whole if whole else 0
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def plural(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{suffix}"
