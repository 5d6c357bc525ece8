"""What `bench()` and `compare()` give, and the file in which timings are saved."""

from typing import Literal

import msgspec

from gpuwitness.report import Reason

Disturbance = Literal["switch", "other_engine", "low_clock", "unseen"]
"""Why a call is not clean. An `unseen` one is not covered by the evidence."""


class Sample(msgspec.Struct, frozen=True, array_like=True):
    """One timed call. Its start is Unix time."""

    start_ns: int
    duration_ns: int
    disturbance: Disturbance | None = None
    corrected_ns: int | None = None
    """Of a call with switches: its duration less the time away and what the switches cost."""
    sm_clock_mhz: int | None = None


class Timing(msgspec.Struct, kw_only=True):
    """How long one function's GPU work takes when nobody else is in its way."""

    name: str
    median_ns: int | None
    low_ns: int | None
    high_ns: int | None
    """The median of the clean calls, and its 95% interval. None if nothing is vouched for."""
    count: int
    clean_count: int
    corrected: bool = False
    """Too few calls were clean, so the figures are from `Sample.corrected_ns`."""
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    """Both are medians over the calls that count."""
    plain_median_ns: int | None = None
    """Of all calls, disturbed or not."""
    timer: Literal["events", "host"] = "events"
    gpu: str | None = None
    """Its name."""
    reasons: list[Reason] = []
    """Why calls were dropped, and because of whom."""
    samples: list[Sample] = []


class Comparison(msgspec.Struct):
    """The candidate's median over the baseline's, with its 95% interval."""

    verdict: Literal["same", "slower", "faster", "unknown"]
    ratio: float | None
    low: float | None
    high: float | None
    baseline: Timing
    candidate: Timing


class SavedTimings(msgspec.Struct):
    """A file of timings, as JSON. The first key tells it from other files, and is the format's version."""

    gpuwitness_timings: Literal[1]
    timings: list[Timing]
