"""What a source can see, and what it could not."""

from typing import Literal

from gpuwitness.evidence.record import Date, Record

Kind = Literal["trace", "census", "samples"]
"""Every use of the engine; the lists of who holds a context; load per process now and then."""

GapCode = Literal[
    "lost_records",
    "trace_inconsistent",
    "trace_stalled",
    "census_late",
    "clock_jump",
    "evidence_missing",
    "source_failed",
]


class Coverage(Record, tag="coverage", frozen=True):
    """From this frame until its last, the source delivers evidence of this kind or says that it cannot."""

    gpu: str
    kind: Kind
    blind_to: tuple[str, ...] = ()
    """Engines whose work never shows."""
    hides_other_users: bool = False
    """Other users' contexts all come as `HIDDEN_PID`."""
    silent_loss: bool = False
    """The hardware can lose records without anyone counting them."""
    needs_census: bool = False
    """Processes can share a context (MPS), which only the census shows."""
    untried: str | None = None
    """Names a backend that has never run on real hardware. It needs a passed self-test."""
    evicts_idle: bool = False
    """An idle context may leave the engine although no other wants it."""
    starts_empty: bool = False
    """The engine held no context as the trace began."""
    has_driver_pids: bool = False
    """The samples may name a process as the trace does, and not as the census does."""


class Unavailable(Record, tag="unavailable", frozen=True):
    """Evidence of this kind cannot be had, from this frame on."""

    gpu: str | None
    """None stands for every GPU."""
    kind: Kind
    cause: str
    remedy: str


class Gap(Record, tag="gap", frozen=True):
    """A stretch of time in which something may have been missed."""

    gpu: str | None
    """None stands for every GPU."""
    code: GapCode
    start_ns: Date
    end_ns: Date
    detail: str = ""


class SourceFailed(Record, tag="source_failed", frozen=True):
    """The observer's word that a source died or fell silent."""

    source: str
    cause: str
