"""Turns whatever happens to a probe into a `Reading`, within a time limit."""

import re
import sys
import threading
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from gpuwitness.doctor.formats import decode
from gpuwitness.doctor.readings import Reading
from gpuwitness.doctor.system import System
from gpuwitness.sources.wsl import usual_places
from gpuwitness.units import SECOND, format_duration

Probe = Callable[[], Reading]


class Reader:
    """Makes probes, which each read one file, variable or program, and runs them with `take`."""

    def __init__(self, system: System, limit_ns: int) -> None:
        self._system, self._limit_ns = system, limit_ns

    def take(self, probes: Mapping[str, Probe]) -> dict[str, Reading]:
        """Runs them in parallel, on daemon threads: even reading a file can hang, on a Windows drive."""
        taken: dict[str, Reading] = {}
        threads = [threading.Thread(target=_attempt, args=(*p, taken), daemon=True) for p in probes.items()]
        try:
            for thread in threads:
                thread.start()
            deadline_ns = time.monotonic_ns() + self._limit_ns
            for thread in threads:
                thread.join(max(0, deadline_ns - time.monotonic_ns()) / SECOND)
            late = Reading("timed_out", error=f"no answer within {format_duration(self._limit_ns)}")
            return {name: taken.get(name, late) for name in probes}
        finally:
            self._system.kill_all()

    def kernel(self) -> Probe:
        return lambda: Reading("ok", _valid_utf8(self._system.kernel()))

    def variable(self, name: str) -> Probe:
        value = self._system.variable(name)
        return lambda: Reading("absent") if value is None else Reading("ok", _valid_utf8(value))

    def is_set(self, name: str) -> Probe:
        """Only whether the variable is set, because its value may be private."""
        return lambda: Reading("ok" if self._system.variable(name) else "absent")

    def access(self, path: str) -> Probe:
        def probe() -> Reading:
            self._system.check_access(path)
            return Reading("ok")

        return probe

    def file(self, pattern: str) -> Probe:
        """The contents of all files that match, joined."""

        def probe() -> Reading:
            paths = self._system.glob(pattern) or [pattern]
            return Reading("ok", "".join(self._system.read(path).decode(errors="replace") for path in paths))

        return probe

    def program(self, name: str, *arguments: str) -> Probe:
        def probe() -> Reading:
            patterns = *usual_places(name), f"/usr/local/cuda/bin/{name}"
            elsewhere = (path for pattern in patterns for path in self._system.glob(pattern))
            if not (path := self._system.which(name) or next(elsewhere, None)):
                return Reading("absent", error=f"{name} was not found")
            return self._run(path, *arguments)

        return probe

    def child(self, name: str) -> Probe:
        """Runs one of `gpuwitness.doctor.probes` in a child process."""
        return lambda: self._run(sys.executable, "-S", "-m", "gpuwitness.doctor.probes", name)

    def file_named_by(self, naming: Probe) -> Probe:
        """Reads the file whose path `naming` prints. A file that does not exist reads as empty."""

        def probe() -> Reading:
            if not (name := naming()).is_ok:
                return name
            try:
                return Reading("ok", decode(self._system.read(name.text.strip())))
            except FileNotFoundError:
                return Reading("ok")

        return probe

    def _run(self, *command: str) -> Reading:
        result = self._system.run(command)
        text, errors, status = decode(result.stdout), decode(result.stderr).strip()[-500:], result.returncode
        if status < 0:
            return Reading("failed", text, f"died of signal {-status}")
        return Reading("failed", text, errors or f"exit status {status}") if status else Reading("ok", text)


def only(pattern: str, probe: Probe) -> Probe:
    """Keeps the lines that match, so that unrelated settings never reach a bundle."""

    def filtered() -> Reading:
        reading = probe()
        lines = (line for line in reading.text.splitlines() if re.search(pattern, line, re.IGNORECASE))
        return replace(reading, text="\n".join(lines))

    return filtered


def _attempt(name: str, probe: Probe, taken: dict[str, Reading]) -> None:
    try:
        taken[name] = probe()
    except (FileNotFoundError, NotADirectoryError):
        taken[name] = Reading("absent")
    except PermissionError as error:
        taken[name] = Reading("denied", error=error.strerror or "")
    except (OSError, ValueError) as error:
        taken[name] = Reading("failed", error=_valid_utf8(getattr(error, "strerror", None) or str(error)))


def _valid_utf8(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")
