"""What the doctor concludes. `doctor --json` prints a `Diagnosis`, so these names are public."""

from typing import Literal, NamedTuple

import msgspec

from gpuwitness.doctor.readings import Platform
from gpuwitness.evidence.machine import Gpu

Status = Literal["ok", "limited", "failed", "unknown", "note"]
"""It works; it works in part; it does not; we could not tell; good to know."""


class Fix(NamedTuple):
    """What to do about a finding, and the commands that do it."""

    remedy: str
    commands: tuple[str, ...] = ()


class Finding(msgspec.Struct, frozen=True):
    """The result of one check: its status, what was seen, and the fix."""

    check: str
    """A stable code. docs/doctor.md lists them."""
    status: Status
    message: str
    remedy: str | None = None
    commands: tuple[str, ...] = ()
    """To be typed as they are, but for words in capitals."""
    gpus: tuple[str, ...] = ()
    """The UUIDs that it is about. Empty for the whole machine."""


def finding(check: str, status: Status, message: str, fix: Fix | None = None) -> Finding:
    return Finding(check, status, message, *fix or ())


class GpuSummary(msgspec.Struct, frozen=True):
    """One GPU of the machine that was examined."""

    uuid: str
    index: int | None
    name: str | None
    driver: str | None

    @classmethod
    def of(cls, gpu: Gpu) -> "GpuSummary":
        return cls(gpu.uuid, gpu.index, gpu.name, gpu.driver)


class Machine(msgspec.Struct, frozen=True):
    """The machine that was examined."""

    platform: Platform
    container: str | None
    kernel: str
    gpus: list[GpuSummary]


class Diagnosis(msgspec.Struct, frozen=True):
    """All findings about one machine, or about one pasted text."""

    schema: int
    machine: Machine | None
    """None for pasted text."""
    findings: list[Finding]

    @property
    def has_failed(self) -> bool:
        return any(each.status == "failed" for each in self.findings)
