"""Seeded ways to spoil an input, and a way to put one through every view under a cap on memory and time."""

import io
import resource
import signal
import struct
from contextlib import closing, contextmanager

import msgspec
import psutil

from gpuwitness.analysis.summary.bars import Lanes
from gpuwitness.analysis.summary.usage import usage_by
from gpuwitness.pipelines.monitor import feeds
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.pipelines.timeline.build import timeline_of
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import SECOND
from gpuwitness.views import html, json, loads, text, usage
from gpuwitness.views.timeline import csv, jsonl, perfetto

NUMBERS = (0, 1, -1, 255, 2**31, 2**32 - 1, 10**13, 10**16, 2**61, 2**62, 2**63 - 1, -(2**63), 2**64 - 1)
FLOATS = (-1.0, 1e9, 1e308, float("inf"), float("nan"))
NASTY = "\x1b]0;x\x07\x1b[2J\r\n\x9b\u202e[/b]<script>"


class TooSlow(BaseException):
    pass


@contextmanager
def capped(cpu_seconds=5, more_bytes=1 << 30):
    def give_up(*_):
        raise TooSlow

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + more_bytes, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def garbled(data, chance, may_cut=True):
    """A few bytes or aligned numbers changed, and perhaps the end cut off."""
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8]) if data else 0):
        at = chance.randrange(len(data))
        if len(data) >= 8 and chance.random() < 0.6:
            struct.pack_into("<Q", data, min(at & ~7, len(data) - 8), chance.choice(NUMBERS) % 2**64)
        else:
            data[at] = chance.randrange(256)
    return bytes(data[: chance.randrange(len(data) + 1)] if may_cut and chance.random() < 0.2 else data)


def absurd(value, chance):
    """The same shape with one value changed."""
    match value:
        case msgspec.Struct():
            name = chance.choice(value.__struct_fields__)
            changed = value.__copy__()
            msgspec.structs.force_setattr(changed, name, absurd(getattr(value, name), chance))
            return changed
        case list() | tuple() | dict() if not value or chance.random() < 0.1:
            return type(value)()
        case list() | tuple():
            at = chance.randrange(len(value))
            return type(value)([*value[:at], absurd(value[at], chance), *value[at + 1 :]])
        case dict():
            key = chance.choice(list(value))
            return value | {key: absurd(value[key], chance)}
        case bool():
            return not value
        case float():
            return chance.choice(FLOATS)
        case str():
            return chance.choice(["", NASTY])
        case bytes():
            return garbled(value, chance, may_cut=False)
    return chance.choice(NUMBERS)


def absurd_stream(frames, chance):
    """Each type of record is as likely to be hit, however rare it is."""
    frames, places = list(frames), {}
    for index, frame in enumerate(frames):
        for record in frame.records:
            places.setdefault(type(record), []).append((index, record))
    index, victim = chance.choice(chance.choice(list(places.values())))
    if chance.random() < 0.1:
        index = chance.choice([0, index, -1])
        change = {"t_ns": chance.choice(NUMBERS[:-1])}  # SQLite has no room for the last
    else:
        change = {"records": [absurd(r, chance) if r is victim else r for r in frames[index].records]}
    frames[index] = msgspec.structs.replace(frames[index], **change)
    return frames


def write_capture(path, frames):
    with closing(CaptureWriter(path)) as writer:
        for frame in frames:
            writer.feed(frame)
    return path


def reports(path):
    report = report_of([path], lanes=(lanes := Lanes()))
    totals = usage_by(report, "user")
    return {
        "text": text.render(report, 100),
        "by user": usage.as_text(totals, "user") + usage.as_csv(totals, "user"),
        "json": json.render(report).decode(),
        "html": html.render(report, lanes.timelines).decode(),
    }


def timelines(*paths, blocks=()):
    files = {view: io.BytesIO() for view in (csv, jsonl, perfetto)}
    with timeline_of(paths, blocks) as timeline:
        events = list(timeline.events())
    for view, file in files.items():
        view.write(events, file)
    return {"csv": files[csv].getvalue().decode(), "jsonl": files[jsonl].getvalue().decode()}


def tables(path):
    with closing(feeds.replay(path, Snapshotter(SECOND, ()), None)) as feed:
        return {"top": "\n".join(loads.render(snapshot, 100) for snapshot in feed if snapshot)}
