"""The cost of the HTML page, its size and the time to open it: python -m benchmarks.html_scale [TIMES]...

The captures are synthetic, at 1 and 10 times the usual size. The peer is the same report without --html.
It needs Chromium, which .ci/chromium installs.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks._long_captures import crowded, switching
from benchmarks.report_scale import cost
from tests.support import browser


def look(path):
    """Opens the page, and clicks on the last name: the least busy."""
    with browser.chromium() as chromium:
        page = browser.open_page(chromium, path)
        seconds = page.evaluate("performance.now()") / 1000  # since the tab was sent to the file
        (tools := page.context.new_cdp_session(page)).send("Performance.enable")
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        page.locator("[data-row]").last.click()
        assert not page.troubles, page.troubles
        return seconds, metrics["ProcessTime"], page.inner_text(".status")


if __name__ == "__main__":
    for write, times in product((switching, crowded), [*map(float, sys.argv[1:] or (1, 10))]):
        with tempfile.TemporaryDirectory() as folder:
            capture, html = Path(folder, "long.gpuw"), Path(folder, "long.html")
            holds = write(capture, times)
            seconds, mib = cost("-m", "gpuwitness", "report", capture, "--html", html)
            peer_seconds, peer_mib = cost("-m", "gpuwitness", "report", capture)
            print(f"{holds}: {seconds:.1f} s of CPU and {mib:.0f} MiB", end=", ")
            print(f"against {peer_seconds:.1f} s and {peer_mib:.0f} MiB without --html")
            print(f"  The page has {html.stat().st_size / 1e6:.2f} MB")
            for _ in range(2):
                print(
                    "  Drawn in {:.2f} s, with {:.2f} s of the tab's CPU. One click: {}".format(*look(html))
                )
