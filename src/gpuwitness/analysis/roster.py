"""Who a pid meant at a given time."""

from typing import NamedTuple

from msgspec.structs import replace

from gpuwitness.evidence.engine import HIDDEN_PID, KERNEL_PID
from gpuwitness.evidence.machine import Host
from gpuwitness.evidence.processes import Exit, Openers, Process, ProcessKey
from gpuwitness.units import SECOND

_OUTLIVES_NS = SECOND
"""How long the driver may go on naming a process that has exited."""


class Party(NamedTuple):
    """Someone whom time on a GPU is put down to.

    On the host, trace and census yield the same party for a process. In a PID namespace the trace knows
    only `driver_pid` and the census only `process`, and `matching` joins the two.
    """

    driver_pid: int | None
    process: ProcessKey | None = None


HIDDEN = Party(HIDDEN_PID)
KERNEL = Party(KERNEL_PID)
UNSEEN = Party(-1)
"""Whoever had the engine while we could not see it."""
RESIDENT = Party(-2)
"""Whoever had the engine when the trace began, as long as nothing names them."""
COPIES = Party(-3)
"""Whoever kept the copy engines at work, where the evidence names nobody."""
NOT_PROCESSES = frozenset({HIDDEN, KERNEL, UNSEEN, RESIDENT, COPIES})


class Roster:
    def __init__(self) -> None:
        self.host: Host | None = None
        self.openers: list[Openers] = []
        self.exits_ns: dict[ProcessKey, int] = {}
        self.reused: set[int] = set()
        """The trace's pids that have meant several processes."""
        self._by_pid: dict[int, dict[int, Process]] = {}

    @property
    def shares_driver_pids(self) -> bool:
        return self.host is not None and self.host.shares_driver_pids

    def add(self, record: Process | Exit | Openers) -> None:
        match record:
            case Process():
                lives = self._by_pid.setdefault(record.pid, {})
                # A zombie has no command line left, and the last known one says more.
                if (known := lives.get(record.start_ticks)) is None:
                    lives[record.start_ticks] = record
                    if len(lives) > 1 and self.shares_driver_pids:
                        self.reused.add(record.pid)
                elif record.command:  # an orphan still descends from those it has lost
                    ancestors = tuple(dict.fromkeys((*known.ancestors, *record.ancestors)))
                    lives[record.start_ticks] = replace(record, ancestors=ancestors)
            case Exit():
                self.exits_ns.setdefault(record.process, record.t_ns)
            case Openers():
                self.openers.append(record)

    def process(self, party: Party) -> Process | None:
        return party.process and self._by_pid.get(party.process[0], {}).get(party.process[1])

    def births_ns(self, pid: int) -> list[int]:
        return sorted(process.start_ns for process in self._by_pid.get(pid, {}).values())

    def traced(self, driver_pid: int, t_ns: int) -> Party:
        if self.shares_driver_pids and driver_pid not in (HIDDEN_PID, KERNEL_PID):
            return Party(driver_pid, self._alive(driver_pid, t_ns))
        return Party(driver_pid)

    def listed(self, pid: int, t_ns: int) -> Party:
        key = self._alive(pid, t_ns)
        return Party(pid if self.shares_driver_pids or key is None else None, key)

    def forget(self, before_ns: int, keep: set[Party]) -> None:
        """Drops the processes that exited before then, so that a monitor's memory stays flat."""
        self.openers = [scan for scan in self.openers if scan.t_ns >= before_ns]
        wanted = {party.process for party in keep}
        for key in [key for key, t_ns in self.exits_ns.items() if t_ns < before_ns and key not in wanted]:
            del self.exits_ns[key]
            self._by_pid.get(key[0], {}).pop(key[1], None)
            if not self._by_pid.get(key[0]):
                self._by_pid.pop(key[0], None)
                self.reused.discard(key[0])

    def _alive(self, pid: int, t_ns: int) -> ProcessKey | None:
        started = [process.key for process in self._by_pid.get(pid, {}).values() if process.start_ns <= t_ns]
        key = max(started, default=None)
        return key if key and t_ns <= self.exits_ns.get(key, t_ns) + _OUTLIVES_NS else None
