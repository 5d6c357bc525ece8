"""An output that cannot be written is one clear line, and costs neither the job nor a file."""

import gzip
import os
import resource
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from fakes import live
from gpuwitness import files
from gpuwitness.cli.demo import RECORDING
from gpuwitness.errors import GpuwitnessError
from gpuwitness.storage.capture.writer import CaptureWriter
from tests.support import recordings

FULL = "cannot write to standard output: No space left on device"
NEWER = "has capture format 2, and this release reads up to 1; upgrade gpuwitness"


@pytest.fixture
def shell(tmp_path):
    """Runs `gpuwitness` with the rest of a command line, in a folder that has a capture named `old`."""

    def run(line, first=":"):
        environment = live.environment(tmp_path, PYTHONUNBUFFERED="", PYTHONDONTWRITEBYTECODE="1")
        script = f"set -o pipefail; {first}; {shlex.join(live.GPUWITNESS)} {line}"
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 60}
        done = subprocess.run(["bash", "-c", script], **options)
        return done.returncode, done.stderr

    shutil.copyfile(RECORDING, tmp_path / "old")
    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report old >/dev/full", FULL),
        ("timeline old -o - >/dev/full", FULL),
        ("top --replay old >&-", "cannot write to standard output: it is closed"),
        ("timeline old -o /dev/full", "cannot write /dev/full: No space left on device"),
    ],
)
def test_a_result_that_cannot_be_written(shell, line, words):
    assert shell(line) == (1, f"gpuwitness: {words}\n")


def test_a_closed_pipe_ends_it_quietly(shell):
    assert shell("top --replay old --json | true") == (1, "")


@pytest.mark.parametrize(("line", "status"), [("run -- sh -c 'exit 3'", 3), ("run --no-such-option", 125)])
def test_a_message_that_cannot_be_written_does_not_change_the_status(shell, line, status):
    assert shell(f"{line} 2>/dev/full") == (status, "")


def test_no_room_for_temporary_files(shell):
    advice = "set TMPDIR to a folder with more room"
    expected = f"gpuwitness: cannot write a temporary file: File too large; {advice}\n"
    assert shell("timeline old -o new", "ulimit -f 1") == (1, expected)


def test_a_newer_capture_is_named_as_it_was_given(shell, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as db:
        db.execute("PRAGMA user_version = 2")
    (tmp_path / "old.gz").write_bytes(gzip.compress((tmp_path / "old").read_bytes()))
    assert shell("report old.gz") == (1, f"gpuwitness: old.gz {NEWER}\n")


def test_an_earlier_capture_stays_if_the_first_commit_fails(tmp_path):
    shutil.copyfile(RECORDING, path := tmp_path / "old")
    writer, limits = CaptureWriter(path, commit_every_ns=1 << 60), resource.getrlimit(resource.RLIMIT_FSIZE)
    for frame in recordings.frames("hit-and-run"):
        writer.feed(frame)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(GpuwitnessError, match="cannot write"):
            writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["old"], RECORDING.read_bytes())


@pytest.mark.parametrize("write", [CaptureWriter, lambda p: files.write_whole(p, b"")])
def test_a_write_protected_file_is_not_replaced(tmp_path, monkeypatch, write):
    shutil.copyfile(RECORDING, path := tmp_path / "old")
    monkeypatch.setattr(os, "access", lambda asked, mode: asked != path)  # root may write to anything
    with pytest.raises(GpuwitnessError, match="permission denied"):
        write(path)
    assert path.read_bytes() == RECORDING.read_bytes()
