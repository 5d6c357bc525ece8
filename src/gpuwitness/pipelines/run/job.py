"""The supervisor's end of the subreaper: starts the job, passes signals on, and hears of its end."""

import errno
import os
import pwd
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from gpuwitness.errors import NO_MORE_PROCESSES, GpuwitnessError, LaunchError
from gpuwitness.evidence.clients import OpenDevice
from gpuwitness.evidence.job import JobScope
from gpuwitness.evidence.processes import Census, Process, ProcessKey
from gpuwitness.evidence.secrets import masked
from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.run import inheritance, subreaper
from gpuwitness.pipelines.run.request import environment_for
from gpuwitness.sources.procfs import Procfs

_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_INTERRUPTIONS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}


class JobProcess:
    """The job shares our files, terminal and process group, as it would under `time`."""

    def __init__(self, shown: Sequence[str] = ()) -> None:
        """`shown` goes on the subreaper's command line, for others to read."""
        self.interruptions: set[int] = set()
        """The signals that have come and would have ended us."""
        self._procfs = Procfs()
        self._socket, theirs = socket.socketpair()
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            theirs.set_inheritable(True)
            line = [sys.executable, "-I", "-S", subreaper.__file__, str(theirs.fileno()), *shown]
            # Naming a directory keeps `subprocess` from using posix_spawn, which leaves two signals ignored.
            self._subreaper = subprocess.Popen(line, close_fds=False, cwd=".")
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def __enter__(self) -> "JobProcess":
        return self

    def __exit__(self, *_: object) -> None:
        """Whatever the job has left running goes on."""
        self._socket.close()
        self._subreaper.kill()
        self._subreaper.wait()

    def fileno(self) -> int:
        """Readable when the job has ended."""
        return self._socket.fileno()

    def wait_until_ready(self) -> tuple[ProcessKey, ...]:
        """Returns the root of the job, or nothing if `/proc` cannot tell us."""
        self._receive()
        return (key,) if (key := self._procfs.key(self._subreaper.pid)) else ()

    def launch(
        self, command: Sequence[str], environment: Mapping[bytes, bytes], user: pwd.struct_passwd | None
    ) -> None:
        if not command[0]:
            raise LaunchError("cannot run '': No such file or directory", 127)
        environment = environment_for(user, environment)
        mask = [int(number) for number in self._mask]
        identity = user and (user.pw_name, user.pw_uid, user.pw_gid)
        words, ignored = list(map(os.fsencode, command)), inheritance.ignored_signals()
        subreaper.send(self.fileno(), "launch", words, environment, mask, ignored, identity)
        if (code := self._receive()) == errno.EAGAIN:  # the limit on processes is no fault of the command
            raise GpuwitnessError(NO_MORE_PROCESSES)
        if code:
            # It may be a `NAME=value` that was meant for a shell.
            program = masked(("env", command[0]))[1]
            status = 127 if code == errno.ENOENT else 126
            raise LaunchError(f"cannot run {program}: {os.strerror(code)}", status)

    def status(self) -> int:
        """Waits for the job's end."""
        return self._receive()

    def is_descendant(self, pid: int) -> bool:
        return self._procfs.key(self._subreaper.pid) in self._procfs.ancestors(pid)

    def signal_all(self, number: int) -> int:
        """Signals the command and its descendants, and returns how many there were."""
        procfs, root = self._procfs, self._procfs.key(self._subreaper.pid)
        if root is None:
            subreaper.send(self.fileno(), "signal", int(number))
            return 0
        pids = [pid for pid in procfs.pids() if root in procfs.ancestors(pid)]
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)
        return len(pids)

    @contextmanager
    def forwarding_signals(self) -> Iterator[None]:
        """A signal that we were told to ignore stays ignored, for us and for the job."""

        def forward(number: int, _: object) -> None:
            self.interruptions |= _INTERRUPTIONS & {number}
            subreaper.send(self.fileno(), "signal", int(number))

        numbers = _FORWARDED if threading.current_thread() is threading.main_thread() else ()
        previous = {n: signal.signal(n, forward) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _receive(self) -> int:
        if (message := subreaper.receive(self.fileno())) is None:
            raise GpuwitnessError("the process that keeps the job was killed, so the job's status is lost")
        return int(message[1]) if message[1:] else 0


class Descendants:
    """Follows the sources' lists of who holds a GPU. It only times the job's end, and judges nothing."""

    def __init__(self, descends: Callable[[int], bool]) -> None:
        self._descends = descends
        self._listed: dict[str, list[int]] = {}
        self._sighted: set[int] = set()
        self._processes: dict[int, Process] = {}
        self._containers: list[JobScope] = []

    def feed(self, frame: Frame) -> None:
        for record in frame.records:
            if isinstance(record, Census):
                self._listed[record.gpu] = [holder.pid for holder in record.holders]
            elif isinstance(record, Process):
                self._processes[record.pid] = record
            elif isinstance(record, JobScope) and record.started:
                self._containers.append(record)
            elif isinstance(record, OpenDevice) and record.process:
                is_holding = record.holds_device and record.gone_ns is None
                (self._sighted.add if is_holding else self._sighted.discard)(record.pid)

    def hold_a_gpu(self) -> bool:
        pids = self._sighted.union(*self._listed.values())
        processes = filter(None, map(self._processes.get, pids))
        return any(map(self._descends, pids)) or any(
            s.includes(p) for p in processes for s in self._containers
        )
