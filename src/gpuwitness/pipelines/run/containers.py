"""A container is a child of its daemon, not of its client, so the job has to learn its id."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwitness.errors import GpuwitnessError

_CLIENTS = ("docker", "podman")


class ContainerRun:
    """Adds `--cidfile` to a plain `docker run` or `podman run`. Any other command stays as it is."""

    def __init__(self, command: Sequence[str], user: pwd.struct_passwd | None) -> None:
        self.command = list(command)
        self._folder: str | None = None
        self._cidfile: Path | None = None
        words = self.command[1:3]
        is_run = words[:1] == ["run"] or words == ["container", "run"]
        if not (is_run and os.path.basename(command[0]) in _CLIENTS):
            return
        if own := _own_cidfile(command):
            self._cidfile = None if own.exists() else own  # an old file names an old container
            return
        self._folder = tempfile.mkdtemp(prefix="gpuwitness-")
        if user:
            os.chown(self._folder, user.pw_uid, user.pw_gid)
        self._cidfile = Path(self._folder, "cid")
        self.command.insert(self.command.index("run", 1) + 1, f"--cidfile={self._cidfile}")

    def __enter__(self) -> "ContainerRun":
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def new_id(self) -> str | None:
        """The container's id, once. Ask often: podman removes the file with the container."""
        with suppress(OSError):
            if self._cidfile and (found := re.match(rb"[0-9a-f]{64}", self._cidfile.read_bytes())):
                self._cidfile = None
                return found[0].decode()
        return None


def container_id(name: str) -> str:
    """An id of 12 digits or more stands for itself. Anything else is put to docker and podman."""
    if re.fullmatch(r"[0-9a-f]{12,64}", name):
        return name
    for client in _CLIENTS:
        with suppress(OSError, subprocess.SubprocessError):
            query = [client, "container", "inspect", "--format", "{{.Id}}", "--", name]
            answer = subprocess.run(
                query, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True
            )
            if found := re.match(rb"[0-9a-f]{64}", answer.stdout):
                return found[0].decode()
    raise GpuwitnessError(f"--container {name}: neither docker nor podman knows it; give 12 digits of its id")


def _own_cidfile(command: Sequence[str]) -> Path | None:
    for word, following in zip(command, [*command[1:], ""], strict=True):
        if word == "--cidfile":
            return Path(following)
        if word.startswith("--cidfile="):
            return Path(word.partition("=")[2])
    return None
