"""The process that a source runs in: `python -m gpuwitness.sources.runner.worker SPEC`.

Frames leave on stdout. A byte on stdin is an order, and its end asks for a final poll.
"""

import ctypes
import importlib
import os
import select
import signal
import sys
import threading
import time
from typing import BinaryIO, NoReturn

import msgspec

from gpuwitness.evidence.stream import Frame, encode
from gpuwitness.sources.source import RELEASE, RESUME, Runner, Source, SourceSpec
from gpuwitness.sources.system import Clock
from gpuwitness.units import SECOND

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_GRACE_S = 2.0


def serve(spec: SourceSpec) -> NoReturn:
    ctypes.CDLL(None).prctl(_PR_SET_NAME, f"gpuw-{spec.name}".encode(), 0, 0, 0)
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a driver library prints must stay out of the stream
    _die_with_parent()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("was terminated"))
    module, _, factory = spec.factory.partition(":")
    source: Source = getattr(importlib.import_module(module), factory)(**spec.arguments)
    try:
        runner = Runner(spec.name, source, Clock())
        _send(out, runner.open())
        while (order := _next_order(source.period_ns)) in (None, RELEASE, RESUME):
            _send(out, runner.poll() if order is None else runner.release(order == RELEASE))
        _send(out, runner.poll(final=True))
    finally:
        source.close()
    os._exit(0)  # skips the libraries' own shutdown, which can be slow or hang


def _next_order(timeout_ns: int) -> bytes | None:
    return os.read(0, 1) if select.select([0], [], [], timeout_ns / SECOND)[0] else None


def _send(out: BinaryIO, frame: Frame | None) -> None:
    if frame:
        out.write(encode(frame))
        out.flush()


def _die_with_parent() -> None:
    """A thread ends this process once it is an orphan, even while the main thread hangs in a driver.

    The kernel's parent-death signal cannot do the killing, since it also fires when only the parent's
    *thread* ends. As SIGCONT it is harmless then, and it wakes a source that somebody stopped.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT, 0, 0, 0)
    parent = os.getppid()

    def watch() -> None:
        hangup = select.poll()
        hangup.register(0, select.POLLHUP)
        while not hangup.poll(1000) and os.getppid() == parent:
            pass
        time.sleep(_GRACE_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    serve(msgspec.json.decode(sys.argv[1], type=SourceSpec))
