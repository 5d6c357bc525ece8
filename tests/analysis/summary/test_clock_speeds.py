"""Clocks, throttling and Xid errors, from a synthetic NVML to the report and its views."""

import click
import pytest

import gpuwitness
from fakes import paths, synthetic
from fakes.synthetic import ALONE, JOB, JOB_LISTED, OTHER, START_NS
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.summary.combine import join
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.evidence.machine import XidErrors
from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.report.bars import Timeline
from gpuwitness.units import MS, SECOND
from gpuwitness.views import html, text
from gpuwitness.views.prometheus.counters import Detail
from gpuwitness.views.prometheus.exporter import Exporter
from tests.support import recordings
from tests.support.serving import Page, play

IDLE, FULL, CAPPED = (345, 2619, 0x1), (1980, 2619, 0), (1485, 2619, 0x4)


def capped(ms):
    """Polls come at 5 ms past each tenth of a second."""
    return CAPPED if 1000 <= ms < 2500 else FULL if 200 <= ms < 2900 else IDLE


def frames(speeds=capped, xids=(), stays=ALONE, holders=(JOB_LISTED,), **recording):
    return synthetic.frames(synthetic.recording(stays, holders, **recording), speeds=speeds, xids=xids)


def gpu_of(*arguments, **options):
    return recordings.report_of(frames(*arguments, **options)).gpus[0]


def lines_of(report):
    return [line.strip() for line in click.unstyle(text.render(report)).split("\n")]


def spread(clock):
    return clock.low, clock.median, clock.high


def test_a_throttled_job_is_still_exclusive_and_the_summary_says_what_happened():
    report = recordings.report_of(frames(xids=[(2700, 31)]))
    (gpu,) = report.gpus
    assert (report.verdict, report.reasons) == ("exclusive", [])
    assert (gpu.throttled_ns, gpu.throttled_by) == (1500 * MS, {"power_cap": 1500 * MS})
    assert (spread(gpu.sm_clock_mhz), spread(gpu.memory_clock_mhz)) == ((1485, 1485, 1980), (2619,) * 3)
    said = {
        "Throttled for 1.5 s by the power cap: the SM clock fell from 1,980 to 1,485 MHz",
        "Xid errors: 31 (memory page fault) at 2.7 s",
    }
    assert said <= set(lines_of(report))
    assert said <= set(map(str.strip, (paths.ROOT / "docs" / "run.md").read_text().split("\n")))
    page = html.render(report, [Timeline([], [])]).decode()
    assert all(line in page.partition("The whole report as text")[0] for line in said)


def test_a_job_that_was_not_throttled_has_zero_and_no_line():
    report = recordings.report_of(frames(lambda _: FULL))
    (gpu,) = report.gpus
    assert (gpu.throttled_ns, gpu.throttled_by, gpu.xid_errors) == (0, {}, [])
    assert not [line for line in lines_of(report) if line.startswith(("Throttled", "Xid"))]


@pytest.mark.parametrize(
    ("reasons", "names"),
    [
        (0x1, []),
        (0x1 | 0x4, []),
        (0x2 | 0x100, []),
        (0x8, ["hw_slowdown"]),
        (0x10, ["sync_boost"]),
        (0x4 | 0x20, ["power_cap", "thermal"]),
        (0x8 | 0x40, ["hw_thermal"]),
        (0x8 | 0x80, ["hw_power_brake"]),
    ],
)
def test_which_reasons_are_throttling(reasons, names):
    report = recordings.report_of(frames(lambda _: (1200, 2619, reasons)))
    (gpu,) = report.gpus
    assert list(gpu.throttled_by) == names
    assert gpu.throttled_ns == (gpu.window.end_ns - gpu.window.start_ns if names else 0)
    assert any(line.endswith("the SM clock stayed at 1,200 MHz") for line in lines_of(report)) == bool(names)


def test_a_gpu_without_load_is_idle_even_if_it_names_the_power_cap():
    gpu = gpu_of(lambda ms: FULL if ms < 1200 else (210, 405, 0x4), stays=[(JOB, 100, 1000)])
    assert (gpu.throttled_ns, spread(gpu.sm_clock_mhz), gpu.sm_clock_mhz.idle) == (0, (1980,) * 3, False)


def test_an_idle_gpu_has_its_idle_clocks():
    gpu = gpu_of(lambda _: IDLE, stays=[], holders=[], job=())
    assert (gpu.throttled_ns, spread(gpu.sm_clock_mhz), gpu.sm_clock_mhz.idle) == (0, (345,) * 3, True)


def test_what_came_before_the_window_is_not_the_jobs():
    gpu = gpu_of(
        lambda ms: CAPPED if ms < 1000 else FULL,
        xids=[(500, 13)],
        stays=[(OTHER, 100, 900), (JOB, 1600, 2800)],
        holders=[(OTHER, "compute", 50, 1000), (JOB, "compute", 1500, 2850)],
    )
    assert (gpu.throttled_ns, gpu.sm_clock_mhz.low, gpu.xid_errors) == (0, 1980, [])


def test_the_error_that_ends_a_job_counts_though_it_comes_after_the_window():
    gpu = gpu_of(xids=[(2900, 43), (2900, 43), (2950, 79)])
    assert [(error.xid, error.count) for error in gpu.xid_errors] == [(43, 2), (79, 1)]


def test_a_period_cuts_the_window():
    analysis = Analysis.of(frames(xids=[(500, 13)]), Totals(START_NS + 2005 * MS))
    (gpu,) = build_report(analysis).gpus
    assert (gpu.throttled_ns, gpu.xid_errors) == (500 * MS, [])


def test_a_refused_reading_is_unknown_and_leaves_the_others():
    gpu = gpu_of(lambda _: (1980, None, None), xids=None)
    assert gpu.sm_clock_mhz.median == 1980
    assert gpu.memory_clock_mhz is gpu.throttled_ns is gpu.throttled_by is gpu.xid_errors is None
    assert recordings.report_of(frames(lambda _: (None, None, 0x4))).gpus[0].throttled_ns > 2 * SECOND


@pytest.mark.parametrize(("speeds", "xids"), [(FULL, []), (CAPPED, [(100, 48), (200, 48)])])
def test_readings_that_stop_keep_what_they_found_but_do_not_show_that_there_was_nothing(speeds, xids):
    stream = frames(lambda _: speeds, xids)
    late = recordings.without([f for f in stream if f.t_ns > START_NS + SECOND], ClockSpeeds | XidErrors)
    (gpu,) = recordings.report_of([f for f in stream if f.t_ns <= START_NS + SECOND] + late).gpus
    if xids:
        assert gpu.throttled_ns > 0 and gpu.xid_errors[0].xid == 48
    else:
        assert gpu.throttled_ns is gpu.xid_errors is None


def test_a_capture_from_before_clocks_were_recorded_has_none():
    (gpu,) = gpuwitness.load(paths.DATA / "compatibility" / "alone.gpuw").gpus
    assert gpu.sm_clock_mhz is gpu.memory_clock_mhz is gpu.throttled_ns is gpu.xid_errors is None


def test_periods_join_to_the_whole():
    stream, cut_ns = frames(xids=[(500, 13), (1200, 31), (2000, 13)], job=()), START_NS + 1205 * MS
    whole, *parts = (
        build_report(Analysis.of(stream, t)) for t in (Totals(), Totals(0, cut_ns), Totals(cut_ns))
    )
    for name in ("sm_clock_mhz", "memory_clock_mhz", "throttled_ns", "throttled_by", "xid_errors"):
        assert getattr(join(parts).gpus[0], name) == getattr(whole.gpus[0], name) is not None
    assert [(error.xid, error.count) for error in whole.gpus[0].xid_errors] == [(13, 2), (31, 1)]


def test_a_part_without_readings_makes_nothing_found_unknown():
    quiet, old = (recordings.report_of(frames(*how, job=())) for how in ((lambda _: FULL,), (None, None)))
    assert (quiet.gpus[0].throttled_ns, quiet.gpus[0].xid_errors) == (0, [])
    (gpu,) = join([old, quiet]).gpus
    assert gpu.throttled_ns is gpu.xid_errors is None and gpu.sm_clock_mhz.median == 1980


def test_a_monitors_intervals_add_up_and_so_do_the_metrics():
    stream = frames(xids=[(500, 13), (1000, 13), (2000, 31)])
    gpus = [snapshot.gpus[0] for snapshot in snapshots_of(iter(stream), Snapshotter(200 * MS))]
    assert sum(gpu.throttled_ns or 0 for gpu in gpus) == 1500 * MS
    assert [error.xid for gpu in gpus for error in gpu.xid_errors or ()] == [13, 13, 31]
    list(play(stream, exporter := Exporter(Detail(), is_replay=True)))
    page = Page(exporter.scrape())
    assert page.sum("gpu_throttled_seconds_total") == 1.5
    assert page.sum("gpu_throttle_reason_seconds_total", reason="power_cap") == 1.5
    assert (page.sum("gpu_xid_errors_total"), page.sum("gpu_last_xid")) == (3, 31)
    assert page.sum("gpu_memory_clock_hertz") == 2619e6


def test_no_metric_stands_for_what_was_not_read():
    list(play(frames(None, None), exporter := Exporter(Detail(), is_replay=True)))
    names = {sample.name for sample in Page(exporter.scrape()).samples}
    assert names and not [name for name in names if "throttl" in name or "xid" in name or "hertz" in name]
