"""Shows that a silent trace is alive, by making another context come on to the engine."""

import subprocess
from contextlib import suppress

from gpuwitness.doctor.selftest.load import Plan, command, environment_for

_TIMEOUT_S = 20


def cause_a_switch(uuid: str) -> None:
    """A child process creates a context on that GPU, and ends. If it cannot, the trace stays silent."""
    with suppress(subprocess.TimeoutExpired, OSError):
        line, quiet = command(Plan(busy_ns=0)), subprocess.DEVNULL
        subprocess.run(line, env=environment_for(uuid), stdin=quiet, capture_output=True, timeout=_TIMEOUT_S)
