"""The conversation with the observer on Windows."""

from collections import deque
from typing import TypeVar

import msgspec

from gpuwitness.sources.system import Clock
from gpuwitness.sources.wsl import events, messages
from gpuwitness.sources.wsl.clock import WindowsClock
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.sources.wsl.messages import AnyMessage, Hello, Tally
from gpuwitness.units import SECOND, format_duration

OBSERVER_FILES = "Layouts", "Win32", "Trace", "Readings", "Observer"
_M = TypeVar("_M", bound=messages.Message)


class LinkError(Exception):
    """The observer is gone, silent or garbled."""


class Link:
    """Creating it starts the observer. Everything that it says piles up in `inbox`."""

    def __init__(self, interop: Interop, clock: Clock, transcript: str | None = None) -> None:
        """`transcript` is a file that gets every line as well."""
        self.inbox: list[AnyMessage] = []
        self.windows_clock = WindowsClock()
        self._clock, self._transcript = clock, transcript
        self._program = interop.start("Observer", OBSERVER_FILES, [str(id) for id in events.IDS])
        self._lines: deque[bytes] = deque()
        self._due, self._frequency, self._complaint = 0, 1, ""

    def greet(self, timeout_ns: int) -> Hello:
        hello = self._await(Hello, timeout_ns)
        self._frequency = hello.frequency
        return hello

    def tick(self, timeout_ns: int, last: bool = False) -> Tally:
        sent_ns = self._clock.now_ns()
        self._program.send("stop" if last else "tick")
        theirs_ns = self._await(messages.Clock, timeout_ns).qpc * SECOND // self._frequency
        self.windows_clock.add(sent_ns, theirs_ns, self._clock.now_ns())
        return self._await(Tally, sent_ns + timeout_ns - self._clock.now_ns())

    def stop_trace(self) -> None:
        self._program.send("untrace")

    def local_ns(self, qpc: int) -> int:
        return self.windows_clock.local_ns(qpc * SECOND // self._frequency)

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
            if self._transcript:
                with open(self._transcript, "ab") as file:
                    file.writelines(line + b"\n" for line in lines)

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
