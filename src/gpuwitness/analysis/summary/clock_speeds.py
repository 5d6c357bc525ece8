"""What the report says of a GPU's clocks."""

from collections import Counter
from collections.abc import Iterable

from gpuwitness.report.clock_speeds import ClockRange


def clock_range(times: Iterable[tuple[int | None, bool, int]]) -> ClockRange | None:
    """From each reading's MHz, whether the GPU was idle, and how long it held."""
    by_idleness = {False: Counter[int](), True: Counter[int]()}
    for mhz, idle, ns in times:
        if mhz:
            by_idleness[idle][mhz] += ns
    return next((ClockRange.of(each, idle) for idle, each in by_idleness.items() if each), None)
