"""Whose account a process's time goes on: its user, and its container, pod or batch job.

Runtimes spell cgroup paths in many ways, and nest them. So the ids are looked for wherever they sit.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gpuwitness.report import ProcessReport

_CONTAINER = re.compile(r"(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$")
_POD = re.compile(r"(?:^|-)pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:$|\.slice)")
_LXC = re.compile(r"/lxc(?:\.payload[./]|/)([^/]+)")
_SLURM_JOB = re.compile(
    r"/(?:slurm(?:_[^/]+)?/uid_\d+|[^/]*slurmstepd[^/]*\.scope)/(?:job_(\d+)|(s[0-9A-Z]{13}))(?:/|$)"
)
"""Slurm 26.05 names the folder by the job's SLUID, unless cgroup.conf has CgroupJobIdPaths=yes."""
_PBS_JOB = re.compile(r"/[^/]+\.service/jobid/(\d[^/]*)")


class Workload(NamedTuple):
    """The ids in a process's cgroup paths."""

    container_id: str | None = None
    pod_uid: str | None = None
    slurm_job_id: str | None = None
    pbs_job_id: str | None = None


def workload_of(paths: Iterable[str]) -> Workload:
    """Of nested containers or pods, the innermost counts. An LXC container's id is its name."""
    container = lxc = pod = slurm_job = pbs_job = None
    for path in paths:
        container = container or _innermost(_CONTAINER, path)
        pod = pod or _innermost(_POD, path)
        lxc = lxc or next(reversed(_LXC.findall(path)), None)
        slurm_job = slurm_job or (found[1] or found[2] if (found := _SLURM_JOB.search(path)) else None)
        pbs_job = pbs_job or (found[1] if (found := _PBS_JOB.search(path)) else None)
    return Workload(container or lxc, pod and pod.replace("_", "-"), slurm_job, pbs_job)


def _innermost(pattern: re.Pattern[str], path: str) -> str | None:
    return next((found[1] for part in reversed(path.split("/")) if (found := pattern.search(part))), None)


UNKNOWN = "(unknown)"


class Account(NamedTuple):
    """An empty field means that there is none, and `UNKNOWN` that we could not see."""

    user: str
    container_id: str = ""
    pod_uid: str = ""
    slurm_job_id: str = ""
    pbs_job_id: str = ""
    cgroup: str = ""
    """The path itself, where it has none of the ids."""

    @property
    def job_id(self) -> str:
        return self.slurm_job_id or self.pbs_job_id


def account_of(row: ProcessReport) -> Account:
    return _account(row.user or UNKNOWN, tuple(row.cgroups or ()))


@lru_cache(maxsize=1024)
def _account(user: str, cgroups: tuple[str, ...]) -> Account:
    if not cgroups:
        return Account(user, UNKNOWN, UNKNOWN, UNKNOWN, cgroup=UNKNOWN)
    if any(ids := workload_of(cgroups)):
        return Account(user, *(each or "" for each in ids))
    return Account(user, cgroup=max(cgroups, key=len))
