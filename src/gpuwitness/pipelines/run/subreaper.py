"""The job's parent: a script that needs only the standard library, started with every signal blocked.

It adopts the orphans of the job and of nothing else. That makes "descends from the subreaper" an exact test,
also for a process that daemonises, whatever other children the supervisor has or inherits.

Messages are marshalled tuples on the socket whose number is the first argument.
"""

import contextlib
import ctypes
import errno
import marshal
import os
import select
import signal
import sys
from typing import Any, NoReturn

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    control = int(sys.argv[1])
    os.set_inheritable(control, False)
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("gpuwitness: the kernel refuses to make us the job's subreaper")
    woken, wake = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
    send(control, "ready")
    job = None
    poll = select.poll()
    poll.register(control, select.POLLIN)
    poll.register(woken, select.POLLIN)
    while True:
        if woken in dict(poll.poll()):
            os.read(woken, 4096)
            if (status := _reap(job)) is not None:
                job = None
                send(control, "ended", status)
        elif (message := receive(control)) is None:
            return
        elif message[0] == "launch":
            job = _launch(control, *message[1:])
        elif job:
            _forward(job, message[1])


def send(fd: int, *message: Any) -> None:
    data = marshal.dumps(message)
    data = len(data).to_bytes(4, "little") + data
    with contextlib.suppress(ConnectionError):
        while data:
            data = data[os.write(fd, data) :]


def receive(fd: int) -> tuple[Any, ...] | None:
    """None once the other side has gone."""
    body = _read(fd, int.from_bytes(_read(fd, 4), "little"))
    return tuple(marshal.loads(body)) if body else None


def _read(fd: int, size: int) -> bytes:
    data = b""
    with contextlib.suppress(ConnectionError):
        while len(data) < size and (more := os.read(fd, size - len(data))):
            data += more
    return data if len(data) == size else b""


def _launch(control: int, *how: Any) -> int | None:
    reading, writing = os.pipe()
    try:
        pid = os.fork()
    except OSError as error:
        send(control, "launched", error.errno)
        return None
    if pid == 0:
        try:
            _become(*how)
        except OSError as error:
            send(writing, error.errno)
        finally:
            os._exit(127)
    os.close(writing)
    failure = receive(reading)  # the pipe closes by itself when `exec` succeeds
    os.close(reading)
    send(control, "launched", failure[0] if failure else 0)
    return None if failure else pid


def _become(
    command: list[bytes],
    environment: dict[bytes, bytes],
    mask: list[int],
    ignored: list[int],
    user: tuple[str, int, int] | None,
) -> NoReturn:
    if user:
        name, uid, gid = user
        os.initgroups(name, gid)
        os.setgid(gid)
        os.setuid(uid)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD):  # Python and `main` have changed these
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", [b"sh", b"-c", b'exec "$@"', b"sh", *command], environment)  # a script without #!


def _reap(job: int | None) -> int | None:
    """Collects every child that has ended, and returns the job's status if it is among them."""
    status = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == job:
                code = os.waitstatus_to_exitcode(ended[1])
                status = code if code >= 0 else 128 - code
    return status


def _forward(job: int, number: int) -> None:
    """If the signal is pending here too, it went to the whole group, as Ctrl-C does, and the job has it."""
    went_to_the_group = signal.sigtimedwait({number}, 0) is not None
    with contextlib.suppress(OSError):
        if not (went_to_the_group and os.getpgid(job) == os.getpgid(0)):
            os.kill(job, number)


if __name__ == "__main__":
    main()
