"""Verdicts on regions, and the match of an old context in a PID namespace. All on synthetic recordings."""

import pytest
from msgspec.structs import replace

from fakes import synthetic
from fakes.synthetic import ALONE, JOB, JOB_LISTED, OTHER, START_NS, THERE_ALL_ALONG, visited_by
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.job import Job, Regions
from gpuwitness.evidence.other_engines import DeviceCounters
from gpuwitness.evidence.processes import Census
from gpuwitness.units import MS
from tests.support import recordings

VISITOR = (OTHER, "compute", 900, 1100)


def with_records(frames, *records):
    """They come with the job's start."""
    has_job = [any(isinstance(record, Job) for record in frame.records) for frame in frames]
    return [
        replace(f, records=[*f.records, *records]) if has else f
        for f, has in zip(frames, has_job, strict=True)
    ]


def marked(frames, *periods_ms):
    rows = [("step", START_NS + int(start * MS), START_NS + int(end * MS)) for start, end in periods_ms]
    return with_records(frames, Regions(rows))


def judged(frames, *periods_ms, **rules):
    return recordings.report_of(marked(frames, *periods_ms), **rules).regions


def frames_of(stays, *holders, **options):
    return synthetic.frames(synthetic.recording(stays, holders, **options))


def test_only_the_regions_with_the_visit_are_contended_and_they_say_who_took_how_much():
    frames = frames_of(visited_by(OTHER, length_ms=5), JOB_LISTED, VISITOR)
    outer, before, hit, after = judged(frames, (2000, 2100), (990, 1010), (400, 500), (300, 2500))
    assert [each.verdict for each in (outer, before, hit, after)] == ["contended", "exclusive"] * 2
    assert (hit.others_ns, [(each.pid, each.held_ns) for each in hit.others]) == (5 * MS, [(OTHER, 5 * MS)])
    assert (hit.codes[0], after.codes, after.others_ns) == ("other_process", (), 0)
    assert judged(frames, (990, 1010), allow=(str(OTHER),))[0].verdict == "exclusive"


def test_a_stay_that_began_before_the_region_leaves_it_in_doubt():
    (region,) = judged(frames_of(visited_by(OTHER, length_ms=5), JOB_LISTED, VISITOR), (1002, 1020))
    assert region.verdict == "unqualified" and "resident_unproven" in region.codes


def test_an_intruder_may_copy_between_its_stays():
    tasks = {OTHER: lambda ms: synthetic.Task(1, START_NS - 10**9, turns=int(ms))}
    frames = synthetic.frames(synthetic.recording(visited_by(OTHER), [JOB_LISTED, THERE_ALL_ALONG]), tasks)

    def copying(reading):
        is_then = 2000 * MS < reading.end_ns - START_NS < 2100 * MS
        return replace(reading, **{reading.__struct_fields__[3]: 500 << 20}) if is_then else reading

    quiet, loud = judged(recordings.changed(frames, DeviceCounters, copying), (1500, 1600), (2000, 2100))
    assert (quiet.verdict, loud.verdict, loud.codes) == ("exclusive", "unqualified", ("copies_possible",))
    (uncounted,) = judged(recordings.without(frames, DeviceCounters), (1500, 1600))
    assert uncounted.codes == ("copies_possible",)


def test_a_gap_holds_for_every_region_and_hides_what_others_took():
    gap = Gap(None, "lost_records", START_NS + 900 * MS, START_NS + 950 * MS)
    (region,) = judged(with_records(frames_of(ALONE, JOB_LISTED), gap), (2000, 2100))
    assert (region.verdict, region.codes, region.others_ns) == ("unqualified", ("lost_records",), None)


def test_a_region_outside_the_window_is_unqualified():
    assert judged(frames_of(ALONE, JOB_LISTED), (20, 100))[0].codes == ("no_gpu_work",)


def test_a_display_has_its_budget_in_each_region():
    frames = frames_of(visited_by(OTHER, length_ms=5), JOB_LISTED, (OTHER, "graphics", 0, None))
    long, short = judged(frames, (500, 1500), (995, 1015))
    assert (long.verdict, short.codes) == ("exclusive", ("display_over_budget",))


@pytest.mark.parametrize("name", recordings.NAMES)
def test_a_region_around_the_whole_of_a_real_run_is_no_better_than_the_run(name):
    frames = recordings.frames(name)
    report = recordings.report_of(frames)
    if report.job:
        (job,) = (record for frame in frames for record in frame.records if isinstance(record, Job))
        whole = Regions([("all", job.t_ns, job.t_ns + report.job.end_ns - report.job.start_ns)])
        verdict = recordings.report_of(with_records(frames, whole)).regions[0].verdict
        assert verdict == report.verdict or verdict == "unqualified"


CHECK = 101
HOST_JOB, HOST_CHECK = 7000, 7001
RETURN = [(HOST_CHECK, 300, 500), (HOST_JOB, 1200, None)]


def in_namespace(stays, census=lambda record: record):
    """The job begins after the check."""
    holders = [(JOB, "compute", 0, None), (CHECK, "compute", 250, 550)]
    recording = synthetic.recording(stays, holders, job=(JOB, CHECK), host=False)
    frames = recordings.changed(synthetic.frames(recording), Census, census)
    return recordings.report_of(
        recordings.changed(frames, Job, lambda j: replace(j, t_ns=START_NS + 1000 * MS))
    )


def test_an_old_context_in_a_namespace_is_identified_once_it_has_been_evicted():
    report = in_namespace(RETURN)
    assert report.verdict == "exclusive", report.reasons
    assert (JOB, HOST_JOB) in [(row.pid, row.driver_pid) for row in recordings.rows(report, "job")]


def test_it_is_not_identified_beside_a_second_pid():
    assert in_namespace([RETURN[0], (HOST_JOB, 1200, 1500), (8000, 1500.1, None)]).verdict != "exclusive"


def test_it_is_not_identified_while_the_memory_shows_a_holder_outside():
    report = in_namespace(RETURN, lambda census: replace(census, used_bytes=(4 << 30,)))
    assert "identity_unproven" in recordings.codes(report)
