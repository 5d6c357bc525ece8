"""From frames to snapshots and events."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from fakes.cluster import Crowd
from gpuwitness.analysis.identity.by_count import match
from gpuwitness.evidence.coverage import SourceFailed
from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.evidence.stream import OBSERVER
from gpuwitness.pipelines.monitor.events import events_of
from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import MS, SECOND
from gpuwitness.views import loads
from tests.support import recordings


def snapshots(frames, interval_ns=SECOND, gpus=()):
    return list(snapshots_of(frames, Snapshotter(interval_ns, gpus)))


def events(name):
    snapshotter, found = Snapshotter(200 * MS), []
    snapshotter.analysis.listeners.append(lambda step: found.extend(events_of(step, snapshotter.analysis)))
    list(snapshots_of(recordings.frames(name), snapshotter))
    return found


@pytest.mark.parametrize("interval_ns", [200 * MS, SECOND, 6 * SECOND])
def test_intervals_follow_each_other_and_add_up_to_the_truth(interval_ns):
    stream = snapshots(recordings.frames("three-way"), interval_ns)
    assert all(abs(later.start_ns - earlier.end_ns) < MS for earlier, later in pairwise(stream))
    middle = stream[len(stream) // 2 - 1]
    assert middle.end_ns - middle.start_ns == pytest.approx(interval_ns, rel=0.05)
    assert all(each.verdict is None and not each.reasons for each in stream)
    for truth in recordings.truth("three-way")["processes"]:
        rows = [row for each in stream for row in each.gpus[0].processes if row.pid == truth["pid"]]
        assert rows[-1].total_busy_ns == sum(row.busy_ns for row in rows)
        assert rows[-1].total_busy_ns == pytest.approx(truth["busy_ns"], abs=40 * MS)


def test_a_load_is_the_share_of_one_interval():
    gpu = snapshots(recordings.frames("three-way"))[3].gpus[0]
    assert {row.pid: row.load_percent for row in gpu.processes} == pytest.approx(
        {978: 65, 979: 10, 980: 20}, abs=1
    )
    assert all(row.load_low_percent <= row.load_percent <= row.load_high_percent for row in gpu.processes)
    assert next(row for row in gpu.processes if row.pid == 979).switches_per_second == pytest.approx(
        100, abs=2
    )
    whole = sum(row.load_percent for row in gpu.processes) + gpu.switching_percent
    assert whole == pytest.approx(gpu.load_percent, abs=0.5)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("other-user", "(other users' processes)"),
        ("container-visited", "(outside this PID namespace, or unmatched)"),
        ("ring-overflow", "(whoever ran while we could not see)"),
        ("three-way", "(switching overhead)"),
    ],
)
def test_time_without_a_named_process_has_a_row(name, label):
    rows = (row for each in snapshots(recordings.frames(name)) for row in loads.rows_of(each.gpus[0]))
    assert any(row.command == label and row.load_percent > 0 for row in rows)


def test_lost_records_are_counted_once():
    frames = recordings.frames("ring-overflow")
    counts = [each.gpus[0].lost_records for each in snapshots(frames)]
    assert counts[0] == 0
    assert sum(filter(None, counts)) == recordings.report_of(frames).gpus[0].lost_records


def test_after_its_source_fails_a_gpu_is_unknown_and_not_idle():
    def broken():
        for frame in Crowd(20).frames():
            if frame.source == OBSERVER:
                failure = [SourceFailed("synthetic", "died")] * (frame.sequence == 5)
                yield replace(frame, records=frame.records + failure)
            elif frame.sequence <= 5:
                yield frame

    last = snapshots(broken())[-2]
    (gpu,) = last.gpus
    assert (gpu.evidence, gpu.load_percent, gpu.power_watts) == ("none", None, None)
    assert [row.load_percent for row in gpu.processes] == [None] * 3
    assert "source_failed" in recordings.codes(last)


def test_each_gpu_keeps_to_its_own_samples():
    def shifted(record):
        if not (isinstance(record, LoadSamples) and record.gpu.startswith("GPU-00000001")):
            return record
        return replace(record, device=[(a - 70 * MS, b - 70 * MS, load) for a, b, load in record.device])

    crowd = Crowd(12, gpus=2)
    stream = snapshots(replace(frame, records=list(map(shifted, frame.records))) for frame in crowd.frames())
    first, second = stream[5].gpus
    assert (first.end_ns - second.end_ns) % (200 * MS) == 70 * MS
    for gpu in first, second:
        assert gpu.end_ns - gpu.start_ns == SECOND
        assert [row.load_percent for row in gpu.processes] == pytest.approx([50, 33.3, 16.7], abs=1)


def test_gpus_can_be_chosen():
    assert [gpu.index for gpu in snapshots(Crowd(3, gpus=3).frames(), gpus=["2"])[0].gpus] == [2]


def test_processes_that_have_gone_are_forgotten():
    snapshotter = Snapshotter(SECOND)
    stream = list(snapshots_of(Crowd(90, lifetime_s=1).frames(), snapshotter))
    (device,) = snapshotter.analysis.devices.values()
    assert len({row.pid for each in stream for row in each.gpus[0].processes}) == 92
    assert (
        max(
            len(device.process_list.lifetimes),
            len(device.traced.spans),
            len(snapshotter.analysis.process_table.exits_ns),
        )
        < 30
    )


def test_in_a_container_a_process_keeps_its_name_through_a_long_pause():
    snapshotter, stream = Snapshotter(SECOND), []
    for frame in recordings.frames("container-visited"):
        snapshotter.feed(frame)
        stream += snapshotter.take()
        if stream:  # as if every stay so far were long ago
            snapshotter.analysis.forget(
                frame.t_ns, lambda gpu: match(gpu, snapshotter.analysis.process_table).groups
            )
    rows = [row for each in stream for row in each.gpus[0].processes if (row.load_percent or 0) > 10]
    assert len(rows) >= 2 and {row.pid for row in rows} == {3}


def test_events_are_every_switch_once_and_in_order():
    found = events("three-way")
    report = recordings.report_of(recordings.frames("three-way"))
    for row in report.gpus[0].processes:
        assert sum(event.kind == "start" and event.pid == row.pid for event in found) == row.stays
    assert [event.kind for event in found] == ["start", "end"] * (len(found) // 2)
    assert all(later.t_ns >= earlier.t_ns - 50_000 for earlier, later in pairwise(found))


def test_events_say_where_switches_are_missing():
    assert "gap" in {event.kind for event in events("ring-overflow")}
