"""The kinds of file that commands write, each known by how it begins. Captures are in `capture.writer`."""

from gpuwitness.files import Kind, begins_with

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
