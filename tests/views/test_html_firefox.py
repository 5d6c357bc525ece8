"""`--html`, in real Firefox."""

import pytest

from tests.support import browser, firefox, pages
from tests.support.pages import AXIS, JOB_LANE, KERNELS
from tests.support.timelines import captured


@pytest.fixture(scope="module")
def tab():
    browser.require(firefox.EXECUTABLE, "firefox")
    with firefox.tab() as tab:
        yield tab


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_draws_and_fits_and_can_be_steered(tab, tmp_path, width):
    def text(selector):
        tab.evaluate(browser.DRAWN)
        return tab.evaluate(f"document.querySelector('{selector}').innerText")

    pages.page_of(tmp_path, captured(tmp_path / "a.gpuw", pages.with_everything()))
    tab.goto((tmp_path / "page.html").as_uri() + "#view0=0.895,1.195", width)
    assert text(f"{KERNELS} .figure") == "1 kernel, 300 ms"
    assert tab.evaluate("innerWidth") == width and tab.evaluate(pages.OVERFLOWING) == []

    box = tab.evaluate(f"document.querySelector('{AXIS} canvas').getBoundingClientRect().toJSON()")
    assert len(tab.evaluate(pages.ink(JOB_LANE, "solid blue"))) == pytest.approx(box["width"] * 2 / 3, abs=3)
    tab.drag((box["x"] + 50, box["y"] + 10), (box["x"] + 50 + box["width"] / 2, box["y"] + 10))
    assert text(f"{AXIS} .figure") in ("In these 149 ms", "In these 150 ms", "In these 151 ms")

    tab.type("[name=from]", "0")
    tab.type("[name=to]", "500ms\n")
    assert text(f"{AXIS} .figure") == "In these 500 ms"
    tab.click(".delays a")
    assert "late waited for pid 200" in text(".status")
