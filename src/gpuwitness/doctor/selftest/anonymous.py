"""Takes the names out of evidence, and keeps what a verdict rests on.

Anyone's name can be in a command, a cgroup or even a program's name, and we cannot know them all. So the
first two go, and programs get numbers.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import asdict, replace

from gpuwitness.analysis.verdict import roles
from gpuwitness.doctor.bundle import Anonymiser
from gpuwitness.evidence.clients import Client, OpenDevice
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Host
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.record import Record
from gpuwitness.evidence.stream import Frame
from gpuwitness.sources.wsl import events, messages
from gpuwitness.sources.wsl.names import DISPLAY_NAMES, VM_NAMES
from gpuwitness.sources.wsl.trace import PROBE_PREFIX

_PUBLIC = {
    *(*roles.DISPLAY_NAMES, *DISPLAY_NAMES, *VM_NAMES),
    *("nvidia-cuda-mps", "nvidia-cuda-mps-server", "nvidia-smi", "powershell.exe", "python", "python3"),
}
"""Programs that are known by name, and our own loads."""
_OUR_WORDS = {
    "gpu",
    "uuid",
    "name",
    "driver",
    "version",
    "kind",
    "code",
    "engine",
    "place",
    "source",
    "untried",
}
"""Fields that hold no free text, so that a user called `trace` cannot change them."""
_PROBE = re.compile(f"{PROBE_PREFIX}[0-9a-f]+")
_R = TypeVar("_R", bound=Record)


class Pseudonyms:
    """For some frames. Programs of one name get one number, since WSL2's clients are matched by name."""

    def __init__(self, frames: Iterable[Frame], local_names: Iterable[str]) -> None:
        records = [record for frame in frames for record in frame.records]
        users = (record.user for record in records if isinstance(record, Process) and record.user)
        hosts = (record.hostname for record in records if isinstance(record, Host))
        self.people_and_hosts = {*local_names, *users, *hosts}
        private = dict.fromkeys(
            name for record in records for name in _programs(record) if name not in _PUBLIC
        )
        self._numbered = {name: f"program-{number}" for number, name in enumerate(private, 1)}
        self.text = Anonymiser([*self.people_and_hosts, *private]).text

    def frame(self, frame: Frame) -> Frame:
        return replace(frame, records=[self._cleaned(self._renamed(record)) for record in frame.records])

    def message(self, message: messages.AnyMessage) -> messages.AnyMessage:
        """Windows lists every process, without its ending. Those that no record names are all `other`."""
        match message:
            case messages.Names():
                names = {pid: self._known(f"{name.lower()}.exe") for pid, name in message.names.items()}
                return replace(message, names={pid: name.removesuffix(".exe") for pid, name in names.items()})
            case messages.Event():
                return replace(message, payload=events.redacted(message, self._known))
        return message

    def _known(self, name: str) -> str:
        return name if name in _PUBLIC or _PROBE.fullmatch(name) else self._numbered.get(name, "other")

    def _renamed(self, record: _R) -> _R:
        match record:
            case Host():
                return replace(record, hostname="NAME", boot_id="")
            case Process():
                name, command = self._name(record.name), self._names(_command(record))
                return replace(record, name=name, command=command, user=None, cgroups=())
            case Job():
                return replace(record, command=("selftest",))
            case Client():
                return replace(record, name=self._name(record.name))
            case OpenDevice():
                return replace(record, names=self._names(record.names))
        return record

    def _cleaned(self, record: _R) -> _R:
        texts = ((field, value) for field, value in asdict(record).items() if isinstance(value, str))
        return replace(record, **{field: self.text(text) for field, text in texts if field not in _OUR_WORDS})

    def _name(self, name: str | None) -> str | None:
        return name and self._numbered.get(name, name)

    def _names(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._numbered.get(name, name) for name in names)


def _programs(record: Record) -> list[str]:
    names: Sequence[str | None] = ()
    match record:
        case Process():
            names = record.name, *_command(record)
        case Client():
            names = [record.name]
        case OpenDevice():
            names = record.names
    return [name for name in names if name]


def _command(process: Process) -> list[str]:
    """All that a verdict reads of it."""
    return [posixpath.basename(word) for word in process.command[:1]]
