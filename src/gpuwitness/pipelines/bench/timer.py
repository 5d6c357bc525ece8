"""Launches batches of calls, and says when each call began and ended on the monotonic clock."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.sources.cuda import Cuda
from gpuwitness.units import US

Function = Callable[[], object]

_FLUSHED_CACHES = 4
"""A cache does not evict in order, so the buffer that flushes it is this many times its size."""
_ALIGNMENTS, _TRIES = 3, 3
_STRAY_NS = 20 * US


class Timer:
    """`before` runs ahead of each call, and is not timed. Nor is the flush of the L2 cache."""

    def __init__(
        self, cuda: Cuda, stream: int, flush_l2: bool, before: Function | None, resources: ExitStack
    ) -> None:
        self.uses_events = True
        self._cuda, self._stream, self._before, self._resources = cuda, stream, before, resources
        self._events: list[int] = []
        self._flush_bytes = _FLUSHED_CACHES * cuda.l2_cache_bytes() * flush_l2
        self._flush_address = cuda.allocate(self._flush_bytes) if self._flush_bytes else 0
        if self._flush_address:
            resources.callback(cuda.free, self._flush_address)

    def leaves_the_stream(self, function: Function) -> bool:
        """Whether its work goes on after an event behind it has passed, as work on other streams does."""
        self._prepare()
        if hasattr(function(), "block_until_ready"):  # a JAX array
            return True
        with_it, without = (
            min(map(self._work_left_ns, [each] * _TRIES)) for each in (function, lambda: None)
        )
        return with_it > 2 * without + _STRAY_NS

    def batch(self, functions: Sequence[Function]) -> Ints:
        """A row of start and end for each."""
        return self._by_events(functions) if self.uses_events else np.array([*map(self._by_host, functions)])

    def _by_events(self, functions: Sequence[Function]) -> Ints:
        cuda, stream = self._cuda, self._stream
        spare, *events = self._take_events(2 * len(functions) + 1)
        for function, start, end in zip(functions, events[::2], events[1::2], strict=True):
            self._prepare()
            cuda.record(start, stream)
            function()
            cuda.record(end, stream)
        # An event has passed by the time that we see it has, so the earliest such offset is the closest.
        offsets_ns = []
        for event in [events[-1], *[spare] * (_ALIGNMENTS - 1)]:
            if event == spare:
                cuda.record(event, stream)
            cuda.wait_for(event)
            offsets_ns.append(time.monotonic_ns() - cuda.elapsed_ns(events[0], event))
        starts = np.array([cuda.elapsed_ns(events[0], start) for start in events[::2]]) + min(offsets_ns)
        return np.column_stack([starts, starts + list(map(cuda.elapsed_ns, events[::2], events[1::2]))])

    def _by_host(self, function: Function) -> tuple[int, int]:
        self._prepare()
        self._cuda.synchronize()
        start_ns = time.monotonic_ns()
        if block_until_ready := getattr(function(), "block_until_ready", None):
            block_until_ready()
        self._cuda.synchronize()
        return start_ns, time.monotonic_ns()

    def _prepare(self) -> None:
        if self._before:
            self._before()
        if self._flush_address:
            self._cuda.clear(self._flush_address, self._flush_bytes, self._stream)

    def _work_left_ns(self, function: Function) -> int:
        (event,) = self._take_events(1)
        self._cuda.synchronize()
        self._prepare()
        function()
        self._cuda.record(event, self._stream)
        self._cuda.wait_for(event)
        start_ns = time.monotonic_ns()
        self._cuda.synchronize()
        return time.monotonic_ns() - start_ns

    def _take_events(self, count: int) -> list[int]:
        while len(self._events) < count:
            self._events.append(event := self._cuda.create_event())
            self._resources.callback(self._cuda.destroy_event, event)
        return self._events[:count]
