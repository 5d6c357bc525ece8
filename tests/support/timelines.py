"""The way from files to what `gpuwitness timeline` writes."""

import json
from collections import Counter

from click.testing import CliRunner

from gpuwitness.cli.timeline import command
from gpuwitness.storage.capture.writer import CaptureWriter


def invoke(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def exported(out, *arguments):
    assert invoke(*arguments, "-o", out).exit_code == 0
    return out


def events_of(*arguments):
    result = invoke(*arguments, "--format", "jsonl", "-o", "-")
    assert result.exit_code == 0
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


def captured(path, frames):
    writer = CaptureWriter(path)
    for frame in frames:
        writer.feed(frame)
    writer.close()
    return path


def select(events, **wanted):
    found = (event for event in events if wanted.items() <= event.items())
    return sorted(found, key=lambda event: event["start_ns"])


def end_ns(event):
    return event["start_ns"] + event["duration_ns"]


def held(report):
    return Counter({row["driver_pid"]: row["held_ns"] or 0 for row in report["gpus"][0]["processes"]})


def stay_sums(events):
    sums = Counter()
    for stay in select(events, kind="stay"):
        sums[stay["driver_pid"]] += stay["duration_ns"]
    return sums
