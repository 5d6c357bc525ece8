"""`--html`, in real Chromium."""

import re

import pytest
from msgspec.structs import replace

from benchmarks import _long_captures
from fakes import live, paths, synthetic
from fakes.synthetic import JOB, OTHER
from gpuwitness.analysis.summary import bars
from gpuwitness.evidence.processes import Process
from tests.support import browser, pages, recordings
from tests.support.pages import AXIS, GPU, INTRUSIONS, JOB_LANE, KERNELS, OTHER_LANE
from tests.support.reports import printed, sample
from tests.support.timelines import captured

HOSTILE = "</script><img src=x>\u202e"
KEPT = paths.ROOT / "tests/data/compatibility"


def ink(page, lane, colour="orange"):
    browser.drawn(page)
    return page.evaluate(pages.ink(lane, colour))


def figure(page, lane):
    browser.drawn(page)
    return " ".join(page.inner_text(f"{lane} .figure").split())


def spot(page, x, lane=JOB_LANE):
    box = page.locator(f"{lane} canvas").bounding_box()
    return box["x"] + x, box["y"] + 10


def drag(page, by, button="left", lane=JOB_LANE):
    page.mouse.move(*spot(page, 400, lane))
    page.mouse.down(button=button)
    page.mouse.move(*spot(page, 400 + by, lane))
    page.mouse.up(button=button)


def wheel(page, notches):
    page.keyboard.down("Control")
    for _ in range(abs(notches)):
        page.mouse.wheel(0, -100 if notches > 0 else 100)
    page.keyboard.up("Control")


def type_range(page, start, end):
    page.fill("[name=from]", start)
    page.fill("[name=to]", end)
    page.keyboard.press("Enter")


@pytest.fixture(scope="module")
def chromium():
    browser.require(browser.EXECUTABLE, "chromium")
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def tab(chromium):
    """A new one takes longer than most tests."""
    return browser.new_tab(chromium)


@pytest.fixture
def show(tab, tmp_path):
    def show(*arguments, color_scheme="light", width=1280):
        if arguments:
            printed(*arguments, "--html", tmp_path / "page.html")
        tab.emulate_media(color_scheme=color_scheme)
        tab.set_viewport_size({"width": width, "height": 1400})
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


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return captured(tmp_path_factory.mktemp("everything") / "a.gpuw", pages.with_everything())


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_brief_intrusion_is_marked_and_one_click_away(show, visited, scheme):
    page = show(visited, color_scheme=scheme)
    assert "CONTENDED" in page.inner_text("h1")
    assert len(ink(page, INTRUSIONS)) > 3
    assert 1 <= len(ink(page, OTHER_LANE)) <= 2
    page.click("text=Next intrusion")
    assert re.fullmatch(r"1 of 1\..* held for 10 µs from .*\. 2027-\S+Z", page.inner_text(".status"))
    assert "held 10 µs in 1 stay" in figure(page, OTHER_LANE)
    page.keyboard.press("ArrowLeft")
    for key in "++++":
        page.keyboard.press(key)
    assert figure(page, AXIS) == "In these 25 µs"
    assert "held 10 µs in 1 stay" in figure(page, OTHER_LANE), "zooming keeps the chosen stay"


def test_the_wheel_zooms_about_the_pointer_and_dragging_moves(show, visited):
    x = ink(page := show(visited), OTHER_LANE)[0]
    drag(page, 100)
    page.mouse.wheel(0, -100)
    assert ink(page, OTHER_LANE)[0] == x, "all of it is in view, and the wheel alone is the page's"
    page.mouse.move(*spot(page, x - 20))
    wheel(page, 2)
    assert ink(page, OTHER_LANE)[0] == pytest.approx(x + 60, abs=5)
    x = ink(page, OTHER_LANE)[0]
    drag(page, -150)
    drag(page, 50, button="right")
    assert ink(page, OTHER_LANE)[0] == pytest.approx(x - 150, abs=1)


@pytest.mark.parametrize("width", [1280, 390])
def test_work_is_solid_and_idle_holding_pale_and_all_fits(show, everything, width):
    page = show(everything, width=width)
    columns = page.locator(f"{JOB_LANE} canvas").bounding_box()["width"]
    assert len(ink(page, JOB_LANE, "solid blue")) / columns == pytest.approx(0.79 / 3, abs=0.04)
    assert len(ink(page, JOB_LANE, "blue")) / columns == pytest.approx(2.4 / 3, abs=0.02)
    assert len(ink(page, KERNELS)) / columns == pytest.approx(0.1 / 3, abs=0.01), "the preemption"
    assert page.evaluate(pages.OVERFLOWING) == []


def test_figures_follow_a_typed_or_selected_range(show, everything):
    type_range(page := show(everything), "0.895", "1195ms")
    assert figure(page, JOB_LANE) == "busy up to 200 ms, 66.7%, held 200 ms in 2 stays"
    assert figure(page, KERNELS) == "1 kernel, 300 ms"
    assert figure(page, ".power-lane") == "300 W, about 90 J"
    assert "throttled for 195 ms" in figure(page, ".clock-lane")
    drag(page, page.locator(f"{AXIS} canvas").bounding_box()["width"] / 3, lane=AXIS)
    assert figure(page, AXIS) == "In these 100 ms"
    for start, end in (("soon", "2"), ("2", "1"), ("7", "8")):
        type_range(page, start, end)
        assert "Type two times" in page.inner_text(".status") and figure(page, AXIS) == "In these 100 ms"


def test_a_link_goes_to_its_moment_and_the_address_holds_the_view(show, everything):
    page = show(everything)
    page.click(".delays tr:has-text('preemption') a")
    page.wait_for_url(re.compile("#view0=0.845,1.245&mark0=0.995,1.095$"))
    assert "long was preempted by pid 200: 100 ms" in page.inner_text(".status")
    page.keyboard.press("n")
    assert page.inner_text(".status").startswith("2 of 2."), "it goes on from the mark"
    page.click(".idle a")
    page.wait_for_url(re.compile("view0=.*mark0=1.695,2.495$"))
    page.mouse.move(*spot(page, 550, ".named-lane:has-text('level 2')"))
    assert page.inner_text(".status").startswith("load data: 780 ms")
    page.go_back()
    page.reload()
    assert figure(page, AXIS) == "In these 400 ms" and "from 1.495000" in page.inner_text(".status")


def test_two_fingers_zoom(show, everything):
    page = show(everything, width=390)
    page.locator(JOB_LANE).scroll_into_view_if_needed()
    tools = page.context.new_cdp_session(page)
    for kind, reach in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", None)):
        spots = [spot(page, 180 + by) for by in (-reach, reach)] if reach else []
        points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(spots)]
        tools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert figure(page, AXIS) == "In these 1.5 s"


def test_a_neighbours_idle_stay_is_not_in_the_intruders_colour(show):
    page = show(KEPT / "intruder.gpuw")
    assert len(ink(page, OTHER_LANE)) <= 2 and len(ink(page, OTHER_LANE, "grey")) > 100
    page.click(f"{OTHER_LANE} button")
    assert "held for 72.9 µs" in page.inner_text(".status")


def test_work_without_samples_is_unknown_and_not_idle(show):
    page = show(sample("nsys/ctxsw_two_processes.sqlite.xz"), KEPT / "intruder.gpuw")
    lane = ".process-lane:has-text('shared')"
    assert figure(page, lane).startswith("busy unknown, 0 s to 1.31 s")
    assert figure(page, f"section:has-text('ctxsw_two') {GPU}") == "unknown"
    assert page.locator("section:has-text('intruder.gpuw') .lane .job").count() == 1


def test_one_brief_stay_is_found_among_more_than_a_page_can_hold(show, tmp_path, monkeypatch):
    monkeypatch.setattr(bars.Lanes.__init__, "__defaults__", (1000,))
    _long_captures.switching(tmp_path / "long.gpuw", 0.01)
    page, lane = show(tmp_path / "long.gpuw"), ".process-lane:has-text('visitor')"
    assert page.is_visible(".condensed") and "condensed" not in page.inner_text(lane)
    (x,) = ink(page, ".lane:has(.other):not(:has(small))")
    page.mouse.click(*spot(page, x + 3, lane))
    assert "visitor (pid 77777): held for 10 µs" in page.inner_text(".status")
    assert figure(page, AXIS) == "In these 400 µs"


def test_a_name_stays_text(show, visited):
    page = show(visited)
    assert page.locator("img").count() == 0
    for place in (".processes", OTHER_LANE):
        assert "</script><img src=x>\\u202e" in page.inner_text(place)


def test_all_but_the_timeline_shows_without_javascript(chromium, everything, tmp_path):
    printed(everything, "--html", tmp_path / "page.html")
    page = browser.open_page(chromium, tmp_path / "page.html", java_script_enabled=False)
    assert all(map(page.is_visible, (".needs-script", ".processes", ".account", ".findings", ".kernels")))
    assert not page.is_visible(".plot")


def test_a_period_leaves_out_what_came_before(show, visited):
    assert show(visited, "--from", "2s").is_disabled("text=Next intrusion")


def test_an_excused_neighbour_is_no_intrusion(show, visited):
    page = show(visited, "--allow", OTHER)
    assert page.is_disabled("text=Next intrusion") and page.is_visible(".lane .allowed")


def test_each_file_has_its_timeline_and_gaps_can_be_found(show, tmp_path):
    page = show(KEPT / "wsl-counters.gpuw", captured(tmp_path / "b.gpuw", recordings.frames("ring-overflow")))
    for n, said in enumerate(("No trace", "Gap (lost_records)")):
        (timeline := page.locator(".timeline").nth(n)).get_by_text("Next gap").click()
        assert said in timeline.locator(".status").inner_text()


def test_unified_memory_is_charted(show):
    page = show(sample("nsys/um_gpu_faults_evictions.sqlite.xz"))
    assert page.locator("figure:has-text('GPU faults') rect").count() > 10
    assert "eviction" in page.inner_text(".memory table")


def test_run_writes_the_page(show, tmp_path):
    result = live.gpuwitness(tmp_path, "run", "--html", tmp_path / "page.html", "--", *live.job())
    page = show()
    assert page.inner_text("h1")[2:] in result.stderr
    assert page.is_visible(".lane .job")
