"""The source of Unified Memory evidence."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from gpuwitness.evidence.memory import MEMORY_KINDS, MemoryCoverage, MemoryGap, MemoryRecord
from gpuwitness.sources.faults import Mode, refusals, uvm
from gpuwitness.sources.faults.descriptors import FdClient
from gpuwitness.sources.faults.follower import Follower
from gpuwitness.sources.faults.members import Members
from gpuwitness.sources.nvidia.trace import driver_version
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Devices, Files
from gpuwitness.units import MS

_STEP_S = 0.01
_MOST_WAITING_BYTES = 16 << 20
_GPUS = "/proc/driver/nvidia/gpus"
_REPORTS_SYSTEM_MEMORY_FROM = 580


class FaultSource:
    """A thread follows the job, so that it lets go of a dead process even while nobody reads our frames."""

    period_ns = 50 * MS

    def __init__(
        self,
        mode: Mode,
        fd_server: int,
        entries: int = uvm.DEFAULT_ENTRIES,
        devices: Devices | None = None,
        files: Files | None = None,
    ) -> None:
        self._entries = 0 if mode == "count" else entries
        self._devices, self._files = devices or Devices(), files or Files()
        self._fd_client, self._members = FdClient(fd_server), Members(self._files, Clock())
        self._records: deque[MemoryRecord] = deque()
        self._stop = threading.Event()
        self._outcome: Future[None] | None = None

    def open(self) -> Iterator[MemoryRecord]:
        version = driver_version(self._files)
        major = int(version.partition(".")[0]) if version else 0
        if not (layout := uvm.layout_of(major)):
            yield refusals.driver(version)
        elif not Procfs(self._files).is_ours:
            yield refusals.everyone("/proc is that of another PID namespace", "Mount this namespace's /proc.")
        else:
            follower = Follower(self._fd_client, self._members, self._devices, layout, self._entries)
            self._outcome = Future()
            threading.Thread(target=self._follow, args=(follower, self._outcome), daemon=True).start()
            yield MemoryCoverage(MEMORY_KINDS, counters_only=not self._entries)
            if major < _REPORTS_SYSTEM_MEMORY_FROM and self._has_coherent_gpu():
                yield MemoryGap("system_memory_unseen")

    def poll(self, final: bool) -> Iterator[MemoryRecord]:
        if final:
            self._stop.set()
        if self._outcome and (final or self._outcome.done()):
            self._outcome.result()
        for _ in range(len(self._records)):
            yield self._records.popleft()

    def close(self) -> None:
        self._stop.set()

    def _has_coherent_gpu(self) -> bool:
        """The memory of a GH200 or a GB200 is a NUMA node, to which any page of a process can move."""
        with suppress(OSError):
            gpus = self._files.listdir(_GPUS)
            return any("numa_status" in self._files.listdir(f"{_GPUS}/{gpu}") for gpu in gpus)
        return False

    def _follow(self, follower: Follower, outcome: Future[None]) -> None:
        waiting_bytes = 0
        try:
            try:
                while not self._stop.wait(_STEP_S):
                    waiting_bytes = waiting_bytes if self._records else 0
                    records = list(follower.step(drain=waiting_bytes < _MOST_WAITING_BYTES))
                    waiting_bytes += len(msgspec.msgpack.encode(records))
                    self._records.extend(records)
            finally:
                self._records.extend(follower.finish())
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
