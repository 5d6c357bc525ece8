"""Launch times, NVTX ranges, ranks and jax.profiler under `run --kernels`. They need CUPTI 12.5 or later."""

import gzip
import json
import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest

from gpuwitness.evidence.activity import Activities, Operation, ProcessRank, RangeMarks
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import MS, US
from tests.support.gpu import PROGRAMS, rows, run

pytestmark = pytest.mark.gpu

CLOCK_ERROR_NS = 20 * US
WORK = {
    "kernel": [Operation.KERNEL],
    "copy": [Operation.COPY_HTOD],
    "memset": [Operation.MEMSET],
    "graph": [Operation.KERNEL, Operation.KERNEL, Operation.GRAPH_SPAN],
}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """The job's own log, and the capture's records."""
    if not find_spec("torch"):
        pytest.skip("needs PyTorch")
    folder = tmp_path_factory.mktemp("logged")
    job = ["env", "RANK=3", sys.executable, PROGRAMS / "logged_launches.py", "log"]
    assert run(folder, job, "--kernels", "--no-fail")[0] == 0
    with CaptureReader(folder / "run.gpuw") as capture:
        records = [record for frame in capture.frames() for record in frame.records]
    return json.loads((folder / "log").read_text()), records


def column(records, kind, name, dtype="i8"):
    return np.frombuffer(b"".join(getattr(each, name) for each in records if isinstance(each, kind)), dtype)


@pytest.mark.parametrize("name", WORK)
def test_a_launch_time_lies_within_its_call(logged, name):
    log, records = logged
    launches_ns, starts_ns = (column(records, Activities, each) for each in ("launches_ns", "starts_ns"))
    assert len(launches_ns) == len(starts_ns) and launches_ns.all()
    ours = (launches_ns > log[name][0] - CLOCK_ERROR_NS) & (launches_ns < log[name][1] + CLOCK_ERROR_NS)
    assert sorted(column(records, Activities, "operations", "u1")[ours]) == WORK[name]
    assert (starts_ns - launches_ns)[ours].min() > 100 * MS


def test_pytorchs_ranges_enclose_their_calls(logged):
    log, records = logged
    times_ns, ids = (column(records, RangeMarks, each) for each in ("times_ns", "range_ids"))
    batches = [each for each in records if isinstance(each, RangeMarks)]
    names = [n >= 0 and each.names[n] for each in batches for n in np.frombuffer(each.name_indices, "i4")]
    for name, (before_ns, after_ns) in (*log.items(), ("before CUDA", log["graph"])):
        start_ns, end_ns = times_ns[ids == ids[names.index(name)]]
        assert start_ns <= before_ns < after_ns <= end_ns


def test_the_process_tells_its_rank(logged):
    assert [each.rank for each in logged[1] if isinstance(each, ProcessRank)] == [3]


def profiled_kernels(folder):
    """How often the profile has each kernel, under the operation that XLA annotated it with."""
    (path,) = folder.rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    kernels = (event for event in events if "kernel_details" in event.get("args", {}))
    return Counter((event["name"], event["args"].get("hlo_op")) for event in kernels)


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_jaxs_profile_is_the_same_as_without_us(folder):
    job = [sys.executable, PROGRAMS / "profiled_jax.py"]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([*job, folder / "alone"], check=True, env=environment)
    status, report = run(folder, [*job, folder / "watched"], "--kernels", "--no-fail", env=environment)
    alone = profiled_kernels(folder / "alone")
    assert (status, profiled_kernels(folder / "watched")) == (0, alone) and alone.total() >= 50
    gave_way = "kernels_unavailable" in {note["code"] for note in report["notes"]}
    assert rows(report, "job")[0]["kernel_count"] > (0 if gave_way else 50)
