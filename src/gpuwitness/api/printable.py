"""The report as the API gives it."""

import click
from msgspec.structs import asdict, astuple

from gpuwitness.report import Report
from gpuwitness.report.arguments import without_others_arguments
from gpuwitness.views import text


class PrintableReport(Report):
    """A report whose `str` is the summary that `gpuwitness report` prints."""

    def __str__(self) -> str:
        return click.unstyle(text.render(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and astuple(self) == astuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def for_caller(report: Report, arguments: bool) -> Report:
    """`arguments` keeps those of other people's processes."""
    return PrintableReport(**asdict(report if arguments else without_others_arguments(report)))
