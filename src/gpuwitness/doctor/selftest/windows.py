"""Under WSL2 the GPU is shared with Windows, so the self-test also runs an intruder on Windows."""

import os
import select
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpuwitness.doctor.selftest.checks import Result
from gpuwitness.doctor.selftest.load import Plan
from gpuwitness.doctor.selftest.stage import run_loads
from gpuwitness.errors import GpuwitnessError
from gpuwitness.report import Report
from gpuwitness.sources import wsl
from gpuwitness.sources.wsl.interop import Interop, Program
from gpuwitness.units import MS, SECOND, US, format_duration

Checks = dict[str, Callable[[str], Result]]

_TIMEOUT_S = 60
_EXPECTED_OF_COUNTERS = {"selftest_needed", "sampled_only", "trace_unavailable"}


def adapt(checks: Checks, sampled: bool) -> Checks:
    """The checks for this machine. WSL2 without a trace has only Windows' counters, so weaker checks."""
    if not wsl.is_here():
        return checks
    if sampled:
        return {
            "a lone job shows in the counters": counted_job,
            "a 50 ms intruder on Windows is caught": partial(windows_intruder, busy_ns=50 * MS),
        }
    return checks | {"a 10 µs intruder on Windows is caught": partial(windows_intruder, busy_ns=10 * US)}


def counted_job(uuid: str) -> Result:
    report, truth, _ = run_loads(uuid, Plan(busy_ns=3 * MS, period_ns=10 * MS, duration_ns=4 * SECOND))
    return judge_counted(report, truth.busy_ns)


def judge_counted(report: Report, true_ns: int) -> Result:
    """Windows drops a process's counter when it exits, so the last of the job's 4 s may be missing."""
    if unexpected := [reason for reason in report.reasons if reason.code not in _EXPECTED_OF_COUNTERS]:
        return Result(False, f"{unexpected[0].message} {unexpected[0].remedy}")
    busy_ns = sum(gpu.job.busy_ns or 0 for gpu in report.gpus if gpu.job)
    detail = f"{format_duration(busy_ns)} for a true {format_duration(true_ns)}"
    return Result(0.6 * true_ns <= busy_ns <= 1.2 * true_ns, detail)


def windows_intruder(uuid: str, busy_ns: int) -> Result:
    with tempfile.TemporaryDirectory(prefix="gpuwitness-") as folder:
        os.mkfifo(trigger := f"{folder}/trigger")
        job = Plan(
            busy_ns=20 * MS, duration_ns=3 * SECOND, triggers=(trigger,), trigger_after_ns=3 * SECOND // 2
        )
        with waiting_on_windows(Interop(), uuid, busy_ns, trigger) as pid:
            return judge_intruder(run_loads(uuid, job).report, pid)


def judge_intruder(report: Report, pid: int) -> Result:
    """The report must name the intruder itself. Contention from another Windows program does not count."""
    rows = (row for gpu in report.gpus for row in gpu.processes)
    row = next((r for r in rows if (r.place, r.driver_pid, r.role) == ("Windows", pid, "other")), None)
    if report.verdict == "contended" and row and (row.in_window or report.evidence == "sampled"):
        return Result(True, f"seen as {row.name or 'a process'}, for {format_duration(row.busy_ns or 0)}")
    return Result(False, f"{report.verdict}, where Windows' pid {pid} should have made it contended")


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
