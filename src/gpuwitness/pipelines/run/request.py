"""What to run, and how."""

import os
import pwd
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.engine import LATEST_SAMPLES_NS
from gpuwitness.evidence.job import JobScope, Rules
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.files import Owner
from gpuwitness.pipelines.run.container_command import CLIENTS
from gpuwitness.pipelines.run.ranks import Launch
from gpuwitness.sources import platforms
from gpuwitness.sources.faults import Mode
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import Timeouts
from gpuwitness.sources.source import SourceSpec
from gpuwitness.sources.system import Files

INSPECT = "container", "inspect", "--format", "{{.Id}}", "--"
"""With a container's name, this asks a client for its id."""


@dataclass(frozen=True)
class Request:
    """A job, and how to observe and judge it."""

    command: Sequence[str]
    rules: Rules = field(default_factory=Rules)
    roots: tuple[ProcessKey, ...] = ()
    """Processes that count as the job beside the command, with their descendants."""
    scope: JobScope = field(default_factory=JobScope)
    launch: Launch | None = None
    user: pwd.struct_passwd | None = None
    environment: Mapping[bytes, bytes] = field(default_factory=lambda: dict(os.environb))
    timeout_ns: int | None = None
    capture: Path | None = None
    wants_timelines: bool = False
    faults: Mode | None = None
    kernels: bool = False
    sources: Sequence[SourceSpec] = field(default_factory=lambda: platforms.plan(platforms.PollIntervals()))
    timeouts: Timeouts = field(default_factory=Timeouts)

    @property
    def attaches(self) -> bool:
        """Whether the job has processes that the command did not start."""
        return bool(self.roots or self.scope.containers or self.scope.cgroups)

    @property
    def poll_intervals(self) -> platforms.PollIntervals:
        """Kernels are kept in memory until the load samples of their time have come."""
        alone_samples_ns = 0 if self.kernels else LATEST_SAMPLES_NS
        return platforms.PollIntervals(job_is_new=not self.attaches, alone_samples_ns=alone_samples_ns)


def inputs_of(command: Sequence[str]) -> list[Path]:
    """What may be files that a command reads: its words, and the values in `--name=value`."""
    return [Path(name) for word in command for name in (word, word.partition("=")[2]) if name]


def owner_of(user: pwd.struct_passwd | None) -> Owner | None:
    """Under `--user`, the outputs belong to that user."""
    return (user.pw_uid, user.pw_gid) if user else None


def environment_for(user: pwd.struct_passwd | None, given: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    if not user:
        return dict(given)
    name = os.fsencode(user.pw_name)
    return {**given, b"HOME": os.fsencode(user.pw_dir), b"USER": name, b"LOGNAME": name}


def as_text(word: str) -> str:
    """An argument need not be UTF-8, and evidence must be."""
    return os.fsencode(word).decode(errors="replace")


def find_roots(pids: Sequence[int]) -> tuple[ProcessKey, ...]:
    procfs, roots = Procfs(), []
    around_us = {1, os.getpid(), *(pid for pid, _ in procfs.ancestors(os.getpid()))} if pids else ()
    for pid in pids:
        if pid in around_us:
            what = "is the init process" if pid == 1 else "started gpuwitness"
            raise GpuwitnessError(
                f"--pid {pid} {what}, so the job's neighbours would count as the job; "
                "name the process that uses the GPU"
            )
        if not (key := procfs.key(pid)):
            raise GpuwitnessError(f"--pid {pid}: there is no such process")
        roots.append(key)
    return tuple(roots)


def is_running(key: ProcessKey) -> bool:
    """A zombie is not, unless only its first thread has ended."""
    procfs, pid = Procfs(), key[0]
    try:
        is_zombie = Files().read(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False
    return procfs.key(pid) == key and not (is_zombie and len(procfs.thread_ids(pid)) < 2)


def find_scope(containers: Sequence[str], cgroups: Sequence[str]) -> JobScope:
    paths = tuple(map(_cgroup_path, cgroups))
    if "/" in paths:
        raise GpuwitnessError("--cgroup names the root, which would make every process part of the job")
    return JobScope(tuple(map(_container_id, containers)), paths)


def _container_id(name: str) -> str:
    """An id of 12 digits or more stands for itself. Anything else is put to each client."""
    if re.fullmatch(r"[0-9a-f]{12,64}", name):
        return name
    for client in CLIENTS:
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run(
                [client, *INSPECT, name],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=10,
                check=True,
            )
            if found := re.match(rb"[0-9a-f]{64}", answer.stdout):
                return found[0].decode()
    raise GpuwitnessError(
        f"--container {name}: none of {', '.join(CLIENTS)} knows it; give 12 digits of its id"
    )


def _cgroup_path(path: str) -> str:
    """As `/proc` shows it: without the mount point, which under cgroup v1 includes a controller's name."""
    mount = next((str(p) for p in (Path(path), *Path(path).parents) if os.path.ismount(p)), "")
    prefix = mount if mount.startswith("/sys/fs/cgroup/") else "/sys/fs/cgroup"
    return "/" + as_text(path).removeprefix(prefix).strip("/")


def find_user(name: str) -> pwd.struct_passwd:
    if os.geteuid() != 0:
        raise GpuwitnessError("--user needs root: use sudo gpuwitness run --user NAME")
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise GpuwitnessError(f"--user {name}: there is no such user") from None
