"""The bars in one step of the analysis: stays, each owner's work, and the GPU's load and clock."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.analysis.summary.lanes.grid import Key
from gpuwitness.intervals import Interval, Ints
from gpuwitness.report.bars import AnyBars, Readings, Work


def bars_of(step: Step, period: Interval, clocks: ClockSpeedLog) -> Iterator[tuple[Key, AnyBars]]:
    """Cut to the period."""
    edges = np.clip(step.shares.slots.edges, *period)
    for owner in step.stays:
        yield Key("held", step.gpu, owner), step.stays_in(owner, *period)
    yield from _work(step, edges)
    yield Key("load", step.gpu), _load(step.shares.slots, edges)
    if rows := list(_clock(clocks, edges)):
        yield Key("clock", step.gpu), Readings._make(map(np.array, zip(*rows, strict=True)))


def _work(step: Step, edges: Ints) -> Iterator[tuple[Key, Work]]:
    """Where the period cuts a slot, the work may have been on either side."""
    shares, inside = step.shares, np.diff(edges)[:, None]
    length = shares.slots.length[:, None]
    busy, unknown = shares.busy * inside / length, shares.unknown * inside / length
    low, high = np.maximum(shares.low - (length - inside), 0), np.minimum(shares.high, inside)
    figures = np.array([busy, low, np.maximum(high, busy), unknown]).round().astype(np.int64)
    for column, owner in enumerate(shares.owners):
        at = np.flatnonzero(figures[2, :, column])
        key = Key("estimated" if step.traced else "sampled", step.gpu, owner)
        yield key, Work(edges[at], edges[at + 1], *figures[:, at, column])


def _load(slots: Slots, edges: Ints) -> Readings:
    """In percent."""
    at = np.flatnonzero(slots.is_sampled & (np.diff(edges) > 0))
    known_ns, percent = np.diff(edges)[at], 100 * slots.busy[at] / slots.length[at]
    return Readings(edges[at], edges[at + 1], known_ns, np.zeros_like(at), percent * known_ns)


def _clock(clocks: ClockSpeedLog, edges: Ints) -> Iterator[tuple[int, int, int, int, float]]:
    """The SM clock in MHz, a row of `Readings` for each slot."""
    for start_ns, end_ns in pairwise(edges.tolist()):
        times = clocks.time_by_state(Interval(start_ns, end_ns)).items()
        if known_ns := sum(ns for state, ns in times if state.sm_mhz):
            throttled_ns = sum(ns for state, ns in times if state.throttled_by and not state.idle)
            integral = sum(float(state.sm_mhz or 0) * ns for state, ns in times)
            yield start_ns, end_ns, known_ns, throttled_ns, integral
