"""The job under judgement."""

import re

import msgspec

from gpuwitness.evidence.processes import Process, ProcessKey
from gpuwitness.evidence.record import Record, Time
from gpuwitness.evidence.secrets import masked

_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")


class Rules(msgspec.Struct, frozen=True):
    """The options that bear on a verdict. A capture keeps them, and a later report can change them."""

    gpus: tuple[str, ...] = ()
    """Indices, or UUIDs or their beginnings. Empty: each GPU on which the job was seen."""
    allow: tuple[str, ...] = ()
    """Pids or names."""
    display: tuple[str, ...] = ()
    display_budget_percent: float = 10.0
    tolerate_ns: int = 0
    strict: bool = False
    accept_sampled: bool = False
    file: str | None = None
    """The settings file that gave some of them."""


class Job(Record, tag="job", frozen=True):
    """Sent just before the job starts."""

    t_ns: Time
    command: tuple[str, ...]
    roots: tuple[ProcessKey, ...]
    """These processes and their descendants are the job."""
    rules: Rules = Rules()
    rank: int | None = None
    """The command's own, if a launcher started one of us for each rank."""
    launch: str | None = None
    """The same for all ranks of one launch on one machine, and for nobody else."""
    attached: bool = False
    """We started nothing, and `command` says what we watch. The figures cover only that time."""
    is_block: bool = False
    """It is a block of code, just before and after which its process waits for us and launches nothing."""
    host_pid: int | None = None
    """In a PID namespace, the trace's pid for the first root, if an earlier block has proven it."""

    def __post_init__(self) -> None:
        """Also runs on decoding, so the secrets in an older capture are masked too."""
        msgspec.structs.force_setattr(self, "command", masked(self.command))


class JobScope(Record, tag="job_scope", frozen=True):
    """More processes that count as the job. It holds for the whole run, whenever it is learnt."""

    containers: tuple[str, ...] = ()
    """Ids or their beginnings."""
    cgroups: tuple[str, ...] = ()
    roots: tuple[ProcessKey, ...] = ()
    """These processes and their descendants."""
    ranks: tuple[tuple[ProcessKey, int], ...] = ()
    """The root and number of other ranks of the launch. Each has an observer of its own."""
    duplicate_ranks: tuple[ProcessKey, ...] = ()
    """Roots among those that ran at the same time with the same number. One is of another launch."""
    started: bool = False
    """The command started these processes, so they are not to outlive it."""

    def includes(self, process: Process) -> bool:
        """Leaves out the other ranks."""
        if process.is_under(self.roots):
            return True
        ids = (found for path in process.cgroups for found in _CONTAINER_ID.findall(path))
        folders = tuple(f"{cgroup.rstrip('/')}/" for cgroup in self.cgroups)
        return any(found.startswith(self.containers) for found in ids) or any(
            f"{path}/".startswith(folders) for path in process.cgroups
        )


class JobEnd(Record, tag="job_end", frozen=True):
    """The command has ended, or the watching has."""

    t_ns: Time
    status: int | None = None
    """As a shell gives it, 128+N for a signal. None if we only stopped watching."""
    timed_out: bool = False


class Regions(Record, tag="regions", frozen=True):
    """Named parts of the job that have ended. The first such record comes as the first region begins."""

    ended: list[tuple[str, Time, Time]] = msgspec.field(default_factory=list)
    """(name, start, end)."""
