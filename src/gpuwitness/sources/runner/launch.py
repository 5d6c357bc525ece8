"""Starts the process that a source runs in: in a session of its own, with three pipes and nothing else."""

import gc
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

import msgspec

from gpuwitness.sources.runner.worker import serve
from gpuwitness.sources.source import SourceSpec

may_fork = False
"""The command line sets this, since a fork saves each source a tenth of a second of imports. A library must
not fork its host program, which may have threads or a CUDA context."""


class Launched:
    """A source's process and its pipes."""

    def __init__(self, spec: SourceSpec) -> None:
        (stdin, self.control), (self.output, stdout), (self.errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._status: int | None = None
        self._spawned: subprocess.Popen[bytes] | None = None
        if may_fork and threading.active_count() == 1 and stdin > 2:
            self.pid = os.fork() or _become(spec, stdin, stdout, stderr)
        else:
            self._spawned = _spawn(spec, stdin, stdout, stderr)
            self.pid = self._spawned.pid
        for fd in (stdin, stdout, stderr):
            os.close(fd)

    def status(self) -> int | None:
        """Negative for a signal, and None while it runs."""
        if self._spawned:
            return self._spawned.poll()
        try:
            if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
                self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:  # we inherited an ignored SIGCHLD
            self._status = 0
        return self._status

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self.status() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def close_pipes(self) -> None:
        for fd in (self.control, self.output, self.errors):
            os.close(fd)


def _spawn(spec: SourceSpec, stdin: int, stdout: int, stderr: int) -> subprocess.Popen[bytes]:
    """It finds its modules where we do, whatever Python settings have been made for a job."""
    kept = "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"
    environment = {k: v for k, v in os.environ.items() if k in kept or not k.startswith("PYTHON")}
    return subprocess.Popen(
        [sys.executable, "-S", "-m", "gpuwitness.sources.runner.worker", msgspec.json.encode(spec)],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=spec.descriptors,
        cwd="/",
        env={**environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )


def _become(spec: SourceSpec, *pipes: int) -> NoReturn:
    try:
        gc.freeze()  # the parent's garbage must not close descriptors that are ours by then
        os.setsid()
        for number, fd in enumerate(pipes):
            os.dup2(fd, number)
        end = max(map(int, os.listdir("/dev/fd"))) + 1 if os.path.isdir("/dev/fd") else 4096
        for kept, next_kept in pairwise([2, *sorted(spec.descriptors), end]):
            os.closerange(kept + 1, next_kept)
        serve(msgspec.json.decode(msgspec.json.encode(spec), type=SourceSpec))
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(1)
