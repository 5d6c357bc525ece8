"""The ranks of one launch that each run under a gpuwitness of their own are one job.

Each learns its launch and rank from its own environment, and puts them on its subreaper's command line.
There the others find them, without reading anyone's environment.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from gpuwitness.evidence.job import JobScope
from gpuwitness.evidence.processes import Process, ProcessKey
from gpuwitness.evidence.stream import Frame
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Files


class Launch(NamedTuple):
    """One start of several ranks on this machine, and which of them we are."""

    id: str
    rank: int

    @property
    def arguments(self) -> list[str]:
        """For the end of the subreaper's command line."""
        return [f"--launch={self.id}", str(self.rank)]


class _Launcher(NamedTuple):
    """A kind of launcher: the names of the ranks' parent, and the variables that it sets."""

    programs: str
    rank: str
    size: str
    launch: str
    """Those that tell two launches by the same process apart."""

    def rank_in(self, environment: Mapping[str, str]) -> int | None:
        """A batch script has a rank of Slurm's too, and RANK alone may mean anything. Neither has a size."""
        with suppress(KeyError, ValueError):
            rank, size = int(environment[self.rank]), int(environment[self.size])
            if 0 <= rank < size and 1 < size < 1 << 32:
                return rank
        return None

    def matches(self, process: Process) -> bool:
        names = (process.name, *map(os.path.basename, process.command[:4]))
        return not set(self.programs.split()).isdisjoint(names)


_LAUNCHERS = (
    _Launcher(
        "torchrun pt_elastic torch.distributed.run torch.distributed.launch",
        "RANK",
        "WORLD_SIZE",
        "MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID TORCHELASTIC_RESTART_COUNT",
    ),
    _Launcher(
        "mpirun mpiexec prterun prted orterun orted",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "PMIX_NAMESPACE OMPI_MCA_ess_base_jobid",
    ),
    _Launcher("hydra_pmi_proxy", "PMI_RANK", "PMI_SIZE", ""),
    _Launcher("slurmstepd", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID SLURM_STEP_ID"),
)


def find_launch(environment: Mapping[str, str] = os.environ) -> Launch | None:
    """The launcher is our nearest ancestor that is known as one, or else our parent.

    The variables alone would not do: a rank that an earlier launch has left behind can have the same.
    """
    ranks = {kind: rank for kind in _LAUNCHERS if (rank := kind.rank_in(environment)) is not None}
    procfs = Procfs()
    if not (ranks and (ancestors := procfs.ancestors(os.getpid()))):
        return None
    import hashlib  # it loads OpenSSL, which would hold up the start of every job

    described = filter(None, (procfs.describe(pid) for pid, _ in ancestors))
    known = ((kind, process.key) for process in described for kind in ranks if kind.matches(process))
    kind, launcher = next(known, (next(iter(ranks)), ancestors[0]))
    values = [environment.get(name) for name in (kind.size, *kind.launch.split())]
    identity = procfs.boot_id(), os.readlink("/proc/self/ns/pid"), launcher, values
    return Launch(hashlib.sha256(ascii(identity).encode()).hexdigest()[:16], ranks[kind])


class OtherRanks:
    """Looks for their subreapers: once everywhere, then above each process that a source describes."""

    def __init__(self, launch: Launch, emit: Callable[[JobScope], None]) -> None:
        self._launch, self._emit = launch, emit
        self._procfs, self._found = Procfs(), dict[ProcessKey, int]()

    def look_everywhere(self) -> None:
        self._look(self._procfs.pids())

    def feed(self, frame: Frame) -> None:
        self._look({pid for each in frame.records if isinstance(each, Process) for pid, _ in each.ancestors})

    def _look(self, pids: Iterable[int]) -> None:
        for pid in pids:
            key, rank = self._procfs.key(pid), self._rank_of(pid)
            is_other = rank != self._launch.rank and key not in self._found
            if key and rank is not None and is_other and self._is_first_of_its_rank(pid, rank):
                alike = [k for k, its in self._found.items() if its == rank and self._procfs.key(k[0]) == k]
                self._found[key] = rank
                self._emit(JobScope(ranks=((key, rank),), duplicate_ranks=(key, *alike) if alike else ()))

    def _is_first_of_its_rank(self, pid: int, rank: int) -> bool:
        """It must be our user's. A subreaper's child has the same command line from its fork to its exec."""
        above = (self._rank_of(ancestor) for ancestor, _ in self._procfs.ancestors(pid))
        return self._procfs.uid(pid) == os.geteuid() and rank not in above

    def _rank_of(self, pid: int) -> int | None:
        with suppress(OSError, ValueError):
            *_, launch, rank, _end = Files().read(f"/proc/{pid}/cmdline").split(b"\0")
            if launch.decode() == self._launch.arguments[0]:
                return int(rank)
        return None
