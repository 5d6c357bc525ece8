"""Scenes for the stand-in Jetson, and how far a report is from their truth. All are synthetic."""

import tempfile
from collections import deque
from contextlib import closing
from itertools import pairwise

import pytest
from msgspec.structs import replace

from fakes.driver import StandInClock
from fakes.jetson import schedules
from fakes.jetson.nvgpu import FIRMWARE_PERIOD_NS, Client, Jetson, JetsonFiles, JetsonNodes
from fakes.jetson.schedules import SUBREAPER, Load, play, schedule
from gpuwitness.evidence.coverage import Unavailable
from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.sources.jetson.trace import TraceSource
from gpuwitness.units import MS, SECOND
from tests.support import recordings

T0 = Jetson.now_ns
JOB, OTHER = 500, 600
DAEMON = Client(90, "nvargus-daemon", kib=0)

_NOT_FOR_JETSON = ("container-alone", "container-visited", "other-user", "mps", "ring-overflow")
"""These show the desktop driver's own ways of hiding or losing things."""
REENCODABLE = [name for name in recordings.NAMES if name not in _NOT_FOR_JETSON]
WITH_LOADS = [
    name
    for name in REENCODABLE
    if name.startswith(("mix", "light", "random", "solo", "three", "both", "sat"))
]

MIXES = [
    [(3, 10)],
    [(14, 20), (1, 21), (10, 49)],
    [(2, 10), (5, 11)],
    [(0.5, 10), (1, 11), (8, 41)],
    [(20, 0), (2, 10)],
]
"""Milliseconds of work, and of the period."""


def reencoded(name, socket, **settings):
    recording = recordings.recording(name)
    jetson, duration_ns = schedules.reencode(recording, **settings)
    if name == "with-display":  # nvmap does not say who only draws, so here a display needs its name
        jetson.clients = [c._replace(name="Xorg") if c.parent == 1 else c for c in jetson.clients]
    return list(play(jetson, duration_ns, socket, job=bool(recording["job_pids"])))


def errors(name, frames, report=None):
    rows = by_pid(report or recordings.report_of(frames))
    return [
        100 * abs(rows[true["pid"]].busy_ns - true["busy_ns"]) / (true["end_ns"] - true["start_ns"])
        for true in recordings.truth(name)["processes"]
    ]


def load(pid, busy_ms=3, period_ms=10, from_s=0.3, until_s=1.8):
    return Load(pid, int(busy_ms * MS), int(period_ms * MS), at(from_s), at(until_s))


def at(seconds):
    return T0 + int(seconds * SECOND)


def scene(*loads, linger_ns=800_000, averaged=1, **settings):
    """A Jetson and the truth. `JOB` is the job, and a load from before 0 s was there first."""
    plan = schedule(loads, linger_ns, averaged)
    clients = [
        Client(
            x.pid,
            f"p{x.pid}",
            x.from_ns - 200 * MS,
            x.until_ns + 100 * MS,
            parent=SUBREAPER.pid if x.pid == JOB else 1,
        )
        for x in loads
        if x.pid
    ]
    return Jetson(plan.switches, [DAEMON, *clients], gauge=plan.gauge, **settings), plan.busy_ns


def mix_errors(mix, socket, linger_ns, averaged=None):
    """Without `averaged` it is a control: the load is exact for each 200 ms, as NVML's would be."""
    loads = [load(JOB + n, *each, until_s=4.3) for n, each in enumerate(mix)]
    jetson, truth = scene(*loads, linger_ns=linger_ns, averaged=averaged or 12)
    frames = play(jetson, 4500 * MS, socket)
    if not averaged:
        edges = range(T0 - T0 % FIRMWARE_PERIOD_NS, at(4.5), 12 * FIRMWARE_PERIOD_NS)
        frames = _with_load([(a, b, jetson.gauge(b) // 10) for a, b in pairwise(edges)], frames)
    rows = by_pid(recordings.report_of(frames))
    return [100 * abs(rows[pid].busy_ns - busy_ns) / (4 * SECOND) for pid, busy_ns in truth.items()]


def by_pid(report):
    return {row.pid: row for row in report.gpus[0].processes}


@pytest.fixture
def socket():
    """Not under `tmp_path`, which can be longer than a socket's address."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"{folder}/run/trace.sock"


def why_no_trace(jetson, socket, nodes=None):
    """The trace source's refusal as it opens, if any."""
    files, clock = JetsonFiles(jetson), StandInClock(jetson)
    with closing(TraceSource([socket], nodes or JetsonNodes(jetson), files, clock)) as source:
        return next((r for r in source.open() if isinstance(r, Unavailable) and r.kind == "trace"), None)


def with_recorded_load(name, frames):
    """A control: the load as NVML sampled it, instead of averaged a second time through the gauge."""
    loads = (r for frame in recordings.frames(name) for r in frame.records if isinstance(r, LoadSamples))
    return _with_load([sample for record in loads for sample in record.device], frames)


def _with_load(samples, frames):
    pending = deque(samples)

    def swapped(record, t_ns):
        if not (isinstance(record, LoadSamples) and record.device):
            return record
        return replace(record, device=[pending.popleft() for sample in list(pending) if sample[1] <= t_ns])

    return [replace(frame, records=[swapped(r, frame.t_ns) for r in frame.records]) for frame in frames]
