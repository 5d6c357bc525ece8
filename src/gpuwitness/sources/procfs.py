"""Process identity from `/proc`."""

import os
import pwd
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from gpuwitness.evidence.processes import Process, ProcessKey
from gpuwitness.sources.system import Clock, Files
from gpuwitness.units import SECOND

_INITIAL_PID_NAMESPACE = 0xEFFFFFFC
_INITIAL_USER_NAMESPACE = 0xEFFFFFFD
_CAP_SYS_ADMIN = 21
_TICK_NS = SECOND // os.sysconf("SC_CLK_TCK")
_MAX_COMMAND_BYTES = 4096


class Stat(NamedTuple):
    """The fields of `/proc/PID/stat` that we use."""

    name: str
    parent: int
    start_ticks: int


class Thread(NamedTuple):
    """One thread of a process, as the CPU scheduler sees it."""

    name: str
    is_running: bool
    switches: int
    """How often it has left a CPU."""


class Procfs:
    """A process can vanish between any two reads, so whatever is missing is None, never an error."""

    def __init__(self, files: Files | None = None, clock: Clock | None = None) -> None:
        self._files, self._clock = files or Files(), clock or Clock()

    @cached_property
    def is_ours(self) -> bool:
        """False after `unshare --pid` without a fresh mount: the pids in it then mean other processes."""
        return self._link("self") == str(self._files.own_pid())

    @cached_property
    def in_host_pid_namespace(self) -> bool:
        return self.is_ours and self._namespace("self", "pid") == _INITIAL_PID_NAMESPACE

    def is_admin(self) -> bool:
        """Whether we have CAP_SYS_ADMIN where it counts: root of a user namespace does not."""
        capabilities = int(self._status("self").get("CapEff", "0"), 16)
        initial = self._namespace("self", "user") in (_INITIAL_USER_NAMESPACE, None)
        return initial and bool(capabilities >> _CAP_SYS_ADMIN & 1)

    def boot_id(self) -> str:
        return self._text("sys/kernel/random/boot_id").strip()

    def uid(self, pid: int | str = "self") -> int | None:
        """The effective one, which is what the driver goes by."""
        uids = self._status(pid).get("Uid", "").split()
        return int(uids[1]) if uids else None

    def pids(self) -> list[int]:
        return [int(entry) for entry in self._files.listdir("/proc") if entry.isdigit()]

    def stat(self, pid: int) -> Stat | None:
        # The name may itself hold spaces and brackets.
        head, _, tail = self._text(f"{pid}/stat").rpartition(") ")
        if len(fields := tail.split()) < 20 or not self.is_ours:
            return None
        return Stat(head.partition("(")[2], int(fields[1]), int(fields[19]))

    def key(self, pid: int) -> ProcessKey | None:
        return (pid, stat.start_ticks) if (stat := self.stat(pid)) else None

    def thread_ids(self, pid: int) -> list[int]:
        try:
            return list(map(int, self._files.listdir(f"/proc/{pid}/task")))
        except OSError:
            return []

    def thread(self, pid: int, tid: int) -> Thread | None:
        """None also in a sandbox that counts nothing, and gives zeros."""
        status = self._status(f"{pid}/task/{tid}")
        switches = sum(int(status.get(f"{kind}_ctxt_switches", 0)) for kind in ("voluntary", "nonvoluntary"))
        return Thread(status["Name"], status["State"].startswith("R"), switches) if switches else None

    def describe(self, pid: int) -> Process | None:
        if not (stat := self.stat(pid)):
            return None
        uid = self.uid(pid)
        command = self._text(f"{pid}/cmdline")[:_MAX_COMMAND_BYTES].rstrip("\0")
        cgroups = (line.split(":", 2)[-1] for line in self._text(f"{pid}/cgroup").splitlines())
        process = Process(
            pid=pid,
            start_ticks=stat.start_ticks,
            start_ns=stat.start_ticks * _TICK_NS - (self._clock.boot_ns() - self._clock.now_ns()),
            ancestors=self.ancestors(pid),
            name=stat.name or None,
            command=tuple(command.split("\0")) if command else (),
            uid=uid,
            user=_user_name(uid),
            pid_namespace=self._namespace(pid, "pid"),
            cgroups=tuple(dict.fromkeys(cgroups)),
        )
        # If it went while we read, the fields may be blank or a successor's.
        return process if self.key(pid) == process.key else None

    def ancestors(self, pid: int) -> tuple[ProcessKey, ...]:
        """Parent first. An ancestor that exits during the walk breaks the chain, so walk until two agree."""
        chain = tuple(self._walk_up(pid))
        for _ in range(3):
            previous, chain = chain, tuple(self._walk_up(pid))
            if chain == previous:
                break
        return chain

    def has_open(self, pid: int, prefix: str) -> bool | None:
        """Whether it has a file open whose path starts with `prefix`. None if we may not look."""
        try:
            descriptors = self._files.listdir(f"/proc/{pid}/fd")
        except PermissionError:
            return None
        except OSError:
            return False
        return any(self._link(f"{pid}/fd/{fd}").startswith(prefix) for fd in descriptors)

    def _walk_up(self, pid: int) -> Iterator[ProcessKey]:
        seen, child = {pid}, self.stat(pid)
        while child and child.parent not in seen and (parent := self.stat(child.parent)):
            if parent.start_ticks > child.start_ticks:  # the parent's pid was reused under our feet
                return
            yield child.parent, parent.start_ticks
            seen.add(child.parent)
            child = parent

    def _namespace(self, pid: int | str, kind: str) -> int | None:
        number = self._link(f"{pid}/ns/{kind}").removeprefix(f"{kind}:[").removesuffix("]")
        return int(number) if number.isdigit() else None

    def _status(self, pid: int | str) -> dict[str, str]:
        lines = (line.partition(":") for line in self._text(f"{pid}/status").split("\n"))
        return {name: value.strip() for name, _, value in lines}

    def _text(self, path: str) -> str:
        try:
            return self._files.read(f"/proc/{path}").decode(errors="replace")
        except OSError:
            return ""

    def _link(self, path: str) -> str:
        try:
            return self._files.readlink(f"/proc/{path}")
        except OSError:
            return ""


@cache
def _user_name(uid: int | None) -> str | None:
    try:
        return None if uid is None else os.fsencode(pwd.getpwuid(uid).pw_name).decode(errors="replace")
    except KeyError:
        return None
