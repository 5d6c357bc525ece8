"""Follows the Xid errors that the driver reports for one GPU."""

from collections.abc import Iterator

from gpuwitness.evidence.machine import XidErrors
from gpuwitness.sources.nvidia.nvml import Nvml, NvmlError
from gpuwitness.sources.system import Clock
from gpuwitness.units import SECOND

_MOST_AT_ONCE = 100
"""The rest wait for the next poll, so that a flood of errors does not hold up the process lists."""


class XidReader:
    """Sends errors as they come. Once a second it says that it is still watching, if NVML answers."""

    def __init__(self, nvml: Nvml, clock: Clock, index: int, uuid: str) -> None:
        self._nvml, self._clock, self._index, self._uuid = nvml, clock, index, uuid
        self._due_ns, self._is_watching = 0, False

    def read(self) -> Iterator[XidErrors]:
        is_due, was_watching = self._clock.now_ns() >= self._due_ns, self._is_watching
        if not (is_due or was_watching):
            return
        xids: list[int] = []
        try:
            while len(xids) < _MOST_AT_ONCE and (xid := self._nvml.next_xid(self._index)) is not None:
                xids.append(xid)
            self._is_watching = True
        except NvmlError:
            self._is_watching = False
        if is_due:
            self._due_ns = self._clock.now_ns() + SECOND
        if xids or (is_due if self._is_watching else was_watching):
            yield XidErrors(self._uuid, 2 * SECOND if self._is_watching else 0, tuple(xids))
