"""`gpuwitness run` with real processes, on the synthetic GPU of `fakes.live`."""

import json
import os
import pty
import resource
import select
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from fakes import live
from fakes.live import until_visited, visitor
from gpuwitness.pipelines.run.request import Request
from gpuwitness.pipelines.run.supervisor import supervise
from gpuwitness.sources.runner.observer import Timeouts
from gpuwitness.units import SECOND
from tests.support.serving import until

JOB = shlex.join(live.job())
CONTAINER = "0123456789abcdef" * 4


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **options):
        result = live.gpuwitness(tmp_path, "run", "--json", tmp_path / "run.json", *arguments, **options)
        path = tmp_path / "run.json"
        result.report = json.loads(path.read_text()) if path.exists() else None
        return result

    return run


@pytest.fixture
def start(tmp_path):
    """Starts a process, and kills it however the test ends."""
    started = []

    def start(line, **options):
        started.append(subprocess.Popen(line, env=live.environment(tmp_path), **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def roles(result):
    return sorted(row["role"] for row in result.report["gpus"][0]["processes"] if row["driver_pid"])


def codes(result):
    return {reason["code"] for reason in result.report["reasons"]}


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_without_a_gpu_the_job_runs_and_is_unqualified():
    line = [sys.executable, "-m", "gpuwitness", "run", "--", "echo", "ran"]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (122, "ran\n")
    assert "UNQUALIFIED" in result.stderr
    assert "/dev/nvidiactl does not exist" in result.stderr


def test_lone_job_is_exclusive_and_its_capture_gives_the_same_report(run, tmp_path):
    result = run("-o", tmp_path / "run.gpuw", "--", *live.job(1.5))
    assert (result.returncode, result.stdout, roles(result)) == (0, "", ["job"])
    assert "peak memory 512 MiB" in result.stderr
    assert (
        json.loads(live.gpuwitness(tmp_path, "report", tmp_path / "run.gpuw", "--json").stdout)
        == result.report
    )
    assert sorted(os.listdir(tmp_path)) == ["gpu.log", "run.gpuw", "run.json"]


def test_neighbour_is_named(run, start, tmp_path):
    neighbour = start(visitor(tmp_path))
    result = run("--", *until_visited(tmp_path))
    assert (result.returncode, roles(result)) == (121, ["job", "other"])
    assert f"--allow {neighbour.pid}" in result.stderr


def test_a_child_that_we_inherit_is_not_the_job(tmp_path):
    """The shell's background process becomes our child by `exec`, and its orphan could be adopted."""
    line = f"( {shlex.join(visitor(tmp_path))} & sleep 0.5 ) & exec "
    line += shlex.join([*live.GPUWITNESS, "run", "--", *until_visited(tmp_path)])
    assert subprocess.run(["sh", "-c", line], env=live.environment(tmp_path), check=False).returncode == 121


def test_descendant_that_daemonises_is_the_job(run, tmp_path):
    wait = f"until [ $(cat {tmp_path}/gpu.log 2>/dev/null | wc -l) = 2 ]; do sleep 0.05; done; sleep 0.1"
    result = run("--", "sh", "-c", f"(setsid {JOB} &); {wait}")
    assert (result.returncode, roles(result)) == (0, ["job"])


def test_descendant_that_outlives_the_command_is_reported_and_left_alone(run, tmp_path):
    wait = f"until [ -s {tmp_path}/gpu.log ]; do sleep 0.05; done; sleep 0.2"
    result = run("--", "sh", "-c", f"{shlex.join(live.job(20))} >/dev/null 2>&1 & {wait}")
    psutil.Process(result.report["gpus"][0]["processes"][0]["pid"]).kill()
    assert (result.returncode, [each["code"] for each in result.report["reasons"]]) == (
        122,
        ["descendant_remains"],
    )


@pytest.mark.parametrize("client", ["docker run --rm image", "podman container run --cidfile={}/own image"])
def test_container_that_is_not_our_descendant_is_the_job(run, start, tmp_path, client):
    daemon = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done; exec {JOB}"
    container = start(["sh", "-c", daemon])
    (tmp_path / f"cgroup-{container.pid}").write_text(f"0::/system.slice/docker-{CONTAINER}.scope\n")
    name, *arguments = client.format(tmp_path).split()
    (tmp_path / name).write_text(
        f"""#!/bin/sh
        for word; do case $word in --cidfile=*) printf {CONTAINER} > "${{word#*=}}";; esac; done
        touch {tmp_path}/go
        until [ $(cat {tmp_path}/gpu.log 2>/dev/null | wc -l) = 2 ]; do sleep 0.05; done; sleep 0.1"""
    )
    (tmp_path / name).chmod(0o755)
    result = run("--", tmp_path / name, *arguments)
    assert (result.returncode, roles(result)) == (0, ["job"])
    assert result.report["gpus"][0]["processes"][0]["pid"] == container.pid


@pytest.mark.parametrize(
    "option", ["--pid={pid}", "--cgroup=/sys/fs/cgroup/lab", f"--container={CONTAINER[:12]}"]
)
def test_options_add_to_the_job(run, start, tmp_path, option):
    helper = start(visitor(tmp_path))
    (tmp_path / f"cgroup-{helper.pid}").write_text(f"4:devices:/lab/{CONTAINER}\n0::/\n")
    result = run(option.format(pid=helper.pid), "--", *until_visited(tmp_path))
    assert (result.returncode, roles(result)) == (0, ["job", "job"])


def test_retry_stops_at_the_first_exclusive_run(run, tmp_path):
    script = f"echo run; [ -e {tmp_path}/again ] && exec {JOB}; touch {tmp_path}/again"
    result = run("--retry", 5, "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (0, "run\nrun\n")


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="there is a GPU here")
def test_without_a_gpu_the_job_is_not_retried():
    line = [sys.executable, "-m", "gpuwitness", "run", "--retry", "5", "--", "echo", "run"]
    result = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (122, "run\n")


def test_failed_job_is_not_retried(run):
    assert run("--retry", 5, "--", "sh", "-c", "echo run; exit 7").stdout == "run\n"


def test_wait_holds_the_job_until_the_neighbour_is_done(run, start, tmp_path):
    start(live.job(3))
    until((tmp_path / "gpu.log").exists)
    result = run("--wait", "--", *live.job())
    assert (result.returncode, roles(result)) == (0, ["job"])


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--", "sh", "-c", "exit 7"], 7),
        (["--", "sh", "-c", "kill -9 $$"], 137),
        (["--no-fail", "true"], 0),
        (["--timeout", "200ms", "--", "sh", "-c", "sleep 600 & wait"], 124),
        (["--", "/dev/null"], 126),
        (["--", "no-such-program"], 127),
        (["--timeout", "soon", "--", "echo", "ran"], 125),
        (["--gpu", "7", "--", "echo", "ran"], 125),
        (["--pid", "4194305", "--", "echo", "ran"], 125),
        (["-o", "/no/such/folder/x", "--", "echo", "ran"], 125),
    ],
)
def test_exit_status(run, arguments, status):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert "Traceback" not in result.stderr
    assert "internal error" not in result.stderr


def test_mistyped_command_spares_an_earlier_capture(run, tmp_path):
    run("-o", tmp_path / "run.gpuw", "true")
    before = (tmp_path / "run.gpuw").read_bytes()
    assert run("-o", tmp_path / "run.gpuw", "no-such-program").returncode == 127
    assert (tmp_path / "run.gpuw").read_bytes() == before


def test_job_inherits_exactly_what_it_would_under_env(tmp_path):
    (script := tmp_path / "no-shebang").write_text(
        'cat; env | sort; ls /proc/$$/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status; printf %s "$1" | od -c'
    )
    script.chmod(0o755)
    environment = live.environment(tmp_path, LANG="C", LC_ALL="", LC_CTYPE="")

    def output(*wrapper):
        line = ["sh", "-c", 'trap "" HUP; exec "$@" 7</dev/null', "sh", *wrapper, script, b"\xff"]
        return subprocess.run(
            line, input=b"from stdin", env=environment, capture_output=True, check=False
        ).stdout

    assert output(*live.GPUWITNESS, "run", "--") == output("env")


COUNT_SIGNALS = """
import signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: seen.append(1))
print("ready", sys.stdin.isatty(), flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(40 + len(seen))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_reaches_the_job_once(start, send):
    line = [*live.GPUWITNESS, "run", "--", sys.executable, "-c", COUNT_SIGNALS]
    process = start(line, stdout=subprocess.PIPE, start_new_session=True)
    process.stdout.readline()
    send(process.pid, signal.SIGTERM)
    assert process.wait(30) == 41


def test_ctrl_z_and_ctrl_c_on_a_terminal(start, tmp_path):
    (tmp_path / "job.py").write_text(COUNT_SIGNALS)
    terminal, other_end = pty.openpty()
    shell = start(
        ["setsid", "-c", "bash", "--norc", "-i"], stdin=other_end, stdout=other_end, stderr=other_end
    )

    def expect(typed, wanted):
        os.write(terminal, typed.encode())
        seen = b""
        while wanted.encode() not in seen:
            assert select.select([terminal], [], [], 30)[0], seen
            seen += os.read(terminal, 4096)

    line = shlex.join([*live.GPUWITNESS, "run", "--", sys.executable, str(tmp_path / "job.py")])
    expect(f"unset HISTFILE; {line}\n", "ready True")
    (job,) = [p for p in psutil.Process(shell.pid).children(True) if p.cmdline()[1].endswith("job.py")]
    expect("\x1a", "Stopped")
    until(lambda: job.status() == psutil.STATUS_STOPPED)
    expect("fg; echo status=$?\n", "job.py")
    until(lambda: job.status() != psutil.STATUS_STOPPED)
    expect("\x03", "status=41")


@pytest.mark.parametrize("fault", ["trace:hang", "trace:crash", "nvml:hang", "nvml:crash"])
def test_failing_source_leaves_the_job_unharmed_and_unqualified(tmp_path, monkeypatch, fault):
    for name, value in live.environment(tmp_path, SYNTHETIC_FAULT=fault).items():
        monkeypatch.setenv(name, value)
    live.install(monkeypatch.setattr)
    outcome = supervise(Request(live.job(0.6), timeouts=Timeouts(stop_ns=SECOND)))
    assert (outcome.end.status, outcome.report.verdict) == (0, "unqualified")
    (failure,) = [reason.message for reason in outcome.report.reasons if reason.code == "source_failed"]
    source, _, kind = fault.partition(":")
    assert failure.startswith(
        f"The {source} source {'did not answer' if kind == 'hang' else 'died of signal 11'}"
    )


def test_killed_observer_takes_its_sources_along_and_leaves_a_capture(start, tmp_path):
    process = start([*live.GPUWITNESS, "run", "-o", tmp_path / "run.gpuw", "--", *live.job(60)])
    until(lambda: (tmp_path / "gpu.log").exists() and (tmp_path / "run.gpuw").exists())
    time.sleep(1.2)
    ours = psutil.Process(process.pid).children()
    job = psutil.Process(int((tmp_path / "gpu.log").read_text().split()[1]))
    next(child for child in ours if child.name() == "gpuw-trace").suspend()
    process.kill()
    until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in ours))
    assert job.status() != psutil.STATUS_ZOMBIE
    job.kill()
    report = json.loads(live.gpuwitness(tmp_path, "report", tmp_path / "run.gpuw", "--json").stdout)
    assert report["verdict"] == "unqualified"
    assert "capture_cut_off" in {reason["code"] for reason in report["reasons"]}


def test_full_disk_costs_the_capture_and_not_the_job(run, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (13_000, 13_000))

    result = run(
        "-o",
        tmp_path / "run.gpuw",
        "--",
        "sh",
        "-c",
        "sleep 1; echo done",
        os.urandom(9000).hex(),
        preexec_fn=limit_file_size,
    )
    assert (result.returncode, result.stdout) == (125, "done\n")
    assert f"cannot write {tmp_path}/run.gpuw" in result.stderr
