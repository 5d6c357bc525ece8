"""An object a line. An event has the keys of its kind, and what is unknown is null."""

from collections.abc import Iterable
from typing import BinaryIO

import msgspec

from gpuwitness.pipelines.timeline.events import Events
from gpuwitness.views.json import harmless


def write(timeline: Iterable[Events], file: BinaryIO) -> None:
    encoder = msgspec.json.Encoder()
    for events in timeline:
        keys = ("kind", "start_ns", "duration_ns", "file", "gpu", *events.fields)
        kind, lane = events.kind, events.lane
        rows = zip(events.start_ns.tolist(), events.duration_ns.tolist(), events.rows(), strict=True)
        objects = (
            dict(zip(keys, (kind, start_ns, duration_ns, lane.file, lane.gpu, *values), strict=True))
            for start_ns, duration_ns, values in rows
        )
        file.write(harmless(encoder.encode_lines(objects)))
