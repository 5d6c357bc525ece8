"""Real recordings through `tools/replay.py` and `gpuwitness report`."""

import json
import subprocess
import sys

import jsonschema
import pytest
from click.testing import CliRunner

from fakes import paths, replay
from gpuwitness.cli import cli
from tests.support import recordings
from tests.support.recordings import NAMES, codes, frames, report_of, rows, truth

SCHEMA = json.loads((paths.ROOT / "docs" / "report.schema.json").read_text())
VALIDATOR = jsonschema.validators.validator_for(SCHEMA)(SCHEMA)


def report(*arguments):
    result = CliRunner().invoke(cli, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


@pytest.mark.parametrize("name", NAMES)
def test_recording_gives_its_verdict(name, tmp_path):
    replay.replay(recordings.recording(name), capture := tmp_path / "out.gpuw")
    result = json.loads(report(capture, "--json"))
    VALIDATOR.validate(result)
    assert (result["verdict"], result["evidence"]) == (recordings.verdict(name), "traced")
    assert result["gpus"][0]["lost_records"] == (1220 if name == "ring-overflow" else 0)
    assert (result["verdict"] or "GPU use").upper() in report(capture).upper()


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"ring-overflow"}))
def test_healthy_trace_raises_no_alarm(name):
    assert report_of(frames(name)).gpus[0].gaps == []


def test_published_schema_is_current():
    VALIDATOR.check_schema(SCHEMA)
    assert json.loads(report("--schema")) == SCHEMA, (
        "run: gpuwitness report --schema > docs/report.schema.json"
    )


def test_replay_tool_from_the_command_line(tmp_path):
    line = [
        sys.executable,
        paths.ROOT / "tools" / "replay.py",
        recordings.path_of("solo-30"),
        tmp_path / "out.gpuw",
    ]
    subprocess.run(line, check=True, cwd=tmp_path)
    assert "EXCLUSIVE" in report(tmp_path / "out.gpuw")


def test_replay_cannot_read_the_truth():
    assert "truth" not in recordings.recording("solo-30")


def test_hit_and_run_lists_every_visitor():
    visitors = rows(report_of(frames("hit-and-run")), "other")
    assert sorted(row.pid for row in visitors if row.in_window) == truth("hit-and-run")["visitors"]
    assert len(visitors) == 24


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("earlier-idle-holder", [("job", 832, 832), ("bystander", 818, 818)]),
        ("with-display", [("job", 695, 695), ("display", 690, 690)]),
        ("container-visited", [("job", 3, 798), ("other", None, 787)]),
        ("other-user", [("job", 815, 815), ("other", None, 0), ("unknown", 805, 805)]),
        ("attach-late", [("other", 835, 835)]),
    ],
)
def test_who_is_who(name, expected):
    assert [
        (row.role, row.pid, row.driver_pid) for row in report_of(frames(name)).gpus[0].processes
    ] == expected


@pytest.mark.parametrize(
    ("name", "rules", "expected"),
    [
        ("earlier-idle-holder", {"strict": True}, {"bystander", "copies_possible"}),
        ("earlier-idle-holder", {"strict": True, "allow": ("818",)}, set()),
        ("solo-30", {"strict": True}, set()),
        ("container-alone", {"strict": True}, {"census_incomplete"}),
        ("with-display", {"strict": True}, {"display_over_budget"}),
        ("with-display", {"display_budget_percent": 0.1}, {"display_over_budget"}),
        ("one-10us-kernel", {"allow": ("991",)}, set()),
        ("one-10us-kernel", {"allow": ("99",)}, {"other_process"}),
        ("container-visited", {"allow": ("787",)}, set()),
        ("container-visited", {"tolerate_ns": 100_000}, set()),
        ("container-visited", {"tolerate_ns": 50_000}, {"other_process"}),
        ("other-user", {"allow": ("805",)}, set()),
        ("ring-overflow", {"allow": ("765",)}, {"lost_records"}),
        ("mps", {"allow": ("855", "858"), "tolerate_ns": 10**12}, {"mps"}),
    ],
)
def test_options(name, rules, expected):
    assert codes(report_of(frames(name), **rules)) == expected


@pytest.mark.parametrize("name", ["one-10us-kernel", "other-user", "container-visited"])
def test_the_offered_excuse_works_and_is_recorded(name, tmp_path):
    replay.replay(recordings.recording(name), capture := tmp_path / "out.gpuw")
    words = json.loads(report(capture, "--json"))["reasons"][0]["remedy"].replace(".", " ").split()
    options = [each for at, word in enumerate(words) if word == "--allow" for each in words[at : at + 2]]
    excused = json.loads(report(capture, "--json", *options))
    assert excused["verdict"] == "exclusive"
    assert any("--allow" in (row["excused_by"] or "") for row in excused["gpus"][0]["processes"])
    assert "--tolerate" not in words  # these recordings have no counters to bound the neighbour's copies


def test_mps_time_is_not_split():
    (job,) = rows(report_of(frames("mps")), "job")
    assert (job.held_ns, job.busy_ns) == (None, None)


def test_demo_replays_a_real_recording_and_says_so(tmp_path):
    result = CliRunner().invoke(
        cli, ["demo", "--replay", "-o", str(tmp_path / "demo.gpuw")], catch_exceptions=False
    )
    assert "REPLAYED from a real recording" in result.output
    assert "CONTENDED" in result.output
    assert "CONTENDED" in report(tmp_path / "demo.gpuw")
