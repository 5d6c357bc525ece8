"""Writes a history, and keeps it within its limits."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from msgspec.structs import replace

from gpuwitness.errors import CaptureError
from gpuwitness.evidence.checkpoint import Checkpoint
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.job import Job, JobEnd, JobScope
from gpuwitness.evidence.machine import HostClock
from gpuwitness.evidence.stream import Frame
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.storage.history.limits import PARTS, GivenLimits, Limits, limits_for
from gpuwitness.storage.history.segments import NAME, segment_name, segments_in
from gpuwitness.units import FOREVER, MS, SECOND

RETRY_NS = 30 * SECOND
_COMMIT_EVERY_NS = 400 * MS
"""With the wait for a frame on either side and the trace's own delay, that keeps a loss under a second."""
_LONGEST_SEGMENT_NS = 3600 * SECOND


class HistoryWriter:
    """`feed` never raises: a failure is kept in `error` and told, and later it tries again."""

    def __init__(
        self, folder: Path, limits: Limits | GivenLimits, tell: Callable[[str], None], shared: bool = False
    ) -> None:
        self.error: CaptureError | None = None
        self._folder, self._tell = folder, tell
        self._mode = 0o640 if shared else 0o600
        self._lock = _claim(folder, 0o750 if shared else 0o700)
        self._limits = limits_for(folder, limits, tell)
        if shared:
            _share(folder, tell)
        self._checkpoint = Checkpoint()
        self._writer: CaptureWriter | None = None
        self._series, self._number = "", 0
        self._opened_ns = self._to_unix_ns = 0
        self._due_ns = FOREVER
        """Until a GPU is covered: a service that keeps failing to start must not push out real history."""

    def feed(self, frame: Frame) -> None:
        """A history judges nobody, so the job of a replayed capture is left out."""
        records = [each for each in frame.records if not isinstance(each, Job | JobScope | JobEnd)]
        frame = replace(frame, records=records)
        for record in frame.records:
            if isinstance(record, HostClock):
                self._to_unix_ns = record.wall_ns - record.t_ns
            elif isinstance(record, Coverage) and self._due_ns == FOREVER:
                self._due_ns = frame.t_ns
        try:
            if frame.t_ns >= self._due_ns:
                self._due_ns = frame.t_ns + SECOND
                self._each_second(frame.t_ns)
            if self._writer:
                self._writer.feed(frame)
                if self._writer.error:
                    raise self._writer.error
        except (CaptureError, OSError) as error:
            self._give_up(error, frame.t_ns)
        self._checkpoint.feed(frame)

    def close(self) -> None:
        try:
            self._end_segment()
        except (CaptureError, OSError) as error:
            self._tell(f"the history's last second is lost: {error}")
        self._lock.close()

    def _each_second(self, t_ns: int) -> None:
        if self._writer is None:
            self._series, self._number = os.urandom(4).hex(), 0
            self._begin_segment(t_ns)
        elif self._is_full(self._writer.path, t_ns):
            self._end_segment()
            self._begin_segment(t_ns)
        elif self.error and self._writer.path.exists():
            self.error = None
            self._tell("the history is being written again")

    def _is_full(self, path: Path, t_ns: int) -> bool:
        if t_ns - self._opened_ns >= min(_LONGEST_SEGMENT_NS, self._limits.age_ns // PARTS):
            return True
        # A file appears with its first commit. After that, only somebody's removing it can make this fail.
        is_due = t_ns - self._opened_ns >= 2 * SECOND
        return (is_due or path.exists()) and path.stat().st_size >= self._limits.size_bytes // PARTS

    def _begin_segment(self, t_ns: int) -> None:
        self._prune()
        self._opened_ns, self._number = t_ns, self._number + 1
        path = self._folder / segment_name(t_ns + self._to_unix_ns, self._series, self._number)
        self._writer = CaptureWriter(path, self._mode, _COMMIT_EVERY_NS)
        for frame in self._checkpoint.frames():
            self._writer.feed(frame)

    def _end_segment(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def _give_up(self, error: Exception, t_ns: int) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.discard()
        if self.error is None:
            self._tell(f"the history has stopped, and the metrics go on: {error}")
        self._writer, self.error, self._due_ns = None, CaptureError(str(error)), t_ns + RETRY_NS

    def _prune(self) -> None:
        for draft in self._folder.glob(".*.gpuw.*"):  # of a writer that was killed
            if NAME.match(draft.name[1:]):
                draft.unlink()
        room_bytes = self._limits.room_bytes
        oldest_ns = time.time_ns() - self._limits.age_ns
        files = [(each.path.stat(), each.number, each.path) for each in segments_in(self._folder)]
        for status, _, path in sorted(files, key=lambda file: (file[0].st_mtime_ns, file[1]), reverse=True):
            room_bytes -= status.st_size
            if room_bytes < 0 or status.st_mtime_ns < oldest_ns:
                path.unlink()
                Path(f"{path}-journal").unlink(missing_ok=True)


def _share(folder: Path, tell: Callable[[str], None]) -> None:
    """The folder and its captures may be from a time when the history was private."""
    for path, bits in [(folder, 0o050), *((segment.path, 0o040) for segment in segments_in(folder))]:
        try:
            if (mode := path.stat().st_mode) & bits != bits and (path == folder or not path.is_symlink()):
                path.chmod(mode | bits)
        except OSError as error:
            tell(f"cannot let the group read {path}: {error.strerror}")


def _claim(folder: Path, mode: int) -> FileIO:
    """The lock goes with the process, however that ends."""
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        lock = FileIO(os.open(folder / ".lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600), "r+")
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise CaptureError(f"cannot keep a history in {folder}: {cause}") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise CaptureError(f"another gpuwitness is writing a history in {folder}") from None
    except OSError:
        pass  # some network file systems have no locks
    return lock
