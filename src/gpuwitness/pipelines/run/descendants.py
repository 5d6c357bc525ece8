"""Whether a descendant of the command still holds a GPU."""

from collections.abc import Callable

from gpuwitness.evidence.clients import OpenDevice
from gpuwitness.evidence.processes import Census
from gpuwitness.evidence.stream import Frame


class Descendants:
    """Follows the sources' lists of who holds a GPU. It only times the job's end, and judges nothing."""

    def __init__(self, descends: Callable[[int], bool]) -> None:
        self._descends = descends
        self._listed: dict[str, list[int]] = {}
        self._sighted: set[int] = set()

    def feed(self, frame: Frame) -> None:
        for record in frame.records:
            if isinstance(record, Census):
                self._listed[record.gpu] = [holder.pid for holder in record.holders]
            elif isinstance(record, OpenDevice) and record.process:
                is_holding = record.holds_device and record.gone_ns is None
                (self._sighted.add if is_holding else self._sighted.discard)(record.pid)

    def hold_a_gpu(self) -> bool:
        return any(map(self._descends, self._sighted.union(*self._listed.values())))
