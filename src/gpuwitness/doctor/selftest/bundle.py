"""A self-test's readings and captures as one zip file, without the names of users and hosts."""

import io
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuwitness import __version__
from gpuwitness.doctor import bundle
from gpuwitness.doctor.readings import Readings
from gpuwitness.doctor.selftest.anonymous import Pseudonyms
from gpuwitness.doctor.selftest.procedure import Examination
from gpuwitness.evidence.stream import Frame
from gpuwitness.files import Kind, begins_with
from gpuwitness.storage.capture.writer import CaptureWriter

FORMAT = 1
INDEX = "gpuwitness-selftest.json"
KIND = Kind("a gpuwitness self-test's bundle", begins_with(rb"PK\x03\x04.{26}" + INDEX.encode()))


class Index(msgspec.Struct, frozen=True):
    """The first file in a bundle. The trials' frames are in captures beside it."""

    format: int
    version: str
    gpus: list[Examination]


def capture_name(position: int, trial: str) -> str:
    return f"{position}-{trial}.gpuw"


def pack(readings: Readings, survey: list[Frame], gpus: Sequence[Examination], names: Iterable[str]) -> bytes:
    """`survey` is what the sources said before any load ran, which is all there is if they found no GPU."""
    captures = {"survey.gpuw": survey}
    for position, gpu in enumerate(gpus):
        captures |= {capture_name(position, name): trial.frames for name, trial in gpu.trials.items()}
    pseudonyms = Pseudonyms((frame for frames in captures.values() for frame in frames), names)
    index = Index(FORMAT, __version__, [_without_frames(gpu, pseudonyms) for gpu in gpus])
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(INDEX, msgspec.json.format(msgspec.json.encode(index)))
        archive.writestr("doctor.json", bundle.pack(readings, pseudonyms.people_and_hosts))
        for name, frames in captures.items():
            if frames:
                archive.writestr(name, _capture(map(pseudonyms.frame, frames)))
    return content.getvalue()


def _without_frames(gpu: Examination, pseudonyms: Pseudonyms) -> Examination:
    trials = {name: replace(t, error=pseudonyms.text(t.error), frames=[]) for name, t in gpu.trials.items()}
    return replace(gpu, trials=trials)


def _capture(frames: Iterable[Frame]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gpuwitness-") as folder:
        writer = CaptureWriter(path := Path(folder, "capture"))
        for frame in frames:
            writer.feed(frame)
        writer.close()
        return path.read_bytes()
