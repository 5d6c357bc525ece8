"""Totals by user, container, pod or job: as a table, CSV or JSON."""

import csv
import io
from collections.abc import Sequence

import click
import msgspec

from gpuwitness.analysis.summary.usage import Usage
from gpuwitness.report import Report
from gpuwitness.units import SECOND
from gpuwitness.views.json import harmless
from gpuwitness.views.terminal import printable, table

_TIMES = ("busy_ns", "busy_low_ns", "busy_high_ns", "held_ns")


def as_text(totals: Sequence[Usage], by: str) -> str:
    rows = [[by, "GPU seconds", "at least", "at most", "held", "processes"]]
    rows += [[printable(each.name), *_seconds(each, ",.3f", "?"), f"{each.processes:,}"] for each in totals]
    if has_energy := any(each.energy_joules is not None for each in totals):
        for row, cell in zip(rows, ["joules", *(_joules(each, ",.0f", "?") for each in totals)], strict=True):
            row.append(cell)
    header, *lines = table(rows, right=range(1, 7))
    lines += ["Joules are the GPU's counter, allocated by busy time."] * has_energy
    return "\n".join([click.style(header, dim=True), *(lines or ["Nobody was seen on a GPU."])])


def as_csv(totals: Sequence[Usage], by: str) -> str:
    """An unknown figure is an empty cell."""
    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow([by, *(name.replace("_ns", "_seconds") for name in _TIMES), "processes", "energy_joules"])
    for each in totals:
        name = printable(each.name)
        is_formula = name.startswith(("=", "+", "-", "@"))  # to a spreadsheet
        writer.writerow(
            [
                f"'{name}" if is_formula else name,
                *_seconds(each, ".6f", ""),
                each.processes,
                _joules(each, ".3f", ""),
            ]
        )
    return out.getvalue()


def as_json(totals: Sequence[Usage], by: str, report: Report) -> bytes:
    context = {key: getattr(report, key) for key in ("schema", "start_ns", "end_ns", "evidence", "reasons")}
    document = msgspec.json.encode({**context, "by": by, "totals": totals})
    return harmless(msgspec.json.format(document)) + b"\n"


def _joules(usage: Usage, form: str, unknown: str) -> str:
    return unknown if usage.energy_joules is None else format(usage.energy_joules, form)


def _seconds(usage: Usage, form: str, unknown: str) -> list[str]:
    return [unknown if (ns := getattr(usage, name)) is None else format(ns / SECOND, form) for name in _TIMES]
