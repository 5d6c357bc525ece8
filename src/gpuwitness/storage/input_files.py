"""The bytes of an input, whether it is a plain file, a compressed one, a pipe or standard input."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import temporary_space

STDIN = Path("-")
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
}
_TO_UNPACK_FIRST = {
    rb"PK\x03\x04": "a zip archive",
    rb"(?s).{257}ustar[\0 ]": "a tar archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"\x04\x22\x4d\x18": "compressed with lz4",
}
_ALWAYS_UNPACKED_BYTES, _MOST_GROWTH = 64 << 20, 500


class Unreadable(Exception):
    """What is wrong with a file, as the rest of a sentence that begins with its name."""


class OtherFormat(Unreadable):
    """The file is not damaged, but of a kind that we do not read."""


@contextmanager
def explained(path: Path, kind: type[GpuwitnessError] = GpuwitnessError) -> Iterator[None]:
    """Around reading a file. Whatever goes wrong becomes an error that names it."""
    try:
        yield
    except Unreadable as error:
        raise kind(f"{path} {error}") from error
    except EOFError as error:
        raise kind(f"{path} is cut off") from error
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
        raise kind(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise kind(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def regular_file(path: Path) -> Iterator[Path]:
    """The path itself, or a temporary copy of what can be read only once."""
    if path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
        raise Unreadable("is standard input, and nothing is piped into it")
    if path == STDIN or path.is_fifo():
        with (
            nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as pipe,
            _temporary_copy(lambda file: shutil.copyfileobj(pipe, file)) as copy,
        ):
            yield copy
    elif path.exists() and not path.is_file():
        raise Unreadable("is a directory" if path.is_dir() else "is not a regular file; save it as one")
    else:
        yield path


def decompressed(file: BinaryIO) -> BinaryIO:
    """The file itself if it is not compressed."""
    magic = file.read(6)
    file.seek(0)
    stream = next((open_(file) for start, open_ in _DECOMPRESSORS.items() if magic.startswith(start)), file)
    head = stream.read(512)
    stream.seek(0)
    for pattern, what in _TO_UNPACK_FIRST.items():
        if re.match(pattern, head):
            raise OtherFormat(f"is {what}; unpack it first")
    return stream


@contextmanager
def plain_file(path: Path) -> Iterator[Path]:
    """A regular file with the decompressed content, since SQLite and nsys cannot read from a stream."""

    def unpack(target: BinaryIO) -> None:
        most_bytes = max(_ALWAYS_UNPACKED_BYTES, _MOST_GROWTH * regular.stat().st_size)
        while block := stream.read(1 << 20):
            if target.tell() > most_bytes:
                raise Unreadable(f"unpacks to over {_MOST_GROWTH} times its size; unpack it yourself")
            target.write(block)

    with regular_file(path) as regular:
        # Closed before SQLite opens it: closing any descriptor of a file drops the process's locks on it.
        with regular.open("rb") as file, decompressed(file) as stream:
            if stream is not file:
                with _temporary_copy(unpack) as copy:
                    yield copy
                return
        yield regular


@contextmanager
def _temporary_copy(fill: Callable[[BinaryIO], None]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gpuwitness-") as folder:
        path = Path(folder, "input")
        with temporary_space(), path.open("wb") as file:
            fill(file)
        yield path
