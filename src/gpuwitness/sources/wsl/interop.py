"""The thin layer between this backend and the outside: PowerShell, `/dev/dxg` and two command-line tools."""

import contextlib
import glob
import json
import os
import queue
import select
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from gpuwitness.sources.wsl import DEVICE, usual_places
from gpuwitness.units import SECOND

SCRIPTS = Path(__file__).with_name("scripts")
_BACKLOG = 1024
"""Reads of up to 64 KiB. Beyond that Windows has to wait, and counts what it loses."""


class Program:
    """A running Windows program that talks in lines. A thread reads them, so that it never waits for us."""

    def __init__(self, command: Sequence[str]) -> None:
        pipe, folder = subprocess.PIPE, os.path.dirname(command[0]) or None  # ours is a network path to it
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, cwd=folder
        )
        assert self._process.stdin
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        self._lines: queue.Queue[list[bytes] | None] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, line: str, timeout_ns: int = 10 * SECOND) -> None:
        """If the program has ended or does not listen, that shows in `receive`."""
        data, deadline = f"{line}\n".encode(), time.monotonic() + timeout_ns / SECOND
        with contextlib.suppress(BrokenPipeError):
            while data and select.select([], [self._input], [], max(0, deadline - time.monotonic()))[1]:
                data = data[self._input.write(data) or 0 :]

    def receive(self, timeout_ns: int) -> list[bytes] | None:
        """The lines that have come, perhaps none. None once the program has ended."""
        try:
            lines = self._lines.get(timeout=max(0, timeout_ns) / SECOND)
        except queue.Empty:
            return []
        if lines is None:
            self._lines.put(None)
        return lines

    def close(self) -> None:
        """The end of its input lets it clean up, which killing it would not."""
        self._input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            rest = b""
            while data := output.read(1 << 16):
                *lines, rest = (rest + data).split(b"\n")
                self._lines.put(lines)
        self._lines.put(None)


class Interop:
    """Starts programs on either side."""

    def start(self, program: str, files: Sequence[str], arguments: Sequence[str]) -> Program:
        """Has PowerShell compile these C# files and run one of their classes. Raises `OSError`."""
        script = (SCRIPTS / "start.ps1").read_text()
        options = "-NoProfile", "-NonInteractive", "-InputFormat", "None", "-Command"
        running = Program([self.find("powershell.exe"), *options, script])
        source = "\n".join(map(self.source, files))
        request = {"source": source, "program": f"GpuWitness.{program}", "arguments": arguments}
        running.send(json.dumps(request))
        return running

    def source(self, name: str) -> str:
        return (SCRIPTS / f"{name}.cs").read_text()

    def find(self, tool: str) -> str:
        elsewhere = (path for pattern in usual_places(tool) for path in sorted(glob.glob(pattern)))
        return shutil.which(tool) or next(elsewhere, tool)

    def probe(self, token: str) -> None:
        """Opens the GPU's device under a name that Windows then puts in its trace. It makes no context."""
        comm = Path("/proc/thread-self/comm")
        name = comm.read_bytes().rstrip(b"\n")
        comm.write_text(token)
        try:
            os.close(os.open(DEVICE, os.O_RDWR))
        finally:
            comm.write_bytes(name)

    def ask(self, tool: str, *arguments: str, timeout_ns: int = 2 * SECOND) -> str | None:
        """What a tool prints, or None if it fails."""
        try:
            answer = subprocess.run(
                [self.find(tool), *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_ns / SECOND,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return answer.stdout.decode(errors="replace")
