"""Under WSL2 the GPU is shared with Windows, so the self-test also runs an intruder on Windows."""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from gpuwitness.doctor.selftest.load import Plan
from gpuwitness.errors import GpuwitnessError
from gpuwitness.sources.wsl.interop import Interop, Program
from gpuwitness.units import SECOND

_TIMEOUT_S = 60


@contextmanager
def beside(job: Plan, uuid: str, busy_ns: int, folder: str) -> Iterator[tuple[Plan, int]]:
    """Starts the intruder. Yields the job's plan with a trigger for it, and its pid."""
    os.mkfifo(trigger := f"{folder}/windows")
    with waiting_on_windows(Interop(), uuid, busy_ns, trigger) as pid:
        yield replace(job, triggers=(trigger,)), pid


@contextmanager
def waiting_on_windows(interop: Interop, uuid: str, busy_ns: int, trigger: str) -> Iterator[int]:
    """A Windows process that has its context, and runs a kernel for each byte in a FIFO. Yields its pid."""
    ptx = Path(__file__).with_name("spin.ptx").read_text()
    try:
        program = interop.start("Intruder", ("Layouts", "Cuda", "Intruder"), [uuid, str(busy_ns), ptx])
    except OSError as error:
        raise GpuwitnessError(f"powershell.exe cannot be started: {error.strerror}") from error
    fifo, done = os.open(trigger, os.O_RDWR), threading.Event()

    def relay() -> None:
        while not done.is_set():
            if select.select([fifo], [], [], 0.1)[0] and os.read(fifo, 1):
                program.send("go")

    relayer = threading.Thread(target=relay)
    relayer.start()
    try:
        yield _await_ready(program)
    finally:
        done.set()
        relayer.join()
        os.close(fifo)
        program.close()


def _await_ready(program: Program) -> int:
    deadline, said = time.monotonic() + _TIMEOUT_S, "it said nothing"
    while time.monotonic() < deadline and (lines := program.receive(SECOND)) is not None:
        for line in filter(None, map(bytes.strip, lines)):
            if line.startswith(b"ready "):
                return int(line.split()[1])
            said = line.decode(errors="replace")
    raise GpuwitnessError(f"the load on Windows could not create a CUDA context: {said}")
