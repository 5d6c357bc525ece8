"""Writes a capture as the evidence arrives."""

import sqlite3
import zlib
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from gpuwitness.errors import CaptureError, GpuwitnessError
from gpuwitness.evidence.checkpoint import Checkpoint
from gpuwitness.evidence.stream import Frame, encode
from gpuwitness.files import Kind, Output, Owner
from gpuwitness.storage.capture.format import SCHEMA, SMALL_CACHE, is_capture
from gpuwitness.units import SECOND

CAPTURE = Kind("a capture", is_capture, mode=0o600, can_stream=False)
"""Private, since it holds everyone's command lines."""
COMMIT_EVERY_NS = 7 * SECOND // 10
"""A little under a second, since a commit waits for the next frame."""
CHECKPOINT_EVERY_NS = 30 * SECOND
_MAX_PENDING_BYTES = 64 << 20


class CaptureWriter:
    """Commits every second, so a killed writer leaves a capture that opens.

    An earlier capture at `path` stays until the first commit has succeeded. `feed` never raises, because
    a full disk must not cost the job: the failure is kept in `error`, and `close` raises it.
    """

    def __init__(
        self,
        path: Path,
        mode: int = CAPTURE.mode,
        commit_every_ns: int = COMMIT_EVERY_NS,
        inputs: Iterable[Path] = (),
        owner: Owner | None = None,
    ) -> None:
        self.path = path
        self.error: CaptureError | None = None
        self._db: sqlite3.Connection | None = None
        self._checkpoint = Checkpoint()
        self._pending = bytearray()
        self._chunks, self._commit_every_ns = 0, commit_every_ns
        self._start_ns = self._end_ns = self._tried_ns = self._checkpoint_ns = 0
        try:
            self._output = Output(path, CAPTURE._replace(mode=mode), inputs, owner)
        except GpuwitnessError as error:
            raise CaptureError(str(error)) from error
        try:
            with self._output.new_draft() as draft:
                self._draft = Path(draft.name)
            with closing(_connect(self._draft)) as db:
                db.executescript(SCHEMA)
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError | sqlite3.Error):
                raise self._failure(error) from error
            raise

    def feed(self, frame: Frame) -> None:
        if self.error:
            return
        if not self._pending:
            self._start_ns = frame.t_ns
        self._end_ns = max(self._end_ns, frame.t_ns)
        self._pending += encode(frame)
        self._checkpoint.feed(frame)
        if self._end_ns - max(self._start_ns, self._tried_ns) >= self._commit_every_ns:
            self._commit(wait=len(self._pending) > _MAX_PENDING_BYTES)

    def close(self) -> None:
        if self._pending and not self.error:
            self._commit(wait=True)
        self.discard()
        if self.error:
            raise self.error

    def discard(self) -> None:
        """Stops without committing what is pending."""
        self._pending.clear()
        if self._db:
            self._db.close()
        self._output.close()

    def _commit(self, wait: bool) -> None:
        """A reader may hold the lock. Unless `wait`, the frames then wait for the next commit."""
        self._tried_ns = self._end_ns
        try:
            db = self._db = self._db or _connect(self._draft)
            db.execute(f"PRAGMA busy_timeout = {5000 if wait else 10}")
            with db:
                db.execute("BEGIN EXCLUSIVE")  # first, or each try would compress all that is pending
                chunk = (self._chunks, self._start_ns, self._end_ns, zlib.compress(self._pending))
                db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?)", chunk)
                self._write_checkpoint_if_due(db)
            if self._chunks == 0:
                db.close()
                self._publish()
        except GpuwitnessError as error:
            self.error = CaptureError(str(error))
        except (OSError, sqlite3.Error) as error:
            if wait or "locked" not in str(error):
                self.error = self._failure(error)
        else:
            self._chunks += 1
            self._pending.clear()

    def _write_checkpoint_if_due(self, db: sqlite3.Connection) -> None:
        if self._chunks == 0:
            self._checkpoint_ns = self._start_ns
        if self._end_ns - self._checkpoint_ns >= CHECKPOINT_EVERY_NS:
            frames = zlib.compress(b"".join(map(encode, self._checkpoint.frames())))
            db.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", (self._chunks + 1, self._end_ns, frames))
            self._checkpoint_ns = self._end_ns

    def _publish(self) -> None:
        # A journal left by a killed writer belongs to the file that is being replaced.
        Path(f"{self._output.target}-journal").unlink(missing_ok=True)
        self._output.publish(self._draft)
        self._db = _connect(self._output.target)

    def _failure(self, error: Exception) -> CaptureError:
        cause = getattr(error, "strerror", None) or str(error)
        if "readonly database" in cause:  # SQLite's words for a file that has lost its name
            cause = "another process, perhaps on another machine, has removed or replaced it"
        return CaptureError(f"cannot write {self.path}: {cause}")


def _connect(path: Path) -> sqlite3.Connection:
    # Without O_CREAT, which in a folder such as /tmp even root may not use on another user's file.
    db = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, check_same_thread=False)
    # The default journal exists only during a commit and works on NFS, unlike a write-ahead log.
    db.execute("PRAGMA synchronous = OFF")
    db.execute(SMALL_CACHE)
    return db
