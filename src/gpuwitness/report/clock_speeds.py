"""A GPU's clocks and its Xid errors."""

from collections.abc import Mapping
from itertools import accumulate

import msgspec


class ClockRange(msgspec.Struct, frozen=True):
    """The lowest, median and highest reading of a clock, in MHz. Time when the GPU was idle is left out."""

    low: int
    median: int
    high: int
    idle: bool = False
    """The GPU was idle throughout, so these are its idle clocks."""
    ns_by_mhz: dict[int, int] = {}

    @classmethod
    def of(cls, ns_by_mhz: Mapping[int, int], idle: bool) -> "ClockRange":
        times = dict(sorted(ns_by_mhz.items()))
        total_ns, so_far = sum(times.values()), zip(times, accumulate(times.values()), strict=True)
        return cls(min(times), next(mhz for mhz, ns in so_far if 2 * ns >= total_ns), max(times), idle, times)


class XidError(msgspec.Struct, frozen=True):
    """How often the driver reported one kind of error on the GPU, whoever caused it."""

    xid: int
    count: int
    first_ns: int
