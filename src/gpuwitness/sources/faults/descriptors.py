"""Copies descriptors from the job's processes.

`pidfd_getfd` needs the right to trace a process, and Yama, which is on in Ubuntu, gives that only to its
ancestors. A source is none, so it asks the supervisor. That is no driver call, and the source holds a
descriptor of its own by the time the supervisor closes its copy.
"""

import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from gpuwitness.evidence.job import Job, JobScope
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.evidence.stream import Frame
from gpuwitness.sources.faults import Mode
from gpuwitness.sources.source import SourceSpec

FACTORY = "gpuwitness.sources.faults.source:FaultSource"

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_KCMP = 312 if os.uname().machine == "x86_64" else 272
_F_DUPFD_QUERY = 1027
_TIMEOUT_S = 0.2
_MESSAGE_BYTES = 1 << 17

_libc = ctypes.CDLL(None, use_errno=True)


class _Request(msgspec.Struct, array_like=True):
    """Asks the supervisor for one descriptor of one process."""

    ticket: int
    pid: int
    number: int


class _Answer(msgspec.Struct, tag=True):
    """Comes with the descriptor, or says why not."""

    ticket: int
    error: int


class Membership(msgspec.Struct, tag=True):
    """More of who the job is."""

    roots: tuple[ProcessKey, ...] = ()
    scope: JobScope = JobScope()


def _syscall(*arguments: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def copy_descriptor(pid: int, number: int) -> int:
    """Our own descriptor for that process's open file. Raises `OSError`."""
    pidfd = _syscall(_PIDFD_OPEN, pid, 0)
    try:
        return _syscall(_PIDFD_GETFD, pidfd, number, 0)
    finally:
        os.close(pidfd)


class FdServer:
    """The supervisor's end. Start its `source` with the others, and `feed` it the observer's frames."""

    def __init__(self, mode: Mode) -> None:
        self._ours, self._theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        fd = self._theirs.fileno()
        self.source = SourceSpec("faults", FACTORY, {"mode": mode, "fd_server": fd}, descriptors=(fd,))
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> "FdServer":
        return self

    def __exit__(self, *_: object) -> None:
        self._ours.shutdown(socket.SHUT_RDWR)
        if self._thread.ident:
            self._thread.join(1)
        self._ours.close()
        self._theirs.close()

    def feed(self, frame: Frame) -> None:
        if not self._thread.ident:  # only now, so that the sources can be forked
            self._theirs.close()  # or a copy for a source that has died would stay in the socket
            self._thread.start()
        for record in frame.records:
            if isinstance(record, Job | JobScope):
                news = Membership(record.roots) if isinstance(record, Job) else Membership(scope=record)
                with suppress(OSError):
                    self._ours.send(msgspec.msgpack.encode(news), socket.MSG_DONTWAIT)

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(OSError):
            while message := self._ours.recv(_MESSAGE_BYTES):
                self._send_copy(msgspec.msgpack.decode(message, type=_Request))

    def _send_copy(self, request: _Request) -> None:
        with ExitStack() as stack:
            try:
                stack.callback(os.close, fd := copy_descriptor(request.pid, request.number))
                fds, error = [fd], 0
            except OSError as refusal:
                fds, error = [], refusal.errno or errno.EIO
            socket.send_fds(self._ours, [msgspec.msgpack.encode(_Answer(request.ticket, error))], fds)


class FdClient:
    """The source's end. It never waits long, since a supervisor can be stopped while its job goes on."""

    def __init__(self, fd_server: int) -> None:
        self._socket = socket.socket(fileno=fd_server)
        self._news: list[Membership] = []
        self._ticket = 0
        self._is_answered = True

    def news(self) -> list[Membership]:
        """Call it often: it also closes copies that came too late, which would keep a job's memory."""
        self._await_answer(0, ticket=None)
        news, self._news = self._news, []
        return news

    def copy_of(self, pid: int, number: int) -> int:
        """Our own descriptor for that process's open file. Raises `OSError`."""
        if not self._is_answered:
            raise TimeoutError(errno.ETIMEDOUT, "the supervisor does not answer")
        self._ticket, self._is_answered = self._ticket + 1, False
        self._socket.send(msgspec.msgpack.encode(_Request(self._ticket, pid, number)))
        if (fd := self._await_answer(_TIMEOUT_S, self._ticket)) is None:
            raise TimeoutError(errno.ETIMEDOUT, "the supervisor does not answer")
        return fd

    def is_same(self, fd: int, pid: int, number: int) -> bool:
        """Whether that process has our open file under that number. Raises `OSError` if we may not know."""
        try:
            try:
                return _syscall(_KCMP, os.getpid(), pid, 0, fd, number) == 0
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.EPERM):
                    raise
            with self._copied(pid, number) as theirs:  # without kcmp, from Linux 6.10
                return bool(fcntl.fcntl(fd, _F_DUPFD_QUERY, theirs))
        except OSError as error:
            if error.errno in (errno.ESRCH, errno.EBADF):
                return False
            raise

    @contextmanager
    def _copied(self, pid: int, number: int) -> Iterator[int]:
        fd = self.copy_of(pid, number)
        try:
            yield fd
        finally:
            os.close(fd)

    def _await_answer(self, timeout_s: float, ticket: int | None) -> int | None:
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        while waiting.poll(1000 * timeout_s):
            data, fds, *_ = socket.recv_fds(self._socket, _MESSAGE_BYTES, 1)
            if not data:
                break
            message: _Answer | Membership = msgspec.msgpack.decode(data, type=_Answer | Membership)
            if isinstance(message, Membership):
                self._news.append(message)
                continue
            self._is_answered = True
            if message.ticket == ticket and fds:
                return fds[0]
            if message.ticket == ticket:
                raise OSError(error := message.error or errno.EMFILE, os.strerror(error))
            for fd in fds:
                os.close(fd)
        return None
