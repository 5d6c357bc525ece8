"""The report as JSON, and the JSON Schema of that."""

import re

import msgspec

from gpuwitness.report import Report

_CONTROL = re.compile(rb"\xc2[\x80-\x9f]")


def harmless(document: bytes) -> bytes:
    """JSON escapes only the first 32 control characters. A terminal also obeys those from U+0080."""
    return _CONTROL.sub(lambda found: b"\\u%04x" % found[0][1], document)


def render(report: msgspec.Struct) -> bytes:
    return harmless(msgspec.json.format(msgspec.json.encode(report))) + b"\n"


def schema() -> bytes:
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Report)}
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"
