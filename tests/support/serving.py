"""Starts `serve` on a free port of the loopback, and reads it."""

import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import SECOND

GPUWITNESS = [sys.executable, "-m", "gpuwitness"]
BUSY = "workload_busy_seconds_total"
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url, **headers):
    try:
        answer = _WITHOUT_PROXY.open(urllib.request.Request(url, headers=headers), timeout=5)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, answer.read()


class Page:
    def __init__(self, body):
        families = text_string_to_metric_families(body.decode())
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, name, **labels):
        return [
            s for s in self.samples if s.name == f"gpuwitness_{name}" and labels.items() <= s.labels.items()
        ]

    def sum(self, name, **labels):
        """None if there is no such series."""
        found = self.find(name, **labels)
        return sum(sample.value for sample in found) if found else None


class Node(NamedTuple):
    process: subprocess.Popen
    url: str

    def page(self):
        return Page(get(f"{self.url}/metrics")[1])

    def page_when(self, condition):
        return until(lambda: condition(page := self.page()) and page)


def until(attempt, patience_s=40):
    deadline = time.monotonic() + patience_s
    while not (result := attempt()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def serving(*arguments, program=GPUWITNESS, **options):
    line = [*program, "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = ""
            while not (found := re.search(r"serving (\S+)/metrics", said)):
                said += (more := process.stderr.readline())
                assert more, said
            yield Node(process, found[1])
        finally:
            process.kill()


def play(frames, exporter):
    """Yields after each interval."""
    snapshotter = Snapshotter(SECOND)
    for snapshot in snapshots_of((exporter.feed(frame) or frame for frame in frames), snapshotter):
        exporter.add(snapshot, snapshotter.analysis.coverage_log)
        yield


def later(node, intervals):
    """The figures lag by about one to two intervals."""
    seconds = node.page_when(lambda page: page.sum("up")).sum("gpu_evidence_seconds_total")
    return node.page_when(lambda page: page.sum("gpu_evidence_seconds_total") > seconds + intervals - 0.5)
