"""`serve` as a process, on the synthetic GPU and on replays; and placeholders in the names of outputs."""

import gzip
import os
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

import gpuwitness
from fakes import live
from fakes.cluster import Crowd
from gpuwitness.cli import cli
from gpuwitness.cli._placeholders import expand
from gpuwitness.units import SECOND
from gpuwitness.views.prometheus.server import MOST_CLIENTS
from tests.support.serving import BUSY, Page, get, serving, until


def test_a_kill_costs_the_history_under_a_second_which_is_a_gap(tmp_path):
    options = {"program": live.GPUWITNESS, "env": live.environment(tmp_path)}
    with serving("--history", history := tmp_path / "history", **options) as node:
        subprocess.run(live.job(0.5), env=options["env"], check=True)
        node.page_when(lambda page: (page.sum("workload_held_seconds_total") or 0) >= 0.5)
        assert get(f"{node.url}/healthz") == (200, b"ok\n")
        killed_ns = time.time_ns()
    (gap,) = gpuwitness.load(history).gpus[0].gaps
    assert gap.code == "not_recorded" and killed_ns - SECOND < gap.start_ns < gap.end_ns
    with serving("--history", history, **options) as node:
        node.process.terminate()
        assert node.process.wait(10) == 0
    (gpu,) = gpuwitness.load(history).gpus
    assert [later.start_ns for later in gpu.gaps] == [gap.start_ns] and gpu.processes[0].held_ns >= SECOND / 2


def test_a_hung_driver_call_blocks_no_scrape_and_shows(tmp_path):
    env = live.environment(tmp_path, SYNTHETIC_FAULT="trace:hang")
    with serving(program=live.GPUWITNESS, env=env) as node:
        node.page_when(lambda page: page.sum("gpu_busy_seconds_total") is not None)
        (tmp_path / "gpu.log").write_text(f"{time.monotonic_ns()} {os.getpid()}\n")
        page = node.page_when(lambda page: not page.sum("up"))
        assert page.sum("gpu_busy_seconds_total") is None and get(f"{node.url}/healthz")[0] == 503


def test_stalled_clients_keep_nobody_out_and_a_failing_history_stops_no_metrics(tmp_path):
    capture = Crowd(4).write(tmp_path / "crowd.gpuw")
    no_room = ["sh", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "sh", *live.GPUWITNESS]
    arguments = "--replay", capture, "--speed", 50, "--history", tmp_path / "history"
    with serving(*arguments, program=no_room, env=live.environment(tmp_path)) as node, ExitStack() as stack:
        host, port = node.url.removeprefix("http://").split(":")
        assert host == "127.0.0.1"
        for _ in range(MOST_CLIENTS + 10):
            stack.enter_context(socket.create_connection((host, int(port)))).sendall(b"GET /metrics HT")
        until(lambda: node.page().sum(BUSY) > 3.9 if node.page().sum("up") else False)
        page = Page(gzip.decompress(get(f"{node.url}/metrics", **{"Accept-Encoding": "gzip"})[1]))
        assert page.sum("history_up") == 0 and get(f"{node.url}/elsewhere")[0] == 404
        assert "cannot listen" in str(CliRunner().invoke(cli, ["serve", "--port", port]).exception)


@pytest.mark.parametrize(
    "line",
    ["--speed 2", "--history-age 1d", "--expire 0", "--port 70000", "--history-size 1kB", "--history {}{x}"],
)
def test_bad_usage(line):
    assert CliRunner().invoke(cli, ["serve", *line.split()]).exit_code == 2


def test_placeholders(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_PROCID": "3", "SLURM_JOB_ID": "42"})
    assert expand("{job}/{host}-{rank}-{{rank}}-{1}") == f"42/{os.uname().nodename}-3-{{rank}}-{{1}}"
    monkeypatch.setattr(os, "environ", {"SLURM_PROCID": "3", "RANK": "7"})
    assert expand("{rank}") == "7"
    with pytest.raises(ValueError, match="SLURM_JOB_ID"):
        expand("{job}")


def test_each_rank_writes_its_own_files(tmp_path):
    outputs = "-o", tmp_path / "{rank}.gpuw", "--json", tmp_path / "{rank}.json"
    live.gpuwitness(tmp_path, "run", *outputs, "--", "true", env=live.environment(tmp_path, RANK="5"))
    assert gpuwitness.load(tmp_path / "5.gpuw").job.command == ["true"] and (tmp_path / "5.json").exists()
