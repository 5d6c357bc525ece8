"""The thin layer between the doctor and the machine. It only reads, and every method may raise `OSError`."""

import errno
import glob
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

_MOST_BYTES = 1 << 20


class System:
    """This machine's files, environment and programs. Tests replace it with a fake."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()

    def kernel(self) -> str:
        return os.uname().release

    def variable(self, name: str) -> str | None:
        return os.environ.get(name)

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read(_MOST_BYTES)

    def glob(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern))

    def check_access(self, path: str) -> None:
        """Raises unless the path is readable. It is not opened, because opening a device can wake a GPU."""
        os.stat(path)
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def which(self, program: str) -> str | None:
        return shutil.which(program)

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        """Waits until it ends, or until `kill_all`."""
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env=_environment(),
            start_new_session=True,  # a Windows program would change the terminal's modes
        )
        self._running.add(process)
        output, errors = process.communicate()
        self._running.discard(process)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def kill_all(self) -> None:
        """Never waits: a process that hangs in the driver cannot even be killed."""
        for process in self._running.copy():
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)


def _environment() -> dict[str, str]:
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # UTF-8 keeps wsl.exe's translated messages readable. WSLENV passes the variable on to Windows.
        "WSL_UTF8": "1",
        "WSLENV": ":".join(filter(None, [os.environ.get("WSLENV"), "WSL_UTF8"])),
    }
