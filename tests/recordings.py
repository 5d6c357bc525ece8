"""Real recordings, and the way from one to a report."""

import gzip
import json
from functools import cache
from pathlib import Path

from gpuwitness.analysis.reporting import build_report
from gpuwitness.analysis.session import Analysis
from gpuwitness.evidence.job import Rules
from tools import replay

FOLDER = Path(__file__).parent / "data" / "linux"
NAMES = sorted(
    path.name.removesuffix(".json.gz") for path in FOLDER.glob("*.gz") if "unified" not in path.name
)


def path_of(name):
    return FOLDER / f"{name}.json.gz"


def recording(name):
    """A fresh copy, which a test may change."""
    return replay.load(path_of(name))


@cache
def truth(name):
    return json.loads(gzip.decompress(path_of(name).read_bytes()))["truth"]


def verdict(name):
    """The recordings have neither threads nor counters, so nothing shows that a holder was idle."""
    return "unqualified" if name == "earlier-idle-holder" else truth(name)["verdict"]


@cache
def frames(name):
    return tuple(replay.frames(recording(name)))


def report_of(stream, **rules):
    return build_report(Analysis.of(stream), Rules(**rules))


def codes(report):
    return {reason.code for reason in report.reasons}


def rows(report, role):
    return [row for gpu in report.gpus for row in gpu.processes if row.role == role]
