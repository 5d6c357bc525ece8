"""A trial is one observed run of test loads. It keeps all that a check needs, so a replay is judged alike."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.doctor.selftest import windows
from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.stage import run_loads
from gpuwitness.errors import CaptureError, GpuwitnessError
from gpuwitness.evidence.stream import Frame
from gpuwitness.report import ProcessReport, Role
from gpuwitness.sources.wsl import messages
from gpuwitness.storage.capture.reader import CaptureReader


class Loads(NamedTuple):
    """What one trial launches."""

    name: str
    """It names the trial in a bundle, so it never changes."""
    job: Plan
    neighbour: Plan | None = None
    windows_busy_ns: int = 0
    """The length of one kernel that a process on Windows runs when the job triggers it."""


class Trial(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the loads measured themselves, or why they failed, and the evidence."""

    job: Truth | None = None
    neighbour: Truth | None = None
    windows_pid: int | None = None
    error: str = ""
    frames: list[Frame] = []
    transcript: list[messages.AnyMessage] = []
    """Under WSL2, what the observer on Windows said. No check reads it."""


Launcher = Callable[[str, Loads], Trial]
"""Runs the loads on the GPU with that UUID."""


class Seen:
    """What gpuwitness makes of a trial on one GPU. Creating it raises if the loads failed."""

    def __init__(self, uuid: str, trial: Trial) -> None:
        if trial.job is None:
            raise GpuwitnessError(trial.error)
        self.job, self.neighbour, self.windows_pid = trial.job, trial.neighbour, trial.windows_pid
        analysis = Analysis.of(trial.frames)
        self.report, self.unix_ns, self._uuid = build_report(analysis), analysis.wall_clock.unix_ns, uuid

    def rows(self, role: Role) -> list[ProcessReport]:
        gpus = (gpu for gpu in self.report.gpus if gpu.uuid == self._uuid)
        return [row for gpu in gpus for row in gpu.processes if row.role == role]


def launch(uuid: str, loads: Loads) -> Trial:
    """On this machine. If the loads fail, the evidence up to then is kept."""
    with tempfile.TemporaryDirectory(prefix="gpuwitness-") as folder:
        capture, transcript = Path(folder, "capture"), Path(folder, "transcript")
        job, pid = loads.job, None
        transcript.touch()
        try:
            with ExitStack() as stack:
                if loads.windows_busy_ns:
                    job, pid = stack.enter_context(windows.beside(job, uuid, loads.windows_busy_ns, folder))
                run = run_loads(uuid, job, loads.neighbour, capture, transcript)
            trial = Trial(run.job, run.neighbour, pid)
        except GpuwitnessError as error:
            trial = Trial(error=str(error))
        said = list(messages.among(transcript.read_bytes().splitlines()))
        return replace(trial, frames=_frames(capture), transcript=said)


def _frames(capture: Path) -> list[Frame]:
    with suppress(CaptureError), CaptureReader(capture) as reader:
        return list(reader.frames())
    return []
