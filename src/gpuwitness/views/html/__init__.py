"""The report as one page that needs nothing else. All but the timeline shows without JavaScript."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import cache
from importlib.resources import files

import click
import jinja2
import msgspec
from markupsafe import Markup

from gpuwitness import __version__
from gpuwitness.report import Report
from gpuwitness.report.bars import Timeline
from gpuwitness.report.labels import pid_text
from gpuwitness.units import SECOND, format_bytes, format_duration
from gpuwitness.views import activity, clock_speeds, text
from gpuwitness.views.html import charts, plot
from gpuwitness.views.terminal import printable, shorten


def render(report: Report, timelines: Sequence[Timeline]) -> bytes:
    """`timelines` has one for each of the report's GPUs."""
    plots = [plot.of(report, *each) for each in zip(report.gpus, timelines, strict=True)]
    script, words = _asset("timeline.js"), click.unstyle(text.render(report, 110)).split("\n")
    page = _template().render(
        report=report,
        headline=words[0],
        words=words,
        gpus=sorted(zip(report.gpus, plots, strict=True), key=lambda each: each[0].verdict is None),
        charts=charts.of(report.unified_memory, text.origin_of(report)) if report.unified_memory else [],
        clock_lines=lambda gpu: clock_speeds.lines(gpu, text.origin_of(report, gpu.file)),
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
    return page.encode()


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(
        bounds=activity.bounds,
        busy=text.busy,
        command=lambda words: shorten(shlex.join(words), 200),
        count=lambda count: None if count is None else f"{count:,}",
        date=_date,
        duration=lambda ns: None if ns is None else format_duration(ns),
        json=lambda data: Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
        label=text.label,
        pid=pid_text,
        size=lambda size: None if size is None else format_bytes(size),
    )
    return environment.from_string(_asset("page.html"))


def _shown(value: object) -> object:
    """Every value passes here before it is escaped."""
    if value is None:
        return text.UNKNOWN
    return printable(value) if type(value) is str else value


def _date(t_ns: int) -> str:
    try:
        return f"{datetime.fromtimestamp(t_ns // SECOND, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, ValueError):
        return text.UNKNOWN
