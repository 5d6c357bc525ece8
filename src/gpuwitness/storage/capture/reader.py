"""Reads a capture, also one that is still being written or was cut off."""

import hashlib
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from gpuwitness.errors import CaptureError
from gpuwitness.evidence.stream import Decoder, Frame, StreamError
from gpuwitness.storage.capture.format import MAX_CHUNK_BYTES, SMALL_CACHE, VERSION, is_capture
from gpuwitness.storage.input_files import explained, plain_file
from gpuwitness.units import FOREVER

_DAMAGE = (sqlite3.DatabaseError, zlib.error, StreamError, TypeError, OverflowError, UnicodeDecodeError)
_PIECE_BYTES = 1 << 20


class CaptureReader:
    """Never changes the file. Use it as a context manager."""

    def __init__(self, path: Path, content: Path | None = None) -> None:
        """The file may be compressed, or a pipe. `content` is read in place of it."""
        self.path = path
        self.damage: CaptureError | None = None
        """What has ended `frames` early."""
        self._resources = ExitStack()
        try:
            with explained(path, CaptureError):
                self._file = self._resources.enter_context(plain_file(content or path))
            self._db = self._open()
        except BaseException:
            self._resources.close()
            raise

    def __enter__(self) -> "CaptureReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def span_ns(self) -> tuple[int, int]:
        """The times of the first and the last frame."""
        try:
            ((start,),) = self._rows("SELECT start_ns FROM chunks ORDER BY id LIMIT 1")
            ((end,),) = self._rows("SELECT end_ns FROM chunks ORDER BY id DESC LIMIT 1")
            return int(start), int(end)
        except (*_DAMAGE, ValueError) as error:
            raise CaptureError(f"{self.path} is damaged or holds no evidence") from error

    def frames(self, from_ns: int | None = None, to_ns: int = FOREVER) -> Iterator[Frame]:
        """The frames in the order they arrived, from the last checkpoint before `from_ns`.

        Damage ends the stream early. The observer's last frame is then missing, which the analysis reports.
        """
        chunk, readable = 0, False
        try:
            if from_ns is not None:
                query = "SELECT next_chunk, frames FROM checkpoints WHERE t_ns <= ? ORDER BY 1 DESC LIMIT 1"
                for next_chunk, blob in self._rows(query, from_ns):
                    chunk = next_chunk
                    yield from _unpack(blob)
            # One short query for each chunk, so that a live writer is never locked out for long.
            query = "SELECT id, start_ns, frames FROM chunks WHERE id >= ? ORDER BY id LIMIT 1"
            while (rows := self._rows(query, chunk)) and not (readable and rows[0][1] > to_ns):
                yield from _unpack(rows[0][2])
                chunk, readable = rows[0][0] + 1, True
        except _DAMAGE as error:
            self.damage = CaptureError(f"{self.path} is damaged: {error}")
            if not readable:
                raise self.damage from error
        if not readable and chunk == 0:
            raise CaptureError(f"{self.path} holds no evidence")

    def fingerprint(self) -> bytes:
        """The same for each copy. A capture's first and last seconds are like those of no other."""
        with explained(self.path, CaptureError), self._file.open("rb") as file:
            digest = hashlib.sha256(file.read(_PIECE_BYTES))
            file.seek(max(file.tell(), self._file.stat().st_size - _PIECE_BYTES))
            digest.update(file.read())
        return digest.digest()

    def _rows(self, query: str, *parameters: int) -> list[Any]:
        return self._db.execute(query, parameters).fetchall()

    def _open(self) -> sqlite3.Connection:
        try:
            if not is_capture(self._file):
                what = "is empty" if self._file.stat().st_size == 0 else "is not a gpuwitness capture"
                raise CaptureError(f"{self.path} {what}")
            try:
                return self._connect(self._file, "ro")
            except sqlite3.OperationalError:
                return self._connect(self._copy_with_journal(), "rw")
        except OSError as error:
            raise CaptureError(f"cannot read {self.path}: {error.strerror}") from error
        except _DAMAGE as error:
            raise CaptureError(f"{self.path} is damaged: {error}") from error

    def _connect(self, path: Path, mode: str) -> sqlite3.Connection:
        db = sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, check_same_thread=False)
        self._resources.enter_context(closing(db))
        # This makes SQLite accept a file that is shorter than its header says, as a partial copy is.
        db.execute("PRAGMA writable_schema = ON")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise CaptureError(
                f"{self.path} has capture format {version}, and this release reads up to {VERSION}; "
                "upgrade gpuwitness"
            )
        db.execute(SMALL_CACHE)
        return db

    def _copy_with_journal(self) -> Path:
        """A writer that was killed inside a commit leaves a journal, and rolling it back is a write."""
        journal = Path(f"{self._file.resolve()}-journal")
        if not journal.exists():
            raise CaptureError(f"cannot read {self.path}: it is locked or on a failing disk")
        copy = Path(self._resources.enter_context(tempfile.TemporaryDirectory()), "capture")
        shutil.copyfile(self._file, copy)
        shutil.copyfile(journal, f"{copy}-journal")
        return copy


def _unpack(blob: bytes) -> Iterator[Frame]:
    inflater, decoder = zlib.decompressobj(), Decoder()
    data = inflater.decompress(blob, MAX_CHUNK_BYTES)
    if not inflater.eof:
        raise StreamError(f"a chunk is cut short or unpacks to more than {MAX_CHUNK_BYTES >> 20} MiB")
    for start in range(0, len(data), _PIECE_BYTES):  # as objects, small frames take many times their size
        yield from decoder.feed(data[start : start + _PIECE_BYTES])
    if decoder.inside_frame:
        raise StreamError("a chunk ends inside a frame")
