"""Whether the processes that hold a context have run on a CPU, which they must to submit work."""

from collections.abc import Iterable, Iterator

from gpuwitness.evidence.other_engines import ThreadActivity
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock

_DRIVER_THREAD = "cuda-EvtHandlr"
"""It wakes ten times a second in every process that has a CUDA context."""

_Counters = dict[int, int | None]
"""By thread id, how often each has left a CPU. None for one that is running, or that was not read."""


class Threads:
    """Compares each process's scheduler counters with those of the call before."""

    def __init__(self, procfs: Procfs, clock: Clock) -> None:
        self._procfs, self._clock = procfs, clock
        self._counters: dict[ProcessKey, _Counters] = {}
        self._read_ns = 0

    def read(self, pids: Iterable[int]) -> Iterator[ThreadActivity]:
        before, start_ns, end_ns = self._counters, self._read_ns, self._clock.now_ns()
        keys = filter(None, map(self._procfs.key, pids))
        self._counters = {key: found for key in keys if (found := self._read(key[0], before.get(key)))}
        self._read_ns = self._clock.now_ns()
        if known := sorted(before.keys() & self._counters.keys()):
            asleep = [k for k in known if before[k] == self._counters[k] and None not in before[k].values()]
            yield ThreadActivity(start_ns, end_ns, tuple(sorted({*known} - {*asleep})), tuple(asleep))

    def _read(self, pid: int, before: _Counters | None) -> _Counters | None:
        """A job may have hundreds of threads. If its main thread has run, the others need no reading."""
        if (main := self._procfs.thread(pid, pid)) is None:
            return None
        if before and before.get(pid) != main.switches:
            return {pid: main.switches, 0: None}
        threads = {tid: self._procfs.thread(pid, tid) for tid in self._procfs.thread_ids(pid)}
        return {
            tid: thread.switches if thread and not thread.is_running else None
            for tid, thread in threads.items()
            if not (thread and thread.name == _DRIVER_THREAD)
        }
