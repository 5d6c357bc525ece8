"""The observer's end of one source process."""

import contextlib
import fcntl
import os
import signal
import time

from gpuwitness.evidence.stream import Decoder, Frame
from gpuwitness.sources.runner.launch import Launched
from gpuwitness.sources.source import SourceSpec

_PIPE_BYTES = 1 << 20
"""Room for minutes of evidence while the observer is stopped by Ctrl-Z."""


class Child:
    """A running source, and what has been read from it."""

    def __init__(self, spec: SourceSpec) -> None:
        self.spec = spec
        self.is_ready = self.has_ended = False
        self.silent_ns = 0
        self._decoder, self._complaint = Decoder(), b""
        self._process = Launched(spec)
        self.output = self._process.output
        os.set_blocking(self._process.errors, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def read(self) -> list[Frame] | None:
        """None once the pipe has closed. Raises `StreamError`."""
        if not (data := os.read(self.output, 1 << 16)):
            return None
        self.silent_ns = 0
        frames = self._decoder.feed(data)
        self.is_ready |= bool(frames)
        self.has_ended |= any(frame.last for frame in frames)
        return frames

    def read_errors(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._complaint = (self._complaint + os.read(self._process.errors, 1 << 16))[-2000:]

    def ask_to_stop(self) -> None:
        self.tell(b"\n")

    def tell(self, order: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.control, order)

    def cause_of_death(self) -> str:
        for _ in range(20):  # its pipe closes a moment before it ends
            if (status := self._process.status()) is not None:
                break
            time.sleep(0.01)
        self.read_errors()
        if status is not None and status < 0:
            return f"died of signal {-status} ({signal.strsignal(-status)})"
        lines = self._complaint.decode(errors="replace").strip().splitlines()
        return f"crashed: {lines[-1][:300].rstrip('.')}" if lines else "ended without a word"

    def dispose(self) -> None:
        """Never waits: a process that hangs in the driver cannot even be killed."""
        if not self.has_ended:  # one that has ended is busy closing its device in good order
            self._process.kill(signal.SIGCONT if self.spec.needs_closing else signal.SIGKILL)
        self._process.close_pipes()
        _unreaped[:] = [process for process in [*_unreaped, self._process] if process.status() is None]


_unreaped: list[Launched] = []
