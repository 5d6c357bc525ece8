"""Writing a result without costing the user a file. Every command and the API write through `Output`."""

import errno
import fcntl
import os
import re
import stat
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gpuwitness.errors import GpuwitnessError

Owner = tuple[int, int]
"""A uid and a gid."""

_HEAD_BYTES = 16 << 10
_FLOCK = struct.Struct("hhqqi4x")
_STANDARD_STREAMS = {0: "standard input", 1: "standard output", 2: "standard error"}


class Kind(NamedTuple):
    """A kind of output, and how to recognise an earlier one by its content."""

    name: str
    matches: Callable[[Path], bool]
    mode: int = 0o666
    """Of a new file, before the umask."""
    can_stream: bool = True
    """Whether it can go to a terminal or a pipe."""


def begins_with(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL))

    return matches


def output_path(name: str) -> Path:
    """`Path` would drop the slash from `results/`, and so name a file."""
    if os.path.basename(name) in ("", ".", ".."):
        raise ValueError(f"{name!r} is not the name of a file")
    return Path(name)


class Output:
    """A file that we are going to write. Create it before the work, so that a refusal comes first.

    It replaces only an empty file or one of its own `kind`, never one of the `inputs`, and only with a whole
    file. That keeps the old one's mode, and its owner unless there is another `owner`. Until `close`, no
    other gpuwitness on this machine can have the same output.
    """

    def __init__(
        self, path: Path, kind: Kind, inputs: Iterable[Path] = (), owner: Owner | None = None
    ) -> None:
        self.path, self._kind, self._owner = path, kind, owner
        self._earlier: os.stat_result | None = None
        self._resources = ExitStack()
        with self._explaining():
            self.target = Path(os.path.realpath(path))
            self._is_stream = kind.can_stream and _is_stream(path)
            if self._is_stream:
                self._check_permission(path)
                return
            if not self.target.parent.is_dir():
                raise self._refusal(f"there is no directory {self.target.parent}")
            self._check_permission(self.target.parent)
            self._check_unused(inputs)
            self._check_earlier()
            self._resources.enter_context(_reserved(self.target))

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes any draft that was not published."""
        self._resources.close()

    def write(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with self._explaining():
            if self._is_stream:
                with self.path.open("ab") as file:
                    yield file
                return
            with self.new_draft() as draft:
                yield draft
            self.publish(Path(draft.name))

    def remove_earlier(self) -> None:
        """For a file that must not be taken for this run's, however the run ends."""
        if not self._is_stream:
            with self._explaining():
                self.target.unlink(missing_ok=True)

    def check_room(self) -> None:
        """Fails now if the disk is already full."""
        if not self._is_stream:
            with self._explaining(), self.new_draft() as file:
                os.unlink(file.name)
                file.write(bytes(512))

    def new_draft(self) -> BinaryIO:
        """A hidden file beside the target. Its name is random, since pids repeat in containers."""
        draft = self.target.with_name(f".{self.target.name[:50]}.{int.from_bytes(os.urandom(4), 'little')}")
        earlier, mode = self._earlier, 0o600 if self._earlier else self._kind.mode
        self._resources.callback(draft.unlink, missing_ok=True)
        file = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        if owner := self._owner or (earlier and (earlier.st_uid, earlier.st_gid)):
            with suppress(OSError):  # only root may give a file away, and not on every file system
                os.fchown(file.fileno(), -1, owner[1])
                os.fchown(file.fileno(), *owner)
        if earlier:
            with suppress(PermissionError):  # some file systems have no modes
                os.fchmod(file.fileno(), earlier.st_mode & 0o777)
        return file

    def publish(self, draft: Path) -> None:
        self._check_earlier()  # again, since the job may have written a file of that name
        draft.replace(self.target)

    def _check_earlier(self) -> None:
        try:
            status = self.target.stat()
        except FileNotFoundError:
            return
        if not stat.S_ISREG(status.st_mode):
            raise self._refusal("it is a directory" if self.target.is_dir() else "it is not a regular file")
        self._check_permission(self.target)  # renaming the draft would not ask
        if status.st_size and not self._kind.matches(self.target):
            advice = "remove it or choose another name"
            raise GpuwitnessError(f"{self.path} exists and is not {self._kind.name}; {advice}")
        self._earlier = status

    def _check_unused(self, inputs: Iterable[Path]) -> None:
        uses: list[tuple[Path | int, str]] = [(path, "one of the inputs") for path in inputs]
        for file, use in [*uses, *_STANDARD_STREAMS.items()] if self.target.is_file() else ():
            with suppress(OSError, ValueError):  # a word of a command need not name a file
                if os.path.samestat(os.stat(file), self.target.stat()):
                    raise GpuwitnessError(f"will not write over {self.path}: it is {use}")

    def _check_permission(self, path: Path) -> None:
        if not os.access(path, os.W_OK):
            raise self._refusal("permission denied")

    def _refusal(self, cause: str | None) -> GpuwitnessError:
        return GpuwitnessError(f"cannot write {self.path}: {cause}")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._refusal(error.strerror) from error


def write_whole(path: Path, data: bytes) -> None:
    """For a file of gpuwitness' own, whose name the user does not choose."""
    with Output(path, Kind("ours", lambda _: True)) as output:
        output.write(data)


@contextmanager
def temporary_space() -> Iterator[None]:
    """Around writing temporary files, whose disk the user would not think of."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "set TMPDIR to a folder with more room"
        raise GpuwitnessError(f"cannot write a temporary file: {error.strerror}; {advice}") from error


@contextmanager
def _reserved(target: Path) -> Iterator[None]:
    """Locks one byte of the folder, chosen by the file's name, so that a killed writer leaves no lock file.

    A folder takes only shared locks, so each writer takes one and then asks whether anyone else has.
    """

    def request(lock_type: int) -> bytes:
        return _FLOCK.pack(lock_type, os.SEEK_SET, zlib.crc32(os.fsencode(target.name)), 1, 0)

    with ExitStack() as stack:
        found = fcntl.F_UNLCK
        with suppress(OSError):  # some file systems have no locks
            stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
            fcntl.fcntl(folder, fcntl.F_OFD_SETLK, request(fcntl.F_RDLCK))
            # Closing would not release it while a fork of this process lives.
            stack.callback(fcntl.fcntl, folder, fcntl.F_OFD_SETLK, request(fcntl.F_UNLCK))
            found, *_ = _FLOCK.unpack(fcntl.fcntl(folder, fcntl.F_OFD_GETLK, request(fcntl.F_WRLCK)))
        if found != fcntl.F_UNLCK:
            raise OSError(errno.EBUSY, "another gpuwitness is writing it; give each a file of its own")
        yield


def _is_stream(path: Path) -> bool:
    """`/dev/stdout` may lead to a plain file, which is not ours to replace."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or path.is_char_device() or path.is_fifo()
