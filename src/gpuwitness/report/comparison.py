"""What `gpuwitness compare` gives."""

from typing import Literal

import msgspec

from gpuwitness.report import Reason

Outcome = Literal["same", "slower", "faster", "unknown"]

REASONS = {
    "only_in_base": ("It is only in BASE.", "Run the same work for both, or choose rows with --only."),
    "only_in_new": ("It is only in NEW.", "Run the same work for both, or choose rows with --only."),
    "different_gpus": ("BASE ran on {base}, and NEW on {new}.", "Measure both on one model of GPU."),
    "different_timers": ("The timer was {base} in BASE, and {new} in NEW.", "Time both in the same way."),
    "too_few": (
        "{side} has fewer than six clean launches.",
        "Launch it more often or on a quieter GPU, or choose rows with --only.",
    ),
    "no_median": ("{side} vouches for no time.", "See its `reasons`, and measure it again."),
    "untraced": (
        "{side} has no context-switch trace of its kernels, so they may have been preempted.",
        "Record with gpuwitness run --kernels. If nobody else used the GPU, pass --assume alone.",
    ),
    "disturbed": (
        "In {side}, others may have slowed the kernels without preempting them ({codes}).",
        "gpuwitness report explains it. If nobody else used the GPU, pass --assume alone.",
    ),
    "preempted_were_longer": (
        "In {side} the preempted launches did more work than the clean ones.",
        "Measure on a quiet GPU.",
    ),
    "mixed_configurations": (
        "In {side} it stands for launches of many configurations.",
        "Launch the kernel with fewer shapes, or choose rows with --only.",
    ),
    "clocks_unknown": (
        "The clocks of {side} were not recorded, and may explain the difference.",
        "Record with gpuwitness run --kernels. If the clocks were locked, pass --assume same-clocks.",
    ),
    "clocks_differ": (
        "The clocks can {do}: {clocks}.",
        "Lock them with nvidia-smi --lock-gpu-clocks, or measure again on a quiet GPU.",
    ),
    "too_noisy": (
        "The ratio's interval reaches to both sides of --max-slowdown.",
        "Measure for longer, or raise --max-slowdown.",
    ),
}
"""The message and the remedy for each code of an unknown row."""


def reason(code: str, **details: object) -> Reason:
    message, remedy = REASONS[code]
    return Reason(code, message.format(**details), remedy)


class Row(msgspec.Struct, kw_only=True):
    """One kernel with one launch configuration, or one saved timing.

    `ratio` is NEW's median over BASE's, and `low` and `high` are its 95% interval.
    """

    name: str
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    verdict: Outcome = "unknown"
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    base_ns: int | None = None
    new_ns: int | None = None
    reason: Reason | None = None
    """Why it is unknown."""
    counts: bool = True
    """Whether it has a say in the verdict of the whole."""


class FileComparison(msgspec.Struct, kw_only=True):
    """NEW against BASE. The rows that decided the verdict come first."""

    verdict: Outcome
    max_slowdown_percent: float
    rows: list[Row]
    notes: list[str] = []
