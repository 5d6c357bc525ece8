"""Takes what we use out of text that is not valid JSON.

Kineto prints its JSON by hand, and pastes in names and values as it gets them. So a string may hold bare
quotes, a value may be missing or `inf`, and a comma may be left over. Its own keys are always in order.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from gpuwitness.storage.input_files import Unreadable

EVENT_START = re.compile(rb'\{\s*"(?:ph":|name": ?"[^"\n]*",\s*"ph":)')
EVENTS_END = re.compile(rb"\}[\s,]*\n\s*(?=\])")
ENDS_IN_A_NAME = re.compile(rb'\{\s*\n\s*"ph":.*"name": "[^"]*"[^\n"]*\}', re.DOTALL)
"""An event that seems to end at a `"}` in its name. A real end is on a line of its own, as the start is."""

_EVENT_NAME = re.compile(r'"name": ?"(.*?)"(?=\s*(?:,\s*"(?:pid|ph|ts|bp|args)":|\}\Z))', re.DOTALL)
_PROCESS_NAME = re.compile(r'"name": ?"(.*)"', re.DOTALL)
_FIELD = re.compile(r'"(ph|cat|pid|tid|ts|dur)": ?("[\w -]*"|[\w.+-]+)\s*[,}"]')
_VALID_VALUE = re.compile(r'".*"|-?\d+(\.\d+)?([eE][+-]?\d+)?')
_ARGUMENT = re.compile(r'"(device|stream|bytes|correlation)": ?(-?\d{1,18})\s*[,}]')


def event(raw: bytes) -> bytes:
    """One event as valid JSON. Text that has lost Kineto's own keys was damaged later, and is refused."""
    text = raw.decode(errors="replace")
    name = _EVENT_NAME.search(text)
    own, _, arguments = (text.replace(name[0], "", 1) if name else text).partition('"args":')
    fields = dict(_FIELD.findall(own))
    needed = {"ph", "cat", "pid", "ts", "dur"} if fields.get("ph") == '"X"' else {"ph"}
    is_one_event = text.endswith("}") and '"dur":' not in arguments and "\0" not in text
    if not (name and is_one_event and needed <= fields.keys()):
        raise Unreadable(f"is damaged: this event cannot be read: {' '.join(text.split())[:100]}")
    used: dict[str, object] = {key: int(value) for key, value in reversed(_ARGUMENT.findall(arguments))}
    if process_name := _PROCESS_NAME.search(arguments):
        used["name"] = _string(process_name[1])
    values = {key: msgspec.Raw(value) for key, value in fields.items() if _VALID_VALUE.fullmatch(value)}
    return msgspec.json.encode({**values, "name": _string(name[1]), "args": used})


def header(raw: bytes, keys: Iterable[str]) -> bytes:
    """Those of the keys whose own values are valid, as a JSON object."""
    text, values = raw.decode(errors="replace"), {}
    for key in keys:
        if found := re.search(rf'"{key}":\s*', text):
            with suppress(ValueError, RecursionError):
                values[key], _ = json.JSONDecoder(parse_constant=lambda _: None).raw_decode(text, found.end())
    return json.dumps(values).encode()


def is_valid_so_far(raw: bytes) -> bool:
    """Whether it is the beginning of valid JSON, up to a place between two tokens."""
    try:
        json.loads(raw.decode(errors="replace"), parse_int=str)
    except json.JSONDecodeError as error:
        return error.pos == len(error.doc)
    return True


def _string(text: str) -> str:
    """What was escaped is unescaped, and anything else is taken as it stands."""
    try:
        return msgspec.json.decode(f'"{text}"', type=str)
    except msgspec.DecodeError:
        return text
