import re

import click
import pytest

from fakes.driver import Task
from fakes.synthetic import JOB, OTHER, frames, recording, visited_by
from gpuwitness.units import format_duration, parse_duration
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
