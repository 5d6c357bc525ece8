"""Whose account a process's time goes on: its user, and its container, pod or Slurm job.

Runtimes spell cgroup paths in many ways, and nest them. So the ids are looked for wherever they sit.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gpuwitness.report import ProcessReport

_CONTAINER = re.compile(r"(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$")
_POD = re.compile(r"(?:^|-)pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:$|\.slice)")
_SLURM_JOB = re.compile(r"/(?:slurm(?:_[^/]+)?/uid_\d+|[^/]*slurmstepd[^/]*\.scope)/job_(\d+)(?:/|$)")


class Workload(NamedTuple):
    """The ids in a process's cgroup paths."""

    container_id: str | None = None
    pod_uid: str | None = None
    slurm_job_id: str | None = None


def workload_of(paths: Iterable[str]) -> Workload:
    """Of nested containers or pods, the innermost counts."""
    container = pod = job = None
    for path in paths:
        container = container or _innermost(_CONTAINER, path)
        pod = pod or _innermost(_POD, path)
        job = job or (found[1] if (found := _SLURM_JOB.search(path)) else None)
    return Workload(container, pod and pod.replace("_", "-"), job)


def _innermost(pattern: re.Pattern[str], path: str) -> str | None:
    return next((found[1] for part in reversed(path.split("/")) if (found := pattern.search(part))), None)


UNKNOWN = "(unknown)"


class Account(NamedTuple):
    """An empty field means that there is none, and `UNKNOWN` that we could not see."""

    user: str
    container_id: str = ""
    pod_uid: str = ""
    slurm_job_id: str = ""
    cgroup: str = ""
    """The path itself, where it has none of the ids."""


def account_of(row: ProcessReport) -> Account:
    return _account(row.user or UNKNOWN, tuple(row.cgroups or ()))


@lru_cache(maxsize=1024)
def _account(user: str, cgroups: tuple[str, ...]) -> Account:
    if not cgroups:
        return Account(user, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN)
    if any(ids := workload_of(cgroups)):
        return Account(user, *(each or "" for each in ids))
    return Account(user, cgroup=max(cgroups, key=len))
