"""Which calls are clean: synthetic calls, laid over synthetic and real evidence."""

import numpy as np
import pytest
from msgspec.structs import replace

from fakes import paths
from fakes.driver import UUID, Task
from fakes.synthetic import JOB, OTHER, START_NS, THERE_ALL_ALONG, frames, recording, visited_by
from gpuwitness.analysis.calls import Calls
from gpuwitness.analysis.calls.summary import JudgedCalls
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.load.switch_costs import _H200
from gpuwitness.analysis.verdict.facts import RunFacts
from gpuwitness.evidence.engine import Switches
from gpuwitness.evidence.machine import Gpu
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import MS, US
from tests.support import recordings
from tests.support.recordings import changed

LISTED = (JOB, "compute", 150, 2850)
AWAKE = {OTHER: lambda ms: Task(1, 0, turns=int(ms))}
EVERY_10_MS = [(t, t + 4) for t in range(500, 2000, 10)]


def analysed(stream):
    def keep_stays(analysis):
        analysis.record_listeners.append(
            lambda *_: [setattr(d, "keeps_stays", True) for d in analysis.devices.values()]
        )

    return Analysis.of(stream, follow=keep_stays)


def timing(stream, calls_ms=EVERY_10_MS, pid=JOB):
    start, end = (START_NS + np.array(calls_ms) * MS).astype(np.int64).T
    return JudgedCalls(analysed(stream), UUID, pid, Calls(start, end)).timing("f")


def codes(result):
    return [reason.code for reason in result.reasons]


def test_alone_every_call_is_clean():
    result = timing(frames(recording([(JOB, 200, 2800)], [LISTED])))
    assert (result.median_ns, result.count, result.clean_count, result.reasons) == (4 * MS, 150, 150, [])


@pytest.mark.parametrize(("visit_ms", "dropped"), [(1002, 1), (1003.99, 1), (1004.02, 1), (1006, 0)])
def test_only_the_call_with_a_switch_is_dropped_and_its_cause_is_named(visit_ms, dropped):
    result = timing(frames(recording(visited_by(OTHER, visit_ms), [LISTED, THERE_ALL_ALONG])))
    assert [n for n, each in enumerate(result.samples) if each.disturbance] == [50] * dropped
    assert [f"pid {OTHER}" in reason.message for reason in result.reasons] == [True] * dropped


def test_it_needs_no_pid():
    stays = [(7001, 200, 1002), (7002, 1002.1, 1003), (7001, 1003.1, 2500), (7002, 2500.1, None)]
    result = timing(frames(recording(stays, [(3, "compute", 0, None)], job=(3,), host=False)), pid=3)
    assert (result.clean_count, "host pid 7002" in result.reasons[0].message) == (149, True)


def taking_turns(own_ms):
    """Stays of ours and of a neighbour's, and calls that span three of the neighbour's."""
    period_ms = own_ms + 2.2 + 0.2
    stays = [
        stay
        for t in np.arange(200, 2700, period_ms).tolist()
        for stay in ((JOB, t, t + own_ms), (OTHER, t + own_ms + 0.1, t + period_ms - 0.1))
    ]
    calls = [(start + 0.5, start + 3 * period_ms + 0.5) for _, start, _ in stays[200:700:8]]
    return frames(recording(stays, [LISTED, THERE_ALL_ALONG])), calls


def test_calls_longer_than_a_time_slice_are_corrected():
    saving_ns = 30 * US
    result = timing(*taking_turns((_H200.slice_ns + saving_ns) / MS))
    # The H200's costs are scaled by the time between stays, which is 100 µs here and 80 there.
    expected_ns = 3 * (_H200.slice_ns + saving_ns - 1.25 * (_H200.entry_ns + _H200.exit_ns) - 2 * saving_ns)
    assert (result.corrected, result.clean_count) == (True, 0)
    assert result.low_ns < result.median_ns == pytest.approx(expected_ns, abs=US)
    assert result.median_ns < result.high_ns < result.plain_median_ns / 2


def test_a_call_whose_context_ran_out_of_work_cannot_be_corrected():
    assert timing(*taking_turns(1.0)).median_ns is None


def test_no_call_is_clean_where_records_were_lost():
    stream = frames(recording(visited_by(OTHER, 1006), [LISTED, THERE_ALL_ALONG]))
    result = timing(changed(stream, Switches, lambda each: replace(each, lost_before=4)))
    assert [each.disturbance for each in result.samples[:55]] == ["unseen"] * 55


def test_beside_an_awake_holder_only_a_later_record_shows_that_the_trace_was_alive():
    raw = recording(
        [*visited_by(OTHER, 1006)[:2], (JOB, 1006.3, None)], [(JOB, "compute", 150, None), THERE_ALL_ALONG]
    )
    result = timing(frames(raw, AWAKE, job_was_running=True))
    assert [each.disturbance for each in result.samples] == [None] * 51 + ["unseen"] * 99
    assert timing(frames(raw, job_was_running=True)).clean_count == 150


def test_without_a_trace_nothing_is_vouched_for():
    result = timing(frames(recording([(JOB, 200, 2800)], [LISTED]), bind_refusal=4))
    assert (result.median_ns, result.plain_median_ns, codes(result)) == (None, 4 * MS, ["trace_unavailable"])


@pytest.mark.parametrize("kind", ["mig", "vgpu"])
def test_nor_on_shared_hardware(kind):
    stream = changed(
        frames(recording([(JOB, 200, 2800)], [LISTED])), Gpu, lambda gpu: replace(gpu, **{kind: True})
    )
    assert (timing(stream).clean_count, codes(timing(stream))) == (0, [kind])


def in_the_window(stream):
    analysis = analysed(stream)
    (gpu,) = RunFacts(analysis).gpus
    job = next(gpu.ids.identify(owner).pid for owner in gpu.ids.lifetimes if gpu.ids.belongs(owner))
    start = np.arange(gpu.window.start_ns + 120 * MS, gpu.window.end_ns - 100 * MS, 2 * MS)
    return JudgedCalls(analysis, gpu.ids.uuid, job, Calls(start, start + MS)).timing("f")


def test_nor_under_mps():
    result = in_the_window(recordings.frames("mps"))
    assert (result.clean_count, codes(result)) == (0, ["mps"])


@pytest.mark.parametrize("observer", ["root", "no-gpm", "user", "namespace"])
@pytest.mark.parametrize(
    "neighbour",
    ["copies-to-gpu", "copies-from-gpu", "queues-copies", "allocates", "decodes-jpeg", "sleeps", "wakes"],
)
def test_beside_a_real_neighbour_on_the_other_engines(neighbour, observer):
    with CaptureReader(paths.DATA / "engines" / f"full-load-beside-{neighbour}.{observer}.gpuw") as capture:
        result = in_the_window(capture.frames())
    assert result.count > 20
    assert result.clean_count == (result.count if neighbour in ("sleeps", "wakes") else 0)
