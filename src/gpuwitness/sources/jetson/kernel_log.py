"""The kernel log, which is the only place where nvgpu owns up to records lost in the hardware."""

import re
from contextlib import suppress

from gpuwitness.sources.jetson.nodes import READ_ONLY, Nodes

_LOSS = re.compile(rb"timestamp buffer full|magic_hi=\w+ \(invalid\)")


class KernelLog:
    """Follows `/dev/kmsg`."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._fd: int | None = None
        try:
            self._fd = nodes.open("/dev/kmsg", READ_ONLY)
            nodes.skip_to_end(self._fd)
            self._read(self._fd)  # some containers put /dev/null or a console there
        except OSError:
            self.close()

    @property
    def is_open(self) -> bool:
        return self._fd is not None

    def tells_of_loss(self) -> bool:
        """Since the last call. Messages that were overwritten unread could have said anything."""
        found = False
        while self._fd is not None:
            try:
                if (message := self._read(self._fd)) is None:
                    break
                found |= bool(_LOSS.search(message))
            except BrokenPipeError:
                found = True
        return found

    def close(self) -> None:
        if self._fd is not None:
            self._nodes.close(self._fd)
            self._fd = None

    def _read(self, fd: int) -> bytes | None:
        with suppress(BlockingIOError):
            if not (message := self._nodes.read(fd, 8192)):
                raise OSError("/dev/kmsg is not the kernel log")
            return message
        return None
