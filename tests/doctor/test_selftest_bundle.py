"""A self-test's bundle replays to the same outcome, and names nobody."""

import os
import subprocess
import sys
import zipfile
from functools import partial

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from fakes import bundles, live, machines, paths, selftest
from fakes.driver import UUID as LINUX_UUID
from fakes.wsl.etw import UUID, Raw, adapter_rundown
from fakes.wsl.machine import BLIP, DENIED, Machine, Program, job
from fakes.wsl.selftest import Desktop
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.cli import cli
from gpuwitness.doctor.explain import explain
from gpuwitness.doctor.selftest import bundle, stage, trials
from gpuwitness.doctor.selftest.anonymous import Pseudonyms
from gpuwitness.doctor.selftest.procedure import Examination, examine
from gpuwitness.doctor.selftest.trials import Trial
from gpuwitness.evidence.clients import Client, OpenDevice
from gpuwitness.evidence.coverage import Gap, SourceFailed, Unavailable
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Host, SelftestOutcome
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import Frame
from gpuwitness.report.figures import Figures
from gpuwitness.sources import platforms, wsl
from gpuwitness.sources.wsl import events, messages
from tests.support.recordings import codes

KEPT = paths.DATA / "selftests"


def saved(folder, *gpus, names=()):
    (path := folder / "bundle.zip").write_bytes(bundle.pack(machines.wsl().readings(), [], gpus, names))
    return path


@pytest.mark.parametrize("path", sorted(KEPT.glob("*.zip")), ids=lambda path: path.name)
def test_each_kept_bundle_replays_to_its_outcome(path):
    for recorded in bundles.load(path):
        assert bundles.outcome(bundles.replay(recorded, print)) == bundles.outcome(recorded)
    assert explain(zipfile.ZipFile(path).read("doctor.json").decode()).findings


@pytest.mark.parametrize(
    ("uuid", "method", "launch", "passed"),
    [
        (LINUX_UUID, "switches", selftest.launch, True),
        (LINUX_UUID, "switches", lambda *_: Trial(error="the load failed"), False),
        (UUID, "packets", Desktop(), True),
        (UUID, "packets", Desktop(trouble={"loses": (0.8, 7, 0)}), False),
        (UUID, "counters", Desktop(trouble={"trace_error": DENIED}), True),
    ],
)
def test_a_new_bundle_replays_to_the_same_outcome(tmp_path, uuid, method, launch, passed):
    found = examine(uuid, method, launch, print)
    names = "trace", "windows", "python", "wsl2", "h200"  # a user may be called anything
    (recorded,) = bundles.load(saved(tmp_path, found, names=names))
    assert bundles.outcome(bundles.replay(recorded)) == bundles.outcome(recorded) == bundles.outcome(found)
    assert found.passed == passed


def test_a_replay_goes_by_the_evidence_and_the_tool_says_so(tmp_path):
    found = examine(LINUX_UUID, "switches", selftest.launch, print)
    found.trials["intrusion"] = replace(found.trials["intrusion"], frames=found.trials["lone"].frames)
    command = [sys.executable, paths.ROOT / "tools" / "replay.py", saved(tmp_path, found)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "FAIL  a 10 µs intruder" in result.stdout and "not the recorded outcome" in result.stderr


def test_no_name_is_left(tmp_path):
    cgroups = "/user.slice/user-hopper.slice", "/kubepods/pod-liskov"
    command = "/data/noether/bin/emmy-train", "--owner=somerville"
    records = [
        Host("lovelace", "boot-4711", "6.8.0-Lovelace", 1000, True, "0"),
        SelftestOutcome(UUID, "580", "6.8.0-Lovelace", True, 0),
        Job(0, ("/opt/turing/python", "-m", "load"), ()),
        Process(7, 0, 0, name="germain.py", command=command, user="babbage", cgroups=cgroups),
        Client(1 << 32, 8, "kovalevskaya.exe", "Windows"),
        OpenDevice(7, ("hypatia-worker",), None, 0),
        Gap(None, "trace_stalled", 0, 1, "Windows counted 5 ms for kovalevskaya.exe (pid 8)"),
        Unavailable(None, "trace", r"it ended (C:\Users\Mary Cartwright\x.cs)", "Add ada and babbage to it."),
        SourceFailed("trace", "crashed: /home/grace/lib/a.py"),
    ]
    trial = Trial(error="germain.py on LOVELACE failed", frames=[Frame("observer", 0, 0, records)])
    text = bundles.unpacked(
        saved(tmp_path, Examination(UUID, "packets", {"lone": trial}), names=["ada"])
    ).lower()
    names = "hopper liskov noether emmy somerville lovelace 4711 turing germain babbage kovalevskaya hypatia"
    assert [name for name in [*names.split(), "cartwright", "grace", " ada "] if name in text] == []
    assert "windows counted 5 ms" in text


def test_windows_own_words_are_kept_without_names(tmp_path):
    guest = Program("hypatia", "elsewhere", 1, 2, BLIP)
    programs = [
        job(),
        guest,
        Program("Lovelace", "windows", work=BLIP),
        Program("Noether", "windows", uses_gpu=False),
    ]
    unknown = Raw(events.HOST_PROCESS.start, 9, "babbage".encode("utf-16-le"))
    adapter = next(adapter_rundown())
    serial = adapter._replace(payload=adapter.payload[:20] + b"SERIAL" + adapter.payload[26:])
    frames = Machine(programs, extra=[(1, unknown), (1, serial)]).frames(
        transcript := tmp_path / "transcript"
    )
    said = list(messages.among([b"PowerShell's own output", *transcript.read_bytes().splitlines()]))
    path = saved(tmp_path, Examination(UUID, "packets", {"lone": Trial(frames=frames, transcript=said)}))
    kept = list(messages.among(zipfile.ZipFile(path).read("0-lone.windows.jsonl").splitlines()))

    def content(transcript):
        payloads = b"".join(each.payload for each in transcript if isinstance(each, messages.Event))
        text = (payloads.replace(b"\0", b"") + msgspec.json.encode(transcript)).lower()
        words = "hypatia", "lovelace", "noether", "babbage", "serial", "python", "gpuw-", "vmwp"
        known = (e for e in transcript if isinstance(e, messages.Event) and e.version != unknown.version)
        return [word for word in words if word.encode() in text], [events.decode(e).numbers for e in known]

    assert content(kept) == (["python", "gpuw-", "vmwp"], content(said)[1])
    assert len(content(said)[0]) == 8 and len(kept) == len(said) > 600


def judged(frames):
    report = build_report(Analysis.of(frames))
    rows = [
        (row.role, row.pid, row.driver_pid, Figures.of(row)) for gpu in report.gpus for row in gpu.processes
    ]
    return report.verdict, codes(report), rows


@pytest.mark.parametrize(
    "name",
    [
        "engines/training-beside-wakes.user",
        "engines/training-beside-sleeps.namespace",
        "edges/job-reuses-pid",
        "compatibility/jetson",
        "compatibility/wsl-traced",
    ],
)
def test_a_capture_is_judged_alike_without_its_names(name):
    frames = bundles.frames_of((paths.DATA / f"{name}.gpuw").read_bytes())
    assert judged(map(Pseudonyms(frames, ()).frame, frames)) == judged(frames)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command, with real sources on a synthetic GPU."""
    live.install(monkeypatch.setattr)
    for name, value in live.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    arguments = ["selftest", "--bundle", str(tmp_path / "bundle.zip")]
    return partial(CliRunner().invoke, cli, arguments, standalone_mode=False)


def test_the_command_saves_real_processes_without_their_paths(run, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "command", selftest.command)
    result = run()
    (recorded,) = bundles.load(tmp_path / "bundle.zip")
    assert all(trial.job and trial.frames for trial in recorded.trials.values())
    assert bundles.outcome(bundles.replay(recorded)) == bundles.outcome(recorded)
    assert result.return_value == (not recorded.passed)
    text = bundles.unpacked(tmp_path / "bundle.zip")
    assert '"type":"process"' in text and '"hostname":"NAME"' in text
    assert [
        word for word in (sys.executable, "fakes.selftest", f'"{os.uname().nodename}"') if word in text
    ] == []


def test_the_command_takes_windows_checks_under_wsl(run, tmp_path, monkeypatch):
    survey = Analysis.of(Desktop()(UUID, trials.Loads("", selftest.Plan(1000))).frames)
    monkeypatch.setattr(stage, "survey", lambda *_: (survey, build_report(survey)))
    monkeypatch.setattr(wsl, "is_here", lambda: True)
    monkeypatch.setattr(trials, "launch", Desktop())
    result = run()
    assert result.return_value == 0 and "pass  a 10 µs intruder on Windows" in result.output
    assert [(gpu.method, gpu.passed) for gpu in bundles.load(tmp_path / "bundle.zip")] == [("packets", True)]


def test_a_machine_without_a_gpu_still_gets_its_bundle(run, tmp_path, monkeypatch):
    monkeypatch.setattr(platforms, "plan", lambda _: [])
    assert "No GPU could be observed" in str(run().exception)
    assert zipfile.ZipFile(tmp_path / "bundle.zip").namelist() == [bundle.INDEX, "doctor.json", "survey.gpuw"]
