"""Puts each launch of a CUDA graph together from its kernels, which may come in several messages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuwitness.evidence.activity import Activities, Activity, Operation
from gpuwitness.units import MS

_LAUNCHING_NS = 200 * MS
"""A graph may start while its launch is still making records."""


class Span(NamedTuple):
    """Some of the kernels of one launch."""

    launch: int
    graph: int
    stream: int
    start_ns: int
    end_ns: int


class GraphLaunches:
    """The launches whose kernels are still coming in."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._open: dict[tuple[str, int], Span] = {}

    def add(self, gpu: str, spans: Iterable[Span]) -> None:
        for span in spans:
            if known := self._open.get((gpu, span.launch)):
                start_ns, end_ns = min(known.start_ns, span.start_ns), max(known.end_ns, span.end_ns)
                span = known._replace(start_ns=start_ns, end_ns=end_ns)
            self._open[gpu, span.launch] = span

    def take(self, horizon_ns: int) -> Iterator[Activities]:
        """Those that are whole, now that whatever was launched before then has come."""
        whole = defaultdict(list)
        for key, (_, graph, stream, start_ns, end_ns) in list(self._open.items()):
            if start_ns < horizon_ns - _LAUNCHING_NS:
                del self._open[key]
                name = f"graph {graph}"
                launch = Activity(Operation.GRAPH_SPAN, start_ns, end_ns - start_ns, name, stream)
                whole[key[0]].append(launch)
        return (Activities.pack(gpu, self._pid, rows) for gpu, rows in whole.items())
