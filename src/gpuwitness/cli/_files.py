"""The files that commands read and write. A kind of output is known by how it begins."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwitness.cli._placeholders import OUTPUT
from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Kind, Output, begins_with

REPORT = Kind("a gpuwitness JSON report", begins_with(rb'\{\n  "schema": \d+,\n  "verdict": '))
PAGE = Kind(
    "a gpuwitness page",
    begins_with(rb"\s*<!doctype html>.*script-src 'sha256-[^\n]*\n<title>[^\n]* \xc2\xb7 gpuwitness</title>"),
)
BUNDLE = Kind("a gpuwitness bundle", begins_with(rb'\{\n  "gpuwitness_bundle": '))
TIMELINES = {
    # The first packet names sequence 1, clears its state, and holds nothing else.
    "perfetto": Kind("a gpuwitness timeline for Perfetto", begins_with(rb"\x0a\x04\x50\x01\x68\x01")),
    "jsonl": Kind(
        "a gpuwitness timeline in JSON Lines",
        begins_with(rb'\{"kind":"\w+","start_ns":-?\d+,"duration_ns":-?\d+,"file":'),
    ),
    "csv": Kind("a gpuwitness timeline in CSV", begins_with(rb"kind,start_ns,duration_ns,file,gpu,")),
}


if TYPE_CHECKING:
    from gpuwitness.report import Report
    from gpuwitness.report.bars import Timeline

option = click.option(
    "--html", "html_path", type=OUTPUT, metavar="FILE", help="Write the report as a page with a timeline."
)


def write(output: Output, report: "Report", timelines: Sequence["Timeline"]) -> None:
    from gpuwitness.views import html

    output.write(html.render(report, timelines))


def refuse_histories(*paths: Path | None) -> None:
    """What else may be wrong with a path is for its reader to say."""
    from gpuwitness.storage.history.segments import segments_in

    for path in filter(None, paths):
        with suppress(OSError):
            if segments := segments_in(path):
                latest = max(segment.path for segment in segments)
                raise GpuwitnessError(
                    f"{path} is a history, which cannot be played whole; name a capture in it, as {latest}"
                )
