"""Who a pid, or a client of a foreign driver, was at a given time."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from gpuwitness.analysis.timing import NAMED_AFTER_EXIT_NS
from gpuwitness.evidence.clients import Caveat, Client, DisplayList, OpenDevice
from gpuwitness.evidence.engine import HIDDEN_PID, KERNEL_PID
from gpuwitness.evidence.machine import Host
from gpuwitness.evidence.processes import Exit, Openers, Process, ProcessKey
from gpuwitness.report import Reason
from gpuwitness.report.labels import COPY_LOAD, KERNEL_CONTEXT, OTHER_USERS


class Owner(NamedTuple):
    """Someone whom time on a GPU is put down to.

    On the host, trace and census yield the same owner for a process. In a PID namespace the trace knows
    only `driver_pid` and the census only `process`, and `identity.by_count` joins the two.
    """

    driver_pid: int | None
    process: ProcessKey | None = None


HIDDEN = Owner(HIDDEN_PID)
KERNEL = Owner(KERNEL_PID)
UNSEEN, RESIDENT, COPIES = Owner(-1), Owner(-2), Owner(-3)
NOT_PROCESSES = {
    HIDDEN: OTHER_USERS,
    KERNEL: KERNEL_CONTEXT,
    UNSEEN: "whoever ran while we could not see",
    RESIDENT: "whoever held the engine before the first switch",
    COPIES: COPY_LOAD,
}
"""The owners that are not one process, and what a report calls them."""


class ProcessTable:
    """Every process that a source has described, by pid and start time."""

    def __init__(self) -> None:
        self.host: Host | None = None
        self.openers: list[Openers] = []
        self.exits_ns: dict[ProcessKey, int] = {}
        self.reused: set[int] = set()
        """The trace's pids that have meant several processes."""
        self.unlisted: set[ProcessKey | None] = set()
        """Those that have at some time left the process list of a GPU."""
        self.host_pids: dict[ProcessKey, int] = {}
        """In a PID namespace, those that were known beforehand."""
        self._by_pid: dict[int, dict[int, Process]] = {}

    @property
    def in_host_pid_namespace(self) -> bool:
        return self.host is not None and self.host.shares_driver_pids

    def add(self, record: Process | Exit | Openers) -> None:
        match record:
            case Process():
                lives = self._by_pid.setdefault(record.pid, {})
                # A zombie has no command line left, and the last known one says more.
                if (known := lives.get(record.start_ticks)) is None:
                    lives[record.start_ticks] = record
                    if len(lives) > 1 and self.in_host_pid_namespace:
                        self.reused.add(record.pid)
                elif record.command:  # an orphan still descends from those it has lost
                    ancestors = tuple(dict.fromkeys((*known.ancestors, *record.ancestors)))
                    lives[record.start_ticks] = replace(record, ancestors=ancestors)
            case Exit():
                self.exits_ns.setdefault(record.process, record.t_ns)
            case Openers():
                self.openers.append(record)

    def process(self, owner: Owner) -> Process | None:
        return owner.process and self._by_pid.get(owner.process[0], {}).get(owner.process[1])

    def births_ns(self, pid: int) -> list[int]:
        return sorted(process.start_ns for process in self._by_pid.get(pid, {}).values())

    def traced(self, driver_pid: int, t_ns: int) -> Owner:
        if self.in_host_pid_namespace and driver_pid not in (HIDDEN_PID, KERNEL_PID):
            return Owner(driver_pid, self._alive(driver_pid, t_ns))
        return Owner(driver_pid)

    def listed(self, pid: int, t_ns: int) -> Owner:
        key = self._alive(pid, t_ns)
        return Owner(pid if self.in_host_pid_namespace or key is None else None, key)

    def forget(self, before_ns: int, keep: set[Owner]) -> None:
        """Drops the processes that exited before then, so that a monitor's memory stays flat."""
        self.openers = [scan for scan in self.openers if scan.t_ns >= before_ns]
        wanted = {owner.process for owner in keep}
        for key in [key for key, t_ns in self.exits_ns.items() if t_ns < before_ns and key not in wanted]:
            del self.exits_ns[key]
            self.unlisted.discard(key)
            self._by_pid.get(key[0], {}).pop(key[1], None)
            if not self._by_pid.get(key[0]):
                self._by_pid.pop(key[0], None)
                self.reused.discard(key[0])

    def _alive(self, pid: int, t_ns: int) -> ProcessKey | None:
        started = [process.key for process in self._by_pid.get(pid, {}).values() if process.start_ns <= t_ns]
        key = max(started, default=None)
        return key if key and t_ns <= self.exits_ns.get(key, t_ns) + NAMED_AFTER_EXIT_NS else None


ClientRecord = Client | OpenDevice | DisplayList | Caveat


class Clients:
    """The users of a driver outside our operating system, as Windows' is under WSL2."""

    def __init__(self) -> None:
        self.by_owner: dict[Owner, Client] = {}
        self.open_devices: dict[Hashable, OpenDevice] = {}
        self.display_names: frozenset[str] = frozenset()
        self.notes: list[Reason] = []

    def add(self, record: ClientRecord) -> None:
        match record:
            case Client():
                self.by_owner[Owner(record.number)] = record
            case OpenDevice():
                self.open_devices[record.key] = record
            case DisplayList():
                self.display_names = frozenset(record.names)
            case Caveat() if all(note.code != record.code for note in self.notes):
                self.notes.append(Reason(record.code, record.message, record.remedy))

    def forget(self, before_ns: int, holders: set[Owner]) -> None:
        gone = {owner for owner, client in self.by_owner.items() if (client.end_ns or before_ns) < before_ns}
        self.by_owner = {o: client for o, client in self.by_owner.items() if o in holders or o not in gone}
        self.open_devices = {
            key: s for key, s in self.open_devices.items() if (s.gone_ns or before_ns) >= before_ns
        }
