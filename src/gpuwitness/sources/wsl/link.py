"""The conversation with the observer on Windows, and its clock."""

from collections import deque
from typing import TypeVar

import msgspec

from gpuwitness.sources.system import Clock
from gpuwitness.sources.wsl import events, messages
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.sources.wsl.messages import AnyMessage, Hello, Tally
from gpuwitness.units import FOREVER, MS, SECOND, format_duration

OBSERVER_FILES = "Layouts", "Win32", "Trace", "Readings", "Observer"
_PROMPT_NS = 20 * MS
"""A slower answer could hide a jump of the clock, so the next is compared with an earlier one."""
_M = TypeVar("_M", bound=messages.Message)


class LinkError(Exception):
    """The observer is gone, silent or garbled."""


class Link:
    """Creating it starts the observer. Everything that it says piles up in `inbox`."""

    def __init__(self, interop: Interop, clock: Clock) -> None:
        self.inbox: list[AnyMessage] = []
        self.jumped_ns = 0
        """The least by which Windows' clock has moved against ours at the last tick."""
        self._clock = clock
        self._program = interop.start("Observer", OBSERVER_FILES, [str(id) for id in events.IDS])
        self._lines: deque[bytes] = deque()
        self._due, self._frequency, self._complaint = 0, 1, ""
        self._offset_ns: int | None = None
        self._risen_ns = 0
        self._offset_range_ns = -FOREVER, FOREVER

    def greet(self, timeout_ns: int) -> Hello:
        hello = self._await(Hello, timeout_ns)
        self._frequency = hello.frequency
        return hello

    def tick(self, timeout_ns: int, last: bool = False) -> Tally:
        """Windows reads its clock between two readings of ours. The offset moves only as far as it must."""
        sent_ns = self._clock.now_ns()
        self._program.send("stop" if last else "tick")
        theirs_ns = self._await(messages.Clock, timeout_ns).qpc * SECOND // self._frequency
        low, high = sent_ns - theirs_ns, self._clock.now_ns() - theirs_ns
        before = low if self._offset_ns is None else self._offset_ns
        self._offset_ns = min(max(before, low), high)
        self._risen_ns = max(self._offset_ns - before, 0)
        was_low, was_high = self._offset_range_ns
        self.jumped_ns = max(low - was_high, was_low - high, 0)
        if self.jumped_ns or high - low < max(was_high - was_low, _PROMPT_NS):
            self._offset_range_ns = low, high
        return self._await(Tally, sent_ns + timeout_ns - self._clock.now_ns())

    def stop_trace(self) -> None:
        self._program.send("untrace")

    def local_ns(self, qpc: int) -> int:
        assert self._offset_ns is not None
        return qpc * SECOND // self._frequency + self._offset_ns

    def earliest_ns(self, qpc: int) -> int:
        """For an event since the tick before. The offset of now could put it past the end of the job."""
        return self.local_ns(qpc) - self._risen_ns

    def close(self) -> None:
        self._program.close()

    def _await(self, kind: type[_M], timeout_ns: int) -> _M:
        deadline_ns = self._clock.now_ns() + timeout_ns
        while True:
            while self._lines:
                if isinstance(message := self._take(self._lines.popleft()), kind):
                    return message
            left_ns = deadline_ns - self._clock.now_ns()
            if (lines := self._program.receive(left_ns)) is None:
                raise LinkError(f"the observer on Windows ended{self._complaint}")
            if not lines and left_ns <= 0:
                raise LinkError(f"the observer on Windows was silent for {format_duration(timeout_ns)}")
            self._lines += lines

    def _take(self, line: bytes) -> AnyMessage | None:
        """Anything else is PowerShell's own output. A damaged message shows in the next one's number."""
        try:
            message = messages.decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            text = line.replace(b"\0", b"").decode(errors="replace").strip()
            if text and (not self._complaint or text.startswith("failed: ")):
                self._complaint = f" ({text.removeprefix('failed: ')[:300]})"
            return None
        if message.sequence != self._due:
            raise LinkError("a line from the observer on Windows is missing or damaged")
        self._due += 1
        self.inbox.append(message)
        return message
