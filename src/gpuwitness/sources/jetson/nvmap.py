"""Who has the GPU's memory manager open, and how much they hold.

Every user of the GPU is on this list, but so are camera and video daemons that never touch the engine.
So a holder has no kind of context, and nothing may be concluded from its being listed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpuwitness.evidence.coverage import Coverage, Gap
from gpuwitness.evidence.machine import Gauges
from gpuwitness.evidence.processes import Census, ContextKind, Holder
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.jetson import BACKEND, NVMAP_NODE, UUID, refusals
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Files
from gpuwitness.sources.threads import Threads
from gpuwitness.units import MS, SECOND

CLIENTS = "/sys/kernel/debug/nvmap/iovmm/clients"
_MPS_SERVER = b"nvidia-cuda-mps"
_ROW_END = re.compile(rb"(?<=\dK)\n")
_TIMELY_NS = 500 * MS


class Clients(NamedTuple):
    """One reading of nvmap's table."""

    holders: tuple[Holder, ...]
    total_bytes: int | None


def parse(table: bytes) -> Clients:
    """Raises `ValueError`. A name may hold spaces and line ends, so rows are read from the right."""
    header, _, body = table.partition(b"\n")
    if header.split() != [b"CLIENT", b"PROCESS", b"PID", b"SIZE"]:
        raise ValueError(f"its header is {header[:60]!r}")
    sizes, total = Counter[int](), None
    for row in filter(bytes.strip, _ROW_END.split(body)):
        match row.split():
            case [b"total", size]:
                total = _bytes(size)
            case [_, *_, pid, size] if pid.isdigit() and len(pid) < 8:
                sizes[int(pid)] += _bytes(size)  # a row for each time that it opened the node
            case _:
                raise ValueError(f"it has the row {row[:60]!r}")
    # Nothing says who an MPS server's clients are, so anybody may be one.
    kinds: tuple[ContextKind, ...] = ("mps",) if _MPS_SERVER in table else ()
    return Clients(tuple(Holder(pid, kinds, sizes[pid]) for pid in sorted(sizes) if pid), total)


def _bytes(size: bytes) -> int:
    if not (size.endswith(b"K") and size[:-1].isdigit() and len(size) < 16):
        raise ValueError(f"it has the size {size[:20]!r}")
    return int(size[:-1]) * 1024


class Memory:
    """The table takes root. Others get those holders that `/proc` shows them, declared as no census."""

    def __init__(self, files: Files, clock: Clock) -> None:
        self._files, self._clock = files, clock
        self._procfs, self._total_bytes = Procfs(files, clock), Board(files).memory_bytes()
        self._threads = Threads(self._procfs, clock)
        self._is_working: bool | None = None
        self._holders: tuple[Holder, ...] = ()
        self._polled_ns: int | None = None
        self._repeated_ns = -SECOND

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        t_ns = self._clock.now_ns()
        repeat = final or t_ns - self._repeated_ns >= SECOND
        if repeat or self._is_working:
            yield from self._read(t_ns, repeat)

    def _read(self, t_ns: int, repeat: bool) -> Iterator[AnyRecord]:
        was_working, previous_ns = self._is_working, self._polled_ns
        try:
            clients, self._is_working = parse(self._files.read(CLIENTS)), True
        except (OSError, ValueError) as error:
            clients, self._is_working = Clients(self._openers(), None), False
            if was_working is not False:
                yield refusals.nvmap(CLIENTS, error)
        if self._is_working and not was_working:
            yield Coverage(UUID, "census", untried=BACKEND)
        elif self._is_working and previous_ns and t_ns - previous_ns > _TIMELY_NS:
            yield Gap(UUID, "census_late", previous_ns, t_ns)
        if repeat or clients.holders != self._holders:
            yield Census(UUID, t_ns, clients.holders, previous_ns)
        if repeat or {h.pid for h in clients.holders} != {h.pid for h in self._holders}:
            yield from self._threads.read(holder.pid for holder in clients.holders)
        if repeat:
            self._repeated_ns = t_ns
            yield Gauges(UUID, t_ns, clients.total_bytes, self._total_bytes)
        self._holders, self._polled_ns = clients.holders, t_ns

    def _openers(self) -> tuple[Holder, ...]:
        procfs = self._procfs
        pids = sorted(procfs.pids()) if procfs.in_host_pid_namespace else []
        return tuple(Holder(pid, (), None) for pid in pids if procfs.has_open(pid, NVMAP_NODE))


def is_readable(files: Files) -> bool:
    try:
        files.read(CLIENTS)
    except OSError:
        return False
    return True
