"""The one wording of a process, for every message and view. Views still have to make it printable."""

from typing import NamedTuple

from gpuwitness.report import ProcessReport
from gpuwitness.report.activity import Preemptor

OTHER_USERS, KERNEL_CONTEXT = "other users' processes", "kernel or unknown context"
COPY_LOAD = "copies, owner unknown"


class Identity(NamedTuple):
    """Who an owner of GPU time is. The fields are those of `ProcessReport`."""

    pid: int | None
    driver_pid: int | None
    name: str | None
    place: str | None = None
    unnamed_because: str | None = None
    script: str | None = None
    rank: int | None = None


def pid_text(who: Identity | ProcessReport) -> str | None:
    """Ours if it has one, and else the driver's."""
    if who.pid:
        return str(who.pid)
    return f"host {who.driver_pid}" if 0 < (who.driver_pid or 0) < 1 << 31 else None


def name_text(who: Identity | ProcessReport) -> str:
    """For a table, beside `pid_text`."""
    name = _program(who) or f"({who.unnamed_because or 'unnamed'})"
    name += "" if who.rank is None else f", rank {who.rank}"
    return f"{name} in {who.place}" if who.place and not who.pid else name


def title(who: Identity | ProcessReport | Preemptor) -> str:
    """Both in one: "python train.py (pid 12, rank 0)", "host pid 787" or "other users' processes"."""
    if isinstance(who, Preemptor):
        who = Identity(who.pid, who.driver_pid, who.name, script=who.script, rank=who.rank)
    if not pid_text(who):
        no_process = {0: OTHER_USERS, (1 << 32) - 1: KERNEL_CONTEXT, None: "unnamed process"}
        return who.unnamed_because or who.name or no_process.get(who.driver_pid, "unnamed process")
    foreign = f"pid {who.driver_pid} in {who.place}" if who.place else f"host pid {who.driver_pid}"
    number = f"pid {who.pid}" if who.pid else foreign
    number += "" if who.rank is None else f", rank {who.rank}"
    return f"{_program(who)} ({number})" if who.name else number


def _program(who: Identity | ProcessReport) -> str | None:
    return f"{who.name} {who.script}" if who.name and who.script else who.name
