"""`top` and `record` as commands, on replays and on the synthetic GPU."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

import gpuwitness
from fakes import live
from fakes.cluster import Crowd
from gpuwitness.cli import cli
from gpuwitness.errors import GpuwitnessError


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return str(Crowd(5, gpus=2).write(tmp_path_factory.mktemp("top") / "crowd.gpuw"))


def top(*arguments):
    return CliRunner().invoke(cli, ["top", *arguments])


def test_without_a_terminal_it_prints_one_plain_table(capture):
    text = top("--replay", capture).output
    assert text == top("--replay", capture, "--once").output and "\x1b" not in text
    row = next(line for line in text.splitlines() if " 1001 " in line).split()
    assert row[:4] == ["0", "1001", "bo", "3f9a6c3f9a6c"] and row[-1] == "ollama"
    assert float(row[4]) == pytest.approx(33.3, abs=0.5)


def test_json_is_one_report_a_line(capture):
    lines = [
        json.loads(line) for line in top("--replay", capture, "--json", "--gpu", "1").output.splitlines()
    ]
    assert [line["end_ns"] - line["start_ns"] for line in lines[:4]] == [10**9] * 4
    assert lines[1]["schema"] == 1 and lines[1]["verdict"] is None
    (gpu,) = lines[1]["gpus"]
    assert gpu["processes"][0]["load_percent"] == pytest.approx(50, abs=0.5)
    assert (gpu["index"], gpu["power_watts"], gpu["processes"][0]["slurm_job_id"]) == (1, 401, "4217")
    assert len(top("--replay", capture, "--json", "--once").output.splitlines()) == 1


@pytest.mark.parametrize("arguments", [("-i", "0.1"), ("-i", "soon"), ("--speed", "2"), ("--speed", "0")])
def test_bad_usage(arguments):
    assert top(*arguments).exit_code == 2


def test_bad_input(capture):
    for arguments, words in [
        ((capture, "--gpu", "7"), "names no GPU"),
        ((__file__,), "not a gpuwitness capture"),
    ]:
        error = top("--replay", *arguments).exception
        assert isinstance(error, GpuwitnessError) and words in str(error)


def test_in_a_real_terminal_it_draws_ascii_and_cleans_up(capture, tmp_path):
    ours, theirs = pty.openpty()
    environment = live.environment(tmp_path, TERM="xterm", LC_ALL="C", NO_COLOR="1", COLUMNS="80", LINES="24")
    command = [sys.executable, "-m", "gpuwitness", "top", "--arguments", "--replay", capture]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        output, deadline = b"", time.monotonic() + 60
        try:
            for wanted, keys in (b"ollama serve", b"q"), (b"\x1b[?1049l", b""):
                while wanted not in output:
                    assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0]
                    output += os.read(ours, 1 << 16)
                os.write(ours, keys)
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert output.isascii() and b"38;5;" not in output


def test_live_json_names_a_process_and_ends_with_its_reader(tmp_path):
    options = {"env": live.environment(tmp_path), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*live.GPUWITNESS, "top", "--json", "-i", "0.2"], **options) as monitor:
        monitor.stdout.readline()
        with subprocess.Popen(live.job(60), env=options["env"]) as job:
            lines = (json.loads(monitor.stdout.readline()) for _ in range(100))
            rows = (row for line in lines for row in line["gpus"][0]["processes"])
            found = any(row["pid"] == job.pid and (row["load_percent"] or 0) > 95 for row in rows)
            job.kill()
        monitor.stdout.close()
        assert found and monitor.stderr.read() == b""


@pytest.mark.parametrize("ending", [["--duration", "1s"], []])
def test_record_ends_in_good_order(tmp_path, ending):
    path, environment = tmp_path / "out.gpuw", live.environment(tmp_path)
    command = [*live.GPUWITNESS, "record", "-o", path, *ending]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as recorder:
        assert "recording 1 GPU" in recorder.stderr.readline()
        if not ending:
            subprocess.run(live.job(0.3), env=environment, check=True)
            recorder.send_signal(signal.SIGTERM)
        assert f"gpuwitness report {path}" in recorder.stderr.read()
    report = gpuwitness.load(path)
    assert (recorder.returncode, report.verdict, report.reasons) == (0, None, [])
    if ending:
        assert report.end_ns - report.start_ns >= 10**9
    else:
        assert report.gpus[0].processes[0].held_ns >= 0.29e9


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="needs a machine without a GPU")
def test_without_a_gpu_record_says_so_and_keeps_the_earlier_capture(tmp_path):
    path = Crowd(2).write(tmp_path / "old.gpuw")
    before = path.read_bytes()
    error = CliRunner().invoke(cli, ["record", "-o", str(path)]).exception
    assert "No GPU could be observed" in str(error)
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["old.gpuw"]
