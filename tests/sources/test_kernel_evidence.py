"""What the real library tells our source, on a synthetic CUPTI: launch times, ranges, ranks and sharing."""

import os
import shutil
import signal
import subprocess
import time
from importlib.util import find_spec

import numpy as np
import pytest

from fakes import live, live_cupti
from fakes.driver import UUID
from gpuwitness.evidence.activity import (
    UNKNOWN_LAUNCH,
    Activities,
    ActivitiesUnavailable,
    ActivityLoss,
    Operation,
    ProcessRank,
    RangeMarks,
)
from gpuwitness.sources.kernels import build, injection, messages
from gpuwitness.sources.kernels.launches import Launches
from gpuwitness.sources.kernels.source import KernelSource
from gpuwitness.sources.ranks import RANK_VARIABLES
from gpuwitness.units import FOREVER, MS, SECOND

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_nvtx = pytest.mark.skipif(not live_cupti.NVTX_HEADERS, reason="needs the CUDA toolkit's headers")
FIRST_API, SECOND_API = {"STANDIN_CUDA": "13000"}, {"STANDIN_CUDA": "13030"}
either_api = pytest.mark.parametrize("api", [FIRST_API, SECOND_API], ids=["first", "second"])


class Heard(list):
    def of(self, kind):
        return [record for record in self if isinstance(record, kind)]

    def column(self, kind, name, dtype="i8"):
        return np.frombuffer(b"".join(getattr(record, name) for record in self.of(kind)), dtype)

    @property
    def starts_ns(self):
        return self.column(Activities, "starts_ns")

    @property
    def waits_ns(self):
        return self.starts_ns - self.column(Activities, "launches_ns")

    @property
    def marks(self):
        """Each as its range and its name."""
        return [
            (range_id, None if index < 0 else batch.names[index])
            for batch in self.of(RangeMarks)
            for range_id, index in zip(
                np.frombuffer(batch.range_ids, "i8"), np.frombuffer(batch.name_indices, "i4"), strict=True
            )
        ]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    live_cupti.build_all(folder := tmp_path_factory.mktemp("libraries"))
    return folder


@pytest.fixture
def hear(tmp_path, libraries, monkeypatch):
    monkeypatch.setattr(build, "LIBRARY", libraries / "library.so")
    for name in (*RANK_VARIABLES, "NVTX_INJECTION64_PATH"):
        monkeypatch.delenv(name, raising=False)
    usual = {
        "SYNTHETIC_LIBRARIES": str(libraries),
        "GPUWITNESS_CUPTI_PATH": str(libraries / "cupti"),
        "STANDIN_UUID": UUID.removeprefix("GPU-").replace("-", ""),
    }

    def hear(steps, status=0, **more):
        given = live.environment(tmp_path, **usual | more)
        spec, environment = injection.plan(
            dict(map(os.fsencode, each) for each in given.items()), os.getuid()
        )
        source = KernelSource(**spec.arguments)
        heard = Heard(source.open())
        with subprocess.Popen([*live_cupti.COMMAND, "job", *steps.split()], env=environment) as job:
            while job.poll() is None:
                heard += source.poll(final=False)
                time.sleep(0.02)
        heard += source.poll(final=True)
        source.close()
        assert job.returncode == status
        return heard

    return hear


@either_api
def test_all_work_has_its_launch_time_whichever_buffer_its_call_is_in(hear, api):
    heard = hear("init queued launch transfers peer_copy many", **api)
    assert len(heard.waits_ns) == 100_004 and not heard.of(ActivityLoss)
    assert np.abs(heard.waits_ns - 2 * MS).max() < 0.1 * MS  # each buffer has its own reading of the clocks


def test_a_call_that_outlasts_the_start_of_its_work_handed_it_over_by_then(hear):
    assert hear("init blocking").waits_ns.tolist() == [0]


def test_a_graph_and_its_kernels_have_the_time_of_the_graphs_call(hear):
    heard = hear("init graph")
    is_span = heard.column(Activities, "operations", "u1") == Operation.GRAPH_SPAN
    assert (len(heard.waits_ns), heard.waits_ns[is_span].tolist()) == (2002, [0])
    assert heard.waits_ns.max() == pytest.approx(30 * MS - live_cupti.GRAPH_CALL_NS, abs=0.1 * MS)


def test_where_calls_are_refused_kernels_are_still_recorded(hear):
    heard = hear("init launch graph pause launch", STANDIN_CUPTI="no_calls")
    assert len(heard.starts_ns) == 2004 and not heard.of(ActivityLoss | ActivitiesUnavailable)
    assert not any(batch.launches_ns for batch in heard.of(Activities))


def test_calls_from_before_the_date_was_set_are_not_used(hear):
    (batch,) = hear("init set_date launch").of(Activities)
    assert batch.launches_ns == b""


def work(launches, start_ns):
    rows = np.zeros(len(launches), messages._ROW)
    rows["launch"], rows["start_ns"] = launches, start_ns
    return messages.Work(0, rows, ("",))


def test_work_waits_for_its_call_until_the_horizon_has_passed():
    def take(horizon_ns):
        return [np.frombuffer(batch.launches_ns, "i8").tolist() for batch in launches.take(horizon_ns)]

    launches = Launches(pid=1)
    launches.add_calls(np.array([(10, 0xFFFFFFFF)], messages.CALL))
    launches.add_work(UUID, work([0xFFFFFFFF, 1, 2], start_ns=SECOND))
    assert (take(SECOND), take(SECOND)) == ([[10]], [])
    launches.add_calls(np.array([(20, 1)], messages.CALL))
    assert (take(2 * SECOND), take(FOREVER)) == ([[20, UNKNOWN_LAUNCH]], [])


@needs_nvtx
def test_a_range_encloses_its_launch_though_it_began_before_cuda(hear):
    heard = hear("nvtx_push init launch pause nvtx_pop nvtx_as_xla")
    assert heard.marks == [(1, "step"), (1, None)]
    start_ns, end_ns = heard.column(RangeMarks, "times_ns")
    assert start_ns < heard.column(Activities, "launches_ns").item() < end_ns


@needs_nvtx
def test_every_kind_of_range(hear):
    heard = hear("init nvtx_every_kind")
    assert heard.marks == [
        *[(1, "é€😀"), (2, "io:read"), (1, None), (3, "handed over"), (2, None), (3, None)],
        *[(4, "registered"), (4, None), (5, "io:write"), (5, None)],
        *[(6, "not UTF-8 \ufffd"), (6, None), (7, "wide"), (7, None)],
    ]
    on_main_thread = heard.column(RangeMarks, "threads", "u4") == heard.of(RangeMarks)[0].pid
    assert np.flatnonzero(~on_main_thread).tolist() == [5]


@needs_nvtx
@pytest.mark.parametrize(
    ("steps", "kept", "dropped"),
    [
        ("init nvtx_mistakes", 2, 1),
        ("init nvtx_deep", 128, 72),
        ("nvtx_push nvtx_flood nvtx_pop init", 98_305, 101_696),
    ],
)
def test_a_range_is_kept_with_its_end_or_counted_as_dropped(hear, steps, kept, dropped):
    heard = hear(steps)
    starts = [range_id for range_id, name in heard.marks if name is not None]
    assert starts == sorted(range_id for range_id, name in heard.marks if name is None)
    (loss,) = heard.of(ActivityLoss)
    assert (len(starts), loss.count, loss.from_ns) == (kept, 0, FOREVER) and f" {dropped:,} " in loss.detail


@needs_nvtx
def test_a_forked_child_has_only_its_own_ranges(hear):
    heard = hear("nvtx_push go_on_in_child init nvtx_push nvtx_pop nvtx_pop")
    assert heard.marks == [(2, "step"), (2, None)]
    assert set(heard.column(RangeMarks, "threads", "u4")) == {heard.of(RangeMarks)[0].pid}


@needs_nvtx
@pytest.mark.parametrize("theirs", ["/their/tool.so", ""])
def test_nvtx_stays_with_the_jobs_own_tool(hear, theirs):
    heard = hear("init nvtx_push launch nvtx_pop", NVTX_INJECTION64_PATH=theirs)
    assert (heard.marks, len(heard.starts_ns)) == ([], 1)


@pytest.mark.skipif(not find_spec("nvtx"), reason="needs the nvtx package")
def test_the_nvtx_package(hear):
    marks = [(1, "outer"), (2, "mine:inner"), (3, "apart"), (3, None), (2, None), (1, None)]
    assert hear("init annotate").marks == marks


@pytest.mark.parametrize(
    ("environment", "ranks"),
    [
        ({}, []),
        ({"RANK": "3", "SLURM_PROCID": "0"}, [3]),
        ({"RANK": "", "PMI_RANK": "0"}, [0]),
        ({"RANK": "1st"}, []),
    ],
)
def test_a_process_tells_its_rank(hear, environment, ranks):
    assert [record.rank for record in hear("init", **environment).of(ProcessRank)] == ranks


def test_a_terminated_job_dies_of_the_signal_and_is_complete_up_to_a_time(hear):
    heard = hear("init launch pause pause terminate", status=-signal.SIGTERM)
    (loss,) = heard.of(ActivityLoss)
    assert loss.count is None and heard.starts_ns.item() + 20 * MS < loss.from_ns < time.monotonic_ns()


@pytest.mark.parametrize("steps", ["load_profiler init launch subscribe", "load_profiler subscribe init"])
def test_with_the_second_api_both_profilers_get_everything(hear, steps):
    heard = hear(f"{steps} end_profile launch", **SECOND_API)
    assert len(heard.waits_ns) == 6 + steps.count("launch")
    assert not heard.of(ActivityLoss | ActivitiesUnavailable)


def test_a_profiler_that_is_on_at_exit_is_not_flushed(hear):
    heard = hear("init launch pause load_profiler subscribe launch", **SECOND_API)
    (loss,) = heard.of(ActivityLoss)
    assert heard.starts_ns.item() < loss.from_ns and "its own profiler was on" in loss.detail


@pytest.mark.parametrize(
    ("api", "profile"),
    [
        (FIRST_API, "subscribe end_profile"),
        (SECOND_API, "subscribe_alone end_profile"),
        (SECOND_API, "profile"),
    ],
)
def test_we_give_way_to_a_profiler_that_cannot_share(hear, api, profile):
    heard = hear(f"load_profiler init launch {profile}", **api)
    (refusal,), (loss,) = heard.of(ActivitiesUnavailable), heard.of(ActivityLoss)
    assert heard.starts_ns.item() < loss.from_ns and "began to use CUPTI itself" in refusal.cause


@pytest.mark.parametrize("way", ["no_subscribers", "no_second_api"])
def test_where_the_second_api_is_refused_the_first_is_used(hear, way):
    heard = hear("init launch", STANDIN_CUPTI=way, **SECOND_API)
    assert len(heard.waits_ns) == 1 and not heard.of(ActivityLoss | ActivitiesUnavailable)
