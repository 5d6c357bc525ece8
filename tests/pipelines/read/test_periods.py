"""`--from` and `--to`."""

import time
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import gpuwitness
from fakes import replay
from fakes.cluster import START_NS, WALL_NS, Crowd
from gpuwitness.cli import cli
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import HostClock
from gpuwitness.pipelines.read.parts import analyse_part
from gpuwitness.pipelines.read.period import Extent, in_words, parse_moment, place
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import SECOND
from tests.support import recordings

CROWD = Crowd(150, lifetime_s=20)
LOCAL = datetime.fromtimestamp(WALL_NS // SECOND + 100)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return CROWD.write(tmp_path_factory.mktemp("periods") / "crowd.gpuw")


@pytest.mark.parametrize(
    "start",
    [
        *("100", "+1m40s", "-50s", "14:01:40Z", "16:01:40.0+02:00", "2026-03-01T14:01:40Z"),
        *(
            "14:01:40 UTC",
            "2:01:40pm GMT",
            "2026-03-01 14:01:40 +0000",
            "20260301T140140Z",
            "19:31:40 UTC+5:30",
        ),
        *("14:01:40,0z", "100,0s", str(WALL_NS + 100 * SECOND), f"@{WALL_NS // SECOND + 100}"),
        *(f"{LOCAL:%I:%M:%S %p}", f"{LOCAL.astimezone():%F %T %z}"),
        *(f"{LOCAL:%H:%M:%S}", str(LOCAL), LOCAL, LOCAL.astimezone(timezone.utc)),
    ],
)
def test_every_spelling_gives_the_same_period(capture, start):
    report = gpuwitness.load(capture, start=start, end="110s")
    assert (report.start_ns, report.end_ns, report.reasons) == (
        WALL_NS + 100 * SECOND,
        WALL_NS + 110 * SECOND,
        [],
    )
    rows = {row.pid: row for row in report.gpus[0].processes if row.busy_ns}
    assert list(rows) == [1000, 1001, CROWD.pid(0, 2, second=100)]
    assert rows[1000].name == "python" and rows[1000].busy_ns == pytest.approx(5 * SECOND, rel=0.01)


def test_it_seeks(capture):
    with CaptureReader(capture) as reader:
        stream = analyse_part(reader, parse_moment("110s"), parse_moment("120s")).parts[0].coverage_log
    assert stream.start_ns > START_NS + 60 * SECOND and stream.end_ns < START_NS + 130 * SECOND


def test_with_an_outline_the_evidence_is_read_once(capture):
    stream = CROWD.frames()
    once = SimpleNamespace(frames=lambda: stream)
    with CaptureReader(capture) as outline:
        (analysis,) = analyse_part(once, parse_moment("-10s"), None, outline).parts
    (totals,) = analysis.totals.gpus.values()
    assert totals.traced_ns == pytest.approx(10 * SECOND, abs=1000)


def test_a_verdict_stands_whatever_the_period(tmp_path):
    replay.replay(recordings.recording("one-10us-kernel"), path := tmp_path / "run.gpuw")
    whole, start = gpuwitness.load(path), gpuwitness.load(path, end="0.5s")
    assert whole.verdict == start.verdict == "contended"
    assert start.end_ns - start.job.start_ns == SECOND // 2
    assert start.gpus[0].job.busy_ns < whole.gpus[0].job.busy_ns / 10


def test_a_clock_time_is_found_after_a_suspend(tmp_path):
    def slept(record):
        if isinstance(record, HostClock) and record.t_ns > START_NS + 10 * SECOND:
            return HostClock(record.t_ns, record.wall_ns + 3600 * SECOND, record.boot_ns + 3600 * SECOND)
        return record

    writer = CaptureWriter(path := tmp_path / "laptop.gpuw")
    for frame in Crowd(40).frames():
        writer.feed(replace(frame, records=list(map(slept, frame.records))))
    writer.close()
    report = gpuwitness.load(path, start="15:00:20Z", end="15:00:30Z")
    assert (report.start_ns, report.end_ns) == (WALL_NS + 3620 * SECOND, WALL_NS + 3630 * SECOND)


def test_a_time_of_day_may_be_past_midnight():
    evening_ns = WALL_NS + 9 * 3600 * SECOND
    night = Extent(evening_ns, evening_ns + 8 * 3600 * SECOND, evening_ns)
    assert place(parse_moment("02:00Z"), None, night)[0] == evening_ns + 3 * 3600 * SECOND


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [("20s", "10s", "empty"), ("1h", None, "lies outside"), (None, "2020-01-01", "lies outside")],
)
def test_a_period_without_evidence_is_an_error(capture, start, end, words):
    with pytest.raises(GpuwitnessError, match=words):
        gpuwitness.load(capture, start=start, end=end)


@pytest.mark.parametrize(
    "text",
    ["", "noon", "25:00", "--5s", "2026-02-30", "0001-01-01", "14:30+99:00", "13:00pm", "9:00 XST", "1,000s"],
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a time such as"):
        parse_moment(text)


@pytest.fixture
def new_york(monkeypatch):
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


SECOND_0130_NS = int(datetime(2026, 11, 1, 6, 30, tzinfo=timezone.utc).timestamp()) * SECOND
"""In New York it was 01:30 an hour before, too."""


@pytest.mark.parametrize("start", ["01:30", "1:30am", "2026-11-01T01:30", "2026-11-01 01:30:00 EST"])
def test_a_time_in_the_repeated_hour_is_the_one_in_the_capture(tmp_path, monkeypatch, new_york, start):
    monkeypatch.setattr("fakes.cluster.WALL_NS", SECOND_0130_NS - 5 * SECOND)
    report = gpuwitness.load(Crowd(10).write(tmp_path / "a.gpuw"), start=start, end="01:30:03")
    assert (report.start_ns, report.end_ns) == (SECOND_0130_NS, SECOND_0130_NS + 3 * SECOND)


def test_a_date_that_the_input_has_twice_needs_its_zone(new_york):
    night = Extent(SECOND_0130_NS - 7200 * SECOND, SECOND_0130_NS + 7200 * SECOND, 0)
    with pytest.raises(GpuwitnessError, match=r"came twice.*EDT or EST"):
        place(parse_moment("2026-11-01T01:30"), None, night)
    both = place(parse_moment("01:30 EDT"), parse_moment("01:30 EST"), night)
    assert both == (SECOND_0130_NS - 3600 * SECOND, SECOND_0130_NS)


@pytest.mark.parametrize("zone", ["UTC0", "EST5EDT,M3.2.0,M11.1.0", "<+0530>-5:30", "<-03>3", "WITA-8"])
def test_the_times_that_we_print_are_accepted(new_york, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    period = SECOND_0130_NS - 3000 * SECOND, SECOND_0130_NS
    start, end = map(parse_moment, in_words(*period).split(" to "))
    assert place(start, end, Extent(period[0] - SECOND, period[1] + SECOND, 0)) == period


def test_a_period_that_is_covered_in_part_says_so(capture):
    (note,) = gpuwitness.load(capture, start="13:59Z", end="14:00:10Z").notes
    assert note.code == "period_not_covered" and "lacks 60 s" in note.message
    assert not gpuwitness.load(capture, start="14:00Z", end="14:00:10Z").notes


def test_a_plus_in_the_end_counts_from_the_start_of_the_period(capture):
    report = gpuwitness.load(capture, start="14:01Z", end="+10s")
    assert (report.start_ns, report.end_ns) == (WALL_NS + 60 * SECOND, WALL_NS + 70 * SECOND)


def test_a_day_ends_at_24():
    midnight_ns, day_ns = WALL_NS - 14 * 3600 * SECOND, 86400 * SECOND
    days = Extent(midnight_ns, midnight_ns + 2 * day_ns, 0)
    for end in ("24:00Z", "2026-03-01T24:00Z"):
        assert place(parse_moment("00:00Z"), parse_moment(end), days) == (midnight_ns, midnight_ns + day_ns)


def test_a_dotted_clock_time_is_not_taken_for_seconds():
    with pytest.raises(ValueError, match=r"write 14:01 or 14\.01s"):
        parse_moment("14.01")


def test_report_takes_a_period(capture):
    result = CliRunner().invoke(cli, ["report", str(capture), "--from", "-20s", "--to", "-5s"])
    assert result.output.startswith("GPU use over 15 s")
