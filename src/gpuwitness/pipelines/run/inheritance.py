"""What gpuwitness was started with, which the job gets too. `scripts/gpuwitness` sets some of it aside."""

import os
import select
import signal
import stat
from collections.abc import Callable
from pathlib import Path

from gpuwitness.errors import GpuwitnessError

_SET_ASIDE = b"GPUWITNESS_GIVEN_"


def environment() -> dict[bytes, bytes]:
    """Not `os.environ`: Python itself adds LC_CTYPE when it starts in the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    if count := os.environb.get(_SET_ASIDE + b"COUNT"):
        entries = [os.environb[b"%s%d" % (_SET_ASIDE, number)] for number in range(int(count))]
    parts = (entry.partition(b"=") for entry in entries)
    return {name: value for name, equals, value in parts if name and equals}


def ignored_signals() -> list[int]:
    """Python ignores SIGPIPE and SIGXFSZ as it starts, so only the launcher can know about those."""
    mask = int(os.environb.get(_SET_ASIDE + b"SIGIGN") or b"0", 16)
    ignored = [number for number in (signal.SIGPIPE, signal.SIGXFSZ) if mask >> (number - 1) & 1]
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        ignored.append(signal.SIGCHLD)
    return list(map(int, ignored))


def input_rewinder() -> Callable[[], object]:
    """Gives a function that puts standard input back where it is now, so that each try reads the same."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:  # it is closed
        return lambda: None
    if stat.S_ISREG(mode):
        offset = os.lseek(0, 0, os.SEEK_CUR)
        return lambda: os.lseek(0, offset, os.SEEK_SET)
    poll = select.poll()
    poll.register(0, select.POLLIN)
    is_closed_and_empty = poll.poll(0) == [(0, select.POLLHUP)]
    if (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)) and not is_closed_and_empty:
        raise GpuwitnessError(
            "--retry cannot give each try the same standard input, which is a pipe; "
            "use < FILE, or < /dev/null if the job reads nothing"
        )
    return lambda: None
