"""Tells what a file is by its content, and hands it to the right reader. Inputs are never changed."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuwitness.errors import GpuwitnessError
from gpuwitness.storage import kineto, nsys
from gpuwitness.storage.capture.format import is_capture
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.input_files import OtherFormat, Unreadable, decompressed, explained, plain_file
from gpuwitness.storage.profile import Imported, Progress, no_progress

_SQLITE = b"SQLite format 3\0"
_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
_TIMINGS = re.compile(r'\s*\{\s*"gpuwitness_timings"')
_HEAD_BYTES = 4096
_PARSING = 0.9
"""The share of a JSON trace's time that goes by before its first frame."""


@contextmanager
def opened(
    path: Path, progress: Progress = no_progress, content: Path | None = None
) -> Iterator[CaptureReader | Imported]:
    """Whatever is wrong with the file, now or while its frames are read, is a `GpuwitnessError`.

    `content` is read in place of `path`, which may then be a pipe.
    """
    try:
        with ExitStack() as resources:
            with explained(path):
                source = _open(path, content or path, progress, resources)
            yield source
    except Unreadable as error:
        raise GpuwitnessError(f"{path} {error}") from error


def is_sqlite(path: Path) -> bool:
    """As captures are. False for a file that cannot be read: opening it will say why."""
    try:
        with explained(path), path.open("rb") as file, decompressed(file) as stream:
            return stream.read(len(_SQLITE)) == _SQLITE
    except GpuwitnessError:
        return False


def saved_timings(content: Path) -> str | None:
    """The text of a file of saved timings. None for any other file."""
    with content.open("rb") as file, decompressed(file) as stream:
        encoding = json.detect_encoding(head := stream.read(_HEAD_BYTES))
        is_timings = _TIMINGS.match(head.decode(encoding, "replace"))
        return (head + stream.read()).decode(encoding, "replace") if is_timings else None


def _open(path: Path, content: Path, progress: Progress, resources: ExitStack) -> CaptureReader | Imported:
    with content.open("rb") as file, decompressed(file) as stream:
        head, size = stream.read(_HEAD_BYTES), content.stat().st_size
        stream.seek(0)
        encoding = json.detect_encoding(head)
        text = head.decode(encoding, "replace").lstrip()
        if _TIMINGS.match(text):
            raise OtherFormat("holds saved timings, which only gpuwitness compare reads")
        if text.startswith(("{", "[")):
            utf8 = stream if encoding == "utf-8" else codecs.EncodedFile(stream, "utf-8", encoding, "replace")
            recording = kineto.read(utf8.read, lambda: progress(_PARSING * file.tell() / size))
            return Imported(path, recording, lambda done: progress(_PARSING + (1 - _PARSING) * done))
    if not text:
        raise OtherFormat("is empty")
    if _SQLITE.startswith(head):
        raise Unreadable("is cut off")
    if not head.startswith((_SQLITE, _NSYS_REPORT)):
        raise OtherFormat("is not a gpuwitness capture, an Nsight Systems export or a PyTorch trace")
    plain = resources.enter_context(plain_file(content))
    if head.startswith(_NSYS_REPORT):
        plain = resources.enter_context(nsys.exported(plain, path, progress))
    if is_capture(plain):
        return resources.enter_context(CaptureReader(path, plain))
    return Imported(path, nsys.read(resources.enter_context(nsys.opened(plain))), progress)
