"""Finds the process that `docker exec` has started. The others in that container are not the job."""

import time
from collections.abc import Sequence

from gpuwitness.evidence.job import JobScope
from gpuwitness.evidence.processes import Process, ProcessKey
from gpuwitness.evidence.secrets import masked
from gpuwitness.pipelines.run.request import as_text, is_running
from gpuwitness.report.accounts import workload_of
from gpuwitness.sources.procfs import Procfs
from gpuwitness.units import SECOND

_ENTERS_WITHIN_NS = 2 * SECOND
"""A process is moved into its cgroup only after it has started."""
_CLIENT_ENDS_WITHIN_NS = 3 * SECOND
"""The daemon waits 2 s for the output of what the process has left behind."""


class ExecFinder:
    """Ours is a new process in the container whose parent, the runtime's shim, is outside it.

    So is a health check, or someone else's exec. Ours lasts until the client ends, and ends with the client
    or has its arguments. If that leaves more than one, none is taken.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._command = masked(tuple(map(as_text, command)))
        self._procfs = Procfs()
        self._passed_over = set(self._procfs.pids())
        self._last_seen: dict[ProcessKey, tuple[int, Process]] = {}
        self._with_our_arguments: set[ProcessKey] = set()

    def look(self) -> None:
        now_ns, pids = time.monotonic_ns(), set(self._procfs.pids())
        self._passed_over &= pids
        for process in filter(None, map(self._procfs.describe, pids - self._passed_over)):
            if self._has_entered(process):
                self._last_seen[process.key] = now_ns, process
                if self._has_our_arguments(process):
                    self._with_our_arguments.add(process.key)
            elif now_ns - process.start_ns > _ENTERS_WITHIN_NS:
                self._passed_over.add(process.pid)

    def conclude(self, container: str | None) -> JobScope | None:
        """When the client has ended. Without the container's id, both the arguments and the end must fit."""
        scope, since_ns = JobScope((container or "",)), time.monotonic_ns() - _CLIENT_ENDS_WITHIN_NS
        lasted = {key for key, (t_ns, p) in self._last_seen.items() if t_ns > since_ns and scope.includes(p)}
        ended = {key for key in lasted if not is_running(key)}
        alike = lasted & self._with_our_arguments
        found = alike & ended or ((alike or ended) if container else set())
        return JobScope(roots=tuple(found), started=True) if len(found) == 1 else None

    def _has_entered(self, process: Process) -> bool:
        container = workload_of(process.cgroups).container_id
        if not (container and process.ancestors) or (process.name or "").startswith("runc:["):
            return False
        parent = self._procfs.describe(process.ancestors[0][0])
        return parent is not None and workload_of(parent.cgroups).container_id != container

    def _has_our_arguments(self, process: Process) -> bool:
        """A script has its interpreter before them, and its own whole path."""
        program, *arguments = self._command
        seen, *seen_arguments = process.command[-len(self._command) :] or ("",)
        return seen_arguments == arguments and seen.rpartition("/")[2] == program.rpartition("/")[2]
