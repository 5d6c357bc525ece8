"""A real Prometheus scrapes three replayed nodes, and `deploy/` is checked with the tools that read it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from urllib.parse import urlencode

import pytest

import gpuwitness
from fakes import paths, replay
from fakes.cluster import Crowd
from gpuwitness.units import SECOND
from tests.support import recordings
from tests.support.serving import get, serving, until

DEPLOY = paths.ROOT / "deploy"
RULES = DEPLOY / "prometheus" / "alerts.yml"


@pytest.fixture(scope="module", autouse=True)
def _tools():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        give_up = pytest.fail if os.environ.get("GPUWITNESS_REQUIRE_TOOLS") else pytest.skip
        give_up("Prometheus is not installed; .ci/prometheus does that")


def start_prometheus(stack, folder, nodes):
    targets = [node.url.removeprefix("http://") for node in nodes]
    scrape = {"job_name": "gpuwitness", "static_configs": [{"targets": targets}]}
    config = {"global": {"scrape_interval": "500ms"}, "rule_files": [str(RULES)], "scrape_configs": [scrape]}
    (folder / "config.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    line = [
        "prometheus",
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    stack.callback(stack.enter_context(subprocess.Popen([*line, "--log.level=error"], cwd=folder)).kill)

    def query(expression):
        with suppress(OSError):
            status, body = get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
            assert status in (200, 503), body
            return (
                [float(each["value"][1]) for each in json.loads(body)["data"]["result"]]
                if status == 200
                else []
            )
        return []

    return query


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two nodes are real recordings, and a synthetic one has containers, pods and Slurm jobs."""
    folder = tmp_path_factory.mktemp("fleet")
    captures = [Crowd(40, gpus=2, seats=4, lifetime_s=2).write(folder / "crowd.gpuw")]
    for name in ("three-way", "hit-and-run"):
        captures.append(folder / f"{name}.gpuw")
        replay.replay(recordings.recording(name), captures[-1])
    with ExitStack() as stack:
        options = "--speed", 5, "--per-process", "--commands"
        nodes = [
            stack.enter_context(serving("--replay", capture, *options, "--history", capture.with_suffix("")))
            for capture in captures
        ]
        query = start_prometheus(stack, folder, nodes)
        for node in nodes:
            assert any("replay is over" in line for line in node.process.stderr)
        (scrapes,) = until(lambda: query("min(count_over_time(up[1m])) and count(up) == 3"))
        until(lambda: query(f"min(count_over_time(up[1m])) >= {scrapes + 3}"))
        yield query, nodes, captures


def test_the_summed_counters_equal_the_reports(fleet):
    query, nodes, captures = fleet
    for node, capture in zip(nodes, captures, strict=True):
        labels = f'{{instance="{node.url.removeprefix("http://")}"}}'
        for path in (capture, capture.with_suffix("")):
            rows = [row for gpu in gpuwitness.load(path).gpus for row in gpu.processes]
            for figure in ("busy", "held"):
                total_s = sum(getattr(row, f"{figure}_ns") or 0 for row in rows) / SECOND
                served = query(f"sum(gpuwitness_workload_{figure}_seconds_total{labels})")
                assert served == [pytest.approx(total_s, rel=0.01)]


def test_every_query_of_the_dashboard_has_data(fleet):
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(expressions) > 10
    for expression in expressions:
        assert fleet[0](re.sub(r"\$__\w+", "1m", expression.replace("$instance", ".*"))), expression


def test_promtool_accepts_the_metrics(fleet):
    for node in fleet[1]:
        subprocess.run(["promtool", "check", "metrics"], input=get(f"{node.url}/metrics")[1], check=True)


def test_the_rules_pass_their_tests_and_use_metrics_that_exist(fleet):
    subprocess.run(["promtool", "test", "rules", RULES.with_name("alerts_test.yml")], check=True)
    for name in re.findall(r"gpuwitness_\w+", RULES.read_text()):
        assert fleet[0](name), name


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("drop_in", [None, "jetson.conf"])
def test_systemd_accepts_the_unit(tmp_path, drop_in):
    text = (DEPLOY / "systemd" / "gpuwitness.service").read_text()
    text += (DEPLOY / "systemd" / drop_in).read_text() if drop_in else ""
    (unit := tmp_path / "gpuwitness.service").write_text(
        text.replace("/usr/local/bin/gpuwitness", sys.executable)
    )
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=True)
    assert "gpuwitness" not in result.stderr
