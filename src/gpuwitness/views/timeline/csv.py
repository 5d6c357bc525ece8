"""A row an event, under one header. A cell is empty if it is unknown or not of that kind."""

from collections.abc import Iterable
from typing import BinaryIO

from gpuwitness.pipelines.timeline.events import FIELDS, Events, Value
from gpuwitness.views.terminal import printable


def write(timeline: Iterable[Events], file: BinaryIO) -> None:
    file.write(",".join(["kind,start_ns,duration_ns,file,gpu", *FIELDS]).encode() + b"\n")
    for events in timeline:
        file.write(_rows(events).encode())


def _rows(events: Events) -> str:
    """Most columns are the same throughout a batch. Writing those once takes a third of `csv`'s time."""
    template = [events.kind, "%d", "%d"]
    varying: list[Iterable[object]] = [events.start_ns.tolist(), events.duration_ns.tolist()]
    for column in (events.lane.file, events.lane.gpu, *map(events.fields.get, FIELDS)):
        if isinstance(column, list):
            template.append("%s")
            varying.append(map({value: _cell(value) for value in set(column)}.__getitem__, column))
        else:
            template.append(_cell(column).replace("%", "%%"))
    line = ",".join(template) + "\n"
    return "".join([line % row for row in zip(*varying, strict=True)])


def _cell(value: Value) -> str:
    """A spreadsheet would run a name such as `=1+1`, and takes a leading apostrophe to mean text."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = printable(value)
    text = f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
