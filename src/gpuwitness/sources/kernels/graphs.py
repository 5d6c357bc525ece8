"""Puts each launch of a CUDA graph together from its kernels, which may come in several messages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwitness.evidence.activity import Activities, Activity, Operation
from gpuwitness.units import MS

LAUNCHING_NS = 200 * MS
"""Work may start while its launch is still making records."""
LaunchTimes = Callable[[NDArray[np.int64], NDArray[np.int64]], NDArray[np.int64]]
"""From the numbers of launches, and when their work started."""


class Span(NamedTuple):
    """Some of the kernels of one launch."""

    launch: int
    graph: int
    stream: int
    start_ns: int
    end_ns: int


class GraphLaunches:
    """The launches whose kernels are still coming in."""

    def __init__(self, pid: int, launch_times_ns: LaunchTimes) -> None:
        self._pid, self._launch_times_ns = pid, launch_times_ns
        self._open: dict[tuple[str, int], Span] = {}

    def add(self, gpu: str, spans: Iterable[Span]) -> None:
        for span in spans:
            if known := self._open.get((gpu, span.launch)):
                start_ns, end_ns = min(known.start_ns, span.start_ns), max(known.end_ns, span.end_ns)
                span = known._replace(start_ns=start_ns, end_ns=end_ns)
            self._open[gpu, span.launch] = span

    def take(self, horizon_ns: int) -> Iterator[Activities]:
        """Those that are whole, now that whatever was launched before then has come."""
        keys = [key for key, span in self._open.items() if span.start_ns < horizon_ns - LAUNCHING_NS]
        whole = defaultdict(list)
        for key in keys:
            whole[key[0]].append(self._open.pop(key))
        return (Activities.pack(gpu, self._pid, self._activities(spans)) for gpu, spans in whole.items())

    def _activities(self, spans: list[Span]) -> Iterator[Activity]:
        numbers, starts_ns = np.array([(span.launch, span.start_ns) for span in spans]).T
        for span, launch_ns in zip(spans, self._launch_times_ns(numbers, starts_ns).tolist(), strict=True):
            _, graph, stream, start_ns, end_ns = span
            name = f"graph {graph}"
            yield Activity(
                Operation.GRAPH_SPAN, start_ns, end_ns - start_ns, name, stream, launch_ns=launch_ns
            )
