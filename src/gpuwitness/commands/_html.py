"""`--html`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from gpuwitness.commands._placeholders import OUTPUT
from gpuwitness.files import Output

if TYPE_CHECKING:
    from gpuwitness.report import Report
    from gpuwitness.report.lanes import Timeline

option = click.option(
    "--html", "html_path", type=OUTPUT, metavar="FILE", help="Write the report as a page with a timeline."
)


def write(output: Output, report: "Report", timelines: Sequence["Timeline"]) -> None:
    from gpuwitness.views import html

    output.write(html.render(report, timelines))
