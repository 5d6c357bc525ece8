"""Where the self-test's outcome is kept, so that later observers can put it into their evidence."""

import os
from pathlib import Path

import msgspec

from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import Host, SelftestOutcome
from gpuwitness.files import write_whole


def path_for(host: Host) -> Path:
    """One file for each host, since a cluster's nodes share a home directory."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "gpuwitness", f"selftest-{host.hostname.replace('/', '_')}.json")


def load(host: Host) -> list[SelftestOutcome]:
    """A file that cannot be read vouches for nothing."""
    try:
        return msgspec.json.decode(path_for(host).read_bytes(), type=list[SelftestOutcome])
    except (OSError, ValueError):
        return []


def store(host: Host, outcome: SelftestOutcome) -> Path:
    path = path_for(host)
    kept = [earlier for earlier in load(host) if earlier.gpu != outcome.gpu]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GpuwitnessError(f"cannot create {path.parent}: {error.strerror}; set XDG_STATE_HOME") from error
    write_whole(path, msgspec.json.format(msgspec.json.encode([*kept, outcome])))
    return path
