"""A container is a child of its daemon, not of its client, so the job has to learn its id."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwitness.evidence.job import JobScope
from gpuwitness.pipelines.run.container_command import ContainerCommand, parse
from gpuwitness.pipelines.run.request import INSPECT, Request, environment_for
from gpuwitness.units import MS

if TYPE_CHECKING:
    from gpuwitness.pipelines.run.container_exec import ExecFinder

_ID = re.compile(rb"^[0-9a-f]{64}", re.MULTILINE)
_ASK_EVERY_NS = 100 * MS
_LAST_ANSWER_S = 5


class ContainerRun:
    """Follows a client's `run`, `compose run`, `start -a` or `exec`. Any other command stays as it is.

    `command` is the one to start. Then `look` often, and `conclude` when it has ended.
    """

    def __init__(self, request: Request, stack: ExitStack) -> None:
        self.command = list(request.command)
        self._request, self._stack = request, stack
        self._id: str | None = None
        self._cidfile: Path | None = None
        self._query: _Query | None = None
        self._exec: ExecFinder | None = None
        if line := parse(self.command):
            self._prepare(line)

    def look(self) -> Iterator[JobScope]:
        """Gives the container once. With --rm, both it and podman's file soon go."""
        if self._exec:
            self._exec.look()
        if not self._id:
            self._id = self._query.answer() if self._query else self._read_cidfile()
            if self._id and not self._exec:
                yield JobScope(containers=(self._id,), started=True)

    def conclude(self) -> Iterator[JobScope]:
        if self._query and not self._id:
            self._query.finish()
        yield from self.look()
        if self._exec and (scope := self._exec.conclude(self._id)):
            yield scope

    def _prepare(self, line: ContainerCommand) -> None:
        options, arguments = line.options, line.arguments
        if line.verb == "exec" and arguments[1:] and not options.keys() & {"-d", "--detach"}:
            from gpuwitness.pipelines.run.container_exec import ExecFinder

            self._exec = ExecFinder(arguments[1:])
            if line.is_compose:  # its own options choose the project
                self._ask(line._replace(client=self.command[: line.options_at - 1]), "ps", "-q", arguments[0])
            else:
                self._ask(line, *INSPECT, arguments[0])
        elif (
            line.verb == "start" and arguments and options.keys() & {"-a", "--attach", "-i", "--interactive"}
        ):
            self._ask(line, *INSPECT, arguments[0])
        elif line.verb == "run" and line.is_compose:
            if line.program.startswith("docker"):
                self._add_label(line)
        elif line.verb == "run" and "--cidfile" in options:
            own = Path(options["--cidfile"])
            self._cidfile = None if os.path.lexists(own) else own  # an old file names an old container
        elif line.verb == "run" and (line.sudo or {}).keys() & {"-u", "--user"}:  # who may not use our folder
            self._add_label(line)
        elif line.verb == "run":
            self._add_cidfile(line)

    def _add_cidfile(self, line: ContainerCommand) -> None:
        folder = tempfile.mkdtemp(prefix="gpuwitness-")
        self._stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if user := self._request.user:
            os.chown(folder, user.pw_uid, user.pw_gid)
        self._cidfile = Path(folder, "cid")
        self.command.insert(line.options_at, f"--cidfile={self._cidfile}")

    def _add_label(self, line: ContainerCommand) -> None:
        label = f"gpuwitness.run={os.urandom(8).hex()}"
        if self._ask(line, "ps", "--all", "--quiet", "--no-trunc", f"--filter=label={label}"):
            self.command.insert(line.options_at, f"--label={label}")

    def _ask(self, line: ContainerCommand, *question: str) -> bool:
        """With the job's rights. We never raise our own, so through sudo only if we are root already."""
        if line.sudo is not None and os.geteuid() != 0:
            return False
        user = self._request.user if line.sudo is None else None
        how: dict[str, Any] = {"env": environment_for(user, self._request.environment)}
        if user:
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            how |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
        self._query = _Query([*line.client, *question], how)
        self._stack.callback(self._query.close)
        return True

    def _read_cidfile(self) -> str | None:
        with suppress(OSError):
            return _one_id(self._cidfile.read_bytes()) if self._cidfile else None
        return None


class _Query:
    """Asks a client for a container's id, again and again, and never keeps the observer waiting."""

    def __init__(self, line: Sequence[str], how: dict[str, Any]) -> None:
        self._line, self._how = line, how
        self._process: subprocess.Popen[bytes] | None = None
        self._due_ns = 0

    def answer(self) -> str | None:
        if self._process is None and time.monotonic_ns() >= self._due_ns:
            quiet, pipe = subprocess.DEVNULL, subprocess.PIPE
            with suppress(OSError):
                self._process = subprocess.Popen(
                    self._line, stdin=quiet, stdout=pipe, stderr=quiet, start_new_session=True, **self._how
                )
        if not (self._process and self._process.stdout) or self._process.poll() is None:
            return None
        os.set_blocking(self._process.stdout.fileno(), False)  # a child of its may keep the pipe open
        output = self._process.stdout.read() or b""
        self.close()
        self._due_ns = time.monotonic_ns() + _ASK_EVERY_NS
        return _one_id(output)

    def finish(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(_LAST_ANSWER_S)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None


def _one_id(text: bytes) -> str | None:
    found = _ID.findall(text)
    return found[0].decode() if len(found) == 1 else None
