import re

import click
import pytest

from fakes import paths
from fakes.driver import Task
from fakes.synthetic import JOB, OTHER, START_NS, frames, recording, visited_by
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.verdict import reasons
from gpuwitness.units import MS, format_duration, parse_duration
from gpuwitness.views import text
from gpuwitness.views.terminal import for_encoding
from tests.support.recordings import report_of


def summary(name):
    raw = recording(visited_by(OTHER), [(JOB, "compute", 150, 2850), (OTHER, "compute", 0, None)])
    return text.render(report_of(frames(raw, {OTHER: lambda _: Task(1, 0, name=name)})))


def test_summary_says_who_when_and_for_how_long():
    lines = click.unstyle(summary(b"miner")).splitlines()
    assert lines[0].startswith("CONTENDED")
    assert any(re.fullmatch(r"  other +200 +root .* 70 µs +1 +at 0.995 s +miner", line) for line in lines)
    assert "  Engines not traced: copy" in lines


def test_a_name_cannot_act_on_the_terminal():
    shown = summary("\x1b]0;x\x07\n\u202e".encode())
    assert r"\x1b]0;x\x07\n\u202e" in shown
    assert all(line.isprintable() for line in click.unstyle(shown).split("\n"))


def test_ascii_terminal():
    assert "70 us" in for_encoding(summary("größe".encode()), "ascii").encode("ascii").decode()


@pytest.mark.parametrize(
    ("typed", "ns"), [("250us", 250_000), ("10 µs", 10_000), ("1.5", 15 * 10**8), ("1h30m", 5400 * 10**9)]
)
def test_durations_are_read(typed, ns):
    assert parse_duration(typed) == ns


@pytest.mark.parametrize("typed", ["", "-1s", "1x", "nan", "1..2", "9" * 400])
def test_bad_durations_are_refused(typed):
    with pytest.raises(ValueError, match=r"duration|century"):
        parse_duration(typed)


def test_durations_are_shown():
    assert list(map(format_duration, [72_900, 999_700, 119.9e9, 7260e9])) == [
        "72.9 µs",
        "1 ms",
        "2 min 0 s",
        "2 h 1 min",
    ]


def test_every_code_is_documented():
    page = (paths.ROOT / "docs" / "verdicts.md").read_text()
    assert [
        code for code in reasons.CONTENDED | reasons.UNQUALIFIED | reasons.NOTES if f"`{code}`" not in page
    ] == []


def test_a_period_is_named_beside_the_job():
    stream = frames(recording(visited_by(OTHER), [(JOB, "compute", 150, 2850)]))
    part = build_report(Analysis.of(stream, Totals(START_NS + 2005 * MS)))
    assert "The figures cover 2.000 to" in text.render(part)
    assert "The figures cover" not in text.render(report_of(stream))


def test_roles_are_shown_only_beside_a_job():
    report = report_of(frames(recording(visited_by(OTHER), [(JOB, "compute", 150, 2850)])))
    assert "  role  " in text.render(report)
    (gpu,) = report.gpus
    report.verdict = gpu.verdict = None
    gpu.processes = [row for row in gpu.processes if row.role == "other"]
    assert "  role  " not in text.render(report) and " held " in text.render(report)
