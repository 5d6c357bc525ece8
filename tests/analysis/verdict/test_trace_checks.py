"""Each sign of a dead trace by itself, and traces that are alive. All but the recordings are synthetic."""

import pytest
from msgspec.structs import replace

from fakes.synthetic import JOB, OTHER, frames, job_task, recording
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.analysis.measure.trace_health import TraceHealth
from gpuwitness.analysis.verdict.trace_checks import stalls
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import HIDDEN_PID
from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import MS, SECOND, format_duration
from tests.support import recordings

ADA = 0x190
"""It can lose records without a sign."""
JOB_LISTED, OTHER_LISTED = (JOB, "compute", 150, 2850), (OTHER, "compute", 0, None)


def signs(raw, **world):
    return signs_in(frames(raw, **world))


def signs_in(stream):
    analysis = Analysis.of(stream)
    (device,) = analysis.devices.values()
    return [gap.detail for gap in stalls(Resolver(analysis, device))]


def stalled_seconds(stream):
    """As a monitor shows them while it runs: the last snapshot is made after the stream has ended."""
    snapshots = list(snapshots_of(stream, Snapshotter(SECOND)))[:-1]
    return [n for n, each in enumerate(snapshots) if "trace_stalled" in recordings.codes(each)]


def test_a_whole_trace_shows_no_sign():
    assert signs(recording([(JOB, 200, 2800)], [JOB_LISTED, OTHER_LISTED])) == []


def with_load_of_other(stays, kind="compute", **observer):
    """The samples have it on the engine from 1 to 2 s, whatever the trace says."""
    holders = [JOB_LISTED, (OTHER, kind, 0, None)]
    sampled = recording([(JOB, 200, 1000), (OTHER, 1000, 2000), (JOB, 2000, 2800)], holders)
    return recording(stays, holders, **observer) | {"polls": sampled["polls"]}


def test_load_of_a_process_that_is_off_the_engine():
    raw = with_load_of_other([(JOB, 200, 2800)])
    assert signs(raw) == ["the driver sampled load for pid 200, which the trace does not show"]


def test_load_of_a_process_that_the_trace_knows_by_another_pid_is_no_sign():
    hidden = [(JOB, 200, 1000), (HIDDEN_PID, 1000.1, 2000), (JOB, 2000.1, 2800)]
    assert signs(with_load_of_other(hidden, root=False)) == []
    assert signs(with_load_of_other([(JOB, 200, 2800)], "mps")) == []


def test_load_while_records_are_known_to_be_missing_is_no_sign():
    trace_health, job, other = TraceHealth("gpu"), Owner(JOB), Owner(OTHER)
    for on_engine in {job, UNSEEN}, {job, other}, {job}:
        trace_health.compare(other, on_engine, SECOND)
    assert list(trace_health.disagreements) == [(other, {job})]


@pytest.mark.parametrize("listed_ms", [1000, 2300], ids=["early", "shortly before the end"])
def test_new_context_that_never_shows(listed_ms):
    raw = recording([(JOB, 200, 2800)], [JOB_LISTED, (OTHER, "compute", listed_ms, None)])
    assert signs(raw) == ["pid 200 created a context, which the trace does not show"]


def test_new_context_that_has_had_no_time_to_show_is_no_sign():
    assert signs(recording([(JOB, 200, 2800)], [JOB_LISTED, (OTHER, "compute", 2900, None)])) == []


def test_first_resident_that_came_after_the_trace_began():
    raw = recording([(JOB, 200, 2800)], [JOB_LISTED])
    for drain in raw["drains"][:10]:
        drain["records"] = ""
    assert "it shows pid 100 running before that had a context" in signs(raw)


def test_last_record_is_the_start_of_a_process_that_is_gone():
    raw = recording([(JOB, 200, None)], [JOB_LISTED])
    assert signs(raw) == ["it still has pid 100 on the engine after that was gone"]


def test_last_record_is_the_start_of_a_process_that_was_never_listed_and_has_exited():
    raw = recording([(JOB, 200, None)], [])
    found = signs(raw, tasks={JOB: lambda ms: job_task() if ms < 1500 else None})
    assert found == ["it still has pid 100 on the engine after that was gone"]


def test_last_record_that_fits_its_owner_is_no_sign():
    assert signs(recording([(OTHER, 200, None)], [OTHER_LISTED])) == []
    assert signs(recording([(JOB, 200, 1000)], [])) == []


def test_a_process_with_much_memory_takes_longer_to_go():
    raw = recording([(JOB, 200, 1000)], [JOB_LISTED])
    for holder in (holder for poll in raw["polls"] for holder in poll["compute"]):
        holder[1] = 40 << 30
    assert signs(raw) == []


def test_where_idle_contexts_leave_by_themselves_the_last_record_may_be_an_end():
    def evicting(record):
        return replace(record, evicts_idle=True) if isinstance(record, Coverage) else record

    stream = frames(recording([(JOB, 200, 1000)], [JOB_LISTED]))
    assert signs_in(replace(frame, records=list(map(evicting, frame.records))) for frame in stream) == []


def test_last_record_is_the_end_of_a_process_that_stays():
    raw = recording([(JOB, 200, 1000)], [JOB_LISTED])
    assert signs(raw) == ["it ends with pid 100 leaving the engine, although that kept its context"]


@pytest.mark.parametrize(("others_until_ms", "count"), [(2000, 0), (900, 1), (2900, 1), (None, 1)])
def test_a_process_that_is_going_waits_for_those_that_go_before_it(others_until_ms, count):
    others = [(OTHER + n, "compute", 0, others_until_ms) for n in range(15)]
    assert len(signs(recording([(JOB, 200, 1000)], [(JOB, "compute", 150, 2400), *others]))) == count


@pytest.mark.parametrize(
    ("stays", "holes"),
    [
        ([(JOB, 200, 1500), (JOB, 1520, 2800)], ["20 ms"]),
        ([(JOB, 200, 1400), (JOB, 1420, 1500), (JOB, 1530, 2800)], ["20 ms", "30 ms"]),
        ([(JOB, 200, 1500), (JOB, 1502, 2800)], []),
        ([(JOB, 200, 300), (JOB, 320, 2800)], []),
        ([(JOB, 200, 1500), (OTHER, 1520, 1521), (JOB, 1521.1, 2800)], []),
        ([(JOB, 200, 1500), (OTHER, 1500.1, 1501), (JOB, 1520, 2800)], []),
    ],
    ids=["one", "two", "short", "as a process comes", "before a new context", "after a context's last stay"],
)
def test_holes(stays, holes):
    found = signs(recording(stays, [JOB_LISTED, OTHER_LISTED]), architecture=ADA)
    assert found == [f"it has a hole of {length}" for length in holes]


@pytest.mark.parametrize("length_ms", [20, 2000])
def test_hole_long_after_the_last_switch_and_the_last_newcomer(length_ms):
    raw = recording([(OTHER, 200, 4500), (OTHER, 4500 + length_ms, None)], [OTHER_LISTED], 8000)
    assert signs(raw, architecture=ADA) == [f"it has a hole of {format_duration(length_ms * MS)}"]


def test_hole_in_the_step_in_which_its_context_first_shows():
    stays = [(OTHER, 4300, 4310), (OTHER, 4330, None)]
    raw = recording(stays, [OTHER_LISTED], 8000)
    assert signs(raw, architecture=ADA) == ["it has a hole of 20 ms"]


@pytest.mark.parametrize("name", recordings.NAMES)
def test_a_monitor_sees_no_stall_in_a_real_recording(name):
    assert stalled_seconds(recordings.frames(name)) == []


@pytest.mark.parametrize(
    ("traced", "observer"),
    [(OTHER, {}), (HIDDEN_PID, {"root": False}), (7002, {"host": False})],
    ids=["as root", "another user's", "in a PID namespace"],
)
def test_a_newcomers_long_first_stay_is_no_stall(traced, observer):
    stays = [(JOB, 200, 1000), (traced, 1000.1, 5000), (JOB, 5000.1, None)]
    holders = [(JOB, "compute", 150, None), (OTHER, "compute", 950, 5050)]
    assert stalled_seconds(frames(recording(stays, holders, 8000, **observer))) == []


def test_a_newcomer_that_is_slow_to_reach_the_engine_is_no_stall():
    stays = [(JOB, 200, 2300), (OTHER, 2300.1, 2304), (JOB, 2304.1, None)]
    holders = [(JOB, "compute", 150, None), (OTHER, "compute", 1400, None)]
    assert stalled_seconds(frames(recording(stays, holders, 6000))) == []


@pytest.mark.parametrize(("traced", "root"), [(OTHER, True), (HIDDEN_PID, False)])
def test_a_holder_that_leaves_long_after_its_last_stay_is_no_stall(traced, root):
    stays = [(JOB, 200, 1000), (traced, 1000.1, 1004), (JOB, 1004.1, None)]
    holders = [(JOB, "compute", 150, None), (OTHER, "compute", 950, 25_000)]
    assert stalled_seconds(frames(recording(stays, holders, 29_000, root=root))) == []


@pytest.mark.parametrize("gone_ms", [1600, None])
def test_a_monitor_reports_a_new_context_that_never_shows(gone_ms):
    holders = [(JOB, "compute", 150, None), (OTHER, "compute", 1400, gone_ms)]
    assert stalled_seconds(frames(recording([(JOB, 200, None)], holders, 6000))) == [2]


@pytest.mark.parametrize(
    ("stays", "root"),
    [([(JOB, 200, 1500), (JOB, 1500.1, None)], True), ([(JOB, 200, 300), (HIDDEN_PID, 300.1, None)], False)],
    ids=["of another process", "from before it came"],
)
def test_a_stay_under_way_does_not_stand_for_just_any_newcomer(stays, root):
    holders = [(JOB, "compute", 150, None), (OTHER, "compute", 1400, None)]
    assert stalled_seconds(frames(recording(stays, holders, 6000, root=root))) == [2]


def test_a_monitor_waits_for_a_process_that_is_going():
    raw = recording([(JOB, 200, 1500)], [(JOB, "compute", 150, 2400)], 6000)
    assert stalled_seconds(frames(raw)) == []


def test_a_monitor_reports_a_process_that_is_gone_and_still_on_the_engine():
    raw = recording([(JOB, 200, None)], [(JOB, "compute", 150, 2500)], 6000)
    assert stalled_seconds(frames(raw)) == [2, 3, 4]


def test_a_stay_that_began_after_its_process_left_the_list_is_no_stall():
    raw = recording([(JOB, 200, 1450), (JOB, 2000, None)], [(JOB, "compute", 150, 1500)], 6000)
    assert stalled_seconds(frames(raw)) == []


def test_a_monitor_expects_no_end_of_the_first_resident():
    raw = recording([], [(JOB, "compute", 0, 2500)], 6000)
    raw["polls"] = recording([(JOB, 0, 2400)], [(JOB, "compute", 0, 2500)], 6000)["polls"]
    assert stalled_seconds(frames(raw)) == []


def test_a_monitor_expects_no_end_of_the_first_mps_client():
    raw = recording([(JOB, 200, None)], [(JOB, "mps", 150, 2500), (OTHER, "mps", 1000, None)], 6000)
    assert stalled_seconds(frames(raw)) == []
