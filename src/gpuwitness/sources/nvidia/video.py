"""The trace of one GPU's video engines (decoders, encoders, JPEG and optical flow), as evidence."""

import struct
from collections.abc import Iterator

from gpuwitness.evidence.engine import ClockPair
from gpuwitness.evidence.other_engines import EngineWork
from gpuwitness.sources.nvidia.ring import Layout, Ring
from gpuwitness.sources.nvidia.rm import Client

OLDEST_DRIVER = 545

_RECORD = struct.Struct("<8xB7xQQ8xH6x")
"""Event, pid, GPU time, and the engine's kind and number together."""
_START, _END = 0, 1
_LAYOUT = Layout(_RECORD.size, bind=0x20800309, binding=struct.Struct("<III4x?3x"))
_CAPACITY = 8192


class VideoTrace:
    """Pairs each engine's start and end records. A record without its other half still shows an instant."""

    def __init__(self, client: Client, subdevice: int, uuid: str, t_ns: int) -> None:
        self._ring, self._uuid, self._drained_ns = Ring(client, subdevice, _CAPACITY, _LAYOUT), uuid, t_ns

    def read(self, clock: ClockPair, flushed_ns: int) -> Iterator[EngineWork]:
        """Call it after the flush of the context-switch trace, which fills this ring too."""
        drain, period = self._ring.take(), (self._drained_ns, flushed_ns)
        self._drained_ns = flushed_ns
        rows: list[tuple[int, int, int, int]] = []
        started: dict[tuple[int, int], int] = {}
        for event, pid, gpu_ns, engine in _RECORD.iter_unpack(drain.records):
            t_ns = gpu_ns - clock.gpu_ns + clock.after_ns
            if not 0 < t_ns < 2 * flushed_ns:  # another user's record may come without a time
                rows.append((pid, *period, 0))
            elif event == _END and (row := started.pop((pid, engine), None)) is not None:
                start_ns = min(rows[row][1], t_ns)
                rows[row] = pid, start_ns, t_ns, t_ns - start_ns
            else:
                if event == _START:
                    started[pid, engine] = len(rows)
                rows.append((pid, t_ns, t_ns, 0))
        if rows or drain.dropped:
            yield EngineWork(self._uuid, "video", rows, period if drain.dropped or drain.was_full else None)
