"""Readings as a file for a bug report, without the names of users and hosts."""

import json
import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpuwitness import __version__
from gpuwitness.doctor.formats import SMI_PROCESS
from gpuwitness.doctor.readings import Readings
from gpuwitness.errors import GpuwitnessError

_FORMAT = 1
_FORMAT_FIELD = re.compile(r'"gpuwitness_bundle":\s*(\d{0,9})')
_START = re.compile(r'\{\s*("version":\s*"[^"]*",\s*)?"(gpuwitness_bundle|readings)"')
"""A bundle's opening brace, whatever the order of its three keys."""
_QUOTE_MARKS = re.compile(r"^(?:> ?)+", re.MULTILINE)
_DEFAULT_NAMES = {
    "root",
    "nvidia",
    "jetson",
    "tegra",
    "ubuntu",
    "debian",
    "linux",
    "localhost",
    "cuda",
    "gpu",
    "wsl",
}
"""Default user and host names. They identify nobody, and the readings also use them as ordinary words."""
_NAME_PATTERNS = (
    (re.compile(r"(/home\d*/|/Users/)[^/:\n]+", re.IGNORECASE), r"\1NAME"),
    (re.compile(r"(\\Users\\+)[^\\\n]+", re.IGNORECASE), r"\1NAME"),
    (re.compile(r"[\w.-]+@[\w.-]+"), "NAME@NAME"),
    # nvidia-smi shows other users' paths, and cuts them in the middle of a name.
    (SMI_PROCESS, r"\1NAME\4"),
)


class _Bundle(msgspec.Struct, frozen=True):
    """The content of a bundle file."""

    gpuwitness_bundle: int
    version: str
    readings: Readings


def local_names() -> set[str]:
    host = os.uname().nodename
    names = {host, host.partition(".")[0], os.path.basename(os.path.expanduser("~"))}
    names |= {os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "SUDO_USER")}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.getuid()).pw_name)
    return names


def pack(readings: Readings, names: Iterable[str]) -> bytes:
    bundle = _Bundle(_FORMAT, __version__, Anonymiser(names).readings(readings))
    # As ASCII, which survives being pasted and saved in any encoding.
    return json.dumps(msgspec.to_builtins(bundle), indent=2).encode() + b"\n"


def extract(text: str) -> tuple[Readings | None, str]:
    """The readings of the bundle in the text, if it has one, and the text around it."""
    formats = _FORMAT_FIELD.findall(text)
    if not formats:
        return None, text
    if len(formats) > 1:
        raise GpuwitnessError(f"there are {len(formats)} bundles in the text; pass one at a time")
    if formats[0] not in ("", str(_FORMAT)):
        raise GpuwitnessError(f"the bundle has format {formats[0]}; upgrade gpuwitness to read it")
    text = _QUOTE_MARKS.sub("", text)
    start = found.start() if (found := _START.search(text)) else 0
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
        return msgspec.json.decode(text[start:end], type=_Bundle).readings, text[:start] + text[end:]
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise GpuwitnessError(f"the bundle is damaged: {error}") from error


class Anonymiser:
    """Replaces user and host names in the readings.

    It changes free text only, so that a user called `trace` cannot alter a key or a code.
    """

    def __init__(self, names: Iterable[str]) -> None:
        private = (name for name in names if name and name.lower() not in _DEFAULT_NAMES)
        longest_first = sorted(private, key=len, reverse=True)
        words = (re.compile(rf"(?<![^\W_]){re.escape(n)}(?![^\W_])", re.IGNORECASE) for n in longest_first)
        self._rules = [*_NAME_PATTERNS, *((word, "NAME") for word in words)]

    def readings(self, readings: Readings) -> Readings:
        clean, survey = self.text, readings.survey
        probes = {
            name: replace(r, text=clean(r.text), error=clean(r.error)) for name, r in readings.probes.items()
        }
        refusals = tuple(replace(r, cause=clean(r.cause), remedy=clean(r.remedy)) for r in survey.refusals)
        selftests = tuple(replace(outcome, kernel=clean(outcome.kernel)) for outcome in survey.selftests)
        failures = tuple(map(clean, survey.failures))
        return Readings(probes, replace(survey, refusals=refusals, failures=failures, selftests=selftests))

    def text(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text
