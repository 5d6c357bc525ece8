"""Running totals for each set of labels, of which there is a bounded number."""

from collections import OrderedDict
from dataclasses import dataclass

from gpuwitness.report import ProcessReport
from gpuwitness.views.terminal import printable

Labels = tuple[tuple[str, str], ...]

OVERFLOW = "(overflow)"


@dataclass(slots=True)
class Account:
    """A figure is None for as long as no interval has known it."""

    opened: int
    """The number of the interval."""
    seen_ns: int = 0
    busy_ns: int | None = None
    busy_low_ns: int | None = None
    busy_high_ns: int | None = None
    held_ns: int | None = None
    memory_bytes: int | None = None
    """In the latest interval alone."""
    is_measured: bool | None = None
    """Whether the latest interval had bounds for any of its processes. None if it had no process."""
    lacks_estimate: bool = False
    """In the latest interval, one of its processes had bounds and nothing more."""


class Accounts:
    """When they are full, newcomers share one account for each GPU, so that no time is lost."""

    def __init__(self, most: int, expire_ns: int) -> None:
        self.open: OrderedDict[tuple[str, Labels], Account] = OrderedDict()
        """By GPU and labels, with the one that has been away longest first."""
        self.overflows = 0
        self._most, self._expire_ns = most, expire_ns
        self._interval = self._now_ns = 0

    def begin(self, interval: int, now_ns: int) -> None:
        self._interval, self._now_ns = interval, now_ns
        while self.open and next(iter(self.open.values())).seen_ns < now_ns - self._expire_ns:
            self.open.popitem(last=False)
        for account in self.open.values():
            account.memory_bytes, account.is_measured, account.lacks_estimate = None, None, False

    def add(self, gpu: str, labels: Labels, row: ProcessReport) -> None:
        key = gpu, tuple((name, _as_text(value)) for name, value in labels)
        if key not in self.open and len(self.open) >= self._most:
            key = gpu, (("user", OVERFLOW),)
            self.overflows += 1
        account = self.open.setdefault(key, Account(self._interval))
        self.open.move_to_end(key)
        account.seen_ns = self._now_ns
        account.is_measured = account.is_measured or row.busy_high_ns is not None
        account.lacks_estimate |= row.busy_ns is None and row.busy_high_ns is not None
        for name in ("busy_ns", "busy_low_ns", "busy_high_ns", "held_ns", "memory_bytes"):
            if (figure := getattr(row, name)) is not None:
                setattr(account, name, (getattr(account, name) or 0) + figure)


def _as_text(value: str) -> str:
    """The page is also read in terminals, and its format escapes no control character but the line break."""
    return value if value.isprintable() else "\n".join(map(printable, value.split("\n")))
