"""Starts the host source briefly, to hear what it is refused."""

from typing import NamedTuple

from gpuwitness.evidence.coverage import Unavailable
from gpuwitness.sources.system import Clock
from gpuwitness.sources.wsl.host import HostSource
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.sources.wsl.refusals import Refusal


class Abilities(NamedTuple):
    """None where it works, and otherwise the cause and the remedy."""

    counters: Refusal | None
    trace: Refusal | None


def try_observer(interop: Interop | None = None, clock: Clock | None = None) -> Abilities:
    """Starts the observer as `run` would, and stops it. Each step has a time limit."""
    source = HostSource(interop, clock)
    try:
        records = list(source.open())
    finally:
        source.close()
    refused = {r.kind: Refusal(r.cause, r.remedy) for r in records if isinstance(r, Unavailable)}
    return Abilities(counters=refused.get("samples"), trace=refused.get("trace"))
