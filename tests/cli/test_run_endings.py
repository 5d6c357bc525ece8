"""However `run` ends, its status is true, and it leaves neither a stale verdict nor a draft."""

import json
import os
import resource
import shlex
import signal
import subprocess

import pytest

from fakes import live
from gpuwitness.cli.demo import RECORDING
from tests.support.serving import until

JOB = shlex.join(live.job())


def run(folder, *arguments, **options):
    return live.gpuwitness(folder, "run", *arguments, cwd=folder, **options)


def limited(name, most):
    return lambda: resource.setrlimit(name, (most, most))


def test_each_try_reads_the_same_input(tmp_path):
    (tmp_path / "in").write_text("read before\none\ntwo\n")
    with (tmp_path / "in").open("rb", buffering=0) as stdin:
        stdin.readline()
        assert run(tmp_path, "--retry", 1, "cat", stdin=stdin).stdout == "one\ntwo\n" * 2


def test_retry_refuses_a_pipe(tmp_path):
    result = run(tmp_path, "--retry", 1, "cat", input="one\n")
    assert (result.returncode, result.stdout) == (125, "") and "which is a pipe" in result.stderr


@pytest.mark.parametrize("pid", [1, os.getpid()], ids=["init", "our parent"])
def test_a_pid_that_would_make_neighbours_the_job_is_refused(tmp_path, pid):
    result = run(tmp_path, "--pid", pid, "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "") and "neighbours would count" in result.stderr


def test_a_descendant_gets_a_moment_to_finish(tmp_path):
    script = (
        f"{shlex.join(live.job(1))} >/dev/null 2>&1 & until [ -s gpu.log ]; do sleep 0.05; done; sleep 0.3"
    )
    assert run(tmp_path, "--json", "out", "--", "sh", "-c", script).returncode == 0
    report = json.loads((tmp_path / "out").read_text())
    assert not report["notes"] and report["gpus"][0]["processes"][0]["held_ns"] >= 10**9


@pytest.mark.parametrize("option", ["--json", "--html"])
@pytest.mark.parametrize(
    ("job", "most_bytes", "status", "printed"),
    [("echo", 600, 125, "ran\n"), ("echo", 0, 125, ""), ("no-such-program", 1 << 30, 127, "")],
    ids=["the disk fills", "the disk is full", "the job is not found"],
)
def test_no_earlier_verdict_stays(tmp_path, option, job, most_bytes, status, printed):
    assert run(tmp_path, option, "out", "--", "sh", "-c", JOB).returncode == 0
    limit = limited(resource.RLIMIT_FSIZE, most_bytes)
    result = run(tmp_path, "--no-fail", option, "out", "--", job, "ran", preexec_fn=limit)
    assert (result.returncode, result.stdout, os.listdir(tmp_path)) == (status, printed, ["gpu.log"])


def test_ctrl_c_ends_a_loop_in_a_shell(tmp_path):
    line = shlex.join([*live.GPUWITNESS, "run", "--", "sh", "-c", "echo ready; exec sleep 3"])
    options = {"env": live.environment(tmp_path), "stdout": subprocess.PIPE, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(["bash", "-c", f"for _ in 1 2; do {line}; done"], **options) as shell:
        shell.stdout.readline()
        os.killpg(shell.pid, signal.SIGINT)
        assert (shell.stdout.read(), shell.wait()) == (b"", -signal.SIGINT)


@pytest.mark.parametrize(
    ("line", "slow"),
    [
        ("run -o out true", "gpuwitness.sources.runner.observer:Observer.begin"),
        (f"timeline -o out --format csv {RECORDING}", "gpuwitness.files:Output.publish"),
    ],
    ids=["run", "timeline"],
)
def test_sigterm_leaves_no_draft(tmp_path, line, slow):
    module, _, function = slow.partition(":")
    script = f"import time, {module} as m; m.{function} = lambda *_: time.sleep(60)\n"
    script += "import gpuwitness.__main__"
    options = {"env": live.environment(tmp_path), "cwd": tmp_path}
    with subprocess.Popen([live.GPUWITNESS[0], "-c", script, *line.split()], **options) as process:
        until(lambda: os.listdir(tmp_path))
        process.terminate()
    assert (process.returncode, os.listdir(tmp_path)) == (-signal.SIGTERM, [])


def test_too_little_address_space_is_our_failure(tmp_path):
    result = run(tmp_path, "echo", "ran", preexec_fn=limited(resource.RLIMIT_AS, 100_000 << 10))
    assert (result.returncode, result.stdout) == (125, "") and "`ulimit -v`" in result.stderr
