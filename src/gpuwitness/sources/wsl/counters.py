"""Windows' GPU Engine counters: how long each process has run, where a whole VM is one process."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpuwitness.evidence.clients import Client, RunningTime
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.other_engines import EngineWork, OtherEngine
from gpuwitness.evidence.processes import Census, Holder
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.wsl.names import VM_NAMES, Directory
from gpuwitness.units import SECOND

_INSTANCE = re.compile(
    r"pid_(\d+)_luid_0x([\da-f]+)_0x([\da-f]+)_phys_(\d+)_eng_(\d+)_engtype_(.*?)(?:#\d+)?", re.I
)
_VIDEO = re.compile(r"video ?(decode|encode|codec|processing)", re.I)
_UNIT_NS = 100
_LATE_NS = 3 * SECOND


class Instance(NamedTuple):
    """What a counter's name says: whose it is, and of which engine."""

    pid: int
    luid: int
    engine: tuple[int, int]
    engine_name: str

    @property
    def other_engine(self) -> OtherEngine | None:
        """Set if it cannot compute."""
        if self.engine_name.lower().startswith("copy"):
            return "copy"
        return "video" if _VIDEO.match(self.engine_name) else None


def parse_instance(name: str) -> Instance | None:
    """Without its `#n`, which is only a position among namesakes and shifts between readings."""
    if not (found := _INSTANCE.fullmatch(name)):
        return None
    pid, high, low, physical, engine, engine_name = found.groups()
    return Instance(int(pid), int(high, 16) << 32 | int(low, 16), (int(physical), int(engine)), engine_name)


class Growth(NamedTuple):
    """What one adapter's counters gained between two readings, by pid."""

    start_ns: int
    end_ns: int
    busy_ns: dict[int, int]
    """On all engines together, which may have run at the same time."""
    busiest_engine_ns: dict[int, int]
    cut_short: set[int]
    """A counter of theirs fell or went away, and took the time since its last reading with it."""
    is_legible: bool
    other_engines_ns: dict[tuple[OtherEngine, int], int]
    """What the copy and video engines gained, which `busy_ns` leaves out."""


class Meter:
    """Follows one adapter's counters."""

    def __init__(self, luid: int) -> None:
        self._luid = luid
        self._values: dict[Instance, list[int]] = {}
        self._read_ns: int | None = None

    def read(self, t_ns: int, instances: Iterable[tuple[str, int]]) -> Growth:
        """The first reading gains nothing, and only says who is there."""
        values, is_legible = defaultdict(list), True
        for name, value in instances:
            if not (instance := parse_instance(name)):
                is_legible = False
            elif instance.luid == self._luid:
                values[instance].append(value)
        before = values if self._read_ns is None else self._values
        growth = Growth(t_ns if self._read_ns is None else self._read_ns, t_ns, {}, {}, set(), is_legible, {})
        for instance in sorted(before.keys() | values.keys()):
            gained, is_whole = _gain(before.get(instance, []), values.get(instance, []))
            if engine := instance.other_engine:
                key = engine, instance.pid
                growth.other_engines_ns[key] = growth.other_engines_ns.get(key, 0) + gained * _UNIT_NS
                gained = 0
            if instance in values:
                pid, gained_ns = instance.pid, gained * _UNIT_NS
                growth.busy_ns[pid] = growth.busy_ns.get(pid, 0) + gained_ns
                growth.busiest_engine_ns[pid] = max(growth.busiest_engine_ns.get(pid, 0), gained_ns)
            if not is_whole:
                growth.cut_short.add(instance.pid)
        self._values, self._read_ns = values, t_ns
        return growth


def _gain(before: list[int], after: list[int]) -> tuple[int, bool]:
    """The least that namesakes can have gained, and whether each of them can still be there.

    A plain difference of sums would let one that goes away cancel the work of those that stay.
    """
    unmatched, gained = sorted(before), 0
    for value in sorted(after):
        earlier = max((old for old in unmatched if old <= value), default=None)
        if earlier is not None:
            unmatched.remove(earlier)
        gained += value - (earlier or 0)
    return gained, not unmatched


class Sampler:
    """One GPU's counters as evidence, for where there is no trace."""

    def __init__(self, gpu: str, directory: Directory, numbers: Iterator[int]) -> None:
        self._gpu, self._directory, self._numbers = gpu, directory, numbers
        self._clients: dict[int, Client] = {}

    def records(self, growth: Growth) -> Iterator[AnyRecord]:
        yield from (replaced := self._take_replaced(growth))
        yield from self._meet(growth)
        clients, period = self._clients, (growth.start_ns, growth.end_ns)
        # What a VM's counter takes with it is the VM's in any case, and each job's counter ends that way.
        lost_someone = replaced or any(not clients[pid].encloses_us for pid in growth.cut_short)
        if lost_someone or not growth.is_legible or growth.end_ns - growth.start_ns > _LATE_NS:
            yield Gap(self._gpu, "evidence_missing", *period, "Windows counter")
        yield Census(self._gpu, growth.end_ns, tuple(Holder(c.number, (), None) for c in clients.values()))
        busiest = growth.busiest_engine_ns
        yield RunningTime(
            self._gpu,
            *period,
            busy_ns={clients[pid].number: ns for pid, ns in busiest.items() if ns},
            cut_short=tuple(clients[pid].number for pid in growth.cut_short),
            summed_ns={clients[pid].number: ns for pid, ns in growth.busy_ns.items() if ns > busiest[pid]},
        )
        for (engine, pid), ns in growth.other_engines_ns.items():
            if ns:
                yield EngineWork(self._gpu, engine, [(clients[pid].number, *period, ns)])
        for pid in [pid for pid, c in clients.items() if not (pid in growth.busy_ns or c.encloses_us)]:
            yield replace(clients.pop(pid), end_ns=growth.end_ns)

    def _take_replaced(self, growth: Growth) -> list[Client]:
        """Those whose pid now has another name. Their last work would pass for their successor's."""
        known = (self._clients[pid] for pid in growth.busy_ns if pid in self._clients)
        gone = [
            c for c in known if c.name and self._directory.name(c.pid, growth.end_ns) not in (c.name, None)
        ]
        return [replace(self._clients.pop(client.pid), end_ns=growth.end_ns) for client in gone]

    def _meet(self, growth: Growth) -> Iterator[AnyRecord]:
        known = dict(self._clients)
        for pid in growth.busy_ns:
            name = self._directory.name(pid, growth.end_ns)
            if pid not in known or name not in (known[pid].name, None):
                client = Client(next(self._numbers), pid, name, "Windows", encloses_us=name in VM_NAMES)
                self._clients[pid] = client
                yield client
        if self._clients != known:  # they came at some time since the last reading
            holders = tuple(Holder(client.number, (), None) for client in self._clients.values())
            yield Census(self._gpu, growth.start_ns, holders)
