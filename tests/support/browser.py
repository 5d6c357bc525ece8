"""The Chromium on the PATH, driven by Playwright, with no network."""

import os
import shutil
from contextlib import contextmanager

import pytest

EXECUTABLE = shutil.which("chromium")
DRAWN = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def require(executable, name):
    if not executable:
        stop = pytest.fail if os.environ.get("GPUWITNESS_REQUIRE_TOOLS") else pytest.skip
        stop(f"there is no {name} on the PATH; .ci/{name} installs it")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=EXECUTABLE, args=["--disable-quic"])
        yield browser
        browser.close()


def new_tab(browser, **options):
    """`troubles` collects its errors, and its requests for anything but the file that it is sent to."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800}, **options)
    page.troubles, page.has_scripts = [], options.get("java_script_enabled", True)
    page.on("pageerror", lambda error: page.troubles.append(str(error)))
    page.on("console", lambda message: message.type == "error" and page.troubles.append(message.text))
    page.on("request", lambda request: request.url == page.wanted or page.troubles.append(request.url))
    return page


def visit(page, path):
    """Returns once it is drawn."""
    page.wanted = path.as_uri()
    page.goto(page.wanted)
    if page.has_scripts:
        drawn(page)
    return page


def open_page(browser, path, **options):
    return visit(new_tab(browser, **options), path)


def drawn(page):
    page.evaluate(DRAWN)
