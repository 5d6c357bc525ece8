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
from gpuwitness.doctor.selftest.trials import Trial
from gpuwitness.evidence.stream import Frame
from gpuwitness.files import Kind, begins_with
from gpuwitness.storage.capture.writer import CaptureWriter

FORMAT = 1
INDEX = "gpuwitness-selftest.json"
KIND = Kind("a gpuwitness self-test's bundle", begins_with(rb"PK\x03\x04.{26}" + INDEX.encode()))


class Index(msgspec.Struct, frozen=True):
    """The first file in a bundle. The trials' evidence is in files beside it."""

    format: int
    version: str
    gpus: list[Examination]


def stem(position: int, trial: str) -> str:
    """Of the files of one GPU's trial."""
    return f"{position}-{trial}"


def pack(readings: Readings, survey: list[Frame], gpus: Sequence[Examination], names: Iterable[str]) -> bytes:
    """`survey` is what the sources said before any load ran, which is all there is if they found no GPU."""
    trials = {"survey": Trial(frames=survey)}
    for position, gpu in enumerate(gpus):
        trials |= {stem(position, name): trial for name, trial in gpu.trials.items()}
    pseudonyms = Pseudonyms((frame for trial in trials.values() for frame in trial.frames), names)
    index = Index(FORMAT, __version__, [_without_evidence(gpu, pseudonyms) for gpu in gpus])
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(INDEX, msgspec.json.format(msgspec.json.encode(index)))
        archive.writestr("doctor.json", bundle.pack(readings, pseudonyms.people_and_hosts))
        for name, trial in trials.items():
            if trial.frames:
                archive.writestr(f"{name}.gpuw", _capture(map(pseudonyms.frame, trial.frames)))
            if said := list(map(pseudonyms.message, trial.transcript)):
                archive.writestr(f"{name}.windows.jsonl", msgspec.json.Encoder().encode_lines(said))
    return content.getvalue()


def _without_evidence(gpu: Examination, pseudonyms: Pseudonyms) -> Examination:
    trials = {
        name: replace(trial, error=pseudonyms.text(trial.error), frames=[], transcript=[])
        for name, trial in gpu.trials.items()
    }
    return replace(gpu, trials=trials)


def _capture(frames: Iterable[Frame]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gpuwitness-") as folder:
        writer = CaptureWriter(path := Path(folder, "capture"))
        for frame in frames:
            writer.feed(frame)
        writer.close()
        return path.read_bytes()
