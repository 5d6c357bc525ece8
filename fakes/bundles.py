"""Plays a self-test's bundle through today's analysis and checks."""

import tempfile
import zipfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuwitness.doctor.selftest import bundle
from gpuwitness.doctor.selftest.procedure import examine
from gpuwitness.doctor.selftest.trials import Trial
from gpuwitness.storage.capture.reader import CaptureReader


def load(path):
    """The examination of each GPU as it was recorded."""
    with zipfile.ZipFile(path) as archive:
        index = msgspec.json.decode(archive.read(bundle.INDEX), type=bundle.Index)
        if index.format != bundle.FORMAT:
            raise ValueError(f"it has format {index.format}")
        for position, gpu in enumerate(index.gpus):
            for name, trial in gpu.trials.items():
                if trial.job:
                    capture = archive.read(f"{bundle.stem(position, name)}.gpuw")
                    gpu.trials[name] = replace(trial, frames=frames_of(capture))
    return index.gpus


def frames_of(capture):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(capture)
        with CaptureReader(Path(file.name)) as reader:
            return list(reader.frames())


def replay(recorded, tell=lambda mark, text: None):
    def launch(uuid, loads):
        return recorded.trials.get(loads.name, Trial(error="the bundle lacks this trial"))

    return examine(recorded.gpu, recorded.method, launch, tell)


def outcome(examination):
    return examination.results, examination.calibration


def unpacked(path):
    """All that a bundle holds as one text, the inside of its captures too."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    parts = (
        msgspec.json.encode(frames_of(data)) if ".gpuw" in name else data for name, data in files.items()
    )
    return b"\n".join([*map(str.encode, files), *parts]).decode()
