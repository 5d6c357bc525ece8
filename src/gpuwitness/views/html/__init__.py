"""The report as one page that needs nothing else. All but the timeline shows without JavaScript."""

import base64
import hashlib
import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import click
import jinja2
import msgspec
from markupsafe import Markup

from gpuwitness import __version__
from gpuwitness.report import Report
from gpuwitness.report.bars import Timeline
from gpuwitness.units import format_bytes, format_duration, format_share
from gpuwitness.views import memory, text
from gpuwitness.views.html import charts, tables
from gpuwitness.views.html.links import Link
from gpuwitness.views.html.section import Section
from gpuwitness.views.terminal import printable, shorten

_SCRIPTS = (
    *("format", "series", "view", "painter"),
    *("span_rows", "reading_rows", "process_row", "named_row"),
    *("axis", "pointer", "address", "timeline"),
)
"""In `script/`. They become one, so each may use those before it."""


def render(report: Report, timelines: Sequence[Timeline]) -> bytes:
    """`timelines` has one for each of the report's GPUs."""
    pairs = enumerate(zip(report.gpus, timelines, strict=True))
    sections = sorted((Section(report, n, *each) for n, each in pairs), key=lambda s: s.gpu.verdict is None)
    script = '"use strict";\n' + "".join(_asset(f"script/{name}.js") for name in _SCRIPTS)
    lines, paging = click.unstyle(text.render(report, 110)).split("\n"), report.unified_memory
    page = _template().render(
        report=report,
        lines=lines,
        sections=sections,
        moments=_moments(sections),
        period=text.period_line(report),
        files=tables.of_files(report.files),
        findings=[*report.findings, *(paging.findings if paging else ())],
        charts=charts.of(paging, text.origin_of(report)) if paging else [],
        not_collected=list(memory.not_collected(paging)) if paging else [],
        style=Markup(_asset("page.css") + _asset("timeline.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
    return page.encode()


def _moments(sections: list[Section]) -> dict[str, list[Link]]:
    """For the code of a reason, the gaps that it tells of."""
    moments = defaultdict(list)
    for section in sections:
        for gap in dict.fromkeys(section.gpu.gaps):
            moments[gap.code].append(section.links.to(gap))
    return dict(moments)


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(
        busy=text.busy,
        command=lambda words: shorten(shlex.join(words), 200),
        count=lambda count: None if count is None else f"{count:,}",
        date=text.date,
        duration=lambda ns: None if ns is None else format_duration(ns),
        share=format_share,
        json=lambda data: Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
        size=lambda size: None if size is None else format_bytes(size),
    )
    environment.tests.update(cell=lambda v: isinstance(v, tables.Cell), link=lambda v: isinstance(v, Link))
    return environment.get_template("page.html")


def _shown(value: object) -> object:
    """Every value passes here before it is escaped."""
    if value is None:
        return text.UNKNOWN
    return printable(value) if type(value) is str else value
