"""`--from` and `--to`."""

from datetime import datetime, timezone
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import gpuwitness
from gpuwitness.capture.reader import CaptureReader
from gpuwitness.capture.writer import CaptureWriter
from gpuwitness.cli import cli
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import HostClock
from gpuwitness.pipelines.read.parts import analyse_part
from gpuwitness.pipelines.read.period import parse_moment
from gpuwitness.units import SECOND
from tests import recordings
from tools import replay
from tools.crowd import START_NS, WALL_NS, Crowd

CROWD = Crowd(150, lifetime_s=20)
LOCAL = datetime.fromtimestamp(WALL_NS // SECOND + 100)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return CROWD.write(tmp_path_factory.mktemp("periods") / "crowd.gpuw")


@pytest.mark.parametrize(
    "start",
    [
        *("100", "+1m40s", "-50s", "14:01:40Z", "16:01:40.0+02:00", "2026-03-01T14:01:40Z"),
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
        stream = analyse_part(reader, parse_moment("110s"), parse_moment("120s")).parts[0].continuity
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


@pytest.mark.parametrize("text", ["", "noon", "25:00", "--5s", "2026-02-30", "0001-01-01", "14:30+99:00"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a time such as"):
        parse_moment(text)


def test_report_takes_a_period(capture):
    result = CliRunner().invoke(cli, ["report", str(capture), "--from", "-20s", "--to", "-5s"])
    assert result.output.startswith("GPU use over 15 s")
