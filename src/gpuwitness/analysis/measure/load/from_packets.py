"""Splits time among owners whose packets were in flight, or whose counters gained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.intervals import Floats, Ints


class CounterDelta(NamedTuple):
    """What one owner's counter of running time gained between two readings."""

    owner: Owner
    start_ns: int
    end_ns: int
    busy_ns: int
    """On its busiest engine."""
    summed_ns: int
    """On all its engines, which may have run at the same time."""
    is_whole: bool


def share_packets(edges: Ints, packets: Sequence[tuple[Ints, Ints]]) -> tuple[Floats, Floats]:
    """Busy time and its upper bound, for each slot and owner. Those in flight together share alike.

    There is no lower bound: even a packet that is alone in flight may be waiting for a copy or a fence.
    """
    times = np.concatenate([edges, *(column for intervals in packets for column in intervals)])
    cuts = np.unique(np.clip(times, edges[0], edges[-1]))
    in_flight = np.zeros((len(cuts) - 1, len(packets)))
    for column, (start, end) in enumerate(packets):
        in_flight[:, column] = start.searchsorted(cuts[:-1], "right") > end.searchsorted(cuts[:-1], "right")
    held = in_flight * np.diff(cuts)[:, None]
    busy = held / np.maximum(in_flight.sum(1), 1)[:, None]
    firsts = cuts.searchsorted(edges[:-1])
    return np.add.reduceat(busy, firsts), np.add.reduceat(held, firsts)


def overlap(edges: Ints, start_ns: int, end_ns: int) -> Floats:
    """How much of each slot lies in the period."""
    return np.diff(np.clip(edges, start_ns, end_ns)).astype(np.float64)


def spread_delta(edges: Ints, delta: CounterDelta) -> tuple[Floats, Floats, Floats]:
    """Busy time and its bounds for each slot, as if the work had been even between the two readings."""
    inside = overlap(edges, delta.start_ns, delta.end_ns)
    busy = inside * delta.busy_ns / (delta.end_ns - delta.start_ns)
    most = inside * min(delta.summed_ns / (delta.end_ns - delta.start_ns), 1) if delta.is_whole else inside
    return busy, np.minimum(busy, inside), np.maximum(busy, most)
