"""Standard output and error, for when they are closed or their disk is full."""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

from gpuwitness.errors import GpuwitnessError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Quiet(io.FileIO):
    """Drops what it cannot write. Python would try again at exit, and change the status to 120."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self._failed(error)
            return memoryview(data).nbytes

    def _failed(self, error: OSError) -> None:
        pass


class _Results(_Quiet):
    """Raises the first failure, and drops the rest."""

    _has_failed = False

    def _failed(self, error: OSError) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        if error.errno == errno.EPIPE:  # as after `| head`, which click ends without a word
            raise error
        cause = "it is closed" if error.errno == errno.EBADF else error.strerror
        raise GpuwitnessError(f"cannot write to standard output: {cause}") from error


def guard() -> None:
    """A result that cannot be written is an error. A message that cannot be written changes nothing."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _reopened(sys.stdout, _Results)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _reopened(sys.stderr, _Quiet)


def _reopened(stream: TextIO | None, kind: type[_Quiet]) -> TextIO:
    fd = stream.fileno() if stream else os.open(os.devnull, os.O_RDONLY)
    buffer = io.BufferedWriter(kind(fd, "w", closefd=False))
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
