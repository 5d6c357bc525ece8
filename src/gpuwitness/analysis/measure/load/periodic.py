"""Loops that keep time, as a display or a camera pipeline does. Their bursts can be counted, not guessed."""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.stay_patterns import StayPatterns
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.intervals import Floats, Ints
from gpuwitness.units import SECOND

UNKNOWN_NS = 10.0 * SECOND


class Progress(NamedTuple):
    """For each stay, about the burst that it starts or carries on."""

    began_ns: Ints
    done_ns: Floats
    """The work of earlier stays. `UNKNOWN_NS` or more if one of them was long, and so may have idled."""


def progress(stays: Stays, patterns: StayPatterns, unfinished: Floats) -> Progress:
    order = patterns.by_context
    begins = (patterns.previous < 0) | (unfinished[patterns.previous] < 0.5)
    first = np.maximum.accumulate(np.arange(len(order)) * begins[order])
    work = np.where(patterns.short, patterns.length, UNKNOWN_NS)[order]
    so_far = work.cumsum() - work
    found = Progress(np.empty_like(order), np.empty_like(work))
    found.began_ns[order], found.done_ns[order] = stays.start[order[first]], so_far - so_far[first]
    return found


def later_work(period_ns: Floats, burst_ns: Floats, age_ns: Floats, span: Floats) -> Floats:
    """The work of the bursts after one that began `age_ns` ago, during the next `span`."""

    def until(t_ns: Floats) -> Floats:
        whole = np.floor(t_ns / period_ns)
        work: Floats = (whole - 1) * burst_ns + np.minimum(t_ns - whole * period_ns, burst_ns)
        return np.maximum(work, 0)

    return until(age_ns + span) - until(age_ns)
