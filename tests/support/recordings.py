"""Real recordings, and the way from one to a report."""

import gzip
import json
from functools import cache

from msgspec.structs import replace

from fakes import paths, replay
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.job import Rules

FOLDER = paths.DATA / "linux"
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


def changed(stream, kind, change):
    return [
        replace(frame, records=[change(r) if isinstance(r, kind) else r for r in frame.records])
        for frame in stream
    ]


def without(stream, kind):
    return [replace(f, records=[r for r in f.records if not isinstance(r, kind)]) for f in stream]
