"""Synthetic evidence for the page's tests, and what is in a page."""

import html
import json
import re

from msgspec.structs import replace

from fakes import synthetic
from fakes.synthetic import JOB, OTHER, START_NS
from gpuwitness.evidence.activity import Operation
from gpuwitness.evidence.machine import Gauges
from gpuwitness.units import MS
from tests.support.recordings import changed
from tests.support.reports import printed
from tests.support.work import kernel, marks, with_work

AXIS, INTRUSIONS, GPU = ".axis", ".intrusions-lane", ".load-lane"
JOB_LANE, OTHER_LANE, KERNELS = ".lane:has(.job)", ".lane:has(.other)", ".process-lane + .named-lane"
OVERFLOWING = """[document.documentElement, ...document.querySelectorAll(".table .scroll, .lane > *")]
    .filter((part) => part.scrollWidth > part.clientWidth + 1).map((part) => part.textContent.slice(0, 80))"""
_COLOURS = {
    "orange": "r > b + 100",
    "blue": "b > r + 100",
    "solid blue": "b > r + 100 && a > 200",
    "grey": "r < 120 && b < r + 40 && a > 30",
}


def ink(lane, colour):
    """A script that gives the columns of pixels which have that colour half way up a lane."""
    return f"""((canvas) => {{
        const {{ data }} = canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 1);
        const fits = ([r, g, b, a]) => {_COLOURS[colour]};
        return [...Array(canvas.width).keys()].filter((x) => fits(data.slice(4 * x, 4 * x + 4)));
    }})(document.querySelector("{lane} canvas"))"""


def with_everything(*records):
    """Times are milliseconds of the recording, and the page counts from 5.

    `long` is preempted from 1000 to 1100, `late` waits from 1500 to 1600, and the job idles in `load data`.
    The GPU draws 300 W, and is at its power cap from 1005 to 2505.
    """
    stays = [(JOB, 200, 1000), (OTHER, 1000, 1100), (JOB, 1100, 1500), (OTHER, 1500, 1600), (JOB, 1600, 2800)]
    work = [
        kernel(210, 250, 209, operation=Operation.COPY_HTOD, name=""),
        *(kernel(t, t + 10, t - 1, "short") for t in range(300, 800, 20)),
        kernel(900, 1200, 899, "long"),
        kernel(1600.1, 1700, 1450, "late"),
        kernel(2500, 2700, 2499, "last"),
    ]
    ranges = marks(("step", 205, 2750), ("forward", 290, 1710), ("load data", 1710, 2490))
    recording = synthetic.recording(stays, [synthetic.JOB_LISTED, synthetic.THERE_ALL_ALONG])
    frames = with_work(recording, {JOB: work}, ranges, *records, speeds=_speeds)
    return changed(frames, Gauges, lambda g: replace(g, energy_millijoules=300 * (g.t_ns - START_NS) // MS))


def _speeds(ms):
    return (1485, 2619, 0x4) if 1000 <= ms < 2500 else (1980, 2619, 0)


def page_of(folder, *arguments):
    printed(*arguments, "--html", path := folder / "page.html")
    return path.read_text("utf-8")


def data_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def words_of(page):
    """What shows without JavaScript, but for the report as text."""
    body = page.partition("<body>")[2].partition("The whole report as text")[0]
    return " ".join(html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", " ", body, flags=re.DOTALL)).split())
