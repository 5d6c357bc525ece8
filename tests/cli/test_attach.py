"""`gpuwitness run` without a command, on the synthetic GPU of `fakes.live`."""

import json
import re
import signal
import subprocess

import pytest

from fakes import live
from tests.cli.test_run import codes, roles, run, start  # noqa: F401
from tests.support.reports import reported
from tests.support.serving import until

# ruff: noqa: F811


@pytest.fixture
def server(start, tmp_path):
    process = start(live.job(600))
    until((tmp_path / "gpu.log").exists)
    return process


@pytest.fixture
def attached(start, tmp_path):
    """Starts `run`, and returns once it is watching."""

    def attached(*options):
        line = [
            *live.GPUWITNESS,
            "run",
            "-o",
            tmp_path / "run.gpuw",
            "--json",
            tmp_path / "run.json",
            *options,
        ]
        process = start(line, stderr=subprocess.PIPE, text=True, start_new_session=True)
        until((tmp_path / "run.gpuw").exists)
        return process

    return attached


def report_in(folder):
    return json.loads((folder / "run.json").read_text())


def test_it_ends_at_the_duration_and_names_the_process(run, server):
    result = run("--pid", server.pid, "--duration", "1s")
    job, (row,) = result.report["job"], result.report["gpus"][0]["processes"]
    assert (job["command"], job["status"], row["pid"], row["role"]) == (server.args, None, server.pid, "job")
    assert 0.99e9 < row["held_ns"] == pytest.approx(job["end_ns"] - job["start_ns"], abs=1e6)
    assert codes(result) == {"selftest_needed"}  # the trace is empty
    assert "fakes.live job 600  (watched" in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if line.split()[:2] == ["job", str(server.pid)]]
    assert re.search(r" 0\.000 to \d+\.\d{3} s", line), line
    assert server.poll() is None


def test_it_ends_with_the_process_even_if_nobody_reaps_that(attached, start, tmp_path):
    process = start(["sh", "-c", 'read go; exec "$@"', "sh", *live.job(0.5)], stdin=subprocess.PIPE)
    watcher = attached(f"--pid={process.pid}")
    process.stdin.close()
    assert (watcher.wait(60), report_in(tmp_path)["verdict"]) == (0, "exclusive")


def test_ctrl_c_gives_a_report_and_leaves_the_process_alone(attached, server, start, tmp_path):
    watcher = attached(f"--pid={server.pid}")
    start(live.job(0.3)).wait()
    watcher.send_signal(signal.SIGINT)
    assert (watcher.wait(60), report_in(tmp_path)["verdict"]) == (121, "contended")
    assert "CONTENDED" in watcher.stderr.read()
    assert reported(tmp_path / "run.gpuw") == report_in(tmp_path)
    assert server.poll() is None


def test_a_cgroup_can_be_watched(run, server, tmp_path):
    (tmp_path / f"cgroup-{server.pid}").write_text("0::/lab/one\n")
    result = run("--cgroup", "/lab", "--duration", "300ms")
    assert (result.report["job"]["command"], roles(result)) == (["cgroup", "/lab"], ["job"])


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--duration 1s", "give a JOB"),
        ("--duration 1s true", "use --timeout"),
        ("--cgroup /lab --duration 0", "more than 0"),
        ("--cgroup /lab --kernels", "already running"),
        ("--cgroup /lab --timeout 1s", "use --duration"),
        ("--cgroup /lab --retry 1", "started again"),
    ],
)
def test_what_cannot_work_is_refused(run, line, says):
    result = run(*line.split())
    assert (result.returncode, says in result.stderr) == (125, True)
