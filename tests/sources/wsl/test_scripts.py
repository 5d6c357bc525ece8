"""The Windows side, as far as Linux can run it. .ci/windows-tools installs what these tests need."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from pytest import approx

from fakes import live, selftest
from fakes.wsl.abilities import try_observer
from fakes.wsl.etw import UUID
from fakes.wsl.live import World
from gpuwitness.cli import cli
from gpuwitness.doctor.selftest import stage, trials, windows, wsl_checks
from gpuwitness.doctor.selftest.windows import waiting_on_windows
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.clients import RunningTime
from gpuwitness.evidence.job import Rules
from gpuwitness.pipelines.run.request import Request
from gpuwitness.pipelines.run.supervisor import supervise
from gpuwitness.sources import platforms
from gpuwitness.sources.wsl.host import HostSource
from gpuwitness.sources.wsl.interop import SCRIPTS
from gpuwitness.sources.wsl.messages import Tally
from tests.support.recordings import codes, rows

LAYOUTS = {
    "TraceProperties": "120 TotalSize=0 Clock=40 Flags=44 BufferKilobytes=48 MinimumBuffers=52 "
    "MaximumBuffers=56 Mode=64 FlushSeconds=68 EventsLost=88 LogBuffersLost=96 RealTimeBuffersLost=100 "
    "LoggerNameOffset=116",
    "TraceLogfile": "448 LoggerName=8 Mode=28 Callback=424",
    "EventRecord": "112 Time=16 Provider=24 Id=40 Version=42 PayloadLength=86 Payload=96",
    "CounterItem": "48 Name=0 Status=8 FirstValue=24",
    "AdapterList": "16 Count=0 Entries=8",
    "AdapterEntry": "20 Handle=0 LuidLow=4 LuidHigh=8",
    "AdapterQuery": "24 Handle=0 Type=4 Data=8 Size=16",
}
"""Sizes and offsets on x86-64, from the headers of mingw-w64 and libdxg."""

_MEASURE = """
using System.Runtime.InteropServices;
class Measure { static void Main() {
    foreach (var type in typeof(Measure).Assembly.GetExportedTypes()) {
        if (!type.IsValueType) continue;
        System.Console.Write(type.Name + " " + Marshal.SizeOf(type));
        foreach (var field in type.GetFields())
            System.Console.Write(" " + field.Name + "=" + Marshal.OffsetOf(type, field.Name));
        System.Console.WriteLine();
    }
} }
"""


def need(tool):
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("GPUWITNESS_REQUIRE_TOOLS") else pytest.skip)(
            f"{tool} is not installed"
        )


@pytest.fixture
def world(tmp_path, monkeypatch):
    need("pwsh")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    return World(tmp_path).create()


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_is_csharp_5_and_its_structures_are_windows(tmp_path):
    need("mcs")
    (main := tmp_path / "Measure.cs").write_text(_MEASURE)
    subprocess.run(
        ["mcs", "-langversion:5", "-warnaserror", "-noconfig", "-r:System.dll", main, *SCRIPTS.glob("*.cs")],
        check=True,
    )
    lines = subprocess.check_output(["mono", main.with_suffix(".exe")], text=True).splitlines()
    assert dict(line.split(" ", 1) for line in lines) == LAYOUTS


def test_the_script_survives_a_windows_command_line():
    script = (SCRIPTS / "start.ps1").read_text()
    assert script.isascii() and '"' not in script


def run(world, *words):
    environment = os.environb | {b"PYTHONPATH": os.fsencode(os.pathsep.join([str(Path.cwd()), *sys.path]))}
    job = [sys.executable, "-m", "fakes.wsl.live", str(world.folder), *words]
    return supervise(Request(job, Rules(), sources=world.specs(), environment=environment)).report


def test_a_lone_job_lacks_only_the_selftest(world):
    report = run(world)
    assert (report.evidence, codes(report)) == ("traced", {"selftest_needed"})
    (job,) = rows(report, "job")
    assert (job.driver_pid, job.stays, job.command[1:3]) == (2302, 2, ["-m", "fakes.wsl.live"])
    assert job.held_ns >= 0.39e9
    assert [row.name for row in rows(report, "display")] == ["dwm.exe"]
    assert not world.sessions()


def test_windows_may_take_seconds_to_end_the_trace(world):
    (world.folder / "lingers").write_text("3500")
    assert codes(run(world)) == {"selftest_needed"}


def test_an_intruder_and_a_loss_come_through(world):
    (world.folder / "lost").touch()
    report = run(world, "intruder")
    assert (report.verdict, report.gpus[0].lost_records) == ("contended", 3)
    assert [(row.driver_pid, row.name) for row in rows(report, "other")] == [(808, '渲染 "x"\ufffd.exe')]


def test_without_permission_namesakes_among_the_counters_add_up(world):
    (world.folder / "denied").touch()
    name = "pid_27016_luid_0x00000000_0x0000DABC_phys_0_eng_9_engtype_Cuda"
    (world.folder / "counters").write_text(f"10 {name}\n30 {name}\n0 {name}\n")
    source = HostSource(world)
    list(source.open())
    time.sleep(1)
    (reading,) = (record for record in source.poll(final=True) if isinstance(record, RunningTime))
    source.close()
    assert sum(reading.busy_ns.values()) / (reading.end_ns - reading.start_ns) == approx(0.4, abs=0.08)


def test_a_crashed_observers_trace_is_stopped_and_a_live_ones_is_not(world):
    alive, doomed = HostSource(world), HostSource(world)
    list(alive.open())
    kept = world.sessions()
    list(doomed.open())
    (pid,) = set(world.sessions().values()) - set(kept.values())
    os.kill(int(pid), signal.SIGKILL)
    with pytest.raises(SystemExit, match="the observer on Windows ended"):
        for _ in range(2):  # the first hands over what it still holds
            list(doomed.poll(final=False))
    doomed.close()
    assert len(world.sessions()) == 2
    assert try_observer(world) == (None, None)
    until(lambda: world.sessions() == kept)
    alive.close()  # no "stop": only the end of its input, as when we are killed
    until(lambda: not world.sessions())


def test_what_powershell_complains_of_is_passed_on(world):
    world.source = lambda name: "not C#"
    assert "Add" in try_observer(world).counters.cause


def test_constrained_language_mode_is_named(world):
    constrained = "$ExecutionContext.SessionState.LanguageMode = 'ConstrainedLanguage'"
    command = ["pwsh", "-NoProfile", "-Command", f"{constrained}; & '{SCRIPTS / 'start.ps1'}'"]
    said = subprocess.run(command, input="{}", capture_output=True, text=True).stdout
    assert said.startswith("failed: ") and "language mode" in said


def test_the_intruder_runs_one_kernel_on_cue(world):
    os.mkfifo(cue := world.folder / "cue")
    launches = world.folder / "launches"
    with waiting_on_windows(world, "GPU-1", 10_000, str(cue)) as pid:
        assert Path(f"/proc/{pid}").exists() and launches.read_text() == "GPU-1 0 4096\n"
        cue.write_bytes(b"!")
        until(lambda: launches.read_text() == "GPU-1 0 4096\nGPU-1 10000 4096\n")


def test_a_trial_starts_the_intruder_and_keeps_what_windows_said(world, monkeypatch):
    for name, value in live.environment(world.folder).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(platforms, "plan", lambda pace: world.specs())
    monkeypatch.setattr(windows, "Interop", lambda: world)
    monkeypatch.setattr(stage, "command", selftest.command)
    trial = trials.launch(UUID, wsl_checks.OF_PACKETS[-1].loads)
    assert trial.job and trial.windows_pid and trial.frames
    assert (world.folder / "launches").read_text() == f"{UUID} 0 4096\n{UUID} 10000 4096\n"
    assert [each.sequence for each in trial.transcript] == list(range(len(trial.transcript)))
    assert isinstance(trial.transcript[-1], Tally)


def test_an_intruder_without_cuda_says_so(world):
    os.mkfifo(cue := world.folder / "cue")
    (world.folder / "denied").touch()
    with pytest.raises(GpuwitnessError, match="cuInit failed"), waiting_on_windows(world, "", 0, str(cue)):
        pass


def test_top_and_record_work_through_the_same_sources(world, monkeypatch):
    monkeypatch.setattr(platforms, "plan", lambda pace: world.specs())

    def gpuwitness(*arguments):
        return CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout

    gpuwitness("record", "-o", capture := str(world.folder / "night.gpuw"), "--duration", "1s")
    for output in (gpuwitness("report", capture, "--json"), gpuwitness("top", "--json", "--once")):
        report = json.loads(output)
        assert (report["evidence"], report["reasons"]) == ("traced", [])
        assert "dwm.exe" in [row["name"] for row in report["gpus"][0]["processes"]]
        assert "untried_backend" in [note["code"] for note in report["notes"]]
    until(lambda: not world.sessions())  # `top` does not wait for Windows to stop the trace
