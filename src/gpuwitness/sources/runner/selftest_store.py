"""Where the outcomes of the self-test and of the trace's check are kept, for later observers' evidence."""

import os
import pwd
from pathlib import Path

import msgspec

from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import Host, SelftestOutcome, TraceCheck
from gpuwitness.files import write_whole


def path_for(host: Host, kind: str = "selftest") -> Path:
    """One file for each host, since a cluster's nodes share a home directory."""
    is_sudo = os.geteuid() == 0 and "SUDO_UID" in os.environ  # up to Ubuntu 19.04 it keeps the caller's HOME
    home = pwd.getpwuid(0).pw_dir if is_sudo else os.path.expanduser("~")
    state = os.environ.get("XDG_STATE_HOME") or Path(home, ".local/state")
    return Path(state, "gpuwitness", f"{kind}-{host.hostname.replace('/', '_')}.json")


def load(host: Host) -> list[SelftestOutcome]:
    """A file that cannot be read vouches for nothing."""
    try:
        return msgspec.json.decode(path_for(host).read_bytes(), type=list[SelftestOutcome])
    except (OSError, ValueError):
        return []


def store(host: Host, outcome: SelftestOutcome) -> Path:
    kept = [earlier for earlier in load(host) if earlier.gpu != outcome.gpu]
    return _write(path_for(host), [*kept, outcome])


def load_checks(host: Host) -> list[TraceCheck]:
    try:
        return msgspec.json.decode(path_for(host, "trace-check").read_bytes(), type=list[TraceCheck])
    except (OSError, ValueError):
        return []


def store_check(host: Host, check: TraceCheck) -> None:
    kept = [earlier for earlier in load_checks(host) if earlier.gpu != check.gpu]
    _write(path_for(host, "trace-check"), [*kept, check])


def _write(path: Path, records: object) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GpuwitnessError(f"cannot create {path.parent}: {error.strerror}; set XDG_STATE_HOME") from error
    write_whole(path, msgspec.json.format(msgspec.json.encode(records)))
    return path
