"""Options and kinds of file that have to work together. The histories are synthetic."""

import json

import pytest
from click.testing import CliRunner

from fakes import live
from fakes.cluster import Crowd
from gpuwitness.analysis.summary.bars import Lanes
from gpuwitness.cli import cli
from gpuwitness.cli.demo import RECORDING
from gpuwitness.pipelines.read.period import parse_moment
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.storage.history.segments import segments_in
from tests.support.histories import write


def gpuwitness(*arguments, **options):
    return CliRunner().invoke(cli, list(map(str, arguments)), **options)


@pytest.fixture
def history(tmp_path):
    """Two stretches, with a hole from 19 to 39 s."""
    write(folder := tmp_path / "history", Crowd(50, gpus=2, seats=3, lifetime_s=7).frames())
    segments_in(folder)[1].path.unlink()
    return folder


@pytest.mark.parametrize("start", [None, "10s", "-5s"])
def test_the_lanes_of_a_history_add_up_to_its_rows(history, start):
    lanes = Lanes()
    report = report_of([history], start=start and parse_moment(start), lanes=lanes)
    assert len(report.gpus) == 2
    for gpu, timeline in zip(report.gpus, lanes.timelines, strict=True):
        held = [lane for lane in timeline.lanes if lane.kind == "held"]
        for row in gpu.processes:
            drawn_ns = sum(lane.bars.held_ns.sum() for lane in held if lane.process is row)
            assert drawn_ns == (row.held_ns or 0)
        assert timeline.lanes


def test_a_page_of_a_history_and_a_capture_shows_the_hole(history, tmp_path):
    result = gpuwitness("report", history, RECORDING, "--html", page := tmp_path / "page.html")
    assert result.exit_code == 0 and '"not_recorded"' in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("words", [("top", "--replay"), ("serve", "--replay")])
def test_who_reads_one_capture_names_one_of_a_history(history, words):
    assert str(segments_in(history)[-1].path) in str(gpuwitness(*words, history).exception)


def test_each_output_of_a_rank_has_its_own_name(tmp_path):
    outputs = ["-o", "{rank}.gpuw", "--json", "{rank}.json", "--html", "{rank}.html"]
    environment = live.environment(tmp_path, RANK="3")
    live.gpuwitness(tmp_path, "run", *outputs, "--", *live.job(0.1), env=environment, cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("3.*")} == {"3.gpuw", "3.json", "3.html"}
    assert json.loads((tmp_path / "3.json").read_text())["job"]["status"] == 0


@pytest.mark.parametrize("option", ["-o", "--json", "--html"])
def test_a_dash_does_not_become_a_file(option):
    result = gpuwitness("run", option, "-", "--", "true")
    assert result.exit_code == 2 and "not stdout" in result.output
