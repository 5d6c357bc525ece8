"""`--html`, in real Chromium."""

import json
import os
import re

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from benchmarks import _long_captures
from fakes import live, synthetic
from fakes.synthetic import JOB, OTHER
from gpuwitness.analysis.summary import bars
from gpuwitness.cli.report import command
from gpuwitness.evidence.processes import Process
from gpuwitness.views.html import plot
from tests.support import browser, recordings
from tests.support.reports import printed, sample
from tests.support.timelines import captured

HOSTILE = "</script><img src=x>\u202e"
INK = """(canvas, row) => {
    const pixels = canvas.getContext("2d").getImageData(0, 30 * row + 12, canvas.width, 1).data;
    return [...Array(canvas.width).keys()].filter((x) => pixels[4 * x] > pixels[4 * x + 2] + 100);
}"""
MARKS, JOB_ROW, VISITOR_ROW = 1, 2, 3


def ink(page, row):
    """The columns of a row that have an intruder's colour."""
    browser.drawn(page)
    return page.locator("canvas").evaluate(INK, row)


def point_at(page, x, row):
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + x, box["y"] + 30 * row + 15)


def drag(page, by, button="left"):
    point_at(page, 400, JOB_ROW)
    page.mouse.down(button=button)
    point_at(page, 400 + by, JOB_ROW)
    page.mouse.up(button=button)


def wheel(page, notches):
    page.keyboard.down("Control")
    for _ in range(abs(notches)):
        page.mouse.wheel(0, -100 if notches > 0 else 100)
    page.keyboard.up("Control")


@pytest.fixture(scope="module")
def chromium():
    if not browser.EXECUTABLE:
        stop = pytest.fail if os.environ.get("GPUWITNESS_REQUIRE_TOOLS") else pytest.skip
        stop("there is no chromium on the PATH; .ci/chromium installs it")
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def tab(chromium):
    """A new one takes longer than most tests."""
    return browser.new_tab(chromium)


@pytest.fixture
def show(tab, tmp_path):
    def show(*arguments, color_scheme="light"):
        if arguments:
            printed(*arguments, "--html", tmp_path / "page.html")
        tab.emulate_media(color_scheme=color_scheme)
        return browser.visit(tab, tmp_path / "page.html")

    tab.troubles.clear()
    yield show
    assert not tab.troubles


@pytest.fixture(scope="module")
def visited(tmp_path_factory):
    """Synthetic: one stay of 10 µs, by a process with a hostile name."""
    stays = synthetic.visited_by(OTHER, length_ms=0.01)
    holders = [(JOB, "compute", 200, 2800), (OTHER, "compute", 0, None)]

    def named(record):
        return replace(record, name=HOSTILE) if isinstance(record, Process) else record

    frames = synthetic.frames(synthetic.recording(stays, holders))
    frames = [replace(frame, records=list(map(named, frame.records))) for frame in frames]
    return captured(tmp_path_factory.mktemp("visited") / "a.gpuw", frames)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_brief_intrusion_is_marked_and_one_click_away(show, visited, scheme):
    page = show(visited, color_scheme=scheme)
    assert "CONTENDED" in page.inner_text("h1")
    assert len(ink(page, MARKS)) > 5
    assert 1 <= len(ink(page, VISITOR_ROW)) <= 2
    page.click("text=Next intrusion")
    assert re.fullmatch(r"1 of 1\..* held for 10 µs at .* s\. 2027-\S+Z", page.inner_text(".status"))
    width = len(ink(page, VISITOR_ROW))
    page.keyboard.press("+")
    assert len(ink(page, VISITOR_ROW)) == pytest.approx(2 * width, abs=4)
    assert width > 15


def test_the_wheel_zooms_about_the_pointer_and_dragging_moves(show, visited):
    x = ink(page := show(visited), VISITOR_ROW)[0]
    drag(page, 100)
    page.mouse.wheel(0, -100)
    assert ink(page, VISITOR_ROW)[0] == x, "all of it is in view, and the wheel alone is the page's"
    point_at(page, x - 20, JOB_ROW)
    wheel(page, 2)
    assert ink(page, VISITOR_ROW)[0] == pytest.approx(x + 60, abs=5)
    x = ink(page, VISITOR_ROW)[0]
    drag(page, -150)
    point_at(page, 600, JOB_ROW)
    drag(page, 50, button="right")
    assert ink(page, VISITOR_ROW)[0] == pytest.approx(x - 150, abs=1)
    page.keyboard.press("ArrowLeft")
    quarter = page.locator("canvas").bounding_box()["width"] / 4
    assert ink(page, VISITOR_ROW)[0] == pytest.approx(x - 150 + quarter, abs=2)


def test_one_brief_stay_is_found_among_more_than_a_page_can_hold(show, tmp_path, monkeypatch):
    monkeypatch.setattr(bars.Lanes.__init__, "__defaults__", (1000,))
    _long_captures.switching(tmp_path / "long.gpuw", 0.01)
    page = show(tmp_path / "long.gpuw")
    row = 2 + int(page.get_attribute("[data-row]:has-text('visitor')", "data-row"))
    page.locator("canvas").scroll_into_view_if_needed()
    (x,) = ink(page, row)
    point_at(page, x + 3, row)
    assert "visitor (pid 77777): held for 10 µs" in page.inner_text(".status")
    page.mouse.down()
    page.mouse.up()
    assert len(ink(page, row)) > 15
    wheel(page, -3)
    assert 2 <= len(ink(page, row)) <= 5
    page.keyboard.press("0")
    assert ink(page, row) == [x]


def test_a_crowd_is_joined_but_none_of_it_is_dropped(show, tmp_path, monkeypatch):
    def data():
        printed(tmp_path / "crowd.gpuw", "--html", page := tmp_path / "page.html")
        return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1])

    def totals(data):
        length, away, stays = (
            sum(sum(lane[key]) for lane in data["lanes"]) for key in ("lengths", "away", "stays")
        )
        return length - away, stays

    _long_captures.crowded(tmp_path / "crowd.gpuw", 0.02)
    whole = data()
    for limit in ("_MOST_LANES_IN_A_ROW", "_MOST_BARS_OF_THE_REST", "_MOST_GAPS"):
        monkeypatch.setattr(plot, limit, 4)
    joined = data()
    assert len(joined["lanes"]) == 1 + 11 + 4 + 1 < len(whole["lanes"])
    assert totals(joined) == totals(whole) and joined["lanes"][-1]["intrudes"]
    assert len(joined["lanes"][-1]["steps"]) <= 4 and len(joined["gaps"]) <= 4 < len(whole["gaps"])
    for gap in whole["gaps"]:
        assert any(each["start"] <= gap["start"] and gap["end"] <= each["end"] for each in joined["gaps"])
    page = show()
    page.click("text=Next gap")
    assert "Gap (several, joined)" in page.inner_text(".status")


def test_a_name_stays_text(show, visited):
    page = show(visited)
    assert page.locator("img").count() == 0
    assert "</script><img src=x>\\u202e" in page.inner_text(".processes")


def test_all_but_the_timeline_shows_without_javascript(chromium, visited, tmp_path):
    printed(visited, "--html", tmp_path / "page.html")
    page = browser.open_page(chromium, tmp_path / "page.html", java_script_enabled=False)
    assert page.is_visible(".needs-script") and page.is_visible(".processes")


def test_a_period_leaves_out_what_came_before(show, visited):
    assert show(visited, "--from", "2s").is_disabled("text=Next intrusion")


def test_an_excused_neighbour_is_no_intrusion(show, visited):
    page = show(visited, "--allow", OTHER)
    assert page.is_disabled("text=Next intrusion") and page.is_visible(".names .allowed")


def test_each_file_has_its_timeline_and_gaps_can_be_found(show, visited, tmp_path):
    page = show(visited, captured(tmp_path / "b.gpuw", recordings.frames("ring-overflow")))
    second = page.locator(".timeline").nth(1)
    second.get_by_text("Next gap").click()
    assert "Gap (lost_records)" in second.locator(".status").inner_text()


def test_timelines_keep_the_order_of_the_files_although_captures_are_read_first(show, visited):
    page = show(sample("nsys/ctxsw_two_processes.sqlite.xz"), visited)
    assert page.locator("section:has-text('a.gpuw') .names .job").count() == 1
    assert page.locator("section:has-text('ctxsw_two') [data-row]").count() == 2


def test_unified_memory_is_charted(show):
    page = show(sample("nsys/um_gpu_faults_evictions.sqlite.xz"))
    assert page.locator("figure:has-text('GPU faults') rect").count() > 10
    assert "eviction" in page.inner_text(".memory table")


def test_run_writes_the_page(show, tmp_path):
    result = live.gpuwitness(tmp_path, "run", "--html", tmp_path / "page.html", "--", *live.job())
    page = show()
    assert page.inner_text("h1")[2:] in result.stderr
    assert page.is_visible(".names .job")


@pytest.mark.parametrize("is_read", [True, False])
def test_a_capture_is_never_overwritten(visited, is_read):
    before = visited.read_bytes()
    result = CliRunner().invoke(command, ["--html", str(visited), str(visited) if is_read else "b.gpuw"])
    assert (result.exit_code, visited.read_bytes()) == (1, before)
